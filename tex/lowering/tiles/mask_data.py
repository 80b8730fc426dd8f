"""Reads the data of masks at the start of an iteration, before its products are under way.

While those run, they take nearly all the bandwidth of the cache, and all free registers.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Set
from dataclasses import replace

from tex.arith.analyzer import Analyzer
from tex.ir.dtypes import BOOL
from tex.ir.expr import (
    ZERO,
    Buffer,
    Call,
    Const,
    Expr,
    Load,
    Op,
    Var,
    apply,
    cast,
    conjuncts,
    constant_of,
    select,
)
from tex.ir.stmt import Allocate, Body, For, If, Let, Stmt, Store
from tex.ir.visit import loads_in, map_bodies, post_order, replace_loads, rewrite, substitute, walk
from tex.lowering.passes.shared_indices import may_trap
from tex.schedule.relations import flatten
from tex.tensor.subscripts import in_range

_WORD, _WORD_BITS = "uint32", 32
_NONE, _ALL = Const(0, _WORD), Const(2**_WORD_BITS - 1, _WORD)
_BITWISE = {"and": "bitand", "or": "bitor"}


class MaskData:
    """Collects the `statements` to put before `body`, in a kernel that has `written` buffers."""

    def __init__(self, body: Body, written: Set[Buffer], analyzer: Analyzer) -> None:
        self.statements: list[Stmt] = []
        self._written, self._analyzer = written, analyzer
        self._later = {each.var for each in walk(body) if isinstance(each, Let)}
        self._names: dict[Expr, Var] = {}
        self._bits: dict[tuple[Expr, Expr, tuple[Expr, ...]], Buffer] = {}
        self._places: list[Var] = []

    def branch(self, test: Expr, edge: Body) -> tuple[Expr, Body]:
        """The `test` that a tile is whole, and the arithmetic for the other tiles."""
        if not test.pure and self._is_known(test):
            reads = {x: self._named(read_ahead(x, self._analyzer)) for x in loads_in([test])}
            test = self._named(replace_loads(test, reads.__getitem__))
        if not self._later.isdisjoint(test.variables) or not test.pure:
            return test, edge
        return test, tuple(self._with_bits(each, test, (), {}) for each in edge)

    def _is_known(self, value: Expr) -> bool:
        """Whether it can be evaluated beforehand, and without the guards around it."""
        loads = loads_in([value])
        are_inputs = all(
            x.buffer.scope == "global" and x.buffer not in self._written for x in loads
        )
        are_plain = all(is_dense(x) and x.args[0].pure for x in loads)
        is_safe = not any(isinstance(e, Call) or may_trap(e) for e in post_order([value]))
        return are_inputs and are_plain and is_safe and self._later.isdisjoint(value.variables)

    def _named(self, value: Expr) -> Var:
        if value not in self._names:
            self._names[value] = Var("is_whole" if value.dtype == BOOL else "bound", value.dtype)
            self.statements.append(Let(self._names[value], value))
        return self._names[value]

    def _with_bits(
        self, stmt: Stmt, is_whole: Expr, loops: tuple[For, ...], lets: dict[Var, Expr]
    ) -> Stmt:
        """Each element of a thread has one bit for what data says of it."""
        if isinstance(stmt, Let):
            lets[stmt.var] = substitute(stmt.value, lets)
        if not isinstance(stmt, Store):
            loops += (stmt,) if isinstance(stmt, For) else ()
            return map_bodies(
                stmt, lambda body: tuple(self._with_bits(e, is_whole, loops, lets) for e in body)
            )
        indices = [each.var for each in loops]
        tests: dict[Expr, Expr] = {}
        if all(each.start is ZERO and constant_of(each.extent) for each in loops):
            for part in _masks_in(stmt.value):
                mask = substitute(part, lets)
                reads = (load.variables for load in loads_in([mask]))
                if any(not each.isdisjoint(indices) for each in reads) and self._is_known(mask):
                    extents = tuple(each.extent for each in loops)
                    word, bit = _place(
                        self._filled(mask, is_whole, indices, extents), indices, extents
                    )
                    tests[part] = apply("ne", apply("bitand", word, bit), _NONE)
        return replace(stmt, value=rewrite(stmt.value, lambda e: e, done=tests)) if tests else stmt

    def _filled(
        self, mask: Expr, is_whole: Expr, indices: list[Var], extents: tuple[Expr, ...]
    ) -> Buffer:
        """Stages that have the same mask share its bits."""
        self._places += [Var("element") for _ in range(len(indices) - len(self._places))]
        places = self._places[: len(indices)]
        mask = substitute(mask, dict(zip(indices, places, strict=True)))
        if (key := (mask, is_whole, extents)) not in self._bits:
            self._bits[key] = bits = _words("mask_bits", extents)
            filling = _Bits(places, extents, self._analyzer).filling(bits, mask)
            self.statements += [Allocate(bits), If(apply("not", is_whole), filling)]
        return self._bits[key]


class _Bits:
    """For the elements at `places`. No operator is lazy, so all reads are in flight together."""

    def __init__(self, places: list[Var], extents: tuple[Expr, ...], analyzer: Analyzer) -> None:
        self._places, self._extents, self._word = places, extents, Var("word")
        for place, extent in zip(places, extents, strict=True):
            analyzer = analyzer.with_range(place, ZERO, extent)
        self._analyzer, self._statements = analyzer, list[Stmt]()

    def filling(self, bits: Buffer, mask: Expr) -> Body:
        value = self._of(mask)
        return (*self._statements, self._for_words(bits, value))

    def _of(self, test: Expr) -> Expr:
        if isinstance(test, Op) and test.name in _BITWISE:
            return apply(_BITWISE[test.name], *map(self._of, test.args))
        test = read_ahead(test, self._analyzer)
        if test.variables.isdisjoint(self._places):
            return select(test, _ALL, _NONE)
        bits = _words("holds", self._extents)
        word, bit = _place(bits, self._places, self._extents)
        setting: Stmt = Store(word, apply("bitor", word, select(test, bit, _NONE)))
        for place, extent in zip(reversed(self._places), reversed(self._extents), strict=True):
            setting = For(place, ZERO, extent, (setting,), "unrolled")
        self._statements += [Allocate(bits), self._for_words(bits, _NONE), setting]
        return Load(bits, [self._word])

    def _for_words(self, bits: Buffer, value: Expr) -> Stmt:
        setting = Store(Load(bits, [self._word]), value)
        return For(self._word, ZERO, bits.element_count, (setting,), "unrolled")


def _words(name: str, extents: Iterable[Expr]) -> Buffer:
    count = math.prod(constant_of(each) or 0 for each in extents)
    return Buffer(name, _WORD, (Const(-(-count // _WORD_BITS)),), scope="local")


def _place(bits: Buffer, indices: list[Var], extents: tuple[Expr, ...]) -> tuple[Load, Expr]:
    number = flatten(indices, list(extents))
    bit = apply("shl", Const(1, _WORD), cast(number % _WORD_BITS, _WORD))
    return Load(bits, [number // _WORD_BITS]), bit


def _masks_in(value: Expr) -> list[Expr]:
    choices = (e for e in post_order([value]) if isinstance(e, Op) and e.name == "select")
    return [part for e in choices if isinstance(e.args[2], Const) for part in conjuncts(e.args[0])]


def is_dense(load: Load) -> bool:
    buffer = load.buffer
    return buffer.element_strides == Buffer("", buffer.dtype, buffer.extents).element_strides


def read_ahead(value: Expr, analyzer: Analyzer) -> Expr:
    """Without the guards around it, a read has to check its offset, unless it is in a tile."""

    def checked(load: Load) -> Expr:
        if load.buffer.scope == "shared":
            return load
        inside = analyzer.simplify(in_range(load.args[0], load.buffer.element_count))
        return select(inside, load, Const(0, load.dtype))

    return replace_loads(value, checked)
