"""Runs a range of cases."""

from __future__ import annotations

from dataclasses import dataclass

from fuzzing.backends import BACKENDS
from fuzzing.cases import MODES, add_schedule, new_case
from fuzzing.checking import Trial, run_trials
from fuzzing.mutations import mutation_verdicts
from fuzzing.reproducers import reproducer
from fuzzing.tally import Tally


@dataclass(frozen=True)
class Settings:
    """Every case whose number is a multiple of `mutate_every` is also mutated; with 0, none."""

    seed: int = 0
    backends: tuple[str, ...] = ("sim", "cpu", "cuda-on-host")
    modes: tuple[str, ...] = tuple(MODES)
    mutate_every: int = 20


def run_cases(settings: Settings, numbers: range) -> tuple[Tally, list[str]]:
    """The counts, and a reproducer for each failure."""
    only_gpu = all(BACKENDS[name] == (True,) for name in settings.backends)
    trials = [Trial(new_case(settings.seed, n, settings.modes, only_gpu)) for n in numbers]
    for trial in trials:
        with trial.phase("scheduling"):
            add_schedule(trial.case, trial.case.sample.function())
        if not trial.failure:
            trial.lower()
    run_trials(trials, settings.backends)
    tally = Tally()
    for number, trial in zip(numbers, trials, strict=True):
        tally.add(trial)
        if settings.mutate_every and number % settings.mutate_every == 0 and "sim" in trial.passed:
            tally.mutations.update(mutation_verdicts(trial))
    return tally, [reproducer(trial, settings.backends) for trial in trials if trial.failure]
