"""Times parsing, lowering and importing. Needs neither a GPU nor PyTorch."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import count

import tex
from benchmarks import table
from benchmarks.addition import SOURCE, strided_schedule

REPEATS = 15

_TIME_IMPORT = """
import time, numpy
start = time.perf_counter()
{statement}
print(time.perf_counter() - start)
"""
_serials = count()


def parse_and_lower() -> float:
    """Seconds from the text of the strided addition to its loop IR."""
    # A new text each time, so that nothing can be remembered by it.
    text = f"# {next(_serials)}\n{SOURCE.read_text()}"
    start = time.perf_counter()
    schedule, binds = strided_schedule(tex.parse(text))
    tex.lower(schedule, binds=binds, target="cuda")
    return time.perf_counter() - start


def import_after_numpy(statement: str) -> float:
    """Seconds that an import takes in a new process that has imported NumPy."""
    script = _TIME_IMPORT.format(statement=statement)
    # An installed package has its bytecode, so a checkout is allowed to keep its own.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    return float(subprocess.check_output([sys.executable, "-c", script], env=environment))


def _row(title: str, measure: Callable[[], float]) -> str:
    measure()  # warms the parser, and Python's bytecode files
    times = [1000 * measure() for _ in range(REPEATS)]
    return table.line([title, *(f"{pick(times):.1f}" for pick in (statistics.median, min, max))])


def main() -> None:
    """Prints the table."""
    print(f"Times in ms over {REPEATS} runs.\n")
    print(table.heading(["step", "median", "least", "most"]))
    print(_row("parse, schedule and lower the strided addition", parse_and_lower))
    # The package loads its layers at their first use, so the second import is the whole cost.
    for statement in ("import tex", "from tex import build, parse, te"):
        print(_row(f"`{statement}`, after NumPy", partial(import_after_numpy, statement)))


if __name__ == "__main__":
    main()
