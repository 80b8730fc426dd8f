"""A reduction inside another stage's terms, computed just where it is read and never stored."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from tex.auto.costs.counting import tensor_bytes
from tex.auto.costs.machine import machine_for
from tex.auto.cpu.loops import Loops, Region
from tex.auto.cpu.placer import Placer
from tex.auto.cpu.tile_costs import best_nest
from tex.auto.cpu.time import Time, fetch_cycles
from tex.auto.facts.dataflow import Dataflow, Node
from tex.auto.planning.candidates import Candidate
from tex.auto.strategies.nested import axes_across, nests_in
from tex.auto.strategies.steps import arrange, fused
from tex.schedule.collisions import keeps_updates_apart
from tex.schedule.stage import Stage
from tex.schedule.steps.rewrites import statement_of
from tex.tensor.axis import Axis


def offer_nested_on_cores(flow: Dataflow) -> Iterator[Candidate]:
    shapes = flow.shapes
    for reader, nodes in nests_in(flow):
        outer, across = _loops(reader, flow), axes_across(nodes, reader, shapes)
        entries = shapes.count(axis for axis in outer.axes if axis not in set(across))
        rows = [axis for axis in _rows(reader, outer) if axis not in set(across)]
        own = Region(outer, outer.extents, {}).scalar_cycles(is_step=bool(outer.reduced))
        cycles, memory = shapes.count(outer.axes) * own, 0.0
        for inner in (_loops(node, flow) for node in nodes):
            one = Region(inner, _one_entry(inner), {})
            cycles += entries * best_nest(one).cycles
            memory += sum(
                fetch_cycles(entries * run, tensor_bytes(each.load.buffer, shapes), run)
                for each in inner.loads
                if (run := one.bytes_of(each)) > each.size
            )
        time = Time(cycles, memory, max(shapes.count(rows), 1))
        apply = partial(_schedule, flow, nodes, reader, rows if time.is_shared else [])
        yield Candidate("nested", [*nodes, reader], time.work(machine_for(shapes), 0), apply)


def _loops(node: Node, flow: Dataflow) -> Loops:
    statement = statement_of(flow.schedule, node.stage, flow.shapes.analyzer)
    return Loops(statement, node.stage.tensors, flow.shapes)


def _one_entry(loops: Loops) -> list[int]:
    return [*[1] * len(loops.spatial), *loops.extents[len(loops.spatial) :]]


def _rows(reader: Node, loops: Loops) -> list[Axis]:
    """The axes that cores can share."""
    rows = [axis for axis in loops.spatial if axis.kind == "spatial" and loops.is_fixed(axis)]
    if loops.statement.definition.scatter is None:
        return rows
    return [axis for axis in rows if keeps_updates_apart(reader.stage, axis)]


def _schedule(flow: Dataflow, nodes: Sequence[Node], reader: Node, rows: list[Axis]) -> Stage:
    stage, across = reader.stage, axes_across(nodes, reader, flow.shapes)
    extents = [_one_entry(_loops(node, flow)) for node in nodes]
    others = [axis for axis in stage.leaves if axis not in set(rows) and axis not in set(across)]
    arrange(stage, [*rows, *others, *across])
    if rows:
        stage.parallel(fused(stage, rows))
    site = stage, stage.leaves[-1 - len(across)] if stage.leaves else stage.fuse()
    for node, own in zip(nodes, extents, strict=True):
        Placer(flow.schedule, flow.shapes).add(node.stage, own, site)
    return stage
