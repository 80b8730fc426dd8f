"""Stencils and pooling: a thread computes a column of results from one window in its registers."""

from __future__ import annotations

from tex.auto.access_patterns import windowed_loads
from tex.auto.dataflow import Dataflow
from tex.auto.grouping import Group, Member
from tex.auto.shapes import Shapes
from tex.auto.steps import arrange, join, on_grid
from tex.ir.expr import product
from tex.tensor.axis import Axis

_TALLEST = 8
_MOST_STEPS = 128


def schedule_window(group: Group, flow: Dataflow, shapes: Shapes) -> None:
    seed = group.seed
    shapes.fix(product(axis.extent for axis in seed.inner))
    sliding = {var for load in windowed_loads(seed.node) for var in load.variables}
    height = 1
    if len(seed.rows) > 1 and seed.rows[-2].index in sliding:
        height = min(_TALLEST, _MOST_STEPS // shapes.count(seed.inner))
        height = shapes.divisor(seed.rows[-2].extent, 1 << height.bit_length() - 1)
    sites: dict[Member, Axis] = {}
    for member in group.members:
        stage, outer, column = member.stage, list(member.rows), []
        arrange(stage, [*member.rows, *member.inner])
        if member in group.sinks:
            if height > 1:
                outer[-2], row = stage.split(outer[-2], factor=height)
                stage.reorder(outer[-1], row)
                column = [row]
            sites[member] = on_grid(stage, stage.fuse(*outer))
        elif height > 1:
            column = [outer[-2]]
        for axis in (*column, *member.inner):
            stage.unroll(axis)
    join(group, sites)
