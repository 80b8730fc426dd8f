"""Programs of the kinds that the planner rewrites or fuses: images, items, and picked terms."""

from __future__ import annotations

from random import Random

from fuzzing.layers.texts import Text
from fuzzing.samples import Sample

# How a subscript `e` stays inside a dimension of length `n`. Without one, a mask leaves it out.
_BORDERS = (
    "clamp({e}, 0, {n} - 1)",
    "clamp({e}, 0, {n} - 1)",
    "({e}) % {n}",
    "max({n} - 1 - abs({n} - 1 - abs({e})), 0)",
    "",
)
_MASKS = (
    "{}",
    "1.0 if {} else 0.0",
    "X[n, 0] if {} else 0",
    "exp((0.0 if {} else -inf) - 0 * w[s])",
)
_IDENTITIES = {"sum": "0", "max": "-inf", "min": "inf"}


def random_ordinary_program(rng: Random, large: bool) -> Sample:
    """A `large` one would take too long to simulate."""
    return rng.choice((_windows, _windows, _items, _items, _picked, _masks, _blocks))(
        Text(rng, large)
    )


def _windows(text: Text) -> Sample:
    """A chain of filters over an image, whose channels come first or last."""
    rng = text.rng
    text.sizes |= {"H": text.length(1), "W": text.length(1), "C": rng.choice((1, 2, 3, 4))}
    layout = rng.choice(("{y}, {x}", "{c}, {y}, {x}", "{y}, {x}, {c}"))
    text.data("T0", rng.choice(("f32", "f32", "i8")), layout.format(y="H", x="W", c="C"))
    text.data("w", "f32", "7", -1, 1)
    own, count = layout.format(y="y", x="x", c="c"), rng.randint(1, 3)
    for number in range(count):
        value = _window(rng, f"T{number}[{layout}]")
        if rng.random() < 0.3:
            value += f" - T{rng.randint(0, number)}[{own}]"
        text.lines.append(f"T{number + 1}[{layout.format(y='y < H', x='x < W', c='c')}] = {value}")
    if rng.random() < 0.7:
        return text.sample(*(f"T{n}" for n in {rng.choice((1, count, count)), count}))
    text.lines.append(f"total = {rng.choice(('sum', 'max'))}[{own}](min(abs(T{count}[{own}]), 9))")
    return text.sample("total")


def _window(rng: Random, read: str) -> str:
    fold, border = rng.choice(("sum", "sum", "max", "min")), rng.choice(_BORDERS)
    places, ranges, masks, weights = {"c": "c"}, [], [], []
    for index, term, size in (("y", "a", "H"), ("x", "b", "W")):
        length = rng.choice((1, 2, 3, 5, 5, 7))
        places[index] = shifted = f"{index} + {term} - {rng.randrange(length)}"
        ranges.append(f"{term} < {length}")
        weights += [f" * w[{term}]"] if rng.random() < 0.3 else []
        if border:
            places[index] = border.format(e=shifted, n=size)
        else:
            masks.append(f"0 <= {shifted} < {size}")
    term = f"f32({read.format(**places)}){''.join(weights)}"
    term += f" if {' and '.join(masks)} else {_IDENTITIES[fold]}" if masks else ""
    return f"{fold}[{', '.join(ranges)}]({term})"


def _items(text: Text) -> Sample:
    """Vectors and matrices of a few elements, for each of many items."""
    rng = text.rng
    lengths = {"N": text.length() * rng.choice((1, 9)), "D": rng.choice((2, 3, 5, 6, 8))}
    text.sizes |= lengths | {"K": rng.choice((1, 5, 9, 20))}
    item = rng.choice(("{n}, {d}", "{d}, {n}"))
    vector, other = item.format(n="n", d="d"), item.format(n="n", d="e")
    text.data("V0", "f32", item.format(n="N", d="D"), -1, 1)
    text.data("A", "f32", "N, D, D", -1, 1)
    text.data("B", "f32", "D, D", -1, 1)
    text.indices("near", "N, K", text.sizes["N"] - 1)
    steps = (
        f"sum[e](A[n, d, e] * @[{other}])",
        f"max[e](B[e, d] + @[{other}])",
        f"@[{vector}] - min[e](@[{other}])",
        f"@[{item.format(n='n', d='D - 1 - d')}] + V0[{vector}]",
        f"@[{vector}] + sum[k](V0[{item.format(n='near[n, k]', d='d')}])",
        f"@[{vector}] - V0[{item.format(n='(n - 2 * near[n, 0]) % N', d='d')}]",
        f"f32(argmax[e](@[{other}] * A[n, e, d]))",
    )
    count = rng.randint(1, 3)
    for number in range(count):
        value = rng.choice(steps).replace("@", f"V{number}")
        text.lines.append(f"V{number + 1}[{vector}] = {value}")
    last = f"clamp(V{count}[{vector}], -3, 3)"
    results = {
        "outer": f"[d, e] = sum[n]({last} * V0[{other}])",
        "peak": f"[d] = max[n]({last}, init=-9)",
        "norm": f"[n] = sum[d]({last} ** 2)",
        "pull": f"[n, d] = sum[k]({last} - A[near[n, k], d, 0])",
    }
    chosen = rng.sample(sorted(results), rng.randint(0, 2))
    text.lines += [name + results[name] for name in chosen]
    stored = [f"V{n + 1}" for n in range(count) if rng.random() < 0.3]
    return text.sample(*([*stored, *chosen] or [f"V{count}"]))


def _picked(text: Text) -> Sample:
    """Each term counts for the result that its key names, if there is one."""
    rng, results = text.rng, text.length()
    text.sizes |= {"N": 3 * text.length(), "D": rng.choice((1, 3, 8)), "S": results}
    text.data("X", "f32", "N, D")
    text.data("C", "f32", "S, D")
    text.data("key", rng.choice(("i32", "i8")), "N", -2, min(results + 1, 127))
    test = rng.choice(("key[n] == s", "X[n, 0] > 0 and s == key[n]", "i32(key[n]) - 1 == s"))
    fold, term = rng.choice(("sum", "sum", "max")), rng.choice(("X[n, d]", "X[n, d] * C[s, d]"))
    picked = f"{term} if {test} else {_IDENTITIES[fold]}"
    text.lines.append(f"Y[s < S, d] = {fold}[n]({picked}, init=C[s, d])")
    text.lines.append(f"count[s < S] = sum[n]({test})")
    return text.sample("Y", "count")


def _masks(text: Text) -> Sample:
    """A test picks a few terms for each result, and the others are made harmless in some way."""
    rng = text.rng
    text.sizes |= {"N": 3 * text.length(), "D": rng.choice((1, 3)), "S": text.length()}
    text.data("X", "f32", "N, D")
    text.data("w", "f32", "S")
    text.data("key", "i32", "N", -2, text.sizes["S"] + 1)
    text.indices("edge", "S + 1", text.sizes["N"], rising=True)
    test = rng.choice(
        (
            *("key[n] == s", "n <= s", "n > s", "abs(n - 2 * s) <= 1", "n // 3 == s"),
            *("s // 2 == n // 2", "0 <= s - 3 * n < 4", "edge[s] <= n < edge[s + 1]"),
        )
    )
    test += rng.choice(("", "", " and X[n, 0] > -1"))
    text.lines.append(f"T[s < S, n < N] = {rng.choice(_MASKS).format(test)}")
    value = rng.choice(
        (
            f"sum[n](X[n, d] * f32({test}) * w[s], init=1)",
            f"max[n](X[n, d] if {test} else 1, init=-9)",
            f"min[n](-1 if not ({test}) else X[n, d], init=9)",
            "sum[n](T[s, n] * X[n, d])",
        )
    )
    text.lines.append(f"Y[s < S, d] = {value}")
    return text.sample("Y")


def _blocks(text: Text) -> Sample:
    """A reduction over a block or a window, spelt inside the formula for each element."""
    rng, size = text.rng, text.rng.choice((2, 8, 12, 32))
    text.sizes |= {"M": text.length(), "N": rng.choice((size * rng.randint(1, 5), text.length(1)))}
    text.data("X", "f32", "M, N")
    value = rng.choice(
        (
            f"max[k < {size}](X[i, min(j // {size} * {size} + k, N - 1)])",
            f"sum[k < {size}](X[i, j - j % {size} + k] if j - j % {size} + k < N else 0)",
            f"max[a < 5](min[b < {size}](X[i, clamp(j + a + b - 3, 0, N - 1)]))",
            "sum[k](X[i, k] - max[n](X[i, n])) if X[i, j] > 0 else 1",
        )
    )
    text.lines.append(f"Y[i, j] = X[i, j] - ({value})")
    return text.sample("Y")
