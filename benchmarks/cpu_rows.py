"""Softmax and layer norm of [4096, 4096] on the CPU, under tex and under NumPy."""

from __future__ import annotations

import timeit
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import tex
from benchmarks import table

Array = NDArray[np.float32]
_SIDE, _REPEATS = 4096, 15


def softmax(x: Array) -> Array:
    """In place where NumPy allows it."""
    result: Array = x - x.max(1, keepdims=True)
    np.exp(result, out=result)
    result /= result.sum(1, keepdims=True)
    return result


def layernorm_fwd(x: Array, weight: Array, bias: Array) -> Array:
    """In place where NumPy allows it."""
    result: Array = x - x.mean(1, keepdims=True)
    result /= np.sqrt(np.square(result).mean(1, keepdims=True) + 1e-5)
    result *= weight
    result += bias
    return result


def main() -> None:
    """Prints the least of several times, in ms. Both sides allocate their result."""
    normal = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    x = normal((_SIDE, _SIDE))
    print(table.heading(["program", "tex", "NumPy", "NumPy / tex"]))
    for peer, inputs in [(softmax, [x]), (layernorm_fwd, [x, normal(_SIDE), normal(_SIDE)])]:
        function = tex.load(Path(__file__).parent / "programs" / f"{peer.__name__}.tex")
        calls = [partial(function, *inputs), partial(peer, *inputs)]
        np.testing.assert_allclose(calls[0](), calls[1](), rtol=1e-4, atol=1e-5)
        own, theirs = (1000 * min(timeit.repeat(call, number=1, repeat=_REPEATS)) for call in calls)
        print(table.line([peer.__name__, f"{own:.1f}", f"{theirs:.1f}", f"{theirs / own:.2f}"]))


if __name__ == "__main__":
    main()
