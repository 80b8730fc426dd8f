"""Adds up the contributions to a tensor: as a formula where they invert, else by updates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tex.ir.dtypes import computed_in
from tex.ir.expr import Const, Expr, Load, Op, Var, all_of, apply, cast
from tex.tensor.axis import Axis, is_in_sizes
from tex.tensor.copying import Copier
from tex.tensor.tensor import Tensor
from tex.transforms.gradients.sums.contractions import term_of_product, term_of_window
from tex.transforms.gradients.sums.inversion import Gather, gathers_of, with_tight_ranges
from tex.transforms.gradients.sums.paddings import padding_of
from tex.transforms.gradients.sums.stages import Stages, adjoint_name
from tex.transforms.gradients.sums.views import view_of
from tex.transforms.gradients.values.adjoints import Adjoint, Contribution, Guard, Holes, added
from tex.transforms.gradients.values.hazards import stays_in_range
from tex.transforms.gradients.values.products import Product


@dataclass(frozen=True)
class Total:
    """The adjoint at `axes` is `gathered`, if there is that, plus the `scatters`."""

    axes: Sequence[Axis]
    dtype: str
    gathered: Adjoint | None
    scatters: Sequence[Contribution]

    @property
    def formula(self) -> Expr:
        return Const(0, self.dtype) if self.gathered is None else self.gathered.value

    def as_tensor(self, name: str, stages: Stages, dtype: str = "") -> Tensor:
        """A statement of exactly this name, rounded to `dtype` if there is one."""
        if not self.scatters:
            return stages.tensor(name, self.axes, self.formula, dtype)
        is_rounded = dtype not in ("", self.dtype)
        wide_name = stages.free_name(f"{name}_sum") if is_rounded else name
        total = with_scatters(
            stages.tensor(wide_name, self.axes, self.formula), self.scatters, stages
        )
        element = Load(total, [axis.index for axis in self.axes])
        return stages.tensor(name, self.axes, element, dtype) if is_rounded else total

    def as_adjoint(self, name: str, stages: Stages) -> Adjoint | None:
        """None if it is zero."""
        if not self.scatters:
            return self.gathered
        holes = max(Holes.UNREAD, *(holes_of(each.adjoint) for each in self.scatters))
        if self.gathered is not None:
            holes = holes_of(self.gathered) and max(holes, holes_of(self.gathered))
        tensor = self.as_tensor(stages.free_name(name), stages)
        return Adjoint.of(Load(tensor, [axis.index for axis in self.axes]), holes)


def holes_of(adjoint: Adjoint) -> Holes:
    """Those of a tensor that holds its value."""
    return max(adjoint.holes, Holes.left_by(adjoint.guard))


def total_of(
    contributions: Sequence[Contribution],
    axes: Sequence[Axis],
    dtype: str,
    stages: Stages,
    name: str | None,
    assumed: Guard = (),
) -> Total:
    """It is needed only where `assumed` holds. Without a `name`, sums stay in its formula."""
    gathers, scatters = [], []
    unpadded = (_from_padded(each, axes, dtype, stages) for each in contributions)
    for contribution in (_from_view(each, stages) for each in unpadded if each):
        found = gathers_of(contribution, axes, stages.analyzer, at_any_cost=stages.inline)
        scatters += [contribution] if found is None else []
        gathers += [(contribution, gather) for gather in found or ()]
    parts = []
    for contribution, gather in gathers:
        for need in gather.needs:
            stages.require(need)
        summation = _Summation(contribution, gather, axes, stages)
        is_whole = len(gathers) == 1 and not scatters
        parts.append(summation.result(name, is_whole).within(*assumed))
    parts = [each for each in parts if not each.is_zero]
    total = added(parts, stages.inside(axes)) if parts else None
    return Total(
        axes, computed_in(dtype), None if total is None or total.is_zero else total, scatters
    )


def _from_padded(
    contribution: Contribution, axes: Sequence[Axis], dtype: str, stages: Stages
) -> Contribution | None:
    """If it is that of a window over a padded tensor, what that tensor passes on, if anything."""
    padding = None if stages.inline else padding_of(contribution, axes, stages.analyzer)
    if padding is None:
        return contribution
    name = f"{adjoint_name(contribution.tensor)}_{padding.kind}"
    total = total_of([padding.contribution], padding.axes, dtype, stages, name)
    if (adjoint := total.as_adjoint(name, stages)) is None:
        return None
    return Contribution(contribution.tensor, padding.subscripts, padding.axes, adjoint)


def _from_view(contribution: Contribution, stages: Stages) -> Contribution:
    """If it is that of a product to a view of a tensor, what the view passes on."""
    if stages.inline or (view := view_of(contribution, stages.analyzer)) is None:
        return contribution
    for need in view.gather.needs:
        stages.require(need)
    summation = _Summation(contribution, view.gather, view.axes, stages)
    adjoint = summation.result(adjoint_name(contribution.tensor), is_whole=False)
    return Contribution(contribution.tensor, view.subscripts, view.axes, adjoint)


def with_scatters(base: Tensor, contributions: Sequence[Contribution], stages: Stages) -> Tensor:
    """Axes that do not decide the place are summed first, and so are terms for the same place."""
    scatters: list[_Scatter] = []
    for contribution in (with_tight_ranges(each, stages.analyzer) for each in contributions):
        ranges = (bound for axis in contribution.axes for bound in (axis.start, axis.extent))
        placing = {var for each in (*contribution.subscripts, *ranges) for var in each.variables}
        axes = [axis for axis in contribution.axes if axis.index in placing]
        summed = tuple(axis for axis in contribution.axes if axis.index not in placing)
        gather = Gather(summed, contribution.adjoint)
        adjoint = _Summation(contribution, gather, axes, stages).result(None, is_whole=False)
        value, condition = adjoint.body.value, all_of(adjoint.guard)
        if contribution.is_product and not summed and adjoint.body == adjoint.product:
            value = term_of_product(
                replace(adjoint, guard=()), contribution.narrow, stages.analyzer
            )
        scatter = _Scatter(axes, contribution.subscripts, value, condition, contribution.is_product)
        for number, earlier in enumerate(scatters):
            if (joined := earlier.with_terms_of(scatter)) is not None:
                scatters[number] = joined
                break
        else:
            scatters.append(scatter)
    for each in scatters:
        base = stages.scattered(base, each.axes, each.subscripts, "add", each.value, each.condition)
    return base


@dataclass(frozen=True)
class _Scatter:
    axes: Sequence[Axis]
    subscripts: tuple[Expr, ...]
    value: Expr
    condition: Expr
    is_product: bool

    @property
    def _places(self) -> list[Expr]:
        bounds = (bound for axis in self.axes for bound in (axis.start, axis.extent))
        return [*bounds, *self.subscripts, self.condition]

    def with_terms_of(self, other: _Scatter) -> _Scatter | None:
        """None unless both go to the same places. A matrix product has to stay one."""
        if self.is_product or other.is_product or len(self.axes) != len(other.axes):
            return None
        move = Copier({a.index: b.index for a, b in zip(other.axes, self.axes)})
        if [*map(move, other._places)] != self._places:
            return None
        return replace(self, value=self.value + move(other.value))


class _Summation:
    """What does not change from term to term is left outside the sum."""

    def __init__(
        self, contribution: Contribution, gather: Gather, axes: Sequence[Axis], stages: Stages
    ) -> None:
        self._contribution, self._axes, self._stages = contribution, axes, stages
        self._summed, self._adjoint = _without_idle_axes(gather)
        self._indices = {axis.index for axis in self._summed}
        self._outer, self._inner = self._parted_guard()
        self._known = stages.inside(axes).assuming(all_of(self._outer))
        self._is_ragged = not all(is_in_sizes(axis.extent) for axis in self._summed)

    def result(self, name: str | None, is_whole: bool) -> Adjoint:
        adjoint, stages = self._adjoint, self._stages
        if not self._summed:
            return adjoint
        inside, outside = adjoint.product.parted(self._stays_inside)
        outside = self._with_positive_counts(outside)
        terms = replace(adjoint, product=inside, guard=self._inner)
        known = self._stages.inside([*self._axes, *self._summed]).assuming(all_of(self._outer))
        if self._contribution.is_product:
            term = term_of_product(terms, self._contribution.narrow, known)
        else:
            term = term_of_window(terms, self._indices, known)
        if name is None:
            stages = replace(stages, inline=True)
        elif not (is_whole and outside == Product(outside.dtype)):
            name = self._contribution.name or f"{name}_sum"
        total = stages.total(name or "", self._axes, self._summed, term, self._outer)
        holes = max(adjoint.holes, Holes.left_by(self._inner), Holes(self._is_ragged))
        if self._contribution.is_product:
            holes = min(holes, Holes.UNREAD)
        return Adjoint(
            Product(total.dtype, 1, {total: 1}) * outside,
            self._outer,
            holes,
            (total, *adjoint.cores),
        )

    def _parted_guard(self) -> tuple[Guard, Guard]:
        outer: list[Expr] = []
        inner: list[Expr] = []
        known = self._stages.inside(self._axes)
        for condition in self._adjoint.guard:
            is_steady = self._indices.isdisjoint(condition.variables)
            is_free = (
                condition.pure
                or not inner
                or stays_in_range(condition, known.assuming(all_of(outer)))
            )
            (outer if is_steady and is_free else inner).append(condition)
        return tuple(outer), tuple(inner)

    def _with_positive_counts(self, product: Product) -> Product:
        """A mean over nothing would divide its empty sum by zero."""
        sizes = {var for axis in self._summed for var in axis.extent.variables}

        def positive(factor: Expr) -> Expr:
            match factor:
                case Op("cast", (count,)) if is_in_sizes(count) and product.powers[factor] < 0:
                    if not sizes.isdisjoint(count.variables):
                        return cast(self._known.simplify(apply("max", count, 1)), factor.dtype)
            return factor

        return product.mapped(positive)

    def _stays_inside(self, factor: Expr) -> bool:
        if not self._indices.isdisjoint(factor.variables):
            return True
        return bool(self._inner or self._is_ragged) and not stays_in_range(factor, self._known)


def _without_idle_axes(gather: Gather) -> tuple[list[Axis], Adjoint]:
    """A sum of equal terms is a product."""
    adjoint = gather.adjoint
    ranges = (bound for axis in gather.summed for bound in (axis.start, axis.extent))
    used: set[Var] = {var for each in (*adjoint.guard, *ranges) for var in each.variables}
    used |= adjoint.product.indices
    kept = []
    for axis in gather.summed:
        if axis.index in used or not is_in_sizes(axis.extent):
            kept.append(axis)
        else:
            adjoint = adjoint * cast(axis.extent, adjoint.product.dtype)
    return kept, adjoint
