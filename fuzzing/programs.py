"""Random `.tex` programs whose results do not depend on the order of any sum."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from random import Random

from fuzzing.samples import LAYOUTS, Input, Sample

_SMALL = (1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 9, 11, 12, 13, 16, 17, 33)
_MIDDLING = (31, 32, 64, 100, 128, 129, 255, 256, 512, 768, 1000)
_LARGE = (*_MIDDLING, 1024, 1025, 2048, 3001, 4096, 9000, 16384, 33000, 66000)
_HUGE = (4099, 8192, 50257, 65536, 131072, 262144, 300000, 1000003, 2**22, 2**26, 2**31 + 8)
# For each scale: the sizes that one dimension has and any can have, and the most elements.
_SCALES = {"large": (_LARGE, 140_000), "huge": ((*_LARGE, *_HUGE), 2**32)}
_TYPES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16", "f64": "float64"}
_TYPES |= {"i32": "int32", "i64": "int64", "i8": "int8"}
# Whole numbers below this are exact in f32.
_EXACT = 2**23
_LARGEST_INPUT = 7
_LONGEST_RAGGED = 330


@dataclass(frozen=True)
class Dim:
    text: str
    value: int


@dataclass(frozen=True)
class Tensor:
    """No element is above `bound` in magnitude."""

    name: str
    dims: tuple[Dim, ...]
    bound: int

    def at(self, subscripts: Sequence[str]) -> str:
        return f"{self.name}[{', '.join(subscripts)}]" if subscripts else self.name

    @property
    def indices(self) -> list[str]:
        return _indices(self.dims)


def _indices(dims: Sequence[Dim]) -> list[str]:
    return list("ijlmn"[: len(dims)])


def _count(dims: Sequence[Dim]) -> int:
    return math.prod(max(dim.value, 1) for dim in dims)


def ranges_of(indices: Sequence[str], dims: Sequence[Dim]) -> list[str]:
    return [f"{index} < {dim.text}" for index, dim in zip(indices, dims, strict=True)]


def replaced(items: Sequence[str], place: int, item: str) -> list[str]:
    return [*items[:place], item, *items[place + 1 :]]


def random_program(rng: Random, scale: str = "small", layers: bool = False) -> Sample:
    """One to four random forms in a row. A "huge" program is too large to run."""
    writer = Writer(rng, scale, layers)
    for _ in range(rng.choice((1, 1, 1, 1, 1, 2, 2, 2, 3, 4))):
        writer.extend()
    return writer.finished()


class Writer:
    def __init__(self, rng: Random, scale: str, layers: bool) -> None:
        self.rng = rng
        self.dtype = rng.choices(list(_TYPES), (12, 1, 1, 1, 3, 1, 1))[0]
        self.forms = FORMS | _LAYERS if layers else FORMS
        self.is_huge = scale == "huge"
        self._symbolic = rng.choice((0, 0.5, 1, 1) if layers else (0, 0, 0, 0.5, 1))
        self._strided = rng.choice((0, 0, 0.6))
        self._large, self._most_elements = _SCALES.get(scale) or ((), rng.choice((30, 50, 100)))
        self._sizes: dict[str, int] = {}
        self._parameters: list[str] = []
        self._inputs: list[Input] = []
        self.head, self._names_taken = "", 0
        self.lines: list[str] = []
        self.defined: list[Tensor] = []
        self._unread: list[Tensor] = []
        self._rounded: list[str] = []
        dims = [self._named(rng.choice(self._large))] if self._large else []
        while len(dims) < rng.choice((1, 2, 2, 2, 3, 3)):
            dims.insert(rng.randint(0, len(dims)), self.dimension(dims, large=True))
        self._readable = [self.input(dims)]

    def extend(self) -> None:
        recent = self.rng.random() < 0.7
        source = self._readable[-1] if recent else self.rng.choice(self._readable)
        forms = self.forms if source.dims else {_elementwise: 1, _broadcast: 2}
        self.rng.choices(list(forms), list(forms.values()))[0](self, source)

    def finished(self) -> Sample:
        last = self.defined[-1]
        if last.dims and "f" in self.dtype and self.rng.random() < 0.15:
            _normalised(self, last)
        needed = [*self._unread, last]
        names = [t.name for t in self.defined if t in needed or self.rng.random() < 0.2]
        head = f"def f({', '.join(self._parameters)}) -> ({', '.join(names + self._rounded)},) {{"
        text = "\n    ".join((head.replace(",)", ")"), *self.lines))
        source = f'fn = tex.parse("""\n{self.head}{text}\n}}\n""")'
        return Sample(source, tuple(self._inputs), self._sizes, frozenset(self._rounded))

    def dimension(self, beside: Sequence[Dim], large: bool = False, empty: bool = True) -> Dim:
        choices = (*_SMALL, *self._large) if large else _SMALL
        fitting = [n for n in choices if n * _count(beside) <= self._most_elements] or [1, 2]
        return self._named(0 if empty and self.rng.random() < 0.02 else self.rng.choice(fitting))

    def _named(self, value: int) -> Dim:
        if self.rng.random() >= self._symbolic:
            return Dim(str(value), value)
        name = f"N{len(self._sizes)}"
        self._sizes[name] = value
        return Dim(name, value)

    def input(self, dims: Sequence[Dim]) -> Tensor:
        high = self.rng.choice((_LARGEST_INPUT, _LARGEST_INPUT, -1))
        return self._parameter(dims, self.dtype, -_LARGEST_INPUT, high)

    def positions(self, dim: Dim, last: int, rising: bool = False) -> Tensor:
        return self._parameter([dim], "i32", 0, last, rising)

    def _parameter(
        self, dims: Sequence[Dim], dtype: str, low: int, high: int, rising: bool = False
    ) -> Tensor:
        name, shape = f"X{len(self._inputs)}", tuple(dim.value for dim in dims)
        layout = self.rng.choice(LAYOUTS) if self.rng.random() < self._strided else "dense"
        self._inputs.append(Input(shape, _TYPES[dtype], low, high, layout, rising))
        self._parameters.append(f"{name}: {dtype}[{', '.join(dim.text for dim in dims)}]")
        return Tensor(name, tuple(dims), _LARGEST_INPUT)

    def read(self, tensor: Tensor, subscripts: Sequence[str], terms: int = 1) -> tuple[str, int]:
        """An element and its bound, small enough for a sum of `terms` of them to be exact."""
        self._unread = [each for each in self._unread if each is not tensor]
        if tensor.bound * terms < _EXACT:
            return tensor.at(subscripts), tensor.bound
        return f"({tensor.at(subscripts)} % 11)", 11

    def partner(self, dims: Sequence[Dim], indices: Sequence[str]) -> tuple[str, int]:
        """A small element of a tensor that broadcasts to `dims`."""
        fitting = [t for t in self._readable if all(dim in dims for dim in t.dims)]
        if fitting and self.rng.random() < 0.7:
            tensor = self.rng.choice(fitting)
        else:
            tensor = self.input([dim for dim in dims if self.rng.random() < 0.6] or dims[:1])
        places = [[i for i, own in zip(indices, dims) if own == dim] for dim in tensor.dims]
        return self.read(tensor, [self.rng.choice(each) for each in places], _EXACT // 100)

    @property
    def next_name(self) -> str:
        return f"T{self._names_taken}"

    def mutable(self, dims: Sequence[Dim]) -> Tensor:
        """A `mut` parameter, whose elements may grow to 20."""
        tensor = self.input(dims)
        self._parameters[-1] = f"mut {self._parameters[-1]}"
        if self._inputs[-1].layout == "broadcast":
            self._inputs[-1] = replace(self._inputs[-1], layout="dense")
        return replace(tensor, bound=20)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is defined within it cannot be read afterwards."""
        count = len(self.defined)
        yield
        inner, self.defined = self.defined[count:], self.defined[:count]
        self._unread = [each for each in self._unread if each not in inner]
        self._readable = [each for each in self._readable if each not in inner]

    def define(self, dims: Sequence[Dim], formula: str, bound: int) -> Tensor:
        tensor = Tensor(self.next_name, tuple(dims), max(bound, 1))
        self.lines.append(f"{tensor.at(ranges_of(tensor.indices, dims))} = {formula}")
        self._names_taken += 1
        for tensors in (self.defined, self._unread, self._readable):
            tensors.append(tensor)
        return tensor

    def define_rounded(self, dims: Sequence[Dim], formula: str) -> None:
        self._rounded.append("R")
        self.lines.append(f"R[{', '.join(ranges_of(_indices(dims), dims))}] = {formula}")

    def fold(self, ranges: Sequence[str], term: str, may_be_empty: bool) -> str:
        kinds = ("sum", "sum", "sum", "max", "max", "min")
        if not may_be_empty and len(ranges) == 1 and self.rng.random() < 0.15:
            search = self.rng.choice(("argmax", "argmin"))
            return f"{self.dtype}({search}[{ranges[0]}]({term}))"
        if self.rng.random() < 0.04:
            test = self.rng.choice(("any", "all"))
            return f"{self.dtype}({test}[{', '.join(ranges)}]({term} < 5))"
        kind = self.rng.choice(kinds)
        started = (may_be_empty and kind != "sum") or self.rng.random() < 0.1
        start = f", init={self.rng.choice((-9, -3, 2))}" if started else ""
        return f"{kind}[{', '.join(ranges)}]({term}{start})"


def _elementwise(w: Writer, x: Tensor) -> None:
    left, most = w.read(x, x.indices, 128)
    right, other = w.partner(x.dims, x.indices) if x.dims else ("3", 3)
    formulas = [
        f"{left} + {right}",
        f"{left} * 2 - {right}",
        f"{left} * {right}",
        f"max({left}, {right}) - 9",
        f"{left} if {right} > 0 else 1 - {left}",
        *(f"{left} + {w.dtype}({index} % 5)" for index in x.indices[:1]),
    ]
    formula = w.rng.choice(formulas)
    w.define(x.dims, formula, most * other if formula == formulas[2] else 2 * most + other + 9)


def _broadcast(w: Writer, x: Tensor) -> None:
    if len(x.dims) > 2:
        return _elementwise(w, x)
    place, added = w.rng.randint(0, len(x.dims)), w.dimension(x.dims)
    dims = [*x.dims[:place], added, *x.dims[place:]]
    indices = _indices(dims)
    factor = w.input([added]).at([indices.pop(place)])
    value, most = w.read(x, indices, 2)
    w.define(dims, f"{value} - {factor}", most + _LARGEST_INPUT)


def _transpose(w: Writer, x: Tensor) -> None:
    order = w.rng.sample(range(len(x.dims)), len(x.dims))
    value, most = w.read(x, [x.indices[order.index(dim)] for dim in range(len(order))], 2)
    w.define([x.dims[dim] for dim in order], f"{value} + 1", most + 1)


def _reshape(w: Writer, x: Tensor) -> None:
    if len(x.dims) < 2:
        return _slice(w, x)
    *rest, a, b = x.dims
    first, second = x.indices[-2:]
    if w.rng.random() < 0.5:
        dims, flat = [Dim(f"({a.text} * {b.text})", a.value * b.value)], first
    else:
        dims, flat = [b, a], f"({first} * {a.text} + {second})"
    if "0" in (a.text, b.text):
        return _transpose(w, x)
    subscripts = [*x.indices[:-2], f"{flat} // {b.text}", f"{flat} % {b.text}"]
    w.define([*rest, *dims], *w.read(x, subscripts))


def _slice(w: Writer, x: Tensor) -> None:
    place = w.rng.randrange(len(x.dims))
    i, (n, count) = x.indices[place], (x.dims[place].text, x.dims[place].value)
    if n == "0":
        return _transpose(w, x)
    subscript, dim = w.rng.choice(
        (
            (f"{n} - 1 - {i}", Dim(n, count)),
            (f"2 * {i}", Dim(f"(({n} + 1) // 2)", (count + 1) // 2)),
            (f"3 * {i} + 1", Dim(f"(({n} + 1) // 3)", (count + 1) // 3)),
            (f"{i} // 2", Dim(f"(2 * {n})", 2 * count)),
            (f"({i} + 2) % {n}", Dim(n, count)),
            (f"min({i} + 1, {n} - 1)", Dim(n, count)),
        )
    )
    dims = [*x.dims[:place], dim, *x.dims[place + 1 :]]
    w.define(dims, *w.read(x, replaced(x.indices, place, subscript)))


def _stencil(w: Writer, x: Tensor) -> None:
    place, radius = w.rng.randrange(len(x.dims)), w.rng.choice((1, 1, 2))
    i, dim = x.indices[place], x.dims[place]
    if dim.text == "0":
        return _transpose(w, x)
    value, most = w.read(x, replaced(x.indices, place, f"{i} - {radius}"), 64)
    wider = Dim(f"({dim.text} + {2 * radius})", dim.value + 2 * radius)
    padding = w.rng.choice(
        (
            f"{value} if {radius} <= {i} < {dim.text} + {radius} else 0",
            f"-8 if {i} < {radius} else ({value} if {i} - {radius} < {dim.text} else 1)",
        )
    )
    padded = w.define([*x.dims[:place], wider, *x.dims[place + 1 :]], padding, most + 8)

    def tap(offset: object) -> str:
        return w.read(padded, replaced(x.indices, place, f"{i} + {offset}"))[0]

    taps = 2 * radius + 1
    if w.rng.random() < 0.5:
        formula = f"{tap(0)} - {tap(radius)} * 2 + {tap(2 * radius)}"
    else:
        weight = w.input([Dim(str(taps), taps)]).at(["k"])
        formula = w.fold([f"k < {taps}"], f"{tap('k')} * {weight}", False)
    w.define(x.dims, formula, padded.bound * taps * _LARGEST_INPUT + 9)


def _reduction(w: Writer, x: Tensor) -> None:
    count = min(len(x.dims), w.rng.choice((1, 1, 1, 2, 3)))
    folded = dict(zip(w.rng.sample(range(len(x.dims)), count), "kpq"))
    kept = [dim for n, dim in enumerate(x.dims) if n not in folded]
    along, outer = [x.dims[n] for n in folded], iter(_indices(kept))
    subscripts = [folded.get(n) or next(outer) for n in range(len(x.dims))]
    term, most = w.read(x, subscripts, 2 * _count(along))
    empty = any(dim.value == 0 for dim in along)
    formula = w.fold(ranges_of(list(folded.values()), along), term, empty)
    if w.rng.random() < 0.15:
        formula = f"1 - {formula}"
    total = w.define(kept, formula, most * _count(along) + 10)
    if w.rng.random() < 0.4:
        back = [index for n, index in enumerate(x.indices) if n not in folded]
        (left, most), (right, other) = w.read(x, x.indices, 2), w.read(total, back, 2)
        w.define(x.dims, f"{left} - {right}", most + other)


def _ragged(w: Writer, x: Tensor) -> None:
    place = w.rng.randrange(len(x.dims))
    i, dim, dims = x.indices[place], x.dims[place], list(x.dims)
    if dim.text == "0" or dim.value > _LONGEST_RAGGED:
        return _reduction(w, x)
    if w.rng.random() < 0.3:
        rows = dims[place] = w.dimension([*dims[:place], *dims[place + 1 :]])
        starts = w.positions(Dim(f"({rows.text} + 1)", rows.value + 1), dim.value, rising=True)
        span = f"{starts.at([i])} <= k < {starts.at([f'{i} + 1'])}"
    else:
        window = f"max({i} - 1, 0) <= k < min({i} + 2, {dim.text})"
        other = w.rng.choice([each for each in x.indices if each != i] or ["1"])
        firsts = "", "", f"{other} < ", f"{i} // 4 * 4 <= "
        spans = (f"k < {i}", f"{i} {w.rng.choice(('<', '<='))} k < {dim.text}", window)
        span = w.rng.choice((*spans, *(f"{first}k <= {i}" for first in firsts)))
    term, most = w.read(x, replaced(x.indices, place, "k"), dim.value + 1)
    w.define(dims, w.fold([span], term, span != f"k <= {i}"), most * dim.value + 9)


def _matmul(w: Writer, x: Tensor) -> None:
    *rows, inner = x.dims
    columns = w.dimension([*rows, Dim("", min(inner.value, 3))], large=w.is_huge)
    dims = [*rows, columns]
    *outer, column = _indices(dims)
    left, most = w.read(x, [*outer, "k"], _count([inner]) * _LARGEST_INPUT)
    if w.rng.random() < 0.7:
        right = w.input([inner, columns]).at(["k", column])
    else:
        right = w.input([columns, inner]).at([column, "k"])
    formula = f"sum[k < {inner.text}]({left} * {right})"
    w.define(dims, formula, most * inner.value * _LARGEST_INPUT)


def _scan(w: Writer, x: Tensor) -> None:
    place = w.rng.randrange(len(x.dims))
    term, most = w.read(x, x.indices, x.dims[place].value + 1)
    kind = w.rng.choice(("cumsum", "cumsum", "cummax", "cummin"))
    backwards = ", reverse=true" if w.rng.random() < 0.3 else ""
    formula = f"{kind}[{x.indices[place]}]({term}{backwards})"
    w.define(x.dims, formula, most * x.dims[place].value)


def _gather(w: Writer, x: Tensor) -> None:
    place, dims = w.rng.randrange(len(x.dims)), list(x.dims)
    if dims[place].value == 0:
        return _transpose(w, x)
    dims[place] = w.dimension([*dims[:place], *dims[place + 1 :]])
    table = w.positions(dims[place], x.dims[place].value - 1)
    w.define(dims, *w.read(x, replaced(x.indices, place, table.at([x.indices[place]]))))


def _update(w: Writer, x: Tensor) -> None:
    # A 16-bit total would be rounded after each step.
    if "16" in w.dtype or x.dims[0].text == "0":
        return _gather(w, x)
    value, most = w.read(x, x.indices, x.dims[0].value + 1)
    mode = w.rng.choice(("+=", "+=", "max=", "min=", "="))
    if mode == "=":
        rows, row = x.dims[0], f"{x.dims[0].text} - 1 - i"
    else:
        count = w.rng.choice((1, 2, 3))
        rows, row = Dim(str(count), count), w.positions(x.dims[0], count - 1).at(["i"])
    total = w.define([rows, *x.dims[1:]], f"{w.dtype}(-2)", most * x.dims[0].value + 2)
    where = f" where {value} != -3" if w.rng.random() < 0.5 else ""
    w.lines.append(f"{total.at(replaced(x.indices, 0, row))} {mode} {value}{where}")


class _Rows:
    """Some dimensions of a tensor are folded; the others pick a row."""

    def __init__(self, w: Writer, x: Tensor, places: Sequence[int]) -> None:
        self._w = w
        folded = dict(zip(places, "kpqrs"))
        self.dims = [dim for n, dim in enumerate(x.dims) if n not in folded]
        self.length = _count([x.dims[n] for n in folded])
        self._empty = any(x.dims[n].value == 0 for n in folded)
        self.ranges = ranges_of(list(folded.values()), [x.dims[n] for n in folded])
        outer = iter(_indices(self.dims))
        # Subscripts: of `x` within a fold, and of a fold's result in a formula of the shape of `x`.
        self.within = [folded.get(n) or next(outer) for n in range(len(x.dims))]
        self.back = [index for n, index in enumerate(x.indices) if n not in folded]
        if w.rng.random() < 0.2:
            # The folded dimensions stay, with a length of 1.
            self.dims = [Dim("1", 1) if n in folded else dim for n, dim in enumerate(x.dims)]
            self.within = [folded.get(n, index) for n, index in enumerate(x.indices)]
            self.back = ["0" if n in folded else index for n, index in enumerate(x.indices)]

    def fold(self, term: str) -> Tensor:
        """`term` is at most 25 in magnitude."""
        formula = self._w.fold(self.ranges, term, self._empty)
        return self._w.define(self.dims, formula, 25 * self.length + 9)


def digit(w: Writer, x: Tensor, subscripts: Sequence[str]) -> str:
    return f"({w.read(x, subscripts)[0]} % 5)"


def _some_places(w: Writer, x: Tensor) -> list[int]:
    rank = len(x.dims)
    if w.rng.random() < 0.6:
        return list(range(rank - w.rng.choice((1, 1, max(rank - 1, 1))), rank))
    return w.rng.sample(range(rank), w.rng.randint(1, max(rank - 1, 1)))


def _norm(w: Writer, x: Tensor) -> None:
    rows = _Rows(w, x, _some_places(w, x))
    term, own = digit(w, x, rows.within), _indices(rows.dims)
    centre = rows.fold(term)
    spread = rows.fold(f"({term} - {digit(w, centre, own)}) * {term}")
    value, first, second = (
        digit(w, *each) for each in ((x, x.indices), (centre, rows.back), (spread, rows.back))
    )
    weight, most = w.partner(x.dims, x.indices)
    w.define(x.dims, f"({value} - {first}) * {second} + {weight}", most + 25)


def _norm_backward(w: Writer, x: Tensor) -> None:
    places, y = _some_places(w, x), w.input(x.dims)
    rows = _Rows(w, x, places)
    first = rows.fold(digit(w, x, rows.within))
    second = rows.fold(f"{digit(w, x, rows.within)} * {digit(w, y, rows.within)}")
    slope = f"{digit(w, y, x.indices)} * {digit(w, second, rows.back)}"
    w.define(x.dims, f"{digit(w, x, x.indices)} - {digit(w, first, rows.back)} - {slope}", 35)
    if others := [n for n in range(len(x.dims)) if n not in places]:
        columns = _Rows(w, x, others)
        columns.fold(f"{digit(w, x, columns.within)} * {digit(w, y, columns.within)}")
        if w.rng.random() < 0.7:
            columns.fold(digit(w, x, columns.within))


def _siblings(w: Writer, x: Tensor) -> None:
    rows = _Rows(w, x, _some_places(w, x))
    for offset in range(w.rng.randint(2, 3)):
        if w.rng.random() < 0.7:
            rows.fold(f"{digit(w, x, rows.within)} - {offset}")
        else:
            w.define(x.dims, f"{digit(w, x, x.indices)} + {offset}", 8)


def _group_norm(w: Writer, x: Tensor) -> None:
    place = w.rng.randrange(len(x.dims))
    dim, size = x.dims[place], w.rng.choice((2, 3, 4, 8))
    if not dim.value or dim.value % size:
        return _norm(w, x)
    groups = Dim(f"({dim.text} // {size})", dim.value // size)
    i, later = x.indices[place], x.dims[place + 1 :]
    folded = list("pqrs"[: len(later)])
    term = digit(w, x, [*x.indices[:place], f"{i} * {size} + k", *folded])
    empty = any(each.value == 0 for each in later)
    formula = w.fold([f"k < {size}", *ranges_of(folded, later)], term, empty)
    total = w.define([*x.dims[:place], groups], formula, 5 * size * _count(later) + 9)
    centre = digit(w, total, [*x.indices[:place], f"{i} // {size}"])
    w.define(x.dims, f"{digit(w, x, x.indices)} - {centre}", 10)


def _pooling(w: Writer, x: Tensor) -> None:
    window, stride = w.rng.choice(((2, 2), (3, 2), (3, 1), (4, 4)))
    dims, subscripts, ranges = list(x.dims), x.indices, []
    for place, k in zip(w.rng.sample(range(len(dims)), min(len(dims), 2)), "kp"):
        if (dim := dims[place]).value >= window:
            text = f"(({dim.text} - {window}) // {stride} + 1)"
            dims[place] = Dim(text, (dim.value - window) // stride + 1)
            subscripts[place] = f"{stride} * {subscripts[place]} + {k}"
            ranges.append(f"{k} < {window}")
    if not ranges:
        return _reduction(w, x)
    term, most = w.read(x, subscripts, window**2 + 1)
    w.define(dims, w.fold(ranges, term, False), most * window**2 + 9)


def _compaction(w: Writer, x: Tensor) -> None:
    place = w.rng.randrange(len(x.dims))
    if any(dim.value == 0 for dim in x.dims):
        return _scan(w, x)
    *rows, i = outer = x.indices[: place + 1]
    rest, dims = ["0"] * (len(x.dims) - len(outer)), x.dims[: place + 1]
    keep, rank = f"{w.read(x, [*outer, *rest])[0]} > -3", f"rank{len(w.lines)}"
    w.lines.append(f"{rank}[{', '.join(ranges_of(outer, dims))}] = cumsum[{i}](i32({keep}))")
    if w.rng.random() < 0.6:
        count = f"sum[{i} < {dims[-1].text}](i32({keep}))"
        w.define(dims[:-1], count if w.dtype == "i32" else f"{w.dtype}({count})", dims[-1].value)
    value, most = w.read(x, x.indices)
    packed = w.define(x.dims, f"{w.dtype}(-1)", most)
    slot = replaced(x.indices, len(rows), f"{rank}[{', '.join(outer)}] - 1")
    w.lines.append(f"{packed.at(slot)} = {value} where {keep}")


def _histogram(w: Writer, x: Tensor) -> None:
    if "16" in w.dtype or any(dim.text == "0" for dim in x.dims):
        return _scan(w, x)
    bins, value = w.rng.choice((2, 16, 100)), digit(w, x, x.indices)
    total = w.define([Dim(str(bins), bins)], f"{w.dtype}(1)", 5 * _count(x.dims) + 1)
    slot = f"(i32({value}) + {x.indices[-1]} % 7) % {bins}"
    w.lines.append(f"{total.at([slot])} {w.rng.choice(('+=', '+=', 'max=', 'min='))} {value}")


def _normalised(w: Writer, x: Tensor) -> None:
    """A softmax or a mean. These are rounded, so nothing else may read them."""
    places = _some_places(w, x)
    if any(x.dims[place].value == 0 for place in places):
        return
    rows = _Rows(w, x, places)
    each, own = (f"({w.read(x, subscripts)[0]} % 9)" for subscripts in (rows.within, x.indices))
    row, along = Tensor("", tuple(rows.dims), 0), ", ".join(rows.ranges)
    head, at, back = (
        row.at(ranges_of(row.indices, row.dims)),
        row.at(row.indices),
        row.at(rows.back),
    )
    if w.rng.random() < 0.3:
        w.lines.append(f"centre{head} = mean[{along}]({each})")
        return w.define_rounded(x.dims, f"9 + {own} + centre{back}")
    w.lines.append(f"peak{head} = max[{along}]({each})")
    w.lines.append(f"total{head} = sum[{along}](exp(wide({each}) - peak{at}))")
    if w.rng.random() < 0.2:
        return w.define_rounded(row.dims, f"{w.dtype}(peak{at} + log(total{at}))")
    w.define_rounded(x.dims, f"{w.dtype}(exp(wide({own}) - peak{back}) / total{back})")


# Each form adds statements that read one tensor. The number is its weight.
FORMS: dict[Callable[[Writer, Tensor], None], int] = {
    _elementwise: 5,
    _broadcast: 2,
    _transpose: 2,
    _reshape: 3,
    _slice: 3,
    _stencil: 3,
    _reduction: 7,
    _ragged: 2,
    _matmul: 3,
    _scan: 2,
    _gather: 1,
    _update: 1,
}
# The shapes that automatic schedules have rules for.
_LAYERS: dict[Callable[[Writer, Tensor], None], int] = {
    _norm: 5,
    _norm_backward: 4,
    _siblings: 4,
    _group_norm: 3,
    _pooling: 3,
    _compaction: 2,
    _histogram: 1,
}
