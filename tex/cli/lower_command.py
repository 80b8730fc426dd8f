"""`texc lower`."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise

import tex
from tex.api.lowering import lowering_steps
from tex.cli.loading import chosen_ir, chosen_schedule
from tex.cli.options import Options


def execute(options: Options) -> int:
    """Prints the loop IR, or with `--passes` how it came about."""
    if options.reads_ir:
        print(chosen_ir(options), end="")
        return 0
    schedule, target = chosen_schedule(options)
    if options.passes:
        print(*_history(lowering_steps(schedule, target=target)), sep="\n")
    else:
        print(str(tex.lower(schedule, target=target)).rstrip())
    return 0


def _history(steps: Sequence[tuple[str, str]]) -> Iterator[str]:
    """The first dump in full, then each pass as a unified diff."""
    name, dump = steps[0]
    yield f"=== {name}"
    yield dump.rstrip()
    for (_, before), (name, after) in pairwise(steps):
        yield f"\n=== {name}" + (" (no change)" if after == before else "")
        diff = difflib.unified_diff(before.splitlines(), after.splitlines(), lineterm="")
        yield from islice(diff, 2, None)  # without the two lines that would name files
