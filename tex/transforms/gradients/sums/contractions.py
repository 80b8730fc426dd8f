"""Keeps the gradient of a matrix product a matrix product, with factors of the forward type."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence, Set
from dataclasses import replace

from tex.arith.analyzer import Analyzer
from tex.ir.dtypes import HALVES, NARROW_FLOATS, size_in_bytes
from tex.ir.expr import ZERO, Const, Expr, Load, Op, Var, all_of, apply, cast, select
from tex.ir.visit import loads_in, post_order, rewrite
from tex.tensor.axis import Axis, loop_variables
from tex.tensor.numbers.values import is_free_of_data
from tex.tensor.operations import ComputeOp
from tex.tensor.reducing.laws import builtin_kind
from tex.tensor.subscripts import in_range
from tex.tensor.tensor import PlaceholderOp, Tensor
from tex.transforms.gradients.sums.stages import Stages
from tex.transforms.gradients.values.adjoints import Adjoint, Guard, Holes
from tex.transforms.gradients.values.hazards import stays_in_range
from tex.transforms.gradients.values.products import Product
from tex.transforms.products import has_reuse
from tex.transforms.ranges import unmasked

_TF32 = "tf32"
# The type of a factor that any 16-bit float holds exactly.
_SMALL = "small"


def factors_of(op: ComputeOp) -> list[Expr] | None:
    """If the sum is a matrix product, the factors that change from term to term."""
    assert op.reduction is not None
    if builtin_kind(op.reduction.reducer) != "sum":
        return None
    summed = {axis.index for axis in op.reduce_axis}
    term = Product.of(unmasked(op.reduction).sources[0])
    factors = [each for each in term.powers if not summed.isdisjoint(each.variables)]
    shared = [_undivided(_unchosen(each, summed)) for each in factors]
    return factors if has_reuse(shared, op.axis) else None


def _undivided(factor: Expr) -> Expr:
    """Without subscripts such as `c // D`: all the columns of a head share its weights."""
    subscripts = (each for load in loads_in([factor]) for each in load.args)
    quotients = (each for each in subscripts if isinstance(each, Op) and each.name == "floordiv")
    return rewrite(factor, lambda node: node, done=dict.fromkeys(quotients, ZERO))


def _unchosen(factor: Expr, kept: Set[Var] = frozenset()) -> Expr:
    """Without its subscripts from data: many rows share a matrix, as tokens share an expert."""
    subscripts = (each for load in loads_in([factor]) for each in load.args)
    chosen = (each for each in subscripts if not each.pure and kept.isdisjoint(each.variables))
    return rewrite(factor, lambda node: node, done=dict.fromkeys(chosen, ZERO))


def narrow_type(factors: Sequence[Expr]) -> str | None:
    """The type in which tensor cores take all these factors, if they can."""
    types = {_type_of(factor) for factor in factors}
    if None in types or types <= {_SMALL}:
        return None
    return next((each for each in (_TF32, "bfloat16", "float16") if each in types), "bfloat16")


def _type_of(factor: Expr) -> str | None:
    match factor:
        case Op("select", (_, inner, Const(0)) | (_, Const(0), inner)):
            return _type_of(inner)
        case Op("tf32"):
            return _TF32
        case Op("cast", (inner,)) if inner.dtype in NARROW_FLOATS:
            return inner.dtype
        case Op("cast", (inner,)) if size_in_bytes(inner.dtype) == 1:
            return _SMALL
    return None


def as_factor(adjoint: Adjoint, op: ComputeOp, factors: Sequence[Expr], stages: Stages) -> Adjoint:
    """The adjoint of a product as one tensor, which the gradients of all its factors share.

    That tensor takes in the conditions that no factor could be guarded with.
    """
    narrow = narrow_type(factors)
    varying, scale = adjoint.product.parted(lambda factor: bool(loop_variables(factor)))
    within = tuple(each for each in adjoint.guard if loop_variables(each) <= varying.indices)
    spanning = [c for c in within if not any(loop_variables(c) <= f.variables for f in factors)]
    is_read = _is_scaled_read(varying, narrow) and not _is_shuffled(varying, op, factors)
    if not varying.powers or (not spanning and is_read):
        return adjoint
    value = replace(adjoint, product=varying, guard=within).value
    if not stays_in_range(value, stages.inside(op.axis)):
        value = replace(adjoint, product=varying).value
    inside = stages.inside([*op.axis, *op.reduce_axis])
    doubtful = _unproved_indices([e for e in factors if not stays_in_range(e, inside)], inside)
    spanning = [each for each in spanning if doubtful.isdisjoint(each.variables)]
    name = "d" + op.name.partition(".")[0]
    element = stages.named(
        name,
        _as_read(_rows_first(op.axis, factors), value),
        value,
        narrow if narrow in HALVES else "",
    )
    # A mask on indices is taken to leave some terms for each element of a factor.
    holes = Holes.UNREAD if adjoint.holes or not all(map(is_free_of_data, spanning)) else Holes.NONE
    guard = tuple(each for each in adjoint.guard if each not in spanning)
    return replace(Adjoint.of(element, holes) * scale, guard=guard)


def _is_shuffled(adjoint: Product, op: ComputeOp, factors: Sequence[Expr]) -> bool:
    """Whether windows would slide over a read by digits, as after a pixel shuffle. No tile can."""
    own, summed = ({axis.index for axis in each} for each in (op.axis, op.reduce_axis))
    places = (at.variables for load in loads_in(factors) for at in load.args)
    nodes = post_order(at for load in loads_in(adjoint.powers) for at in load.args)
    has_digits = any(isinstance(node, Op) and node.name == "floormod" for node in nodes)
    return has_digits and any(each & own and each & summed for each in places)


def _rows_first(axes: Sequence[Axis], factors: Sequence[Expr]) -> list[Axis]:
    """Those for which data chooses a matrix come first, since whole rows are then gathered."""
    chosen = (at for load in loads_in(factors) for at in load.args if not at.pure)
    choosing = {var for at in chosen for var in at.variables}
    last = max((n for n, axis in enumerate(axes) if axis.index in choosing), default=0)
    return sorted(axes, key=lambda a: last == len(axes) - 1 and a.index not in choosing)


def _as_read(axes: Sequence[Axis], value: Expr) -> Sequence[Axis]:
    """Where `value` has fewer axes than the product, they take the order of the tensor it reads."""
    used: dict[Expr, Axis] = {axis.index: axis for axis in axes if axis.index in value.variables}
    reads = (x.args for x in loads_in([value]) if len(x.args) == len(used) < len(axes))
    order = next((args for args in reads if set(args) == set(used)), None)
    return axes if order is None else [used[each] for each in order]


def _unproved_indices(factors: Sequence[Expr], inside: Analyzer) -> set[Var]:
    """Those in subscripts that some condition may be needed to keep in range."""
    return {
        var
        for load in loads_in(factors)
        for subscript, extent in zip(load.args, load.buffer.extents)
        if not inside.proves(in_range(subscript, extent))
        for var in loop_variables(subscript)
    }


def _is_scaled_read(product: Product, narrow: str | None) -> bool:
    """Whether it is a read of the right type, times factors that have fewer indices."""
    whole = [each for each in product.powers if loop_variables(_undivided(each)) == product.indices]
    if len(whole) != 1 or product.powers[whole[0]] != 1 or _tensor_read_by(whole[0]) is None:
        return False
    return narrow not in HALVES or _type_of(whole[0]) == narrow


def _tensor_read_by(factor: Expr) -> Tensor | None:
    read = factor.args[0] if isinstance(factor, Op) and factor.name == "cast" else factor
    return read.buffer if isinstance(read, Load) and isinstance(read.buffer, Tensor) else None


def term_of_product(adjoint: Adjoint, narrow: str | None, inside: Analyzer) -> Expr:
    """Factors with fewer indices join one that has them all, and so do the conditions."""
    product, hosts = adjoint.product, dict[Expr, Product]()
    indices = {factor: loop_variables(_unchosen(factor)) for factor in product.powers}
    whole = {factor: loop_variables(_undivided(_unchosen(factor))) for factor in product.powers}
    # A factor that is computed anyway takes in others at no cost.
    for factor in sorted(
        product.powers, key=lambda f: (-len(indices[f]), -len(whole[f]), _is_an_input(f))
    ):
        own = Product(product.dtype, 1, {factor: product.powers[factor]})
        fitting = (h for h in hosts if indices[factor] <= indices[h] and whole[factor] <= whole[h])
        host = next(fitting, factor)
        hosts[host] = hosts[host] * own if host in hosts else own
    values = [_rounded(hosts[host].value, narrow) for host in product.powers if host in hosts]
    guarded = _guarded(values, adjoint.guard, inside)
    term = functools.reduce(operator.mul, guarded or values or [Const(1, product.dtype)])
    return term if guarded else select(all_of(adjoint.guard), term, 0)


def term_of_window(adjoint: Adjoint, summed: Set[Var], inside: Analyzer) -> Expr:
    """Where a filter of weights runs over the edge of a tensor, that is padded with zeros."""
    product = adjoint.product
    weights, rest = product.parted(lambda each: _is_an_input(each) and stays_in_range(each, inside))
    is_filter = summed <= weights.indices and set(product.powers.values()) == {1}
    if is_filter and adjoint.guard and adjoint.body == product and len(rest.powers) == 1:
        (data,) = rest.powers
        reads = loads_in([data]) if _tensor_read_by(data) else []
        if len(reads) == 1 and inside.assuming(_in_bounds(reads[0])).proves(all_of(adjoint.guard)):
            padded = select(all_of(adjoint.guard), data, 0)
            return replace(product, powers={padded: 1, **weights.powers}).value
    return adjoint.value


def _in_bounds(read: Load) -> Expr:
    """An extent that is kept from being negative is not 0 either, then."""
    extents = (
        e.args[0] if isinstance(e, Op) and e.name == "max" and e.args[1] is ZERO else e
        for e in read.buffer.extents
    )
    return all_of(map(in_range, read.args, extents))


def _guarded(factors: Sequence[Expr], guard: Guard, inside: Analyzer) -> list[Expr] | None:
    """Each with the conditions on its own indices, unless one only keeps another in range."""
    guards = [[c for c in guard if loop_variables(c) <= each.variables] for each in factors]

    def guarded(number: int, without: Expr | None = None) -> Expr:
        return select(all_of(c for c in guards[number] if c is not without), factors[number], 0)

    numbers = range(len(factors))
    are_safe = all(stays_in_range(guarded(number), inside) for number in numbers)
    for condition in guard:
        under_it = [number for number in numbers if condition in guards[number]]
        others = [factors[number] for number in numbers if number not in under_it]
        may_guard_others = _unproved_indices(others, inside) & condition.variables
        if not under_it or (may_guard_others and not are_safe):
            return None
        spare = [
            number for number in under_it if stays_in_range(guarded(number, condition), inside)
        ]
        for number in spare if len(spare) < len(under_it) else ():
            guards[number] = [each for each in guards[number] if each is not condition]
    return list(map(guarded, numbers))


def _is_an_input(factor: Expr) -> bool:
    tensor = _tensor_read_by(factor)
    return tensor is not None and isinstance(tensor.op, PlaceholderOp)


def _rounded(factor: Expr, narrow: str | None) -> Expr:
    if narrow is None or factor.dtype != "float32" or _type_of(factor) is not None:
        return factor
    return apply(_TF32, factor) if narrow == _TF32 else cast(cast(factor, narrow), factor.dtype)
