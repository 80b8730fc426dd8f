"""The last resort, which takes any stage: a thread for each result, and loops for the rest."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tex.auto.costs.counting import Sweep, work_of
from tex.auto.facts.access_patterns import Style, in_memory_order, style_of
from tex.auto.facts.dataflow import Dataflow, Node
from tex.auto.facts.shapes import Shapes
from tex.auto.planning.candidates import Candidate
from tex.auto.strategies.steps import THREADS, arrange, fused, on_grid
from tex.schedule.stage import Stage
from tex.tensor.axis import Axis
from tex.tensor.operations import UpdateOp
from tex.tensor.running_values import Stepper

# Steps that load nothing wait only for each other's arithmetic.
_STEPS_IN_A_WAIT = 16


def offer_general(flow: Dataflow) -> Iterator[Candidate]:
    shapes = flow.shapes
    for node in flow.open_nodes:
        # Not every window can be tiled as a stencil.
        is_left = style_of(node, shapes) in (Style.ALONE, Style.WINDOW)
        if not is_left or isinstance(node.stage.op, UpdateOp):
            continue
        results = _results(node, shapes)
        in_turn = shapes.count(node.axes) / max(shapes.count(results), 1)
        steps = {axis.index for axis in node.axes if axis.kind != "spatial"}
        has_loads = any(not steps.isdisjoint(load.variables) for load in node.loads)
        work = replace(
            work_of([Sweep(node, results)], shapes),
            blocks=-(-shapes.count(results) // THREADS),
            threads=min(max(shapes.count(results), 1), THREADS),
            waits=1 + in_turn / (2 if has_loads else _STEPS_IN_A_WAIT),
        )
        notes = []
        if node.reduction and node.reduction.axes and not node.regroups and in_turn > THREADS:
            reason = (
                "a loop keeps its order; one that only adds up terms is far faster as a `sum`"
                if isinstance(node.reduction.reducer, Stepper)
                else "its reducer is not known to be associative and commutative"
            )
            slow = f"one thread goes through all terms of each result of {node.stage.name}"
            notes = [f"{slow}, because {reason}"]
        yield Candidate("general", [node], work, partial(_schedule, node, shapes), notes=notes)


def _results(node: Node, shapes: Shapes) -> list[Axis]:
    return in_memory_order(node.of_kind("spatial"), node.stores[0], node, shapes)


def _schedule(node: Node, shapes: Shapes) -> Stage:
    results = _results(node, shapes)
    arrange(node.stage, [*results, *node.of_kind("scan")])
    on_grid(node.stage, fused(node.stage, results))
    return node.stage
