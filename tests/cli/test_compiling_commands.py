from pathlib import Path

import pytest


def test_check_accepts_a_right_file(texc):
    outcome = texc("check several.tex")
    assert (outcome.status, outcome.out, outcome.err) == (0, "several.tex: no errors\n", "")


def test_check_reports_every_error(texc):
    Path("bad.tex").write_text(
        "def f(X: f32[N]) -> Y {\n    Y[i] = Z[i]\n}\ndef g(X: f32[N]) -> Y {\n    Y[i] = W[i]\n}\n"
    )
    outcome = texc("check bad.tex")
    assert (outcome.status, outcome.out) == (1, "")
    for words in ("bad.tex:2:12", "bad.tex:5:12", "^", "2 errors"):
        assert words in outcome.err


def test_check_holds_a_schedule_to_the_target(texc):
    assert texc("check add.tex --schedule threads.py").status == 0
    refused = texc("check add.tex --schedule threads.py --target cpu")
    assert refused.status == 1
    assert "sim" in refused.err


def test_lower_fixes_sizes_and_types(texc):
    outcome = texc("lower add.tex --size M=6 --size N=10 --type T=bf16")
    assert outcome.status == 0
    assert outcome.out.startswith("// func add(A: bfloat16[6, 10], B: bfloat16[6, 10])")


def test_what_a_schedule_prints_stays_out_of_the_result(texc):
    outcome = texc("lower add.tex --schedule threads.py")
    assert (outcome.status, outcome.err) == (0, "scheduled\n")
    assert "96" in outcome.out
    assert "scheduled" not in outcome.out


def test_passes_are_shown_as_diffs(texc):
    lines = texc("lower add.tex --schedule tiles.py --passes").out.splitlines()
    assert lines[0].startswith("=== ")
    assert lines[1].startswith("// func add")
    assert sum(line.startswith("=== ") for line in lines) > 2
    assert {"+", "-", "@"} <= {line[:1] for line in lines}


def test_emit_gives_cuda_unless_asked_for_c(texc):
    assert "__global__" in texc("emit add.tex").out
    c = texc("emit add.tex --target cpu --schedule tiles.py")
    assert c.status == 0
    assert "for (" in c.out
    assert "__global__" not in c.out


START = "from tex import te\ndef schedule(fn):\n    s = te.create_schedule(fn)\n"


@pytest.mark.parametrize(
    ("text", "place", "words"),
    [
        ("def schedule(fn)\n    pass\n", "bad.py:1:17", "SyntaxError"),
        ("import no_such_module\n", "bad.py:1:1", "ModuleNotFoundError"),
        (START + "    é = 1; s = 1 // 0\n", "bad.py:4:16", "ZeroDivisionError"),
        (START + "    s['C'].splat()\n", "bad.py:4:5", "splat"),
        (START + "    s['C'].split(s['C'].op.axis[0], factor=0)\n", "bad.py:4:5", "factor"),
        (START + "    s['D']\n", "bad.py:4:5", "D"),
        (START + "    raise SystemExit(0)\n", "bad.py:4:5", "SystemExit"),
        (START, "bad.py", "returned None"),
        ("def schedule(): pass\n", "bad.py", "0 positional arguments"),
        ("schedule = 3\n", "bad.py", "defines no function `schedule`"),
        ("\0", "bad.py", "null bytes"),
    ],
)
def test_a_mistake_in_a_schedule_file_is_shown_in_place(texc, text, place, words):
    Path("bad.py").write_text(text, encoding="utf-8")
    outcome = texc("lower add.tex --schedule bad.py")
    assert (outcome.status, outcome.out) == (1, "")
    assert place in outcome.err
    assert words in outcome.err
