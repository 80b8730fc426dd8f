import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tex
from support.evaluating import evaluated, program_in, stage_names
from tex.errors import ArgumentError, SourceError
from tex.ir.printer import format_expr
from tex.lang.definitions import find_errors, read_definitions

LIBRARY = """
def normalise(X: T[M, N]) -> Y {
    top[i] = max[j](X[i, j])
    E[i, j] = exp(wide(X[i, j]) - top[i])
    Y[i, j] = T(E[i, j] / sum[k](E[i, k]))
}
def leaky(x: T, slope: T = 0.5) -> y { y = x if x > 0 else slope * x }
def moments(X: f32[N]) -> (m, v) { m = mean[i](X[i]); d[i] = X[i] - m; v = mean[i](d[i] ** 2) }
def add(A: f32[N], B: f32[N]) -> C { C[i] = A[i] + B[i] }
def pairs(X: f32[2 * H]) -> Y { Y[i < H] = X[2 * i] + X[2 * i + 1] }
"""


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def requirements(program):
    return [format_expr(each.condition) for each in program.signature.requirements]


def test_calls_compose_and_name_their_stages():
    program = program_in(
        LIBRARY
        + """def f(S: f32[M, N], V: f32[N, D]) -> (O, spread) {
            P = normalise(S)
            O[i, d] = leaky(sum[j](P[i, j] * V[j, d]), slope=0.25)
            first[i] = O[i, 0]
            (centre, spread) = moments(X=first)
        }"""
    )
    s, v = normal(5, 7), normal(7, 3)
    mixed = np.exp(s) / np.exp(s).sum(1, keepdims=True) @ v
    expected = np.where(mixed > 0, mixed, mixed / 4)
    output, spread = evaluated(program, s, v)
    assert_allclose(output, expected, rtol=1e-5)
    assert_allclose(spread, expected[:, 0].var(), rtol=1e-5)
    assert stage_names(program) == [
        *("P.top", "P.E", "P.sum0", "P", "O.sum0", "O", "first", "centre", "centre.d", "spread")
    ]


def test_a_callee_rounds_its_statements():
    text = "def g(x: T) -> y { y = x + 1 }\ndef f(X: f16[N]) -> Y { Y[i] = g(X[i]) - X[i] }"
    assert evaluated(text, np.float16([2048])) == 0


def test_a_scalar_definition_can_reduce_and_give_several_results():
    text = """
    def both(x: f32) -> (a, b) { a = x + 1; b = sum[k < 3](x * k) }
    def g(x: f32) -> y { (a, b) = both(x); y = a * b }
    def f(X: f32[N]) -> Y { Y[i] = g(X[i]) }"""
    assert_array_equal(evaluated(text, np.float32([1, 2])), [6, 18])


def test_sizes_that_a_callee_needs_to_agree_are_required():
    program = program_in(LIBRARY + "def f(X: f32[M], Z: f32[K]) -> Y { Y = add(X, Z) }")
    assert requirements(program) in (["(M == K)"], ["(K == M)"])
    assert "dimension 0 of `B`" in program.signature.requirements[0].message


def test_a_callee_solves_its_sizes():
    program = program_in(LIBRARY + "def f(X: f32[N]) -> Y { Y = pairs(X) }")
    assert_array_equal(evaluated(program, np.float32([1, 2, 3, 4])), [3, 7])
    assert len(requirements(program)) == 1
    assert not requirements(program_in(LIBRARY + "def f(X: f32[4 * N]) -> Y { Y = pairs(X) }"))


def test_layout_of_the_text_is_free():
    text = (
        "\ufeff# first\r\n\r\ndef f(\r\n  X: float32[N,],  # in\r\n n: size = 2,\r\n) -> (Y,)\r\n"
        "{\r\n\r\n\tA[i,] = (X[i]\r\n + 1);; Y[i < n] = max(A[\r\n i], 0,);\r\n}"
    )
    assert_array_equal(evaluated(text, np.float32([1, 2, 3])), [2, 3])


def test_names_hide_no_functions():
    text = """def exp(max: f32[größe], threadIdx: f32, i: f32[größe]) -> mean {
        é\u0301·[i] = max(max[i], threadIdx) + i[i]
        mean = mean[k](exp(é\u0301·[k])) + max[k](max[k])
    }"""
    result = evaluated(text, np.float32([-1, -2]), 0.0, np.float32([0, 0]))
    assert result == 0


def test_padding_reads_only_under_its_guards():
    text = """def f(X: f32[N], W: f32[3]) -> Y {
        P[i < N + 2] = 0 if i < 1 else 0 if i > N else X[i - 1]
        Y[i < N] = sum[r](P[i + r] * W[r])
    }"""
    x, w = normal(6), np.float32([1, 2, 3])
    assert_allclose(evaluated(text, x, w), np.correlate(x, w, "same"), rtol=1e-5)
    assert evaluated(text, normal(0), w).shape == (0,)


def test_a_negative_extent_is_zero():
    text = "def f(X: f32[N]) -> Y { Y[i < N - 2] = X[i + 2] }"
    assert evaluated(text, normal(1)).shape == (0,)


def test_empty_tensors():
    matmul = "def f(A: f32[M, K], B: f32[K, N]) -> C { C[i, j] = sum[k](A[i, k] * B[k, j]) }"
    assert_array_equal(evaluated(matmul, normal(128, 0), normal(0, 128)), np.zeros((128, 128)))
    negate = "def f(A: f32[M, N]) -> B { B[i, j] = -A[i, j] }"
    assert evaluated(negate, normal(4, 0)).shape == (4, 0)


REDUCTIONS = [
    ("sum[k <= i](X[k])", lambda x, i: x[: i + 1].sum()),
    ("max[k <= i](X[k])", lambda x, i: x[: i + 1].max()),
    ("mean[i <= k < N](X[k])", lambda x, i: x[i:].mean()),
    ("sum[i < k <= N - 1](X[k])", lambda x, i: x[i + 1 :].sum()),
    ("max[max(i - 2, 0) <= k <= i](X[k])", lambda x, i: x[max(i - 2, 0) : i + 1].max()),
    ("max[k < i](X[k]) if i > 0 else 0", lambda x, i: x[:i].max() if i else 0),
    ("sum[k < 2](X[i + k]) if i + 1 < N else 0", lambda x, i: x[i : i + 2].sum() * (i < 5)),
    ("i + 1 < N and sum[k < 2](X[i + k]) < 0", lambda x, i: i < 5),
    ("i + 1 >= N or sum[k < 2](X[i + k]) > 0", lambda x, i: i == 5),
    ("sum[j <= i, k < j](X[k])", lambda x, i: sum(x[:j].sum() for j in range(i + 1))),
    (
        "mean[j <= i, k <= j](X[k])",
        lambda x, i: np.r_[*(x[: j + 1] for j in range(i + 1))].mean(),
    ),
    (
        "sum[i <= j < N](X[j] * max[k <= j](X[k]))",
        lambda x, i: sum(x[j] * x[: j + 1].max() for j in range(i, 6)),
    ),
    ("X[i] - sum[i](X[i])", lambda x, i: x[i] - x.sum()),
    ("X[argmax[k <= i](X[k])]", lambda x, i: x[: i + 1].max()),
    (
        "sum[k < 1](X[i + 1], init=X[i + 1]) if i + 1 < N else 0",
        lambda x, i: 2 * x[i + 1 : i + 2].sum(),
    ),
]


@pytest.mark.parametrize(("formula", "expected"), REDUCTIONS)
def test_dependent_nested_and_guarded_reductions(formula, expected):
    x = -np.abs(normal(6))
    result = evaluated(f"def f(X: f32[N]) -> Y {{ Y[i < N] = {formula} }}", x)
    assert_allclose(result, [expected(x, i) for i in range(6)], rtol=1e-5)


def test_dependent_nested_and_guarded_reductions_compile(run):
    x = -np.abs(normal(6))
    outputs = ", ".join(f"Y{n}" for n in range(len(REDUCTIONS)))
    body = "; ".join(f"Y{n}[i < N] = {formula}" for n, (formula, _) in enumerate(REDUCTIONS))
    results = run(tex.parse(f"def f(X: f32[N]) -> ({outputs}) {{ {body} }}"), x)
    for result, (formula, expected) in zip(results, REDUCTIONS, strict=True):
        assert_allclose(result, [expected(x, i) for i in range(6)], rtol=1e-5, err_msg=formula)


def test_a_nested_reduction_has_only_the_axes_that_it_needs():
    program = program_in(
        "def f(X: f16[M, N]) -> Y { Y[i, j] = X[i, j] / sum[k](X[i, k]) if j <= i else 0 }"
    )
    inner = program.operations[1]
    assert (inner.name, [axis.name for axis in inner.axis]) == ("Y.sum0", ["i"])
    assert inner.output(0).dtype == "float32"


def test_nested_reductions_are_numbered_by_kind():
    text = "def f(X: f32[N]) -> y { y = sum[k](X[k]) if max[k](X[k]) > 0 else sum[k](-X[k]) }"
    assert stage_names(program_in(text)) == ["y.max0", "y.sum0", "y.sum1", "y"]


def test_a_reduction_that_both_branches_need_has_one_stage():
    text = """def g(x: f32, c: bool) -> y { y = x + 1 if c else x * 2 }
    def f(X: f32[N], c: bool) -> y { y = g(g(g(sum[k](X[k]), c), not c), c) }"""
    assert stage_names(program_in(text)) == ["y.sum0", "y"]
    assert evaluated(text, np.float32([1, 2]), True) == 9


def test_max_requires_an_element_unless_it_has_a_start_or_a_guard():
    text = "def f(X: f32[N]) -> y {{ y = {} }}".format
    assert requirements(program_in(text("max[k](X[k])"))) == ["(0 < N)"]
    assert not requirements(program_in(text("max[k](X[k], init=0)")))
    assert not requirements(program_in(text("max[k](X[k]) if N > 0 else 0")))
    with pytest.raises(SourceError, match="is empty"):
        read_definitions(text("max[k](X[k])"))["f"].instantiate(sizes={"N": 0})


def test_types_and_sizes_are_bound_by_name():
    definition = read_definitions(LIBRARY)["normalise"]
    assert (definition.type_variables, definition.parameter_types) == (("T",), {"X": "T"})
    general, fixed = definition.instantiate(), definition.instantiate({"T": "bf16"}, {"N": 8})
    assert (general.outputs[0].dtype, fixed.outputs[0].dtype) == ("float32", "bfloat16")
    assert fixed.outputs[0].shape[1] == 8
    assert [size.name for size in fixed.signature.sizes] == ["M"]
    assert stage_names(general) == stage_names(fixed)


@pytest.mark.parametrize(
    ("types", "sizes", "words"),
    [
        ({"U": "f32"}, {}, "no type variable `U`"),
        ({"T": "f33"}, {}, "unknown type `f33`"),
        ({}, {"Q": 1}, "no size `Q`"),
        ({}, {"N": -1}, "cannot be -1"),
        ({}, {"N": 1.5}, "cannot be 1.5"),
    ],
)
def test_wrong_bindings_are_refused(types, sizes, words):
    with pytest.raises(ArgumentError, match=words):
        read_definitions(LIBRARY)["normalise"].instantiate(types, sizes)


def test_a_type_variable_may_need_to_be_an_integer():
    text = "def take(X: T[N], at: I[M]) -> Y { Y[i] = X[at[i]] }"
    assert_array_equal(evaluated(text, np.float32([5, 6]), np.int32([1, 1, 0])), [6, 6, 5])
    with pytest.raises(SourceError, match="must be an integer"):
        program_in(text, I="f32")


def test_a_chain_of_a_thousand_stages():
    chain = "\n".join(f"X{n + 1}[i] = X{n}[i] + 1" for n in range(1000))
    assert evaluated(f"def f(X0: i32[N]) -> X1000 {{ {chain} }}", np.int32([0])) == 1000


def test_a_value_squared_five_hundred_times():
    formula = "square(" * 500 + "X[i]" + ")" * 500
    text = f"def square(x: f32) -> y {{ y = x * x }}\ndef f(X: f32[N]) -> Y {{ Y[i] = {formula} }}"
    assert_array_equal(evaluated(text, np.float32([-1, 0.5])), [1, 0])


def test_a_sum_of_three_thousand_terms():
    text = f"def f(X: i32[N]) -> y {{ y = sum[k](X[k]){' + 1' * 3000} }}"
    assert evaluated(text, np.int32([1, 2])) == 3003


def test_the_examples_in_the_manual_are_sound():
    manual = (Path(__file__).parents[2] / "docs" / "language.md").read_text(encoding="utf-8")
    examples = re.findall(r"```tex\n(.*?)```", manual, re.DOTALL)
    assert examples
    assert not find_errors("\n".join(examples))
