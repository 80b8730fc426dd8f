"""Each misuse is refused at the user's line. A function marks that line with `# here`."""

import numpy as np
import pytest

import tex
from support.hand_written import launch, lowered
from tex import te, tir

N = te.var("n")
X = te.placeholder((N,), "int32", "X")
OTHER = te.placeholder((4,), "int32", "other")
THREAD = te.thread_axis("threadIdx.x")
MISUSES = []


def refused(words, target="cuda"):
    def register(write):
        MISUSES.append(pytest.param(write, words, target, id=write.__name__))

    return register


@refused("the extent of threadIdx.x is not known before the launch")
def extent_from_data(ib, x, out):
    ib.scope_attr(THREAD, "thread_extent", x[0])  # here
    out[THREAD] = 1


@refused("two extents in one kernel, 32 and 64")
def conflicting_extents(ib, x, out):
    ib.scope_attr(THREAD, "thread_extent", 32)
    ib.scope_attr(THREAD, "thread_extent", 64)  # here
    out[THREAD] = 1


@refused("threadIdx.x is used where it has no extent")
def no_extent(ib, x, out):
    out[THREAD] = 1  # here


@refused("the local buffer own has no constant size")
def local_of_any_size(ib, x, out):
    launch(ib, "threadIdx.x", 1)
    own = ib.allocate("int32", N, "own", "local")  # here
    own[x[0]] = 1
    out[0] = own[0]


@refused("the size of tile is not known before the launch")
def shared_size_from_data(ib, x, out):
    launch(ib, "threadIdx.x", 1)
    size = ib.let("size", x[0])
    tile = ib.allocate("int32", size, "tile", "shared")  # here
    tile[0] = 1
    out[0] = tile[0]


@refused("stands before or around the start of others")
def shared_between_kernels(ib, x, out):
    tile = ib.allocate("int32", 1, "tile", "shared")  # here
    with ib.new_scope():
        tile[launch(ib, "threadIdx.x", 1)] = 1
    with ib.new_scope():
        out[launch(ib, "threadIdx.x", 1)] = tile[0]


@refused("stands before or around the start of others")
def while_around_a_kernel(ib, x, out):
    with ib.while_loop(out[0] < 1):  # here
        out[launch(ib, "threadIdx.x", 1)] = 1


@refused("a condition around a kernel is not known")
def data_decides_on_a_kernel(ib, x, out):
    with ib.if_scope(x[0] < 1):  # here
        out[launch(ib, "threadIdx.x", 1)] = 1


@refused("the target cpu cannot run a shuffle", target="cpu")
def shuffle_without_threads(ib, x, out):
    out[0] = ib.shuffle(x[0], 1)  # here


@refused("`X` is an input of the stage")
def store_to_an_input(ib, x, out):
    x[0] = 1  # here


@refused("`X` is an input of the stage")
def atomic_on_an_input(ib, x, out):
    ib.atomic_add(x[0], 1)  # here


@refused("`i` is used outside of the block")
def index_after_its_loop(ib, x, out):
    with ib.for_range(0, 4) as i:
        out[i] = 0
    out[i] = 1  # here


@refused("`own` is used outside of the block")
def memory_after_its_block(ib, x, out):
    with ib.new_scope():
        own = ib.allocate("int32", 1, "own", "local")
    out[0] = own[0]  # here


@refused("the tensor `other` is read without a buffer")
def foreign_tensor(ib, x, out):
    out[0] = OTHER[0]  # here


@refused("`stage` is i32, which cannot hold f32")
def narrowing_store(ib, x, out):
    out[0] = x[0] * 0.5  # here


@refused("has 1 dimension, but is given 2 subscripts")
def too_many_subscripts(ib, x, out):
    out[0] = x[0, 0]  # here


@refused("else_scope does not follow an if_scope")
def lone_else(ib, x, out):
    with ib.else_scope():  # here
        out[0] = 1


@refused("this block is never opened")
def block_without_with(ib, x, out):
    ib.if_scope(x[0] > 0)  # here
    out[0] = 1


@refused("did you mean `unroll`")
def unknown_kind(ib, x, out):
    ib.for_range(0, 4, kind="unrolled")  # here


@refused("a call runs once, where it is written")
def emitted_elsewhere(ib, x, out):
    barrier = tir.call_intrin("void", "tir.tvm_storage_sync", "shared")
    out[0] = 1
    ib.emit(barrier)  # here


@refused("not clear whether the call that this condition uses is to be repeated")
def earlier_call_in_a_condition(ib, x, out):
    seen = ib.load_acquire(out[0])
    ib.while_loop(seen == 0)  # here


@refused("needs a type of 32 or 64 bits")
def narrow_atomic(ib, x, out):
    ib.atomic_add(ib.allocate("int8", 1)[0], 1)  # here


@refused("expected an element of a buffer")
def atomic_on_a_value(ib, x, out):
    ib.atomic_add(out[0] + 1, 1)  # here


@refused("there is no intrinsic `tir.expp`")
def unknown_intrinsic(ib, x, out):
    tir.call_intrin("float32", "tir.expp", 1.0)  # here


@refused("the external function `nosuch` cannot be called")
def unknown_cuda_function(ib, x, out):
    out[0] = tir.call_extern("int32", "nosuch", x[0])  # here


@refused("the external function `nosuch` cannot be called", target="cpu")
def unknown_c_function(ib, x, out):
    out[0] = tir.call_extern("int32", "nosuch", x[0])  # here


@refused("the external function `atomicAdd` cannot be called")
def wrong_operands_of_a_cuda_function(ib, x, out):
    out[0] = tir.call_extern("int32", "atomicAdd", x[0])  # here


@refused("is not the name of a C function")
def no_result_type(ib, x, out):
    tir.call_extern("abs", x[0])  # here


@pytest.mark.parametrize(("write", "words", "target"), MISUSES)
def test_it_is_refused_at_its_line(write, words, target):
    with pytest.raises(tex.TexError) as caught:
        tex.build(lowered(write, [X], (64,)), target=target).get_source()
    assert words in str(caught.value)
    assert caught.value.span.file == __file__
    assert caught.value.span.text.rstrip().endswith("# here")
    assert caught.value.span.column >= 5


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "must give statements, but gives NoneType"),
        ({"dtype": ["int32", "int32"]}, "2 types for 1 shape"),
        ({"in_buffers": [tir.decl_buffer((N,), "int8")]}, r"is int32\[n\], but its buffer"),
        ({"out_buffers": []}, "the stage has 1 output"),
    ],
)
def test_wrong_arguments_of_extern(options, words):
    with pytest.raises(tex.SourceError, match=words):
        te.extern((4,), [X], lambda ins, outs: None, **options)


_THREADS = "// attr [iter_var(threadIdx.x, , threadIdx.x)] thread_extent = "


@pytest.mark.parametrize("target", ["cuda", "sim"])
@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (["", _THREADS + "x[0]"], "known before the launch"),
        ([_THREADS + "1", _THREADS + "2"], "two extents in one kernel"),
        (["", "while ((x[0] < 1)) {", _THREADS + "1", "}"], "around the start of others"),
    ],
)
def test_ir_text_that_cannot_be_launched(lines, words, target):
    text = "\n".join(["// func f(x: int32[1]) -> (y: int32[1])", *lines, "y[0] = 1", ""])
    with pytest.raises(tex.SourceError, match=words) as caught:
        tex.build(tex.parse_ir(text), target=target)(np.ones(1, np.int32))
    assert caught.value.line == 3


def test_an_input_is_not_handed_out_for_writing():
    with pytest.raises(tex.SourceError, match="`X` is an input"):
        te.extern(4, [X], lambda ins, _: tir.call_extern("void", "f", ins[0].access_ptr("w")))


def test_a_computed_stage_has_no_effects():
    with pytest.raises(tex.SourceError, match="use tir.call_pure_extern"):
        te.compute((4,), lambda i: tir.call_extern("int32", "rand"))
