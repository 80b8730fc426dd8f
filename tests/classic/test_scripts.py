"""Whole scripts in the manner of classic TVM, after `import tex as tvm`."""

import numpy as np
import pytest

import tex as tvm
from benchmarks.cpu_matmul import build_matmul
from support.schedules import normal
from tex import te


def call(run, s, args, *inputs, shapes):
    """Builds and calls with every argument, on arrays of `tvm.nd`. Gives the outputs."""
    target = tvm.target.Target("cuda" if run.on_gpu else "llvm", host="llvm")
    dev = tvm.device(target.kind.name, 0)
    kernel = tvm.build(s, args, target, name="script")
    outputs = [tvm.nd.empty(shape, t.dtype, dev) for shape, t in zip(shapes, args[len(inputs) :])]
    kernel(*(tvm.nd.array(each, dev) for each in inputs), *outputs)
    dev.sync()
    return [each.numpy() for each in outputs]


def spread(run, stage, axis, factor=32):
    outer, inner = stage.split(axis, factor=factor)
    if run.on_gpu:
        stage.bind(outer, te.thread_axis("blockIdx.x"))
        stage.bind(inner, te.thread_axis("threadIdx.x"))
    return outer, inner


def test_placing_one_stage_in_each_way():
    m = te.var("m")
    A = te.placeholder((m,), name="A")
    B = te.compute((m,), lambda i: A[i] + 1, name="B")
    C = te.compute((m,), lambda i: B[i] * 2, name="C")
    s = te.create_schedule(C.op)
    for step, allocation in [
        (lambda: s[B].compute_at(s[C], C.op.axis[0]), "allocate B[float32 * 1]"),
        (s[B].compute_inline, None),
        (s[B].compute_root, "allocate B[float32 * m]"),
    ]:
        step()
        text = str(tvm.lower(s.normalize(), [A, C], simple_mode=True))
        assert allocation in text if allocation else "allocate" not in text
        tvm.testing.assert_allclose(tvm.build(s, [A, C], "c")(normal(9)), (normal(9) + 1) * 2)


def test_a_row_sum_factored_over_threads(gpu_run):
    n, m = te.var("n"), te.size_var("m")
    A = te.placeholder((n, m), name="A")
    k = te.reduce_axis((0, m), "k")
    B = te.compute((n,), lambda i: te.sum(A[i, k], axis=k), name="B")
    s = te.create_schedule(B.op)
    _, ki = s[B].split(B.op.reduce_axis[0], factor=16)
    BF = s.rfactor(B, ki)
    assert (BF.op.name, BF.shape[0], s[B].op is B.op) == ("B.rf", 16, False)
    xo, xi = s[B].split(s[B].op.axis[0], factor=32)
    s[B].bind(xo, te.thread_axis("blockIdx.x"))
    s[B].bind(xi, te.thread_axis("threadIdx.y"))
    tx = te.thread_axis("threadIdx.x")
    s[B].bind(s[B].op.reduce_axis[0], tx)
    s[BF].compute_at(s[B], s[B].op.reduce_axis[0])
    s[B].set_store_predicate(tx.var.equal(0))
    (b,) = call(gpu_run, s, [A, B], normal(45, 70), shapes=[(45,)])
    tvm.testing.assert_allclose(b, normal(45, 70).sum(1), atol=1e-5)


def test_a_filter_and_a_custom_reducer(run):
    n = te.var("n")
    Input, Filter = te.placeholder((n, n), name="Input"), te.placeholder((3, 3), name="Filter")
    di, dj = te.reduce_axis((0, 3), name="di"), te.reduce_axis((0, 3), name="dj")
    product = te.comm_reducer(lambda x, y: x * y, lambda t: tvm.tir.const(1, dtype=t), name="p")
    Output = te.compute(
        (n - 2, n - 2),
        lambda i, j: product(Input[i + di][j + dj] + Filter(di, dj), axis=[di, dj], where=di != dj),
        name="Output",
    )
    s = te.create_schedule(Output.op)
    spread(run, s[Output.op], Output.op.axis[0])
    a, f = normal(7, 7), normal(3, 3)
    terms = [a[i : i + 5, j : j + 5] + f[i, j] for i in range(3) for j in range(3) if i != j]
    (found,) = call(run, s, [Input, Filter, Output], a, f, shapes=[(5, 5)])
    tvm.testing.assert_allclose(found, np.prod(terms, 0), rtol=1e-5)


def test_a_scan_with_a_cell_of_two_stages_and_two_states(run):
    m, n = te.var("m"), te.var("n")
    X = te.placeholder((m, n), name="X")
    state1, state2 = te.placeholder((m, n)), te.placeholder((m, n))
    init1 = te.compute((1, n), lambda _, i: X[0, i])
    init2 = te.compute((1, n), lambda _, i: 0.0)
    doubled = te.compute((m, n), lambda t, i: state1[t - 1, i] * 2, name="doubled")
    update1 = te.compute((m, n), lambda t, i: doubled[t, i] + X[t, i], name="update1")
    update2 = te.compute((m, n), lambda t, i: state2[t - 1, i] + state1[t - 1, 0], name="update2")
    scan1, scan2 = te.scan([init1, init2], [update1, update2], [state1, state2], inputs=[X])
    s = te.create_schedule(scan1.op)
    for part in (init1, init2, update2):
        spread(run, s[part], part.op.axis[1])
    s[doubled].compute_at(s[update1], spread(run, s[update1], update1.op.axis[1])[1])
    x = normal(5, 40)
    first, second = x.copy(), np.zeros_like(x)
    for t in range(1, 5):
        first[t], second[t] = first[t - 1] * 2 + x[t], second[t - 1] + first[t - 1, 0]
    found = call(run, s, [X, scan1, scan2], x, shapes=[x.shape] * 2)
    tvm.testing.assert_allclose(found, [first, second], atol=1e-5)


def test_tuples_are_scheduled_as_one(run):
    m, n = te.var("m"), te.var("n")
    idx, val = te.placeholder((m, n), "int32", "idx"), te.placeholder((m, n), "int32", "val")
    B0, B1 = te.compute((m, n), lambda i, j: (idx[i, j] + 2, val[i, j] * 3), name="B")

    def fcombine(x, y):
        return tvm.tir.Select(x[1] >= y[1], x[0], y[0]), tvm.tir.Select(x[1] >= y[1], x[1], y[1])

    argmax = te.comm_reducer(
        fcombine, lambda t0, t1: (tvm.tir.const(-1, t0), te.min_value(t1)), name="argmax"
    )
    k = te.reduce_axis((0, n), "k")
    T0, T1 = te.compute((m,), lambda i: argmax((B0[i, k], B1[i, k]), axis=k), name="T")
    assert T0.op.output(1) is T1
    assert T0.op.input_tensors == [B0, B1]
    s = te.create_schedule([T0.op])
    L0, _ = s.cache_write([T0, T1], "local")
    s[L0].compute_at(s[T0], spread(run, s[T0], s[T0].op.axis[0])[1])
    s[B0].compute_at(s[L0], s[L0].op.reduce_axis[0])
    values = -np.random.default_rng(0).permutation(35).reshape(5, 7).astype("int32")
    places = np.tile(np.arange(7, dtype="int32"), (5, 1))
    found = call(run, s, [idx, val, T0, T1], places, values, shapes=[(5,)] * 2)
    tvm.testing.assert_allclose(found, [values.argmax(1) + 2, values.max(1) * 3])


def test_math_by_intrinsic_and_by_external_call(run):
    n = te.var("n")
    A = te.placeholder((n,), name="A")
    B = te.compute(
        A.shape,
        lambda *i: (
            tvm.tir.call_pure_extern("float32", "expf", A(*i))
            + tvm.tir.call_intrin("float32", "tir.exp", A(*i))
            + te.exp(A(*i))
        ),
        name="B",
    )
    s = te.create_schedule(B.op)
    spread(run, s[B], B.op.axis[0])
    (b,) = call(run, s, [A, B], normal(50), shapes=[(50,)])
    tvm.testing.assert_allclose(b, 3 * np.exp(normal(50)), rtol=1e-5)


def test_an_external_stage_between_two_formulas():
    A = te.placeholder((6,), name="A")
    B = te.compute(A.shape, lambda i: A[i] + 1, name="B")

    def reverse(ins, outs):
        ib = tvm.tir.ir_builder.create()
        source = "void flip(float* a, float* b) { for (int i = 0; i < 6; ++i) b[i] = a[5 - i]; }"
        ib.scope_attr(0, "pragma_import_c", source)
        ib.emit(tvm.tir.call_extern("", "flip", ins[0].access_ptr("r"), outs[0].access_ptr("w")))
        return ib.get()

    C = te.extern(B.shape, [B], reverse, name="C")
    D = te.compute(C.shape, lambda i: C[i] * 2, name="D")
    kernel = tvm.build(te.create_schedule(D.op), [A, D], "llvm")
    tvm.testing.assert_allclose(kernel(normal(6)), (normal(6)[::-1] + 1) * 2)


@pytest.mark.parametrize("size", [16, 80])
def test_the_packed_product_of_the_benchmark(size):
    a, b = normal(size, size), normal(size, size, seed=1)
    tvm.testing.assert_allclose(build_matmul(size)(a, b), a @ b, atol=1e-4)


def test_a_convolution_with_virtual_threads_and_cooperative_fetching(gpu_run):
    batch, in_channel, out_channel, size, tile, threads, step, vthread = 16, 8, 32, 3, 4, 4, 4, 2
    A = te.placeholder((size, size, in_channel, batch), name="A")
    W = te.placeholder((3, 3, in_channel, out_channel), name="W")
    Apad = te.compute(
        (size + 2, size + 2, in_channel, batch),
        lambda y, x, c, n: tvm.tir.if_then_else(
            tvm.tir.all(y >= 1, y - 1 < size, x >= 1, x - 1 < size),
            A[y - 1, x - 1, c, n],
            tvm.tir.const(0.0, "float32"),
        ),
        name="Apad",
    )
    rc, ry, rx = (te.reduce_axis((0, n), name=f"r{a}") for n, a in zip((in_channel, 3, 3), "cyx"))
    B = te.compute(
        (size, size, out_channel, batch),
        lambda y, x, f, n: te.sum(Apad[y + ry, x + rx, rc, n] * W[ry, rx, rc, f], [ry, rx, rc]),
        name="B",
    )
    s = te.create_schedule(B.op)
    s[Apad].compute_inline()
    AA, WW = s.cache_read(Apad, "shared", [B]), s.cache_read(W, "shared", [B])
    AL, WL = s.cache_read(AA, "local", [B]), s.cache_read(WW, "local", [B])
    BL = s.cache_write(B, "local")
    thread_x, thread_y = (te.thread_axis((0, threads), f"threadIdx.{a}") for a in "xy")
    hi, wi, fi, ni = s[B].op.axis
    bz = s[B].fuse(hi, wi)
    by, fi = s[B].split(fi, factor=tile * threads)
    bx, ni = s[B].split(ni, factor=tile * threads)
    for axis, letter in zip((bz, by, bx), "zyx"):
        s[B].bind(axis, te.thread_axis(f"blockIdx.{letter}"))
    tyz, fi = s[B].split(fi, nparts=vthread)
    txz, ni = s[B].split(ni, nparts=vthread)
    ty, fi = s[B].split(fi, nparts=threads)
    tx, ni = s[B].split(ni, nparts=threads)
    s[B].reorder(bz, by, bx, tyz, txz, ty, tx, fi, ni)
    s[B].bind(tyz, te.thread_axis((0, vthread), "vthread", name="vy"))
    s[B].bind(txz, te.thread_axis((0, vthread), "vthread", name="vx"))
    s[B].bind(ty, thread_y)
    s[B].bind(tx, thread_x)
    s[B].pragma(bz, "auto_unroll_max_step", 64)
    s[B].pragma(bz, "unroll_explicit", True)

    s[BL].compute_at(s[B], tx)
    _, _, fi, ni = s[BL].op.axis
    ry, rx, rc = s[BL].op.reduce_axis
    rco, rci = s[BL].split(rc, factor=step)
    s[BL].reorder(rco, ry, rx, rci, fi, ni)
    for shared, local in ((AA, AL), (WW, WL)):
        s[shared].compute_at(s[BL], rx)
        s[local].compute_at(s[BL], rci)
        yi, xi, ci, last = s[shared].op.axis
        ty, ci = s[shared].split(ci, nparts=threads)
        tx, last = s[shared].split(last, nparts=threads)
        _, last = s[shared].split(last, factor=4)
        s[shared].reorder(ty, tx, yi, xi, ci, last)
        s[shared].bind(ty, thread_y)
        s[shared].bind(tx, thread_x)
        s[shared].vectorize(last)

    text = str(tvm.lower(s, [A, W, B]))
    assert "allocate Apad.shared[float32 * 64]" in text
    assert "allocate B.local[float32 * 16]" in text
    a, w = normal(*A.shape), normal(*W.shape)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(a, [(1, 1), (1, 1), (0, 0), (0, 0)]), (3, 3), (0, 1)
    )
    (b,) = call(gpu_run, s, [A, W, B], a, w, shapes=[B.shape])
    tvm.testing.assert_allclose(b, np.einsum("yxcnij,ijcf->yxfn", windows, w), atol=1e-4)


@pytest.mark.parametrize(("n", "depth"), [(32, 24), (19, 5)])
def test_a_product_with_double_buffers_and_padded_rows(gpu_run, n, depth):
    A, B = te.placeholder((depth, n), name="A"), te.placeholder((depth, n), name="B")
    k = te.reduce_axis((0, depth), name="k")
    C = te.compute((n, n), lambda i, j: te.sum(A[k, j] * B[k, i], axis=k), name="C")
    s = te.create_schedule(C.op)
    AA, BB = s.cache_read(A, "shared", [C]), s.cache_read(B, "shared", [C])
    AL, BL = s.cache_read(AA, "local", [C]), s.cache_read(BB, "local", [C])
    CC = s.cache_write(C, "local")
    thread_x, thread_y = (te.thread_axis((0, 4), f"threadIdx.{a}") for a in "xy")
    by, bx, yi, xi = s[C].tile(*C.op.axis, 16, 16)
    s[C].bind(by, te.thread_axis("blockIdx.y"))
    s[C].bind(bx, te.thread_axis("blockIdx.x"))
    tyz, yi = s[C].split(yi, nparts=2)
    ty, yi = s[C].split(yi, nparts=4)
    txz, xi = s[C].split(xi, nparts=2)
    tx, xi = s[C].split(xi, nparts=4)
    s[C].bind(tyz, te.thread_axis((0, 2), "vthread", name="vy"))
    s[C].bind(txz, te.thread_axis((0, 2), "vthread", name="vx"))
    s[C].bind(ty, thread_y)
    s[C].bind(tx, thread_x)
    s[C].reorder(tyz, txz, ty, tx, yi, xi)
    s[CC].compute_at(s[C], tx)
    ko, ki = s[CC].split(k, factor=8)
    kt, ki = s[CC].split(ki, factor=1)
    s[CC].reorder(ko, kt, ki, *CC.op.axis)
    s[CC].unroll(kt)
    for shared, local in ((AA, AL), (BB, BL)):
        s[shared].compute_at(s[CC], ko)
        s[local].compute_at(s[CC], kt)
        ty, _ = s[shared].split(s[shared].op.axis[0], nparts=4)
        _, xi = s[shared].split(s[shared].op.axis[1], factor=16)
        tx, xi = s[shared].split(xi, nparts=4)
        s[shared].bind(ty, thread_y)
        s[shared].bind(tx, thread_x)
        s[shared].vectorize(xi)
        s[shared].storage_align(s[shared].op.axis[0], 16, 4)
        s[shared].double_buffer()
    a, b = normal(depth, n), normal(depth, n, seed=1)
    (c,) = call(gpu_run, s, [A, B, C], a, b, shapes=[(n, n)])
    tvm.testing.assert_allclose(c, b.T @ a, atol=1e-4)
