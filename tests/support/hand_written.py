"""Hand-written stages for tests, and ways to damage them."""

from dataclasses import replace

import tex
from tex import te, tir
from tex.ir.stmt import Barrier, If
from tex.ir.visit import map_bodies, walk


def launch(ib, tag, extent):
    axis = te.thread_axis(tag)
    ib.scope_attr(axis, "thread_extent", extent)
    return axis


def stage(write, inputs=(), shape=(1,), dtype="int32"):
    """The tensors of a stage whose `write` takes a builder and a pointer for each buffer."""

    def statements(ins, outs):
        ib = tir.ir_builder.create()
        write(ib, *map(ib.buffer_ptr, (*ins, *outs)))
        return ib.get()

    return te.extern(shape, list(inputs), statements, "stage", dtype)


def lowered(write, inputs=(), shape=(1,), dtype="int32"):
    """The loop IR of such a stage."""
    outputs = stage(write, inputs, shape, dtype)
    outputs = outputs if isinstance(outputs, list) else [outputs]
    return tex.lower(te.create_schedule(outputs[0].op), [*inputs, *outputs])


def each_safeguard_removed(ir):
    """For each barrier and each condition, that statement and the function without it."""

    def without(body, victim):
        kept = []
        for stmt in body:
            if stmt is not victim:
                kept.append(map_bodies(stmt, lambda inner: without(inner, victim)))
            elif isinstance(stmt, If):
                kept += stmt.body
        return tuple(kept)

    for stmt in walk(ir.function.body):
        if isinstance(stmt, Barrier | If):
            yield stmt, replace(ir.function, body=without(ir.function.body, stmt))
