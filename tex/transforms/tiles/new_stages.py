"""Makes stages of expressions, and only one of those that differ just in their indices' names."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from tex.arith.analyzer import Analyzer
from tex.errors import Span
from tex.ir.expr import TRUE, Call, Const, Expr, Load, Op, Pinned, Var, conjuncts
from tex.ir.visit import post_order, rewrite, substitute
from tex.tensor.axis import Axis, LoopVar
from tex.tensor.operations import ComputeOp, Reducer, Reduction
from tex.transforms.statements import as_dimension


class NewStages:
    """`ops` has the stages so far, each after those that it reads."""

    def __init__(self, analyzer: Analyzer, span: Span | None) -> None:
        self.ops: list[ComputeOp] = []
        self._analyzer, self._span = analyzer, span
        self._placeholders: list[Var] = []
        self._known: dict[Hashable, tuple[ComputeOp, list[int]]] = {}

    def formula(self, name: str, axes: Sequence[Axis], value: Expr) -> Load:
        """A read of a stage that holds `value`, with a dimension for each of `axes` in it."""
        used = [axis for axis in axes if axis.index in value.variables]

        def make(own: list[Axis], renamed: Callable[[Expr], Expr]) -> ComputeOp:
            return ComputeOp(name, own, [renamed(value)], span=self._span)

        return self._read("formula", used, (), [value], make)

    def reduction(
        self,
        name: str,
        axes: Sequence[Axis],
        over: Sequence[Axis],
        reducer: Reducer,
        term: Expr,
        condition: Expr = TRUE,
    ) -> Load:
        """A read of the fold of `term`, with a dimension for each of `axes`."""

        def make(own: list[Axis], renamed: Callable[[Expr], Expr]) -> ComputeOp:
            results = (Var("result", term.dtype),)
            folded = tuple(own[len(axes) :])
            reduction = Reduction(reducer, folded, (renamed(term),), results, renamed(condition))
            return ComputeOp(name, own[: len(axes)], results, reduction, self._span)

        return self._read(reducer.name, axes, over, [term, condition], make)

    def _read(
        self,
        kind: str,
        axes: Sequence[Axis],
        over: Sequence[Axis],
        roots: Sequence[Expr],
        make: Callable[[list[Axis], Callable[[Expr], Expr]], ComputeOp],
    ) -> Load:
        everything = [*axes, *over]
        met = [node for node in post_order(map(_core_first, roots)) if isinstance(node, Var)]
        order = sorted(everything, key=lambda axis: [*met, axis.index].index(axis.index))
        self._placeholders += [Var("index") for _ in range(len(order) - len(self._placeholders))]
        names = {axis.index: var for axis, var in zip(order, self._placeholders)}
        ranges = tuple((self._analyzer.simplify(a.extent), a in set(over)) for a in order)
        key = kind, ranges, *(self._form(substitute(root, names)) for root in roots)
        if key not in self._known:
            fresh = {axis.index: LoopVar(axis.name) for axis in everything}
            own = [as_dimension(a, fresh[a.index], self._analyzer) for a in axes]
            own += [Axis(fresh[a.index], substitute(a.extent, fresh), "reduce") for a in over]
            self.ops.append(make(own, lambda expr: substitute(expr, fresh)))
            places = {id(axis): place for place, axis in enumerate(order)}
            self._known[key] = self.ops[-1], [places[id(axis)] for axis in axes]
        op, places_of_dims = self._known[key]
        return Load(op.outputs[0], [order[place].index for place in places_of_dims])

    def _form(self, expr: Expr) -> Hashable:
        """Equal for expressions that differ in a fault's words, or in a mask's order."""
        expr = self._analyzer.simplify(bare(expr))
        match expr:
            case Op("select", (mask, value, otherwise)):
                return frozenset(conjuncts(mask)), value, otherwise
        return frozenset(conjuncts(expr))


def _core_first(expr: Expr) -> Expr:
    """The value under a mask names the indices, because masks are spelt in many ways."""
    return (
        Op("add", expr.args[::-1], expr.dtype)
        if isinstance(expr, Op) and expr.name == "select"
        else expr
    )


def bare(expr: Expr) -> Expr:
    """For comparisons: without the words of its faults, and without marks on its arithmetic."""
    return rewrite(expr, _plain)


def _plain(node: Expr) -> Expr:
    if isinstance(node, Call):
        return Const(0, node.dtype)
    return Op(node.name, node.args, node.dtype) if isinstance(node, Pinned) else node
