"""A seeded run of the fuzzer, and proof that it would notice a fault."""

import dataclasses
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tex
from fuzzing.cases import EXTREME_MODES, LANGUAGE_MODES, REWRITE_MODES, add_schedule, new_case
from fuzzing.extremes.judging import first_error
from fuzzing.mutations import FINDING, MISSED
from fuzzing.rewrites import PROGRAMS
from fuzzing.runs import Settings, run_cases
from fuzzing.tally import ATTACHED, ON_TILES, PRIMITIVES
from tex.ir.stmt import If
from tex.ir.visit import map_statements
from tex.lowering import pipeline

SEQUENCE_STEPS = ["cache_row", "cache_sorted", "compose_steps", "expand_loop", "fold_loop", "sort"]
TILE_STEPS = ["overlap_products", "skip_empty", "take_turns"]


def test_a_seeded_run_finds_nothing_and_covers_every_primitive():
    tally, reproducers = run_cases(Settings(seed=0, mutate_every=10), range(500))
    assert not reproducers, "\n".join(reproducers)
    accepted = tally.accepted.total()
    assert accepted >= tally.generated.total() / 2
    assert tally.accepted["wild"] < tally.generated["wild"]
    assert tally.median_steps >= 6
    assert tally.uses[ATTACHED] >= accepted / 3
    # The next three tests take these.
    covered = {*tally.uses, *SEQUENCE_STEPS, *TILE_STEPS, *PROGRAMS}
    assert [name for name in PRIMITIVES if name not in covered] == []
    ran = accepted - tally.accepted["huge"]
    compiled = tally.passed["cpu"] + tally.passed["cuda-on-host"]
    assert tally.passed["sim"] == compiled + tally.uses[ON_TILES] == ran
    for thing in ("barrier", "guard"):
        assert tally.mutations[thing, FINDING] > 0
        assert tally.mutations[thing, MISSED] == 0


def test_a_seeded_run_on_loops_recurrences_and_ranks():
    settings = Settings(modes=tuple(LANGUAGE_MODES), mutate_every=0)
    tally, reproducers = run_cases(settings, range(70))
    assert not reproducers, "\n".join(reproducers)
    assert [name for name in SEQUENCE_STEPS if not tally.uses[name]] == []


def test_a_seeded_run_of_rewrites():
    settings = Settings(0, ("sim",), tuple(REWRITE_MODES), 0)
    tally, reproducers = run_cases(settings, range(3 * len(PROGRAMS)))
    assert not reproducers, "\n".join(reproducers)
    assert [name for name in PROGRAMS if not tally.uses[name]] == []


def test_a_seeded_run_on_attention_and_products():
    tally, reproducers = run_cases(Settings(0, ("sim",), ("layers-auto",), 0), range(4, 16))
    assert not reproducers, "\n".join(reproducers)
    assert tally.passed["sim"] == 12
    assert [name for name in TILE_STEPS if not tally.uses[name]] == []


@pytest.mark.gpu
def test_attention_and_products_on_the_gpu():
    tally, reproducers = run_cases(Settings(0, ("cuda",), ("layers-auto",), 0), range(12))
    assert not reproducers, "\n".join(reproducers)
    assert tally.passed["cuda"] == 12


def test_a_seeded_run_on_extreme_values():
    settings = Settings(0, ("sim", "cpu-optimised", "cuda-on-host"), tuple(EXTREME_MODES), 0)
    tally, reproducers = run_cases(settings, range(40))
    assert not reproducers, "\n".join(reproducers)
    assert tally.passed["cpu-optimised"] + tally.passed["cuda-on-host"] == 40


@pytest.mark.gpu
def test_extreme_values_on_the_gpu():
    tally, reproducers = run_cases(Settings(0, ("cuda",), tuple(EXTREME_MODES), 0), range(100))
    assert not reproducers, "\n".join(reproducers)
    assert tally.passed["cuda"] == 100


def test_one_huge_element_hides_no_error_in_another():
    expected, slack = np.float32([1e30, 1, 0, np.inf]), np.float64([1e25, 1e-5, 0, 1])
    assert first_error(expected * np.float32(1.000001), expected, slack, signed=True) is None
    for place, wrong in enumerate([np.nan, 1.001, 1e-30, 1e38]):
        found = np.where(np.arange(4) == place, np.float32(wrong), expected)
        assert f"first at [{place}]" in first_error(found, expected, slack, signed=True)
    assert first_error(np.float32([-0.0]), np.float32([0]), None, signed=True)


@pytest.mark.gpu
def test_a_seeded_run_on_the_gpu():
    tally, reproducers = run_cases(Settings(backends=("cuda",)), range(50))
    assert not reproducers, "\n".join(reproducers)
    assert tally.passed["cuda"] == tally.accepted.total() - tally.accepted["huge"] > 0


def without_guards(function):
    def unguarded(stmt):
        return stmt.body if isinstance(stmt, If) else [stmt]

    return dataclasses.replace(function, body=map_statements(function.body, unguarded))


def test_a_faulty_pass_gives_a_reproducer_that_runs(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "PASSES", (*pipeline.PASSES, without_guards))
        tally, reproducers = run_cases(Settings(backends=("sim",), modes=("legal",)), range(1, 3))
    assert len(reproducers) == tally.failures.total() > 0
    scope = {}
    exec(reproducers[0], scope)
    s = scope["schedule"](scope["fn"])
    number = int(re.match(r"# case 0:(\d+)", reproducers[0])[1])
    case = new_case(0, number, ("legal",), threads=None, draw=0)
    assert len(s.trace.steps) < len(add_schedule(case, case.sample.function()).trace.steps)
    tex.build(s, target="sim")(*scope["arrays"])
    monkeypatch.setattr(pipeline, "PASSES", (*pipeline.PASSES, without_guards))
    with pytest.raises(tex.KernelFault):
        tex.build(s, target="sim")(*scope["arrays"])


def command(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "fuzzing", *arguments],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )


def test_the_counts_do_not_depend_on_the_jobs():
    options = "--count", "4", "--targets", "sim", "--modes", "legal", "wild"
    one, two = (command(*options, "--jobs", n) for n in "12")
    assert one.returncode == two.returncode == 0
    assert "schedules: 4\nfailures: 0\n" in one.stdout
    assert one.stdout == two.stdout


def test_wrong_usage():
    done = command("--count", "-3")
    assert done.returncode == 2
    assert "expected 0 or more" in done.stderr


def test_a_seeded_run_on_windows_items_and_picked_terms():
    _, reproducers = run_cases(Settings(0, ("sim",), ("ordinary-auto",), 0), range(16))
    assert not reproducers, "\n".join(reproducers)
