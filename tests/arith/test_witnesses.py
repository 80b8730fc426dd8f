"""A witness spares the search for a proof, and takes none away."""

from unittest import mock

import pytest

import tex
from support.automatic import outline
from tex.arith.analyzer import Analyzer
from tex.arith.witnesses import Witnesses
from tex.ir.expr import ZERO, Const, Var, all_of, ceil_div, equal


def in_tiles(*facts):
    """The inside of the two loops that cut N into tiles of 32, and an element's place."""
    size, tile, lane = map(Var, ("N", "tile", "lane"))
    analyzer = Analyzer([size]).assuming(all_of(fact(size) for fact in facts))
    analyzer = analyzer.with_range(tile, ZERO, ceil_div(size, Const(32)))
    return analyzer.with_range(lane, ZERO, Const(32)), tile * 32 + lane, size


def refutes(analyzer, nonnegative):
    return analyzer.facts.witnesses.refute(analyzer.poly(nonnegative))


def test_the_last_tile_reaches_past_the_end():
    analyzer, place, size = in_tiles()
    assert refutes(analyzer, size - 1 - place)
    assert refutes(analyzer, place - 1)
    assert not refutes(analyzer, place)


def test_witnesses_move_to_meet_assumptions_and_guards():
    analyzer, place, size = in_tiles(lambda n: equal(n % 32, 0), lambda n: n <= 1000)
    assert not refutes(analyzer, size - 1 - place)
    assert refutes(analyzer, size - 2 - place)
    analyzer, place, size = in_tiles()
    guarded = analyzer.assuming(place < size)
    assert not refutes(guarded, size - 1 - place)
    assert refutes(guarded, size - 2 - place)


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("Y[i, j] = exp(X[i, j]) / sum[k](exp(X[i, k]))", (300, 1001)),
        ("Y[i < M - 2, j < N - 2] = max[a < 3, b < 3](X[i + a, j + b])", (1080, 1922)),
        ("Y[i, j] = cumsum[j](X[i, j], reverse=true)", (5, 100003)),
    ],
)
def test_kernels_are_the_same_without_them(text, shape):
    def lowered():
        fn = tex.parse(f"def f(X: f32[M, N]) -> Y {{ {text} }}")
        return str(tex.lower(tex.auto_schedule(fn, outline(*shape), target="cuda -arch=sm_90a")))

    with mock.patch.object(Witnesses, "refute", return_value=False):
        searched = lowered()
    assert lowered() == searched
