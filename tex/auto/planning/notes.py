"""Says why a kernel is slow or a tensor is stored, and what would help."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tex.auto.costs.instructions import instructions_of
from tex.auto.costs.machine import machine_for
from tex.auto.facts.dataflow import Node
from tex.auto.facts.shapes import Shapes
from tex.auto.planning.candidates import Candidate
from tex.ir.dtypes import is_float
from tex.ir.expr import Op
from tex.ir.visit import post_order
from tex.limits import format_bytes
from tex.schedule.stage import Stage
from tex.tensor.operations import ComputeOp

# A resource is worth a note if it takes so many times as long as memory does.
_FELT = 1.5
_COSTLY_INSTRUCTIONS = 7


def on_kernel(kernel: Candidate, name: str, shapes: Shapes) -> Iterator[str]:
    machine, work = machine_for(shapes), kernel.work
    bounds = machine.bounds(work)
    resource = max(bounds, key=bounds.__getitem__)
    if bounds[resource] < max(_FELT * bounds["memory"], 4 * machine.launch_seconds):
        return
    if work.blocks < machine.multiprocessors / 2:
        units = "multiprocessors" if shapes.target.has_threads else "cores"
        yield (
            f"{name} has work for only {work.blocks} of {machine.multiprocessors} {units};"
            " more independent results in one call would use the others"
        )
    elif resource == "latency":
        yield (
            f"a block of {name} waits for memory about {work.waits:.0f} times in turn;"
            " shorter ranges, with more results, would keep more loads under way"
        )
    elif resource == "atomics":
        yield (
            f"the updates of {name} wait for each other; a target that fits in shared memory,"
            " or data that is sorted into ranges for a reduction, would be faster"
        )
    elif resource == "cache":
        yield _on_accesses(kernel, name)
    elif work.instructions and (functions := _costly_functions(kernel.nodes)):
        yield f"{name} is bound by {', '.join(functions)}; fast_math=True allows cheaper forms"


def on_launches(name: str, count: int) -> str:
    return (
        f"a `for` loop launches {name} {count:,} times, for too little work each time; a"
        " recurrence, as in `H[t, i] = f(H[t - 1, i]) if t > 0 else ...`, needs one launch"
    )


def _on_accesses(kernel: Candidate, name: str) -> str:
    accesses = [access for node in kernel.nodes for access in (*node.loads, *node.stores)]
    if gathered := {x.buffer.name: None for x in accesses if not all(each.pure for each in x.args)}:
        return (
            f"{name} reaches {', '.join(gathered)} at scattered places;"
            " subscripts that are sorted, or that pick whole rows, would use more of each access"
        )
    return (
        f"the threads of {name} read their inputs many times, or far apart; a layout in which the"
        " last index of the result is the last subscript of each input would help"
    )


def _costly_functions(nodes: Sequence[Node]) -> list[str]:
    roots = (expr for node in nodes if node.definition for expr in node.definition.expressions())
    costly = (e for e in post_order(roots) if instructions_of(e) >= _COSTLY_INSTRUCTIONS)
    names = {
        e.name for e in costly if isinstance(e, Op) and is_float(e.dtype) and e.dtype != "float64"
    }
    return sorted("division" if name == "div" else name for name in names)


def on_temporary(stage: Stage, size: int, readers: Sequence[Node]) -> str:
    names = " and ".join(each.stage.name for each in readers[:3])
    stored = f"{stage.name} is stored, in {format_bytes(size)}, because"
    if len(readers) > 1:
        return (
            f"{stored} the kernels of {names} each read it; if each spelt out its own copy,"
            " that could be computed where it is needed"
        )
    written = stage.tensors[0].op
    if isinstance(written, ComputeOp) and written.reduction is None:
        return f"{stored} {names} would otherwise compute its elements many times"
    return (
        f"{stored} no strategy computes it inside {names}; that takes a reader which needs each"
        " element once, at its own indices"
    )
