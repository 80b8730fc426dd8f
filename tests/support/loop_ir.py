"""Builds loop IR by hand, for tests of what comes after lowering."""

from tex.ir.expr import BLOCK_INDICES, THREAD_INDICES, ZERO, Buffer, Load, Var, as_index, ceil_div
from tex.ir.function import LoopFunction, Signature
from tex.ir.stmt import For, If, Let, Produce, Store, ThreadExtent

BLOCK, THREAD = BLOCK_INDICES[0], THREAD_INDICES[0]


def buffer(name, dtype, *extents, **details):
    return Buffer(name, dtype, tuple(map(as_index, extents)), **details)


def at(array, offset):
    return Load(array, (as_index(offset),))


def store(array, offset, value):
    return Store(at(array, offset), value)


def loop(var, extent, *body, kind="serial"):
    return For(var, ZERO, as_index(extent), body, kind)


def launch(blocks, threads, *body, name="stage"):
    extents = ThreadExtent(BLOCK, as_index(blocks)), ThreadExtent(THREAD, as_index(threads))
    return Produce(name, (*extents, *body))


def for_each(on_gpu, var, extent, *body):
    """A stage that runs `body` for each value of `var`, in threads or in a loop."""
    if not on_gpu:
        return Produce("stage", (loop(var, extent, *body),))
    extent = as_index(extent)
    return launch(ceil_div(extent, 64), 64, Let(var, BLOCK * 64 + THREAD), If(var < extent, body))


def loop_function(inputs, outputs, *body, name="f", in_place=()):
    """Every variable in an extent is a size."""
    parameters = (*inputs, *outputs)
    arrays = [each for each in parameters if not isinstance(each, Var)]
    sizes = {var for array in arrays for extent in array.extents for var in extent.variables}
    signature = Signature(name, parameters, tuple(outputs), tuple(sizes))
    return LoopFunction(signature, body, frozenset(in_place))
