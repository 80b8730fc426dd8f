"""A failure as a short script."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from fuzzing.checking import Trial, run_trials
from tex import te
from tex.errors import ScheduleError

_MOST_ROUNDS = 3


def reproducer(trial: Trial, backends: Sequence[str]) -> str:
    """What went wrong, then the program, its inputs and the fewest steps that still fail alike."""
    assert trial.failure is not None
    kind = trial.failure.kind
    # Without some of its steps, a legal schedule may be refused with good reason.
    # Nor does a part of an automatic schedule promise accurate sums.
    is_whole = trial.case.mode in ("huge", "extreme-auto")
    if not is_whole and not kind.startswith(("scheduling", "lowering: ScheduleError")):
        trial = _shrunk(trial, [each for each in backends if kind.startswith((each, "compiling"))])
    case, failure = trial.case, trial.failure
    assert failure is not None
    remarks = [f"case {case.name} ({case.mode}, {case.target}) failed in {failure.kind}"]
    remarks += failure.details.splitlines()[:30]
    maker = "outline()" if case.mode == "huge" else "array(seed)"
    return "\n".join(
        (
            *(f"# {line}" for line in remarks),
            "import tex",
            "from fuzzing.intrinsics import intrinsic",
            "from fuzzing.samples import Input",
            *(_definition(name) for name in _intrinsics(trial)),
            case.schedule.script() if case.schedule else "",
            case.sample.source,
            f"inputs = {list(case.sample.inputs)}",
            f"arrays = [each.{maker} for seed, each in enumerate(inputs)]\n",
        )
    )


def _intrinsics(trial: Trial) -> dict[str, object]:
    stages = trial.case.schedule.stages if trial.case.schedule else []
    return {each.tensorized[1].name: each.tensorized[1] for each in stages if each.tensorized}


def _definition(name: str) -> str:
    kind, width, dtype = name.split("_", 2)
    return f'{name} = intrinsic("{kind}", {width}, "{dtype}")'


def _lines(trial: Trial) -> list[str]:
    assert trial.case.schedule is not None
    return [step.line for step in trial.case.schedule.trace.steps]


def _shrunk(trial: Trial, backends: Sequence[str]) -> Trial:
    assert trial.failure is not None
    kind = trial.failure.kind
    for _ in range(_MOST_ROUNDS):
        count = len(_lines(trial))
        for dropped in reversed(range(count)):
            lines = _lines(trial)
            shorter = _retried(trial, lines[:dropped] + lines[dropped + 1 :], backends)
            if shorter.failure and shorter.failure.kind == kind:
                trial = shorter
        if len(_lines(trial)) == count:
            break
    return trial


def _retried(trial: Trial, lines: Sequence[str], backends: Sequence[str]) -> Trial:
    """Steps that needed a dropped one are dropped too."""
    s = te.create_schedule(trial.case.sample.function())
    scope = {"s": s, "te": te, **_intrinsics(trial)}
    for line in lines:
        with suppress(NameError, TypeError, ValueError, ScheduleError):
            exec(line, scope)
    again = Trial(replace(trial.case, mode="wild", schedule=s))
    again.lower()
    run_trials([again], backends)
    return again
