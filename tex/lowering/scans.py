"""Writes a scan."""

from __future__ import annotations

from tex.lowering.elements import Elements, Parts
from tex.lowering.running_values import RunningValues, allocations


def scan_parts(elements: Elements) -> Parts:
    nest, values = elements.nest, RunningValues(elements)
    depth = nest.reduction_depth
    spread = [loop for loop in nest.loops[depth:] if loop.iterates and not loop.scans]
    sums = values.registers(spread)
    along = {loop.var for loop in nest.loops if loop.scans}
    outer_guards = [guard for guard in elements.guards if guard.variables.isdisjoint(along)]
    first = elements.stores(sums, values.reduction.init or values.reducer.identity)
    start = elements.around(spread, elements.under(outer_guards, first))
    step = elements.under(nest.step_guards, values.step(sums, values.reduction.sources))
    innermost = elements.under(elements.guards, [*step, *elements.results(values.finished(sums))])
    return Parts(innermost, {depth: (*allocations(sums), *start)})
