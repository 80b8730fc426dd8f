from dataclasses import dataclass

import pytest

from tex.cli.main import main

FILES = {
    "add.tex": "def add(A: T[M, N], B: T[M, N]) -> C {\n    C[i, j] = A[i, j] + B[i, j]\n}\n",
    "several.tex": """
def stats(X: f32[M, N], scale: f32 = 2.0) -> (file, peak) {
    file[i] = sum[j](X[i, j]) * scale
    peak = max[i, j](X[i, j])
}

def gather(table: f32[V], ids: i32[N]) -> Y {
    Y[i] = table[ids[i]]
}

def steps(ends: f32[R + 1], weight: f32[R]) -> Y {
    Y[r < R] = (ends[r + 1] - ends[r]) * weight[r]
}
""",
    "threads.py": """\
from tex import te

def schedule(fn):
    s = te.create_schedule(fn)
    outer, inner = s["C"].split(s["C"].fuse(*s["C"].op.axis), factor=96)
    s["C"].bind(outer, te.thread_axis("blockIdx.x"))
    s["C"].bind(inner, te.thread_axis("threadIdx.x"))
    print("scheduled")
    return s
""",
    "tiles.py": """\
from tex import te

def schedule(fn):
    s = te.create_schedule(fn)
    s["C"].tile(*s["C"].op.axis, 3, 5)
    return s
""",
}


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def texc(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds FILES."""
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)

    def run(line):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run
