"""Takes one derived barrier or guard out of correct IR, to see whether the simulator notices."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from fuzzing.backends import Lowering
from fuzzing.checking import Trial, WrongResult
from tex.errors import KernelFault
from tex.ir.expr import Buffer, Const, Load, all_of, conjuncts
from tex.ir.stmt import Allocate, Barrier, Body, If, Stmt, Store
from tex.ir.visit import map_bodies, walk

FINDING = "a finding"
_NEVER_FALSE = "it always holds at these sizes"


def mutation_verdicts(trial: Trial) -> list[tuple[str, str]]:
    """("barrier" or "guard", verdict) for one of each, if the trial has any."""
    lowering, rng = trial.lowering, trial.case.rng
    assert lowering is not None
    statements = list(walk(lowering.function.body))
    verdicts = []
    if barriers := [stmt for stmt in statements if isinstance(stmt, Barrier)]:
        verdicts.append(("barrier", _verdict(trial, _mutant(lowering, rng.choice(barriers), ()))))
    guards = [
        (stmt, part)
        for stmt in statements
        if isinstance(stmt, If) and not stmt.otherwise
        for part in conjuncts(stmt.condition)
        if part.pure
    ]
    if guards:
        stmt, part = rng.choice(guards)
        rest = all_of(each for each in conjuncts(stmt.condition) if each is not part)
        verdict = _verdict(trial, _mutant(lowering, stmt, [replace(stmt, condition=rest)]))
        tripwire = If(rest, (If(part, (), _fault()),))
        if (
            verdict != FINDING
            and _verdict(trial, _mutant(lowering, stmt, [tripwire, stmt])) != FINDING
        ):
            verdict = _NEVER_FALSE
        verdicts.append(("guard", verdict))
    return verdicts


def _fault() -> Body:
    buffer = Buffer("tripwire", "int32", (Const(1),), scope="local")
    return Allocate(buffer), Store(Load(buffer, [Const(1)]), Const(0, "int32"))


def _mutant(lowering: Lowering, old: Stmt, new: Iterable[Stmt]) -> Lowering:
    def swapped(body: Body) -> Body:
        return tuple(e for s in body for e in (new if s is old else [map_bodies(s, swapped)]))

    function = lowering.function
    return replace(lowering, function=replace(function, body=swapped(function.body)))


def _verdict(trial: Trial, mutant: Lowering) -> str:
    try:
        trial.check(mutant.run("sim"))
    except KernelFault:
        return FINDING
    except WrongResult:
        return "only a wrong result"
    return "no finding, and the right result"
