"""The kinds of statement that a random program is made of. Each reads one earlier tensor."""

from __future__ import annotations

from collections.abc import Callable
from random import Random

from fuzzing.gradients.programs import Dim, Tensor, Writer, replacing

_MOST_ELEMENTS = 150


def random_program(rng: Random) -> Writer:
    """One to five forms in a row."""
    w = Writer(rng)
    w.input([w.dimension() for _ in range(rng.choice((1, 1, 2, 2, 2, 3)))])
    for _ in range(rng.choice((1, 2, 2, 3, 3, 4, 5))):
        x = w.readable[-1] if rng.random() < 0.8 else rng.choice(w.readable)
        count = 1
        for dim in x.dims:
            count *= dim.value
        forms = _FORMS if 0 < count <= _MOST_ELEMENTS else {_reduction: 1, _elementwise: 1}
        forms = forms if x.dims else {_elementwise: 1, _broadcast: 2}
        rng.choices(list(forms), list(forms.values()))[0](w, x)
    return w


def _some_axis(w: Writer, x: Tensor) -> tuple[int, str, Dim]:
    place = w.rng.randrange(len(x.dims))
    return place, x.indices[place], x.dims[place]


def _own(w: Writer, x: Tensor, value: str | None = None) -> str:
    return w.formula(value or x.element, x.dims, x.indices)


def _elementwise(w: Writer, x: Tensor) -> None:
    w.define(x.dims, _own(w, x, _own(w, x)))


def _branches(w: Writer, x: Tensor) -> None:
    other = w.rng.choice(("0", "1.5", _own(w, x)))
    w.define(x.dims, f"{_own(w, x)} if {w.condition(x.dims, x.indices)} else {other}")


def _hidden_pole(w: Writer, x: Tensor) -> None:
    """One statement is NaN or has an infinite slope where a later one does not read it."""
    pole = w.rng.choice(("log({})", "sqrt({})", "sqrt(max({}, 0))", "({}) ** 1.5"))
    risky = w.define(x.dims, pole.format(x.element))
    if w.rng.random() < 0.5:
        w.readable.remove(risky)
        risky = w.define(x.dims, _own(w, risky))
    w.readable.remove(risky)
    place, _, dim = _some_axis(w, x)
    if w.rng.random() < 0.5:
        w.define(x.dims, f"{risky.element} if {x.element} > 0.1 else 0")
        return
    test = f"{x.along(place, 'k')} > 0.1 and {w.condition([*x.dims, dim], [*x.indices, 'k'])}"
    w.define(x.dims, f"sum[k < {dim.text}]({risky.along(place, 'k')} if {test} else 0)")


def _broadcast(w: Writer, x: Tensor) -> None:
    if len(x.dims) > 2:
        return _elementwise(w, x)
    place, added = w.rng.randint(0, len(x.dims)), w.dimension()
    result = Tensor("", (*x.dims[:place], added, *x.dims[place:]))
    indices = result.indices
    own = indices.pop(place)
    factor = w.input([added]).at([own])
    if w.rng.random() < 0.3:
        longer = w.input([Dim(f"({added.text} + 2)", added.value + 2)])
        factor = f"{factor} * {longer.at([f'{own} + {w.rng.randint(0, 2)}'])}"
    w.define(result.dims, _own(w, result, f"({x.at(indices)} {w.rng.choice('+-*')} {factor})"))


def _transpose(w: Writer, x: Tensor) -> None:
    order = w.rng.sample(range(len(x.dims)), len(x.dims))
    result = Tensor("", tuple(x.dims[dim] for dim in order))
    w.define(result.dims, _own(w, result, x.at([x.indices[order.index(d)] for d in sorted(order)])))


def _reshape(w: Writer, x: Tensor) -> None:
    if len(x.dims) < 2:
        return _slice(w, x)
    (*rest, a, b), (first, second) = x.dims, x.indices[-2:]
    dims, flat = w.rng.choice((
        ([Dim(f"({a.text} * {b.text})", a.value * b.value)], first),
        ([b, a], f"({first} * {a.text} + {second})"),
    ))  # fmt: skip
    w.define([*rest, *dims], x.at([*x.indices[:-2], f"{flat} // {b.text}", f"{flat} % {b.text}"]))


def _slice(w: Writer, x: Tensor) -> None:
    place, i, dim = _some_axis(w, x)
    n, count = dim.text, dim.value
    subscript, dim = w.rng.choice((
        (f"{n} - 1 - {i}", dim),
        (f"2 * {i}", Dim(f"(({n} + 1) // 2)", (count + 1) // 2)),
        (f"3 * {i}", Dim(f"(({n} + 2) // 3)", (count + 2) // 3)),
        (f"{i} // 2", Dim(f"(2 * {n})", 2 * count)),
        (f"({i} + 1) // 3 % {n}", Dim(f"(2 * {n} + 1)", 2 * count + 1)),
        (f"({i} + 2) % {n}", dim),
        (f"{i} % {n}", Dim(f"(2 * {n} + 1)", 2 * count + 1)),
        (f"min({i} + 1, {n} - 1)", dim),
        (f"min(abs({i} - 2), {n} - 1)", Dim(f"({n} + 2)", count + 2)),
        (f"{i} * {i} % {n}", dim),
        (f"({i} ^ 1) % {n}", dim),
        (f"0 if {i} % 2 == 0 else {i}", dim),
        ("0", dim),
        *((f"{other}", dim) for other, own in zip(x.indices, x.dims) if own == dim),
    ))  # fmt: skip
    result = Tensor("", tuple(replacing(x.dims, place, dim)))
    w.define(result.dims, _own(w, result, x.along(place, subscript)))


def _fold(w: Writer, ranges: str, term: str, may_be_empty: bool) -> str:
    kind = w.rng.choice(("sum", "sum", "sum", "max", "min", "prod", "mean", "logsumexp"))
    kind = "sum" if may_be_empty and kind in ("mean", "logsumexp") else kind
    term = f"1 + 0.5 * sin({term})" if kind == "prod" else term
    needs_start = may_be_empty and kind in ("max", "min")
    has_start = needs_start or (kind not in ("mean", "logsumexp") and w.rng.random() < 0.15)
    start = f", init={w.rng.choice(('0.25', w.input([]).name))}" if has_start else ""
    return f"{kind}[{ranges}]({term}{start})"


def _reduction(w: Writer, x: Tensor) -> None:
    folded = dict(zip(w.rng.sample(range(len(x.dims)), w.rng.randint(1, len(x.dims))), "kpq"))
    kept = Tensor("", tuple(dim for n, dim in enumerate(x.dims) if n not in folded))
    outer = iter(kept.indices)
    subscripts = [folded.get(n) or next(outer) for n in range(len(x.dims))]
    term = w.formula(x.at(subscripts), x.dims, subscripts)
    if w.rng.random() < 0.2:
        term = f"{term} if {w.condition(x.dims, subscripts)} else 0"
    ranges = ", ".join(f"{index} < {x.dims[n].text}" for n, index in folded.items())
    is_empty = any(x.dims[n].value == 0 for n in folded)
    total = w.define(kept.dims, _own(w, kept, _fold(w, ranges, term, is_empty)))
    if w.rng.random() < 0.5:
        back = total.at([index for n, index in enumerate(x.indices) if n not in folded])
        w.define(
            x.dims,
            w.rng.choice(("{} - {}", "{} * {}", "{} / (1 + {} ** 2)")).format(x.element, back),
        )


def _window(w: Writer, x: Tensor) -> None:
    """With padding, a stride and a dilation."""
    place, i, dim = _some_axis(w, x)
    taps, stride, gap = w.dimension(), w.rng.choice((1, 1, 2, 3)), w.rng.choice((1, 1, 2))
    weight, at = w.input([taps]).at(["k"]), f"{stride} * {i} + {gap} * k - {w.rng.randint(0, 2)}"
    term = w.rng.choice((
        f"({x.along(place, at)} if 0 <= {at} < {dim.text} else 0) * {weight}",
        f"{x.along(place, at)} + {weight} if 0 <= {at} < {dim.text} else 0.5",
        f"{x.along(place, f'clamp({at}, 0, {dim.text} - 1)')} * {weight}",
        f"{x.along(place, f'({at}) % {dim.text}')} * {weight}",
        f"{x.along(place, f'min(abs({at}), {dim.text} - 1)')} * {weight}",
        f"{x.along(place, f'min({i} // 2 * 2 + k, {dim.text} - 1)')} * {weight}",
    ))  # fmt: skip
    w.define(x.dims, _fold(w, "k", term, may_be_empty=False))


def _padded(w: Writer, x: Tensor) -> None:
    place, i, dim = _some_axis(w, x)
    wider = replacing(x.dims, place, Dim(f"({dim.text} + 2)", dim.value + 2))
    fill = w.rng.choice(("0", "-1.5"))
    padded = w.define(wider, f"{x.along(place, f'{i} - 1')} if 1 <= {i} <= {dim.text} else {fill}")
    taps = [padded.along(place, f"{i} + {offset}") for offset in ("k", 0, 1, 2)]
    stencil = "{} - 2 * {} * {}".format(*taps[1:])
    w.define(x.dims, w.rng.choice((stencil, _fold(w, "k < 3", taps[0], may_be_empty=False))))


def _ragged(w: Writer, x: Tensor) -> None:
    place, i, dim = _some_axis(w, x)
    n, dims = dim.text, x.dims
    ranges = w.rng.choice((
        f"k <= {i}", f"k < {i}", f"{i} <= k < {n}", f"max({i} - 1, 0) <= k < min({i} + 2, {n})",
        f"{i} // 2 <= k <= {i}", f"p <= {i}, p <= k < {n}", f"2 * {i} <= k < {n}", "",
    ))  # fmt: skip
    if not ranges:
        edges = w.dimension()
        starts = w.positions(edges, dim.value + 1, "rising")
        dims = tuple(replacing(dims, place, Dim(f"({edges.text} - 1)", edges.value - 1)))
        ranges = f"{starts.at([i])} <= k < {starts.at([f'{i} + 1'])}"
    subscripts = replacing(x.indices, place, "k")
    term = w.formula(x.at(subscripts), [*x.dims, dims[place]], [*subscripts, i])
    w.define(dims, _fold(w, ranges, term, may_be_empty=True))


def _matmul(w: Writer, x: Tensor) -> None:
    (*rows, inner), columns = x.dims, w.dimension()
    result = Tensor("", (*rows, columns))
    *outer, column = result.indices
    right = w.input([inner, columns]).at(["k", column])
    left = w.formula(x.at([*outer, "k"]), x.dims, [*outer, "k"])
    if w.rng.random() < 0.3:
        left = f"sin({left} * {w.input([inner]).at(['k'])} + {w.partner(rows, outer)})"
    product = f"sum[k < {inner.text}](({left}) * {right})"
    if (spelling := w.rng.random()) < 0.15:
        product = w.define(result.dims, "f64(0.5)").element
        w.lines.append(f"{product} += ({left}) * {right} for k < {inner.text}")
    elif spelling < 0.3:
        name, ranges = f"terms{len(w.lines)}", [*outer, column, "k"]
        sized = (f"{index} < {dim.text}" for index, dim in zip(ranges, [*result.dims, inner]))
        w.lines.append(f"{name}[{', '.join(sized)}] = ({left}) * {right}")
        product = f"sum[k]({name}[{', '.join(ranges)}])"
    guard = f" if {w.condition(result.dims, result.indices)} else 0" * (w.rng.random() < 0.3)
    w.define(result.dims, _own(w, result, product) + guard)


def _softmax(w: Writer, x: Tensor) -> None:
    """In one of its spellings, and perhaps with the product that makes it attention."""
    (*rows, inner), (*outer, j) = x.dims, x.indices
    test = w.condition(x.dims, x.indices)
    masked = f"{x.element} if {j} == 0 or {test} else -inf"
    scores = w.define(x.dims, w.rng.choice((masked, f"{x.element} * 0.7")))
    w.readable.remove(scores)
    each, row = scores.at([*outer, "k"]), Tensor("", tuple(rows))
    if w.rng.random() < 0.3:
        weight = f"exp({{}} - {w.define(rows, f'logsumexp[k]({each})').element})"
        weight = weight.format(scores.element)
    else:
        peak = w.define(rows, f"max[k]({each})")
        powers = w.define(x.dims, f"exp({scores.element} - {peak.element})")
        extra = w.rng.choice(
            ("", "", " + 0.1", f" + exp({w.partner(rows, outer)} - {peak.element})")
        )
        total = w.define(rows, f"sum[k]({powers.at([*outer, 'k'])}){extra}")
        inverse = w.define(rows, f"1 / {total.element}") if w.rng.random() < 0.3 else None
        weight = f"{powers.element} " + (
            f"* {inverse.element}" if inverse else f"/ {total.element}"
        )
    weights = w.define(x.dims, weight)
    if w.rng.random() < 0.3:
        weights = w.define(
            x.dims, f"{weights.element} / 0.9 if {w.condition(x.dims, x.indices)} else 0"
        )
    if w.rng.random() < 0.7:
        columns = w.dimension()
        values = w.input([inner, columns]).at(["k", j])
        w.define([*row.dims, columns], f"sum[k]({weights.at([*outer, 'k'])} * {values})")


def _scan(w: Writer, x: Tensor) -> None:
    _, i, _ = _some_axis(w, x)
    kind = w.rng.choice(("cumsum", "cumsum", "cumprod", "cummax", "cummin"))
    scan = f"{kind}[{i}]({_own(w, x)}{', reverse=true' * (w.rng.random() < 0.4)})"
    guard = f" if {w.condition(x.dims, x.indices)} else 0" * (w.rng.random() < 0.3)
    w.define(x.dims, _own(w, x, scan) + guard)


def _ranked(w: Writer, x: Tensor) -> None:
    place, i, dim = _some_axis(w, x)
    dims = replacing(
        x.dims, place, w.rng.choice((dim, Dim(f"min({dim.text}, 2)", min(dim.value, 2))))
    )
    noise = w.input(x.dims).along(place, "k")
    w.define(dims, f"{w.rng.choice(('max', 'min'))}[k]({x.along(place, 'k')} + {noise}, rank={i})")


def _gather(w: Writer, x: Tensor) -> None:
    place, i, dim = _some_axis(w, x)
    if len(x.dims) > 1 and w.rng.random() < 0.4:
        labels = w.positions(x.dims[0], x.dims[-1].value)
        w.define(x.dims[:-1], x.at([*x.indices[:-1], labels.at(["i"])]))
        return
    table = w.positions(w.dimension(), dim.value)
    result = Tensor("", tuple(replacing(x.dims, place, table.dims[0])))
    read = x.along(place, table.at([i]))
    if w.rng.random() < 0.3:
        read = f"sum[k <= {i}]({x.along(place, table.at(['k']))})"
    w.define(result.dims, _own(w, result, read))


def _update(w: Writer, x: Tensor) -> None:
    place, i, dim = _some_axis(w, x)
    total = w.define(x.dims, w.rng.choice((_own(w, x), "f64(0.5)")))
    for _ in range(w.rng.choice((1, 1, 2))):
        sign = w.rng.choice(("=", "=", "+=", "+=", "-=", "*=", "max=", "min="))
        table = w.positions(dim, dim.value, "distinct" if sign == "=" else "any").at([i])
        places = [table, table, i, f"{dim.text} - 1 - {i}", f"{i} < min({dim.text}, 2)"]
        places += [] if sign == "=" else [f"{i} // 2", "0"]
        read = w.rng.choice((x.element, x.element, total.along(place, f"({i} + 1) % {dim.text}")))
        target = w.rng.choice(places)
        ranges = "" if "<" in target else f" for {i} < {dim.text}"
        guard = f" where {w.condition(x.dims, x.indices)}" * (w.rng.random() < 0.4)
        value = f"sin({_own(w, x, read)}) + {w.input(x.dims).element}"
        w.lines.append(f"{total.along(place, target)} {sign} {value}{ranges}{guard}")
        if w.rng.random() < 0.3:
            w.define(x.dims, _own(w, total))
            w.readable.sort(key=lambda each: each is total)


def _recurrence(w: Writer, x: Tensor) -> None:
    (place, t, dim), own = _some_axis(w, x), w.new(x.dims)
    lag = w.rng.choice((1, 1, 2))
    row, inside = w.rng.choice(
        ((f"{t} - {lag}", f"{t} >= {lag}"), (f"{t} + {lag}", f"{t} + {lag} < {dim.text}"))
    )
    earlier = [own.along(place, row), f"{own.along(place, row)} * {w.partner(x.dims, x.indices)}"]
    if len(x.dims) > 1:
        other = (place + 1) % len(x.dims)
        at, extent = replacing(own.indices, place, row), x.dims[other]
        weight = w.input([extent, extent]).at([x.indices[other], "k"])
        earlier.append(_fold(w, "k", f"{own.at(replacing(at, other, 'k'))} * {weight}", False))
        earlier.append(
            own.at(replacing(at, other, w.positions(extent, extent.value).at([x.indices[other]])))
        )
    carried = f"({w.rng.choice(earlier)} if {inside} else 0)"
    if w.rng.random() < 0.2 and dim.value > 1:
        carried = w.rng.choice(
            (
                f"sum[k < {t}]({own.along(place, 'k')})",
                f"({own.along(place, f'{t} // 2')} if {t} > 0 else 0)",
            )
        )
    formula = w.rng.choice(("tanh({} + {})", "{} + 0.5 * sin({})", "max({}, 0.9 * tanh({}))"))
    w.define(x.dims, formula.format(_own(w, x), carried), own)


def _loop(w: Writer, x: Tensor, depth: int = 0) -> None:
    (place, i, dim), carried = _some_axis(w, x), w.define(x.dims, _own(w, x))
    t, count = f"t{len(w.lines)}", w.rng.choice((dim.text, "2", "3", "0"))
    w.lines.append(f"for {t} < {count} {{")
    outside = list(w.readable)
    for _ in range(w.rng.choice((1, 1, 2))):
        source = carried
        if w.rng.random() < 0.4:
            inner = (_elementwise, _scan, _branches, _recurrence, _update)
            _loop(w, carried, 1) if not depth and w.rng.random() < 0.3 else w.rng.choice(inner)(
                w, carried
            )
            source = w.readable[-1]
        row = f"{t} % {dim.text}"
        read = w.rng.choice((source.element, source.along(place, f"({i} + {t}) % {dim.text}")))
        value = f"sin({_own(w, x, read)}) + 0.5 * {x.along(place, w.rng.choice((i, row)))}"
        sign = w.rng.choice(("=", "=", "+=", "max="))
        target = (
            carried.element if sign == "=" or w.rng.random() < 0.6 else carried.along(place, row)
        )
        w.lines.append(f"{target} {sign} {value} for {i} < {dim.text}")
    w.lines.append("}")
    w.readable = [each for each in w.readable if each in outside or each.name.startswith("X")]


_FORMS: dict[Callable[[Writer, Tensor], None], int] = {
    _elementwise: 3,
    _branches: 3,
    _hidden_pole: 2,
    _broadcast: 2,
    _transpose: 1,
    _reshape: 2,
    _slice: 4,
    _reduction: 5,
    _window: 3,
    _padded: 2,
    _ragged: 3,
    _matmul: 3,
    _softmax: 3,
    _scan: 2,
    _ranked: 1,
    _gather: 3,
    _update: 3,
    _recurrence: 2,
    _loop: 2,
}
