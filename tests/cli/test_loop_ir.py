from pathlib import Path

import numpy as np
import pytest

REVERSE = """\
// func reverse(A.v0: float32[n]) -> (B: float32[n])
// attr [iter_var(threadIdx.x, , threadIdx.x)] thread_extent = n
// attr [S] storage_scope = "shared"
allocate S[float32 * 64]
S[threadIdx.x] = A.v0[threadIdx.x]
tvm_storage_sync("shared")
B[threadIdx.x] = S[((n - 1) - threadIdx.x)]
"""


@pytest.fixture
def reverse(texc):
    Path("reverse.ir").write_text(REVERSE)
    return texc


def test_lower_prints_what_it_reads(reverse):
    assert reverse("lower reverse.ir").out == REVERSE


def test_a_dump_emits_the_source_of_its_program(texc):
    Path("add.ir").write_text(texc("lower add.tex --schedule threads.py").out)
    assert texc("emit add.ir").out == texc("emit add.tex --schedule threads.py").out != ""


def test_run_takes_inputs_by_their_names(reverse):
    np.save("a.npy", np.arange(5, dtype="float32"))
    assert reverse("run reverse.ir A.v0=a.npy -o b.npy").status == 0
    assert np.load("b.npy").tolist() == [4, 3, 2, 1, 0]


def test_check_passes_a_correct_kernel(reverse):
    outcome = reverse("check reverse.ir --size n=64")
    assert (outcome.status, outcome.out) == (0, "reverse.ir: no findings\n")


def test_check_lists_all_findings_with_their_lines(texc):
    Path("bad.ir").write_text(REVERSE.replace('tvm_storage_sync("shared")\n', ""))
    outcome = texc("check bad.ir --size n=70")
    assert (outcome.status, outcome.out) == (1, "")
    assert "bad.ir:5:1: out-of-bounds" in outcome.err
    assert ": race: " in outcome.err
    assert outcome.err.endswith(" findings\n")


def test_a_warning_is_no_failure(texc):
    Path("w.ir").write_text("// func f() -> (B: int32[3])\nfor (i, 0, 2.5f) {\n  B[i] = i\n}\n")
    outcome = texc("check w.ir")
    assert (outcome.status, outcome.out) == (0, "w.ir: no findings\n")
    assert outcome.err.startswith("w.ir:2:12: warning:")


def test_check_simulates_a_program_on_given_inputs(texc):
    np.save("ids.npy", np.array([0, 32], "int32"))
    outcome = texc("check several.tex --def gather ids=ids.npy")
    assert outcome.status == 1
    assert "out-of-bounds" in outcome.err
    assert texc("check several.tex --def gather ids=ids.npy --size V=33").status == 0


def test_an_error_names_the_file_and_the_line(texc):
    Path("bad.ir").write_text(REVERSE.replace("S[((n", "T[((n"))
    outcome = texc("check bad.ir")
    assert outcome.status == 1
    assert outcome.err.startswith("bad.ir:7:18: `T` is not defined")


def test_an_unknown_size_is_refused(reverse):
    outcome = reverse("check reverse.ir --size m=3")
    assert outcome.status == 1
    assert "has no size m" in outcome.err


@pytest.mark.parametrize(
    "line", ["run --check", "lower --passes", "emit --size n=3", "check --def f"]
)
def test_options_for_programs_are_wrong_usage(reverse, line):
    outcome = reverse(f"{line} reverse.ir")
    assert outcome.status == 2
    assert "needs a .tex file" in outcome.err


def test_an_empty_file_is_refused(texc):
    Path("empty.ir").write_text("\n")
    outcome = texc("lower empty.ir")
    assert outcome.status == 1
    assert "holds no loop IR" in outcome.err
