"""Hand-written stages give the right results, alone and among computed ones."""

import numpy as np
import pytest

import tex
from support.hand_written import launch, lowered, stage
from support.running import run_on
from tex import te, tir
from tex.ir.visit import walk

X = te.placeholder((64,), "int32", "X")
VALUES = np.random.default_rng(0).integers(0, 8, 64, dtype=np.int32)


def alone(run, write):
    def with_one_thread(ib, *pointers):
        if run.on_gpu:
            launch(ib, "threadIdx.x", 1)
        write(ib, *pointers)

    return with_one_thread


def test_loops_conditions_and_lets(run):
    def collatz_steps(ib, x, out):
        value = ib.allocate("int32", (1,), name="value", scope="local")
        with ib.for_range(0, 64) as i:
            value[0] = x[i] + 1
            out[i] = 0
            with ib.while_loop(value[0] != 1):
                old = ib.let("old", value[0])
                with ib.if_scope(old % 2):
                    value[0] = old * 3 + 1
                with ib.else_scope():
                    value[0] = old // 2
                out[i] += 1

    found = run(lowered(alone(run, collatz_steps), [X], (64,)), VALUES)
    np.testing.assert_array_equal(found, np.array([0, 1, 7, 2, 5, 8, 16, 3])[VALUES])


@pytest.mark.parametrize("kind", ["serial", "unroll", "vectorize", "parallel"])
def test_each_kind_of_loop(run, kind):
    def write(ib, x, out):
        with ib.for_range(3, 11, kind=kind) as i:
            out[i - 3] = x[i] * 2

    found = run(lowered(alone(run, write), [X], (8,)), VALUES)
    np.testing.assert_array_equal(found, VALUES[3:11] * 2)


def test_several_outputs_of_a_strided_input_of_any_size(run):
    rows, columns = te.var("rows"), te.var("columns")
    matrix = te.placeholder((rows, columns), "float16", "matrix")

    def write(ib, matrix, flipped, signs):
        with ib.for_range(0, rows) as i, ib.for_range(0, columns) as j:
            flipped[j, i] = matrix[i * columns + j] * 2
            signs[i * columns + j] = matrix[i, j] < 0

    shapes = [(columns, rows), (rows * columns,)]
    outputs = stage(alone(run, write), [matrix], shapes, ["float16", "bool"])
    data = np.arange(-20, 20, dtype=np.float16).reshape(5, 8)[::-1, ::2]
    flipped, signs = run(te.create_schedule(outputs[0].op), data, args=[matrix, *outputs])
    np.testing.assert_array_equal(flipped, data.T * 2)
    np.testing.assert_array_equal(signs, data.ravel() < 0)


def test_it_mixes_with_computed_stages(run):
    def reverse(ib, x, out):
        with ib.for_range(0, 64) as i:
            out[i] = x[63 - i]

    doubled = te.compute((64,), lambda i: X[i] * 2, "doubled")
    backwards = stage(alone(run, reverse), [doubled], (64,))
    result = te.compute((64,), lambda i: backwards[i] + X[i], "result")
    found = run(tex.function([X], [result]), VALUES)
    np.testing.assert_array_equal(found, VALUES[::-1] * 2 + VALUES)


def test_declared_buffers_give_their_layout(run):
    matrix = te.placeholder((2, 3), "int32", "matrix")
    strided = tir.decl_buffer((2, 3), "int32", "strided", strides=(te.var("s0"), te.var("s1")))

    def write(ins, outs):
        ib = tir.ir_builder.create()
        down, across = ins[0].strides
        if run.on_gpu:
            launch(ib, "threadIdx.x", 1)
        with ib.for_range(0, 6) as i:
            ib.buffer_ptr(outs[0])[i] = ib.buffer_ptr(strided)[i % 2 * down + i // 2 * across]
        return ib.get()

    flat = tir.decl_buffer((6,), "int32", "flat")
    out = te.extern([(6,)], [matrix], write, in_buffers=[strided], out_buffers=flat)
    data = np.asfortranarray(np.arange(6, dtype=np.int32).reshape(2, 3))
    found = run(te.create_schedule(out.op), data, args=[matrix, out])
    np.testing.assert_array_equal(found, data.T.ravel())


def test_several_kernels_and_a_loop_of_them(gpu_run):
    def write(ib, x, out):
        other = ib.allocate("int32", 64, "other", "global")

        def kernel(target, value):
            with ib.new_scope():
                i = launch(ib, "blockIdx.x", 2) * 32 + launch(ib, "threadIdx.x", 32)
                target[i] = value(i)

        kernel(out, lambda i: x[i])
        with ib.for_range(0, 6) as step:
            distance = 1 << step
            kernel(other, lambda i: out[i] + tir.if_then_else(i >= distance, out[i - distance], 0))
            kernel(out, lambda i: other[i])

    np.testing.assert_array_equal(gpu_run(lowered(write, [X], (64,)), VALUES), VALUES.cumsum())


def test_a_histogram_in_classic_spelling(gpu_run):
    def write(ib, x, out):
        thread = launch(ib, "threadIdx.x", 64)
        bins = ib.allocate("int32", (8,), name="bins", scope="shared")
        with ib.if_scope(thread < 8):
            bins[thread] = 0
        ib.emit(tir.call_intrin("int32", "tir.tvm_storage_sync", "shared"))
        place = tir.call_intrin("handle", "tir.address_of", bins[x[thread]])
        ib.emit(tir.atomic_add(place, 1))
        ib.emit(tir.call_intrin(None, "tir.tvm_storage_sync", "shared"))
        with ib.if_scope(thread < 8):
            out[thread] = tir.call_intrin("int32", "tir.pow", bins[thread], 2)

    found = gpu_run(lowered(write, [X], (8,)), VALUES)
    np.testing.assert_array_equal(found, np.bincount(VALUES) ** 2)


def test_a_sum_by_shuffles(gpu_run):
    def write(ib, x, out):
        thread = launch(ib, "threadIdx.x", 64)
        total = x[thread]
        for mask in (16, 8, 4, 2, 1):
            total = total + ib.shuffle_xor(total, mask)
        out[thread] = total

    found = gpu_run(lowered(write, [X], (64,)), VALUES)
    np.testing.assert_array_equal(found, VALUES.reshape(2, 32).sum(1).repeat(32))


def test_a_call_runs_once_where_it_is_written(run):
    def write(ib, out):
        out[0] = 10
        old = ib.atomic_add(out[0], 1)
        ib.atomic_add(out[0], 100)
        with ib.for_range(1, 3) as i:
            out[i] = old * old
        out[3] = tir.if_then_else(out[0] < 0, ib.atomic_add(out[0], 1000), 7)

    assert run(lowered(alone(run, write), shape=(4,))).tolist() == [111, 100, 100, 7]


def test_a_call_in_a_condition_is_repeated(run):
    def write(ib, out):
        out[0] = out[1] = 0
        with ib.while_loop(ib.atomic_add(out[0], 1) < 5):
            out[1] += 1

    assert run(lowered(alone(run, write), shape=(2,))).tolist() == [6, 5]


def test_one_builder_emits_another(run):
    def write(ib, out):
        out[0] = 1
        inner = tir.ir_builder.create()
        tir.atomic_add(tir.address_of(out[0]), 2)
        twice = inner.get()
        ib.emit(twice)
        ib.emit(twice)

    assert run(lowered(alone(run, write))).tolist() == [5]


def test_a_stage_can_be_one_external_call():
    def copy(ins, outs):
        size = tir.const(4 * 60, "uint64")
        source = ins[0].access_ptr("r", offset=4)
        return tir.call_extern("void", "memcpy", outs[0].data, source, size)

    out = te.extern((60,), [X], copy)
    found = run_on("cpu", te.create_schedule(out.op), VALUES, args=[X, out])
    np.testing.assert_array_equal(found, VALUES[4:])


@pytest.mark.parametrize("backend", ["cpu", "cuda-on-host"])
def test_a_computed_stage_calls_a_pure_function(backend):
    cubes = te.placeholder((3,), name="cubes")
    roots = te.compute((3,), lambda i: tir.call_pure_extern("float32", "cbrtf", cubes[i]))
    found = run_on(backend, tex.function([cubes], [roots]), np.float32([1, 8, -27]))
    np.testing.assert_allclose(found, [1, 2, -3], 1e-6)


def test_each_statement_knows_its_line():
    def write(ib, out):
        with ib.for_range(0, 4) as i:
            out[i] = 1
            ib.barrier()

    first = write.__code__.co_firstlineno
    assert [stmt.origin.line - first for stmt in walk(stage(write).op.body)] == [1, 2, 3]
