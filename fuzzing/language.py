"""Random programs with loops, recurrences, ranks, random numbers and updates in place."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from random import Random

from fuzzing.programs import FORMS, Dim, Tensor, Writer, digit, ranges_of, replaced
from fuzzing.samples import Sample
from tex.errors import ScheduleError
from tex.schedule.schedule import Schedule
from tex.tensor.loops import LoopOp
from tex.tensor.operations import ComputeOp

_LIBRARY = Path(__file__).with_name("library.tex")
# The reference takes these one at a time.
_MOST_STEPS = 1100


def random_language_program(rng: Random, scale: str) -> Sample:
    """One to three of the forms below, among others."""
    writer = Writer(rng, scale, layers=False)
    writer.forms = {form: 8 * weight for form, weight in _LANGUAGE.items()} | FORMS
    for _ in range(rng.choice((1, 1, 2, 2, 3))):
        writer.extend()
    return writer.finished()


def _some_place(w: Writer, x: Tensor) -> int | None:
    """A dimension that is neither empty nor very long, of a tensor that has elements."""
    places = [n for n, dim in enumerate(x.dims) if dim.value <= _MOST_STEPS]
    return w.rng.choice(places) if places and all(dim.value for dim in x.dims) else None


def _copy(w: Writer, x: Tensor, bound: int = 0) -> Tensor:
    return w.define(x.dims, digit(w, x, x.indices), max(bound, 5))


def _recurrence(w: Writer, x: Tensor) -> None:
    if (place := _some_place(w, x)) is None:
        return _random(w, x)
    rng, t, length = w.rng, x.indices[place], x.dims[place]
    own, is_backwards = Tensor(w.next_name, x.dims, 0), rng.random() < 0.25

    def earlier(lag: int, indices: list[str] = x.indices) -> str:
        row = f"{t} + {lag}" if is_backwards else f"{t} - {lag}"
        guard = f"{t} < {length.text} - {lag}" if is_backwards else f"{t} >= {lag}"
        return f"({own.at(replaced(indices, place, row))} if {guard} else 1)"

    term = digit(w, x, x.indices)
    formulas = [f"({term} + 2 * {earlier(1)}) % 7", f"({term} + {earlier(3)} * {earlier(1)}) % 5"]
    if w.dtype in ("f32", "f64", "i32", "i64"):
        formulas += 2 * [f"{term} - {earlier(1)}", f"{term} + ({earlier(2)} if {term} > 0 else 0)"]
    if others := [n for n, dim in enumerate(x.dims) if n != place and dim.value < 200]:
        other = rng.choice(others)
        j, width = x.indices[other], x.dims[other].text
        beside = earlier(1, replaced(x.indices, other, f"({j} + 1) % {width}"))
        across = earlier(1, replaced(x.indices, other, "k"))
        formulas += [f"({term} + {beside}) % 7", f"({term} + max[k < {width}]({across})) % 7"]
    w.define(x.dims, rng.choice(formulas), 4 * length.value + 7)
    if rng.random() < 0.2:
        row = replaced(x.indices, place, rng.choice(("0", f"{length.text} - 1")))
        w.define(x.dims, *w.read(w.defined[-1], row))


def _rank(w: Writer, x: Tensor) -> None:
    if not all(dim.value for dim in x.dims):
        return _random(w, x)
    rng, place = w.rng, w.rng.randrange(len(x.dims))
    r, length, kind = x.indices[place], x.dims[place], rng.choice(("max", "min"))
    term, most = w.read(x, replaced(x.indices, place, "k"))
    few = min(rng.choice((1, 3, 8, 40)), length.value)
    top = rng.choice((length, Dim(str(few), few)))
    rank = rng.choice((r, r, f"{top.text} - 1 - {r}", f"{length.text} // 2"))
    dims, over = [*x.dims[:place], top, *x.dims[place + 1 :]], f"[k < {length.text}]"
    if rng.random() < 0.8:
        w.define(dims, f"{kind}{over}({term}, rank={rank})", most)
    if rng.random() < 0.6 or not w.defined:
        w.define(dims, f"{w.dtype}(arg{kind}{over}({term}, rank={rank}) % 101)", 101)


def _state(w: Writer, x: Tensor) -> Tensor:
    """A tensor like `x` that can be updated: a `mut` parameter, or a new one."""
    return w.mutable(x.dims) if w.rng.random() < 0.5 else _copy(w, x, 11)


def _change(
    w: Writer, state: Tensor, x: Tensor, counter: str = "1", is_plain: bool = False
) -> None:
    """An update that keeps each element below 11. If `is_plain`, none needs another."""
    rng, place, at = w.rng, w.rng.randrange(len(x.dims)), x.indices
    i, n, term = at[place], x.dims[place].text, digit(w, x, at)
    own, whole = state.at(at), state.at(ranges_of(at, x.dims))
    moved = state.at(replaced(at, place, rng.choice((f"{n} - 1 - {i}", f"max({i} - 1, 0)"))))
    row = state.at(replaced(at, place, f"{counter} % {n}"))
    term_of_row = digit(w, x, replaced(at, place, "0"))
    updates = [
        f"{whole} = ({own} * 2 + {term} + {w.dtype}({counter})) % 7",
        f"{whole} = ({moved} + {term}) % 7",
        f"{whole} -= {own} - {term}",
        f"{whole} *= {w.dtype}(-1) where {term} > 1",
        f"{row} = ({state.at(replaced(at, place, '0'))} + {term_of_row}) % 7",
        f"{state.at(replaced(at, place, f'{counter} <= {i} < {n}'))} max= {moved} % 3",
        f"{whole} = max[k < {n}]({state.at(replaced(at, place, 'k'))}) % 5 - {term}",
    ]
    if other := next((each for each in at if each != i), None):
        updates.append(f"{state.at(replaced(at, place, f'{i} < min({other}, {n})'))} = {term}")
    w.lines.append(rng.choice(updates[:1] if is_plain else updates))


def _updates(w: Writer, x: Tensor) -> None:
    if _some_place(w, x) is None or max(dim.value for dim in x.dims) > _MOST_STEPS:
        return _random(w, x)
    state = _state(w, x)
    for _ in range(w.rng.randint(1, 3)):
        # What is computed from an old version has to see that one.
        old = _copy(w, state) if w.rng.random() < 0.4 or not w.defined else x
        _change(w, state, w.rng.choice((x, old)))


def _loop(w: Writer, x: Tensor) -> None:
    if _some_place(w, x) is None or max(dim.value for dim in x.dims) > _MOST_STEPS:
        return _random(w, x)
    rng, counter = w.rng, f"t{len(w.lines)}"
    states = [_state(w, x) for _ in range(rng.choice((1, 1, 2)))]
    w.lines.append(f"for {counter} < {rng.choice((0, 1, 2, 3, 3))} {{")
    is_plain = rng.random() < 0.4
    with w.scope():
        for state in states:
            source = rng.choice((x, *states))
            if rng.random() < 0.5 and not is_plain:
                rng.choice((_copy, _recurrence, _table, _random))(w, source)
                source = w.defined[-1]
            if rng.random() < 0.1:
                w.lines.append(f"for u{counter} <= {counter} {{")
                _change(w, state, source, f"u{counter}")
                w.lines.append("}")
            _change(w, state, source, counter, is_plain)
    w.lines.append("}")
    _copy(w, states[0])


def _collecting_loop(w: Writer, x: Tensor) -> None:
    """Its counter goes along a dimension, and it keeps a row of each iteration or adds them up."""
    if (place := _some_place(w, x)) is None or len(x.dims) < 2:
        return _loop(w, x)
    rng, t, n, at = w.rng, f"t{len(w.lines)}", x.dims[place].text, x.indices
    dims, item = [*x.dims[:place], *x.dims[place + 1 :]], [*at[:place], *at[place + 1 :]]
    first = digit(w, x, [*at[:place], "0", *at[place:-1]])
    carried = [w.define(dims, first, 11) for _ in range(rng.choice((1, 1, 2)))]
    rows, most = _copy(w, x, 11), 11 + 5 * x.dims[place].value
    total = w.define(dims, rng.choice((first, f"{w.dtype}(0)")), most)
    skipped, sign = rng.choice((0, 0, 1)), rng.choice("++-")
    row = f"{t} + {skipped}" if sign == "+" else f"{n} - 1 - {skipped} - {t}"
    here = replaced(at, place, row)
    back = replaced(at, place, f"{row} {'-' if sign == '+' else '+'} {rng.choice((1, 2))}")
    earlier = f"({rows.at(back)} if 0 <= {back[place]} < {n} else 1)"
    term, own = digit(w, x, here), [each.at(item) for each in carried]
    statements = [f"{mine} = ({rng.choice(own)} + 2 * {mine} + {term}) % 7" for mine in own]
    value = rng.choice((*own, term, f"({earlier} + {term}) % 7", f"({earlier} * {own[0]}) % 5"))
    statements += [f"{rows.at(here)} {rng.choice(('=', '=', 'max='))} {value}"]
    statements += [f"{total.at(item)} {rng.choice(('+=', '-=', 'min='))} {term}"]
    statements = rng.sample(statements, rng.randint(1, len(statements)))
    w.lines += [f"for {t} < {n} - {skipped} {{", *statements, "}"]
    _copy(w, rng.choice((rows, rows, total, carried[0])))


def _random(w: Writer, x: Tensor) -> None:
    draw = f"uniform({w.rng.randrange(2**40)}, {', '.join(x.indices)})"
    w.define(x.dims, f"{digit(w, x, x.indices)} if {draw} < 0.7 else {w.dtype}(i32({draw} * 8))", 8)


def _table(w: Writer, x: Tensor) -> None:
    name, numbers = f"table{len(w.lines)}", [w.rng.randint(-3, 3) for _ in range(3)]
    w.lines += [f"{name} = {numbers}", f"{name}_size = min({x.dims[0].text}, 3)"]
    term = f"{w.dtype}({name}[k]) * {digit(w, x, replaced(x.indices, 0, 'k'))}"
    w.define(x.dims, f"sum[k < {name}_size]({term})", 45)


def _calls(w: Writer, x: Tensor) -> None:
    if x.dims[-1].text == "0":
        return _random(w, x)
    w.head = f'from "{_LIBRARY}" import accumulate, centred, mirrored\n'
    small, total = _copy(w, x), _state(w, x)
    name = f"called{len(w.lines)}"
    w.lines.append(f"{name} = mirrored(centred({small.name}))")
    w.lines.append(f"accumulate({total.name}, {name})")
    _copy(w, total)


_LANGUAGE: dict[Callable[[Writer, Tensor], None], int] = {
    _recurrence: 5,
    _rank: 4,
    _updates: 4,
    _loop: 5,
    _collecting_loop: 4,
    _random: 1,
    _table: 1,
    _calls: 1,
}


def take_defining_steps(s: Schedule, rng: Random, on_gpu: bool) -> None:
    """Tries the steps that define sorts, recurrences and loops anew, wherever they might apply."""
    for stage in list(s.stages):
        if stage not in s.stages or rng.random() < 0.25:
            continue
        with suppress(ScheduleError):
            if isinstance(stage.op, LoopOp):
                with suppress(ScheduleError):
                    if rng.random() < 0.6:
                        s.expand_loop(stage)
                        continue
                s.fold_loop(stage)
            elif not isinstance(stage.op, ComputeOp) or stage.op.reduction is None:
                continue
            elif stage.op.reduction.rank is not None:
                sorting = s.cache_sorted(stage) if rng.random() < 0.7 else stage
                s.sort(sorting, *rng.choice(_GPU_SORTS if on_gpu else _CPU_SORTS))
            elif readers := [each for each in s.stages if stage.tensors[0] in s.inputs(each)]:
                with suppress(ScheduleError):
                    s.cache_row(stage, readers[0])
            if stage in s.stages:
                s.compose_steps(stage)


_GPU_SORTS: tuple[tuple[str, int, int, int], ...] = (
    ("network", 16, 8, 1),
    ("network", 64, 2, 1),
    ("filter", 64, 8, 1),
    ("filter", 64, 8, 2),
)
_CPU_SORTS: tuple[tuple[str, int, int, int], ...] = (("insertion", 0, 1, 1), ("radix", 0, 1, 1))
