import subprocess
import sys
from pathlib import Path

import pytest

import tex


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "required: command"),
        ("compile add.tex", "invalid choice"),
        ("run", "required: FILE"),
        ("emit add.tex --passes", "unrecognized arguments: --passes"),
        ("emit add.tex --size M", "expected NAME=VALUE"),
        ("emit add.tex --size M=-1", "expected a whole number"),
        ("emit add.tex --size M=1 --size M=2", "M is given twice"),
        ("emit add.tex --type T=f8", "unknown type 'f8'"),
        ("emit add.tex --target opencl", "unknown target 'opencl'"),
        ("run add.tex --range ids=5", "expected START:END"),
        ("run add.tex --range ids=5:5", "is empty"),
        ("run add.tex -o add.tex", "must end in .npz"),
    ],
)
def test_wrong_usage_exits_with_2(texc, line, words):
    outcome = texc(line)
    assert (outcome.status, outcome.out) == (2, "")
    assert words in outcome.err


@pytest.mark.parametrize("command", ["check", "lower", "emit", "run"])
@pytest.mark.parametrize(
    ("rest", "words"),
    [
        ("absent.tex", "absent.tex"),
        ("add.tex --def sub", "sub"),
        ("add.tex --size Q=3", "Q"),
        ("add.tex --type U=f32", "U"),
        ("add.tex --size T=1 --type T=f32", "both as a size and as a type"),
        ("add.tex --schedule absent.py", "no schedule file absent.py"),
    ],
)
def test_a_wrong_name_exits_with_1_and_points_at_no_python(texc, command, rest, words):
    outcome = texc(f"{command} {rest}")
    assert (outcome.status, outcome.out) == (1, "")
    assert words in outcome.err
    assert "conftest.py" not in outcome.err


def as_a_process(*words, **options):
    root = Path(tex.__file__).parents[1]
    return subprocess.Popen([sys.executable, "-m", "tex", *words], cwd=root, text=True, **options)


def test_python_m_tex_prints_an_error_without_a_traceback(texc, tmp_path):
    process = as_a_process("emit", tmp_path / "several.tex", stderr=subprocess.PIPE)
    message = process.communicate()[1]
    assert process.returncode == 1
    assert "name one of stats, gather, steps with --def" in message
    assert "Traceback" not in message
    assert "runpy" not in message


def test_a_closed_pipe_ends_quietly(texc, tmp_path):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with as_a_process("lower", tmp_path / "add.tex", **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == ""
    assert process.returncode == 141
