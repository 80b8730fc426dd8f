"""Random products with work on either side, in narrow types, in groups and as convolutions."""

from __future__ import annotations

from collections.abc import Callable

from fuzzing.layers.texts import Text
from fuzzing.samples import Sample

_TERMS = (
    "X[m, k] * W[n, k] * 0.5",
    "-X[m, k] * W[n, k]",
    "max(X[m, k], 0) * W[n, k]",
    "X[m, k] * W[n, k] if k < m + 9 else 0",
    "(X[m, k - 1] if k > 0 else 0) * W[n, k]",
    "X[M - 1 - m, k] * W[n, k]",
)


def _matrices(text: Text, left: str = "", right: str = "", least: int = 0) -> str:
    """Declares X and W, by default of one 16-bit type. Gives the type of X."""
    half = text.rng.choice(("bf16", "f16"))
    text.sizes |= {"M": text.length(least), "N": text.length(least), "K": text.length(least)}
    text.data("X", left or half, "M, K")
    text.data("W", right or left or half, "N, K")
    return left or half


def _spelt(text: Text) -> str:
    _matrices(text)
    return f"Y[m < M, n] = sum[k < K]({text.rng.choice(_TERMS)})"


def _gathered(text: Text) -> str:
    _matrices(text, least=1)
    text.sizes["R"] = text.length()
    text.indices("row", "R", text.sizes["M"] - 1)
    return "Y[r, n] = sum[k](X[row[r], k] * W[n, k])"


def _gated(text: Text) -> str:
    dtype = _matrices(text)
    text.data("U", dtype, "N, K")
    text.lines.append("gate[m, n] = f32(sum[k](X[m, k] * W[n, k])) / 8")
    return f"Y[m, n] = {dtype}(gate[m, n] * sigmoid(gate[m, n]) * f32(sum[k](X[m, k] * U[n, k])))"


def _reduced(text: Text) -> str:
    _matrices(text, least=7)
    text.indices("label", "M", text.sizes["N"] - 1)
    text.lines.append("S[m, n] = f32(sum[k](X[m, k] * W[n, k])) / 8")
    folds = ("logsumexp[n](S[m, n]) - S[m, label[m]]", "max[n](S[m, n])", "sum[n](S[m, n] ** 2)")
    return f"Y[m] = {text.rng.choice(folds)}"


def _chained(text: Text) -> str:
    dtype = _matrices(text)
    text.sizes["R"] = text.rng.choice((16, 40, 64))
    text.data("U", dtype, "N, R")
    text.lines.append(f"H[m, n] = {dtype}(max(f32(sum[k](X[m, k] * W[n, k])) / 8, 0))")
    return "Y[m, r] = sum[n](H[m, n] * U[n, r])"


def _narrow(text: Text) -> str:
    left, right, term = text.rng.choice(
        (
            ("i8", "i8", "i32(X[m, k]) * i32(W[n, k])"),
            ("f8e4m3", "f8e4m3", "X[m, k] * W[n, k]"),
            ("f8e5m2", "f8e4m3", "f32(X[m, k]) * f32(W[n, k])"),
            ("f32", "f32", "tf32(X[m, k]) * tf32(W[n, k])"),
            ("bf16", "i8", "X[m, k] * bf16(W[n, k])"),
            ("f32", "bf16", "X[m, k] / 3 * f32(W[n, k])"),
        )
    )
    _matrices(text, left, right)
    text.data("scale", "f32", "N", 1, 3)
    return f"Y[m, n] = bf16(f32(sum[k]({term})) * scale[n])"


def _zero_points(text: Text) -> str:
    _matrices(text, "u8", "i8")
    text.data("first", "i32", "M", 0, 200)
    text.data("second", "i8", "N")
    right = text.rng.choice(("W[n, k]", "(i32(W[n, k]) + second[n])"))
    return f"Y[m, n] = sum[k]((i32(X[m, k]) - first[m]) * {right}) + second[n]"


def _adapted(text: Text) -> str:
    """With a second product of low rank."""
    dtype = _matrices(text)
    text.sizes["R"] = text.rng.choice((8, 16, 24, 32))
    text.data("D", dtype, "M, R")
    text.data("U", dtype, "N, R")
    return f"Y[m, n] = {dtype}(f32(sum[k](X[m, k] * W[n, k])) + 2 * f32(sum[r](D[m, r] * U[n, r])))"


def _scaled_blocks(text: Text) -> str:
    length, count = text.rng.choice((32, 128)), text.rng.randint(1, 3)
    text.sizes |= {"M": text.length(), "N": text.length(), "K": length * count, "G": count}
    for name, rows in (("X", "M"), ("W", "N")):
        text.data(name, "f8e4m3", f"{rows}, K")
        text.data(f"s{name}", "f32", f"{rows}, G", 1, 3)
    left, right = (f"f32({t}[{i}, k]) * s{t}[{i}, k // {length}]" for t, i in ("Xm", "Wn"))
    return f"Y[m, n] = bf16(sum[k]({left} * {right}))"


def _quantized(text: Text) -> str:
    """Weights of a few bits, along either dimension, with scales and maybe offsets or a table."""
    rng, sizes, dtype = text.rng, text.sizes, text.rng.choice(("bf16", "f16"))
    word, bits, count = rng.choice((("u8", 4, 2), ("u8", 4, 2), ("u8", 2, 4), ("i32", 4, 8)))
    length, terms = rng.choice((32, 64, 128)), rng.choice((128, 256, 512, 2048)[: 3 + text.large])
    sizes |= {"M": rng.choice((1, 3, 16, 24, 40)), "N": rng.choice((136, 192, 256, 264))}
    sizes |= {"K": terms, "H": terms // count, "G": terms // length}
    order = rng.choice(("{0}, {1}", "{0}, {1}", "{1}, {0}")).format
    text.data("X", dtype, "M, K")
    text.data("W", word, order("N", "H"), 0, 255 if word == "u8" else 2**31 - 1)
    text.data("scale", dtype, order("N", "G"), 1, 3)
    place = rng.choice((f"k % {count}", f"{count - 1} - k % {count}"))
    field = f"W[{order('n', f'k // {count}')}] >> {bits} * ({place}) & {2**bits - 1}"
    group, kind = order("n", f"k // {length}"), rng.choice(("centred", "offset", "zero", "table"))
    weight = f"(f32({field}) - {2**bits // 2}) * scale[{group}]"
    if kind == "offset":
        text.data("offset", dtype, order("N", "G"))
        weight += f" + offset[{group}]"
    elif kind == "zero":
        text.data("zero", "u8", order("N", "G"), 0, 2**bits - 1)
        weight = f"(f32({field}) - f32(zero[{group}])) * scale[{group}]"
    elif kind == "table":
        text.data("code", "f32", str(2**bits))
        weight = f"code[{field}] * scale[{group}]"
    text.lines.append(f"weight[n, k < K] = {dtype}({weight})")
    return "Y[m, n] = sum[k](X[m, k] * weight[n, k])"


def _experts(text: Text) -> str:
    sizes, dtype = text.sizes, text.rng.choice(("bf16", "f16"))
    sizes |= {"M": text.length(), "N": text.length(), "K": text.length()}
    sizes["E"] = text.rng.choice((1, 3, 5))
    text.data("X", dtype, "M, K")
    text.data("W", dtype, "E, N, K")
    if text.rng.random() < 0.5:
        text.indices("expert", "M", sizes["E"] - 1)
        return "Y[m, n] = sum[k](X[m, k] * W[expert[m], n, k])"
    text.indices("start", "E + 1", sizes["M"], rising=True)
    text.lines.append(f"Y[m < M, n < N] = {dtype}(0)")
    return "Y[start[e] <= m < start[e + 1], n] = sum[k](X[m, k] * W[e, n, k])"


def _convolution(text: Text) -> str:
    """In one to three dimensions, which are padded, strided, dilated, grouped or transposed."""
    rng, sizes, dtype = text.rng, text.sizes, text.rng.choice(("bf16", "f16"))
    rank, kind = rng.choice((1, 2, 2, 3)), rng.choice(("plain", "plain", "grouped", "transposed"))
    stride, dilation, taps = rng.choice((1, 2)), rng.choice((1, 1, 2)), rng.choice((2, 3, 4))
    places, names, offsets = "xyz"[:rank], "UVT"[:rank], "rst"[:rank]
    longest = {1: (40, 300), 2: (7, 20), 3: (3, 7)}[rank][text.large]
    sizes |= {name: rng.randint(2, longest) for name in names}
    own, groups = rng.choice((3, 16, 32, 64)[: 3 + text.large]), 2 if kind == "grouped" else 1
    sizes |= {"B": rng.randint(1, 3), "C": own * groups, "O": rng.choice((16, 32)) * groups}
    channels_last = rng.random() < 0.6

    def at(batch: str, channel: str, spatial: Callable[[str, str, str], str]) -> str:
        inner = [*map(spatial, places, names, offsets)]
        return ", ".join([batch, *inner, channel] if channels_last else [batch, channel, *inner])

    text.data("X", dtype, at("B", "C", lambda x, n, r: n))
    text.data("F", dtype, ", ".join(["O", *[str(taps)] * rank, str(own) if groups > 1 else "C"]))
    spread, stride = (2, 1) if kind == "transposed" else (1, stride)
    reach = dilation * (taps - 1)
    tests = (f"{reach} <= {x} < {spread} * {n} + {reach}" for x, n in zip(places, names))
    gaps = (f"({x} - {reach}) % 2 == 0" for x in places * (spread - 1))
    padded = at("b", "c", lambda x, n, r: f"{x} < {spread} * {n} + {2 * reach}")
    source = at("b", "c", lambda x, n, r: f"({x} - {reach}) // {spread}")
    text.lines.append(f"P[{padded}] = X[{source}] if {' and '.join([*tests, *gaps])} else 0")
    channel = f"o // {sizes['O'] // groups} * {own} + c" if groups > 1 else "c"
    window = at("b", channel, lambda x, n, r: f"{stride} * {x} + {dilation} * {r}")
    results = at("b", "o", lambda x, n, r: f"{x} < ({spread} * {n} + {reach - 1}) // {stride} + 1")
    terms = ", ".join([*offsets, "c"])
    return f"Y[{results}] = sum[{terms}](P[{window}] * F[o, {terms}])"


_KINDS = {
    _spelt: 3,
    _gathered: 1,
    _gated: 1,
    _reduced: 2,
    _chained: 1,
    _narrow: 3,
    _zero_points: 1,
    _adapted: 1,
    _scaled_blocks: 1,
    _quantized: 3,
    _experts: 2,
    _convolution: 5,
}


def random_product(text: Text) -> Sample:
    (kind,) = text.rng.choices(list(_KINDS), list(_KINDS.values()))
    text.lines.append(kind(text))
    return text.sample("Y")
