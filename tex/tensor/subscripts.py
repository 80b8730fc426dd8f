"""Keeps subscripts in range: by proof, else by a check at the call, else by one on the device."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from tex.arith.analyzer import Analyzer, negation
from tex.arith.bounds import bound
from tex.errors import ArgumentError, SourceError, Span
from tex.ir.expr import FALSE, TRUE, Call, Const, Expr, Load, Op, Var, all_of, any_of, constant_of
from tex.ir.function import Requirement
from tex.ir.printer import format_expr
from tex.ir.visit import post_order, substitute
from tex.tensor.accesses import Access, RankedTerms, accesses_of, rank_access
from tex.tensor.axis import Axis
from tex.tensor.loops import loops_around
from tex.tensor.program import Program
from tex.tensor.recurrence import RecurrenceOp
from tex.tensor.tensor import Operation

_BOXES_A_SEARCH = 400


@dataclass(frozen=True)
class Doubt:
    """A subscript that is not proved to be in range.

    `exactly_when` is the condition on sizes under which it is in range, if one is known.
    """

    op: Operation
    access: Access
    dim: int
    exactly_when: Expr | None

    @property
    def index(self) -> Expr:
        return self.access.load.args[self.dim]

    @property
    def extent(self) -> Expr:
        return self.access.load.buffer.extents[self.dim]

    @property
    def span(self) -> Span | None:
        places: Mapping[Load, Span] = getattr(self.op, "places", {})
        return places.get(self.access.load, self.op.span)

    @property
    def message(self) -> str:
        name = self.access.load.buffer.name
        if isinstance(self.access.load.buffer, RankedTerms):
            rank, count = format_expr(self.index), format_expr(self.extent)
            return f"the rank {rank} is out of range for {count} terms"
        return (
            f"the subscript {format_expr(self.index)} is out of range for dimension {self.dim}"
            f" of {name}, whose extent is {format_expr(self.extent)}"
        )


_doubts: WeakKeyDictionary[Program, list[Doubt]] = WeakKeyDictionary()
_HINT = "narrow the range of the index, or guard the read, as in `A[i + 1] if i + 1 < N else 0`"


def doubts_of(program: Program) -> list[Doubt]:
    """Raises `SourceError` for a subscript that is out of range whenever it is reached."""
    if program not in _doubts:
        signature = program.signature
        given = all_of(requirement.condition for requirement in signature.requirements)
        analyzer = Analyzer(signature.sizes).assuming(given)
        _doubts[program] = [
            doubt
            for op, access in _accesses(program)
            for doubt in _doubts_about(op, access, analyzer)
        ]
    return _doubts[program]


def _accesses(program: Program) -> Iterator[tuple[Operation, Access]]:
    """Each within the loops around its operation too."""
    scans = [op for op in program.operations if isinstance(op, RecurrenceOp) and op.init]
    times = {op: scan.scan_axis for scan in scans for op in scan.cell}
    loops = loops_around(program.operations)
    for op in program.operations:
        counters = tuple(loop.axis for loop in loops.get(op, ()))
        for access in filter(None, (*accesses_of(op, times.get(op)), rank_access(op))):
            yield op, replace(access, axes=counters + access.axes) if counters else access


def check_subscripts(program: Program) -> None:
    """Refuses a subscript that is out of range whatever the arguments are."""
    for doubt in doubts_of(program):
        if (example := _counterexample(doubt, {})) is not None:
            raise SourceError(doubt.message + example, doubt.span, _HINT)


def check_subscripts_at(program: Program, sizes: Mapping[Var, int]) -> None:
    """Refuses sizes at which a subscript is out of range."""
    for doubt in doubts_of(program):
        known: dict[Var, Expr] = {var: Const(size, var.dtype) for var, size in sizes.items()}
        if (example := _counterexample(doubt, known)) is not None:
            given = ", ".join(
                f"{v.name} = {sizes[v]}" for v in program.signature.sizes if v in sizes
            )
            raise ArgumentError(f"with {given}, {doubt.message}{example}", doubt.span)


def subscript_requirements(program: Program) -> list[Requirement]:
    return [
        Requirement(doubt.exactly_when, doubt.message, doubt.span)
        for doubt in doubts_of(program)
        if doubt.exactly_when is not None
    ]


def in_range(index: Expr, extent: Expr) -> Expr:
    return all_of([index >= 0, index < extent])


def inside_axes(analyzer: Analyzer, axes: Iterable[Axis]) -> Analyzer:
    for axis in axes:
        analyzer = analyzer.with_range(axis.index, axis.start, axis.extent)
    return analyzer


def _doubts_about(op: Operation, access: Access, outside: Analyzer) -> Iterable[Doubt]:
    whole = {axis.index: axis.extent for axis in access.axes if constant_of(axis.start) == 0}
    analyzer = None
    for dim, (index, extent) in enumerate(
        zip(access.load.args, access.load.buffer.extents, strict=True)
    ):
        if isinstance(index, Var) and whole.get(index) is extent:
            continue
        analyzer = analyzer or inside_axes(outside, access.axes)
        if analyzer.simplify(access.guard) is FALSE:
            return
        if analyzer.assuming(access.guard).proves(in_range(index, extent)):
            continue
        exactly_when = _exact_condition(access, index, extent, analyzer)
        if exactly_when is None:
            yield Doubt(op, access, dim, None)
            continue
        empty = any_of(axis.extent <= 0 for axis in access.axes)
        doubt = Doubt(op, access, dim, outside.simplify(any_of([empty, exactly_when])))
        if doubt.exactly_when is not TRUE:
            if analyzer.simplify(exactly_when) is FALSE:
                raise SourceError(
                    doubt.message + (_counterexample(doubt, {}) or ""), doubt.span, _HINT
                )
            yield doubt


def _exact_condition(access: Access, index: Expr, extent: Expr, analyzer: Analyzer) -> Expr | None:
    """Bounds are attained where loops form a box, and each moves the index in one direction."""
    loops = {axis.index for axis in access.axes}
    ranges = [part for axis in access.axes for part in (axis.start, axis.extent)]
    if access.data_decides or access.guard is not TRUE or not index.pure:
        return None
    if any(part.variables & loops for part in (*ranges, extent)):
        return None
    for node in post_order([analyzer.simplify(index)]):
        moving = [arg.variables & loops for arg in node.args if arg.variables & loops]
        monotone = isinstance(node, Op) and node.name in ("add", "sub", "mul", "floordiv")
        if (moving and not monotone) or (len(moving) == 2 and moving[0] & moving[1]):
            return None
    low, high = (bound(analyzer, analyzer.poly(index), loops, upper) for upper in (False, True))
    if low is None or high is None:
        return None
    return all_of([analyzer.render(low) >= 0, analyzer.render(high) < extent])


def _counterexample(doubt: Doubt, sizes: Mapping[Var, Expr]) -> str | None:
    """Words for a point at which the subscript is out of range, found by halving the loops."""
    access = doubt.access
    if access.data_decides or not doubt.index.pure:
        return None
    if doubt.exactly_when is not None and substitute(doubt.exactly_when, sizes) is TRUE:
        return None
    loops = [axis.index for axis in access.axes]
    reached = [in_range(axis.index - axis.start, axis.extent) for axis in access.axes]
    outside = negation(in_range(doubt.index, doubt.extent))
    wrong = substitute(all_of([*reached, access.guard, outside]), sizes)
    if not wrong.variables <= set(loops):
        return None
    analyzer, box = Analyzer(), []
    for axis in access.axes:
        start, extent = substitute(axis.start, sizes), substitute(axis.extent, sizes)
        analyzer = analyzer.with_range(axis.index, start, extent)
        low, high = analyzer.interval(axis.index)
        if not math.isfinite(high - low) or high < low:
            return None
        box.append((int(low), int(high)))
    point = _search(wrong, loops, box)
    if point is None:
        return None
    value = substitute(doubt.index, {**sizes, **point})
    where = [f"{var.name} = {at!r}" for var, at in point.items() if var in doubt.index.variables]
    return f": it is {value!r} at {', '.join(where)}" if where else ""


def _search(wrong: Expr, loops: list[Var], whole: list[tuple[int, int]]) -> dict[Var, Expr] | None:
    pending = [whole]
    for _ in range(_BOXES_A_SEARCH):
        if not pending:
            break
        box = pending.pop()
        for end in (0, 1):
            corner: dict[Var, Expr] = {v: Const(r[end]) for v, r in zip(loops, box, strict=True)}
            if substitute(wrong, corner) is TRUE:
                return corner
        analyzer = Analyzer()
        for var, (low, high) in zip(loops, box, strict=True):
            analyzer = analyzer.with_range(var, Const(low), Const(high - low + 1))
        moving = analyzer.simplify(wrong).variables or wrong.variables
        widths = {n: box[n][1] - box[n][0] for n, var in enumerate(loops) if var in moving}
        if not analyzer.proves(negation(wrong)) and any(widths.values()):
            widest = max(widths, key=widths.__getitem__)
            low, high = box[widest]
            for half in ((low, (low + high) // 2), ((low + high) // 2 + 1, high)):
                pending.append([*box[:widest], half, *box[widest + 1 :]])
    return None


def is_checked(node: Expr) -> bool:
    """Whether it is a value under a test of its subscripts, and a fault otherwise."""
    is_choice = isinstance(node, Op) and node.name == "select"
    return is_choice and isinstance(node.args[2], Call) and node.args[2].name == "fault"


def is_proved_inside(load: Load, analyzer: Analyzer) -> bool:
    """Whether it stays in its tensor wherever the analyzer's facts hold, under no further guard."""
    # The range of a `bounded` subscript holds only under the check that stands around the load.
    is_bounded = any(isinstance(n, Op) and n.name == "bounded" for n in post_order(load.args))
    return (
        not is_bounded
        and all(each.pure for each in load.args)
        and analyzer.proves(all_of(map(in_range, load.args, load.buffer.extents)))
    )


def is_safe_place(subscript: Expr, analyzer: Analyzer) -> bool:
    """Whether it can be evaluated wherever the analyzer's facts hold, under no further guard."""
    return all(
        is_proved_inside(node, analyzer) if isinstance(node, Load) else not isinstance(node, Call)
        for node in post_order([subscript])
    )
