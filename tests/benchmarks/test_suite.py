import json

import pytest

torch = pytest.importorskip("torch")

from benchmarks import suite  # noqa: E402
from benchmarks.checking import WrongResult  # noqa: E402


class FakeBench:
    limit = 5.0

    def __init__(self, workload):
        self.name = workload.name

    def time_tex(self, schedule):
        if self.name == "transpose":
            raise WrongResult("output 0 is wrong")
        return 10.0

    def time_peer(self, name):
        return {"eager": 40.0, "compile": 20.0}[name]


def test_a_failing_row_does_not_stop_the_rest(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(suite, "Bench", FakeBench)
    monkeypatch.setattr(suite, "describe_machine", lambda: "a mock")
    saved = tmp_path / "times.json"
    assert suite.main(["transpose", "--peers", "compile", "add3d", "--json", str(saved)]) == 1
    out, err = capsys.readouterr()
    assert "| transpose | failed |" in out
    assert "| add3d | 10.0 | 40.0 | 20.0 | 20.0 | 5.0 | 0.500 | 2.000 |" in out
    assert err == "transpose, tex: WrongResult: output 0 is wrong\n"
    assert [row["name"] for row in json.loads(saved.read_text())["rows"]] == ["transpose", "add3d"]
