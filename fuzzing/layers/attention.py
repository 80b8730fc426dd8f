"""Random variants of attention: of its scores, its mask, its layout and its spelling."""

from __future__ import annotations

from fuzzing.layers.texts import Text
from fuzzing.samples import Sample

_SCORE = "[b, h, i, j]"
_PAGE = 16


def random_attention(text: Text) -> Sample:
    rng, sizes = text.rng, text.sizes
    dtype, share = rng.choice(("bf16", "f16")), rng.choice((1, 1, 2, 4))
    depths = (32, 64, 64, 80, 128, 128, 256) if text.large else (16, 24, 32, 64)
    sizes |= {"B": rng.randint(1, 1 + text.large), "G": rng.randint(1, 1 + text.large)}
    sizes |= {"H": share * sizes["G"], "D": rng.choice(depths), "N": text.length()}
    sizes["M"] = rng.choice((sizes["N"], sizes["N"], text.length(), 1))
    sizes["W"] = rng.choice((sizes["D"], sizes["D"], rng.choice(depths)))
    tokens_first = rng.random() < 0.3

    def at(batch: str, head: str, token: str, feature: str) -> str:
        middle = (token, head) if tokens_first else (head, token)
        return ", ".join((batch, *middle, feature))

    text.data("Q", dtype, at("B", "H", "M", "D"))
    head, is_paged = "h // (H // G)", rng.random() < 0.1
    cached = rng.choice((dtype,) * 4 + ("i8", "f8e4m3"))
    if is_paged:
        sizes |= {"L": -(-sizes["N"] // _PAGE), "R": 5}
        sizes["N"] = sizes["L"] * _PAGE
        text.data("K", cached, f"R, {_PAGE}, G, D")
        text.data("V", cached, f"R, {_PAGE}, G, W")
        text.indices("page", "B, L", sizes["R"] - 1)
        key = f"page[b, j // {_PAGE}], j % {_PAGE}, {head}, d"
    else:
        text.data("K", cached, at("B", "G", "N", "D"))
        text.data("V", cached, at("B", "G", "N", "W"))
        key = at("b", head, "j", "d")
    keys = f"L * {_PAGE}" if is_paged else "N"
    dot = f"f32(sum[d](Q[{at('b', 'h', 'i', 'd')}] * {dtype}(K[{key}])))"
    score = _score(text, dot, has_keys=not is_paged)
    mask = _mask(text, keys, has_keys=not is_paged)
    over = _masked(text, score, mask, keys)
    outputs = _softmax(text, dtype, over, f"O[{at('b', 'h', 'i', 'd')}]", f"{dtype}(V[{key}])")
    return text.sample(*outputs)


def _score(text: Text, dot: str, has_keys: bool) -> str:
    """Scores in the thousands are among them."""
    scaled = dot + text.rng.choice((" * 0.125", " * rsqrt(f32(D))", " / 8", " * 0.125", " * 100"))
    match text.rng.choice(("plain", "plain", "slope", "cap", "bias" if has_keys else "plain")):
        case "slope":
            text.data("slope", "f32", "H", 0, 2)
            return f"{scaled} + slope[h] * (j - i) / 16"
        case "cap":
            return f"5 * tanh({scaled} / 5)"
        case "bias":
            dims, read = text.rng.choice((("H, M, N", "h, i, j"), ("B, N", "b, j")))
            text.data("bias", text.rng.choice(("f32", "bf16")), dims)
            return f"{scaled} + f32(bias[{read}])"
    return scaled


def _mask(text: Text, keys: str, has_keys: bool) -> str:
    """Some leave a row no key at all, and some only late ones."""
    rng, sizes = text.rng, text.sizes
    kinds = ["", "", "causal", "causal", "aligned", "window", "prefix", "lengths", "late"]
    kinds += ["documents", "documents", "flags", "table"] * has_keys
    match rng.choice(kinds):
        case "causal":
            return "j <= i"
        case "aligned":
            return f"j <= i + {keys} - M"
        case "window":
            return f"i - {rng.choice((3, 64, 150))} < j <= i + {rng.choice((0, 0, 20))}"
        case "prefix":
            return f"(j <= i or j < {rng.choice((5, 130))})"
        case "late":
            return f"j >= {keys} - 3 - i"
        case "lengths":
            text.indices("length", "B", sizes["N"])
            return "j < length[b]"
        case "documents":
            text.indices("of_query", "M", 3, rising=True)
            text.indices("of_key", "N", 3, rising=rng.random() < 0.8)
            return "of_query[i] == of_key[j]" + rng.choice(("", " and j <= i"))
        case "table":
            text.data("allowed", "i8", "M, N", 0, 3)
            return "allowed[i, j] > 0"
        case "flags":
            text.indices("kept", "B, N", 3)
            return "kept[b, j] > 0"
    return ""


def _masked(text: Text, score: str, mask: str, keys: str) -> str:
    """Defines the scores. Gives the range of the reductions over them."""
    spellings = ("choice", "added", "range" if mask == "j <= i" else "choice")
    spelling = text.rng.choice(spellings) if mask else ""
    if spelling == "choice":
        score = f"{score} if {mask} else -inf"
    elif spelling == "added":
        score = f"{score} + (0 if {mask} else -inf)"
    text.lines.append(f"S[b, h, i, j < {keys}] = {score}")
    return f"j < min(i + 1, {keys})" if spelling == "range" else "j"


def _softmax(text: Text, dtype: str, over: str, result: str, value: str) -> list[str]:
    spelling = text.rng.choice(("before", "after", "logarithm", "wide"))
    if spelling == "logarithm":
        text.lines += [
            f"lse[b, h, i] = logsumexp[{over}](S{_SCORE})",
            f"{result} = sum[{over}]({dtype}(exp(S{_SCORE} - lse[b, h, i])) * {value})",
        ]
        return ["O", "lse"]
    weight, total = f"E{_SCORE}", "total[b, h, i]"
    values = {
        "before": f"sum[{over}]({dtype}({weight} / {total}) * {value})",
        "after": f"{dtype}(f32(sum[{over}]({dtype}({weight}) * {value})) / {total})",
        "wide": f"{dtype}(sum[{over}]({weight} * f32({value})) / {total})",
    }
    text.lines += [
        f"peak[b, h, i] = max[{over}](S{_SCORE}{'' if text.sizes['N'] else ', init=-inf'})",
        f"{weight} = exp(S{_SCORE} - peak[b, h, i])",
        f"{total} = sum[{over}]({weight})",
        f"{result} = {values[spelling]}",
    ]
    return ["O"]
