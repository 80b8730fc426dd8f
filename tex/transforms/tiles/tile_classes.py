"""Finds beforehand which tiles a mask from data leaves empty, and which it leaves whole.

A comparison of something of the row with something of the column needs only the least and the
greatest of each side in a tile. Any other condition is evaluated for all pairs.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tex.arith.analyzer import Analyzer, negation
from tex.arith.tile_conditions import somewhere
from tex.ir.dtypes import BOOL, INDEX, is_integer
from tex.ir.expr import (
    TRUE,
    ZERO,
    Const,
    Expr,
    Load,
    Op,
    Var,
    all_of,
    apply,
    cast,
    ceil_div,
    conjuncts,
    select,
)
from tex.ir.operators import COMPARISONS
from tex.ir.visit import loads_in, post_order, rewrite, substitute
from tex.tensor.analysis.padding import with_safe_reads
from tex.tensor.axis import Axis, LoopVar
from tex.tensor.definition import Definition
from tex.tensor.operations import ComputeOp
from tex.tensor.reducing.folds import builtin_reducer
from tex.transforms.statements import Statement
from tex.transforms.tiles.new_stages import NewStages


def masks_in(definition: Definition) -> list[Expr]:
    """The conditions of its choices against a constant, other than those within conditions."""
    found: list[Expr] = []
    for node in post_order(definition.formulas, lambda node: node.dtype != BOOL):
        if isinstance(node, Op) and node.name == "select" and isinstance(node.args[2], Const):
            found.append(node.args[0])
    return list(dict.fromkeys(found))


def data_within(mask: Expr, lengths: Mapping[Axis, int]) -> list[Load]:
    """The data of a mask that differs within a tile with these `lengths`."""
    loads = loads_in([mask])
    return [each for each in loads if any(_varies(each, *tile) for tile in lengths.items())]


def _varies(value: Expr, axis: Axis, length: int) -> bool:
    match value:
        case Op("floordiv", (axis.index, Const(int(block)))):
            return block % length != 0
    return value is axis.index or any(
        _varies(arg, axis, length) for arg in value.args if axis.index in arg.variables
    )


def with_classified_masks(
    statement: Statement, lengths: Mapping[Axis, int], new: NewStages
) -> ComputeOp:
    classes = _TileClasses(statement.name, statement.axes, lengths, new, statement.analyzer)
    masks = {mask: classes.classified(mask) for mask in masks_in(statement.definition)}
    formulas = statement.definition.formulas
    return statement.redefined(rewrite(e, lambda node: node, done=dict(masks)) for e in formulas)


class _TileClasses:
    """For a stage with these `axes`, of which some have a tile `length`. The last has the terms."""

    def __init__(
        self,
        name: str,
        axes: Sequence[Axis],
        lengths: Mapping[Axis, int],
        new: NewStages,
        analyzer: Analyzer,
    ) -> None:
        self._name, self._new, self._lengths = name, new, lengths
        *_, self._terms = lengths
        self._tiles = {
            axis: Axis(LoopVar(f"{axis.name}.tile"), ceil_div(axis.extent, length))
            for axis, length in lengths.items()
        }
        self._outer = [self._tiles.get(axis, axis) for axis in axes]
        self._in_stage = analyzer
        for axis in axes:
            self._in_stage = self._in_stage.with_range(axis.index, ZERO, axis.extent)
        self._is_read: Expr = TRUE
        self._axes, self._looked_up = axes, dict[Expr, Expr]()

    def classified(self, mask: Expr) -> Expr:
        """The same condition, with parts that are alike for a whole tile and decide for most."""
        plain: list[Expr] = []
        data: list[Expr] = []
        some, every = [], []
        for part in conjuncts(mask):
            if data_within(part, self._lengths):
                self._is_read = all_of([*plain, *data])
                found = self._of_tile(part)
                data.append(part)
                some.append(found[0])
                every.append(found[1])
            else:
                plain.append(part)
        if not data:
            return mask
        tile = self._tiles[self._terms]
        number, count = cast(tile.index, "int32"), cast(tile.extent, "int32")
        first = self._over_tiles("first", "min", select(all_of(some), number, count))
        end = self._over_tiles("end", "max", select(all_of(some), number + 1, 0))
        window = all_of([first <= number, number < end])
        own = {self._tiles[axis].index: axis.index // n for axis, n in self._lengths.items()}
        entry = rewrite(all_of(data), lambda node: node, done=dict(self._looked_up))
        whole = apply("or", substitute(all_of(every), own), entry)
        return all_of([substitute(window, own), *plain, whole])

    def _over_tiles(self, role: str, kind: str, term: Expr) -> Expr:
        tile = self._tiles[self._terms]
        kept = [a for a in self._outer if a is not tile and a.index in term.variables]
        reducer = builtin_reducer(kind, term.dtype)
        return self._new.reduction(f"{self._name}.{role}", kept, [tile], reducer, term)

    def _of_tile(self, condition: Expr) -> tuple[Expr, Expr]:
        """What follows if the condition holds somewhere, and what says that it always does."""
        match condition:
            case Op("and" | "or" as name, args):
                some, every = zip(*map(self._of_tile, args), strict=True)
                return apply(name, *some), apply(name, *every)
            case Op("not", (inner,)):
                found = self._of_tile(inner)
                return negation(found[1]), negation(found[0])
            case Op(name, (left, right)) if name in COMPARISONS and self._are_apart(left, right):
                (low, high), (least, most) = map(self._bounds, (left, right))
                if name in ("lt", "le"):
                    return apply(name, low, most), apply(name, high, least)
                meet, equal = (
                    all_of([low <= most, least <= high]),
                    all_of([high <= least, most <= low]),
                )
                return (meet, equal) if name == "eq" else (negation(equal), negation(meet))
        return self._folded("any", condition), self._folded("all", condition)

    def _are_apart(self, left: Expr, right: Expr) -> bool:
        rows = {axis.index for axis in self._lengths if axis is not self._terms}
        mixed = (self._terms.index in e.variables and e.variables & rows for e in (left, right))
        return is_integer(left.dtype) and not any(mixed)

    def _bounds(self, value: Expr) -> tuple[Expr, Expr]:
        self._look_up(value)
        wide = cast(value, "int64") if value.dtype == INDEX else value
        return self._folded("min", wide), self._folded("max", wide)

    def _look_up(self, value: Expr) -> None:
        """A read such as `start[part[i]]` is made beforehand, which spares each entry its check."""
        while isinstance(value, Op) and value.name == "cast":
            (value,) = value.args
        is_gathered = any(not at.pure for load in loads_in([value]) for at in load.args)
        if is_gathered and value.dtype != INDEX and data_within(value, self._lengths):
            name = f"{self._name}.side"
            self._looked_up[value] = self._new.formula(name, self._axes, self._safe(value))

    def _safe(self, value: Expr) -> Expr:
        others = {axis.index for axis in (*self._lengths, *self._outer)} - value.variables
        is_read = somewhere(self._is_read, self._in_stage, others)
        return with_safe_reads(value, self._in_stage, inside=is_read)

    def _folded(self, kind: str, value: Expr) -> Expr:
        """Over the elements of a tile that lie in the stage."""
        tiled = [axis for axis in self._lengths if axis.index in value.variables]
        if not tiled:
            return value
        value = self._safe(value)
        within = [Axis(LoopVar(a.name), Const(self._lengths[a]), "reduce") for a in tiled]
        at: dict[Var, Expr] = {
            axis.index: self._tiles[axis].index * self._lengths[axis] + inner.index
            for axis, inner in zip(tiled, within, strict=True)
        }
        term, inside = substitute(value, at), all_of(at[a.index] < a.extent for a in tiled)
        kept = [axis for axis in self._outer if axis.index in term.variables]
        reducer = builtin_reducer(kind, BOOL if kind in ("any", "all") else value.dtype)
        return self._new.reduction(f"{self._name}.{kind}", kept, within, reducer, term, inside)
