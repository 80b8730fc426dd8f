import ml_dtypes
import numpy as np
import pytest

import tex
from support.agreeing import check_both, check_both_fault
from support.evaluating import program_in, stage_names
from tex import te

COMPACTION = """def f(boxes: f32[B, N, K], least: f32 = 0.0) -> (count, out) {
    valid[b, i] = boxes[b, i, 1] > least
    slot[b, i] = cumsum[i](i32(valid[b, i]))
    count[b] = sum[i](i32(valid[b, i]))
    out[b < B, i < N, k < K] = -1.0
    out[b, slot[b, i] - 1, k] = boxes[b, i, k] where valid[b, i]
}"""
HISTOGRAM = "def f(key: i32[N], bins: size = 11) -> H { H[b < bins] = 0; H[key[i]] += 1 }"


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def keys(count, below):
    return np.random.default_rng(1).integers(0, below, count, np.int32)


def compacted(boxes, least):
    valid, out = boxes[..., 1] > least, np.full_like(boxes, -1)
    for batch, rows in enumerate(valid):
        out[batch, : rows.sum()] = boxes[batch, rows]
    return valid.sum(1, np.int32), out


@pytest.mark.parametrize(
    ("shape", "least"),
    [((3, 131, 5), 0.0), ((1, 37, 2), 9.0), ((2, 37, 6), -9.0), ((2, 0, 5), 0.0), ((0, 3, 2), 0.0)],
)
def test_compaction(run, shape, least):
    boxes = normal(*shape)
    check_both(run, COMPACTION, [boxes, least], compacted(boxes, least))


def test_fixed_sizes_keep_the_update(run):
    fn, boxes = tex.parse(COMPACTION).specialize(B=2, N=9, K=3), normal(2, 9, 3)
    check_both(run, fn, [boxes], compacted(boxes, 0))
    assert fn.outputs[1].name == "out"


@pytest.mark.parametrize("count", [0, 1, 1001])
def test_histogram(run, count):
    key = keys(count, 11)
    check_both(run, HISTOGRAM, [key], np.int32(np.bincount(key, minlength=11)))


@pytest.mark.parametrize("bad", [-1, 11])
def test_a_place_outside_the_tensor_is_a_fault(run, bad):
    check_both_fault(run, HISTOGRAM, np.int32([0, bad, 3]))


def test_the_reference_says_what_was_written_where():
    with pytest.raises(tex.KernelFault, match="`H` is written at 12 in dimension 0") as caught:
        tex.reference(tex.parse(HISTOGRAM), np.int32([12]))
    assert caught.value.findings[0].span.column == HISTOGRAM.index("H[key") + 1


def test_where_guards_the_subscripts_and_the_value(run):
    text = """def f(at: i32[N], to: i32[M], X: f32[M]) -> Y {
        Y[j < M] = 0.0
        Y[to[at[i]]] += sum[k < 2](X[at[i]]) where 0 <= at[i] < M
    }"""
    inputs = [np.int32([1, -5, 99, 1, 0]), np.int32([2, 0, 1]), np.float32([1, 2, 4])]
    check_both(run, text, inputs, np.float32([8, 0, 2]))
    assert stage_names(program_in(text)) == ["Y", "Y.update0.sum0", "Y.update0"]


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint64", "float32", "float64"])
def test_every_mode(run, dtype):
    text = """def f(key: i32[N], X: T[N]) -> (total, high, low) {
        total[c < 4] = T(1); total[key[i]] += X[i]
        high[c < 4] = T(0); high[key[i]] max= X[i]
        low[c < 4] = T(90); low[key[i]] min= X[i]
    }"""
    key, x = keys(50, 3), np.int64(normal(50) * 40).astype(dtype)
    expected = tuple(np.full(4, start, dtype) for start in (1, 0, 90))
    for ufunc, array in zip((np.add, np.maximum, np.minimum), expected):
        ufunc.at(array, key, x)
    check_both(run, text, [key, x], expected)


def test_extremes_of_negative_numbers_and_nan(run):
    text = "def f(key: i32[N], X: f32[N]) -> Y { Y[c < 3] = -inf; Y[key[i]] max= X[i] }"
    inputs = [np.int32([0, 0, 1, 1, 1]), np.float32([-3, -2, 1, np.nan, 2])]
    check_both(run, text, inputs, np.float32([-2, np.nan, -np.inf]))


def test_narrow_types_are_rounded_once(run):
    text = """def f(X: bf16[N]) -> (total, seen) {
        total = bf16(0); total += X[i]
        seen[c < 2] = false; seen[1] += X[i] > 0
    }"""
    ones = np.ones(512, ml_dtypes.bfloat16)
    check_both(run, text, [ones], (np.array(512, ones.dtype), np.array([False, True])))
    program = program_in(text)
    assert stage_names(program)[:4] == ["total", "total.widen0", "total.update0", "total.round0"]
    assert [tensor.name for tensor in program.outputs] == ["total", "seen"]


def test_reads_see_the_version_above_them(run):
    text = """def f(X: f32[N]) -> (before, Y, after) {
        Y[i] = X[i]
        before[i] = Y[i] * 2
        Y[i] += before[i]
        Y[i < 2] = -1
        after = sum[i](Y[i])
    }"""
    x = np.float32([1, 2, 3])
    check_both(run, text, [x], (2 * x, np.float32([-1, -1, 9]), np.float32(7)))
    names = ["Y", "before", "Y.copy0", "Y.update0", "Y.update1", "after"]
    assert sorted(stage_names(program_in(text))) == sorted(names)


def test_an_updated_parameter_is_a_copy(run):
    text = """def mark(A: f32[N]) -> B { A[0] = 7; B[i] = A[i]; B[1] = 8 }
    def f(X: f32[N]) -> (P, Q) {
        X[2] += 1
        P = mark(X); P[2] += 1
        Q[i] = X[i]
    }"""
    x = np.zeros(3, np.float32)
    check_both(run, text, [x], (np.float32([7, 8, 2]), np.float32([0, 0, 1])))
    assert not x.any()
    names = ["X.copy0", "X.update0", "P.A.copy0", "P.A.update0", "P", "P.update0", "P.update1", "Q"]
    assert stage_names(program_in(text)) == names


def test_a_callee_s_other_output_keeps_the_old_version(run):
    text = """def g(X: f32[N]) -> (a, b) { a[i] = X[i] + 1; b[i] = a[i] * 2 }
    def f(X: f32[N]) -> (a, b) { (a, b) = g(X); a[0] = 0 }"""
    check_both(run, text, [np.float32([1, 2])], (np.float32([0, 3]), np.float32([4, 6])))


def test_indices_of_either_side(run):
    text = """def f(A: i32[M, N]) -> (rows, square, packed) {
        rows[i < M] = 0; rows[i] += A[i, j]
        square[i < M, j < M] = 0; square[i, i] = i + 1
        packed[j < N] = -1; packed[cumsum[j](A[0, j] > 1) - 1] = j where A[0, j] > 1
    }"""
    a = np.int32([[2, 0, 3], [4, 5, 6]])
    check_both(
        run, text, [a], (np.int32([5, 15]), np.int32([[1, 0], [0, 2]]), np.int32([0, 2, -1]))
    )


def test_a_function_of_scalars_updates_too(run):
    text = """def g(x: f32) -> y { y = x; y += 10 where x > 0; y min= 12; y = 0 where x < -5 }
    def f(X: f32[N]) -> Y { Y[i] = g(X[i]) }"""
    check_both(run, text, [np.float32([-9, -1, 1, 5])], np.float32([0, -1, 11, 12]))


def test_sizes_that_put_an_update_out_of_range_are_refused(run):
    fn = tex.parse("def f(X: f32[N]) -> Y { Y[i] = X[i]; Y[3] = 0 }")
    with pytest.raises(tex.ArgumentError, match="out of range"):
        run(fn, normal(3))


def test_a_name_means_the_last_version_but_the_defining_stage():
    fn = tex.parse("def f(X: f16[N]) -> Y { Y[i] = X[i]; Y[0] = 1; Y[1] += 1; Y[2] = 3 }")
    assert [tensor for tensor in fn.program.latest_tensors if tensor.name == "Y"] == fn.outputs
    assert fn["Y"] is fn.outputs[0]
    assert fn["Y"].op.name == "Y.update2"
    s = te.create_schedule(fn)
    assert (s["Y"].op.name, s["Y.update1"].op.name) == ("Y", "Y.update1")


def test_a_long_chain_of_updates():
    body = "; ".join(f"Y[{n % 3}] += {n}" for n in range(600))
    fn = tex.parse(f"def f() -> Y {{ Y[i < 3] = 0; {body} }}")
    assert tex.reference(fn).tolist() == np.arange(600).reshape(-1, 3).sum(0).tolist()
