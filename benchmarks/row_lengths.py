"""Softmax, row sums and column sums of 256 MiB, over row lengths from 8 to a million."""

from __future__ import annotations

import argparse
import json
from dataclasses import replace
from pathlib import Path

LENGTHS = (
    8,
    13,
    32,
    61,
    128,
    251,
    1021,
    4096,
    4099,
    16384,
    32771,
    2**17,
    262147,
    2**19,
    1000003,
    2**20,
)
_ELEMENTS = 2**26
_PROGRAMS = {"softmax": "softmax_4k", "row sums": "sum_rows", "column sums": "sum_cols"}

# For each program and contender, the share of the limit at each of `LENGTHS`.
Shares = dict[str, dict[str, list[float]]]


def measure(with_peer: bool) -> Shares:
    """Prints a Markdown table as it goes."""
    import torch

    from benchmarks import table
    from benchmarks.timing import Bench, describe_machine
    from benchmarks.workloads import WORKLOADS

    contenders = ["tex", "compile"][: 1 + with_peer]
    shares: Shares = {name: {each: [] for each in contenders} for name in _PROGRAMS}
    titles = [f"{name}, {each}" for name in _PROGRAMS for each in contenders]
    print(f"{describe_machine()}\n\n{table.heading(['row length', *titles])}")
    for length in LENGTHS:
        for name, model in _PROGRAMS.items():
            sizes = (_ELEMENTS // length, length)
            terms = sizes[name != "column sums"]
            tolerance = WORKLOADS["sum_all" if terms > 10**6 else model].tolerance
            bench = Bench(
                replace(WORKLOADS[model], sizes=sizes, dtype=torch.float32, tolerance=tolerance)
            )
            for each in contenders:
                time = bench.time_tex() if each == "tex" else bench.time_peer(each)
                shares[name][each].append(bench.limit / time)
        latest = (
            f"{each[-1]:.0%}" for by_program in shares.values() for each in by_program.values()
        )
        print(table.line([str(length), *latest]), flush=True)
    return shares


def plot(shares: Shares, path: Path) -> None:
    """One panel for each program. It needs matplotlib."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3), layout="constrained")
    panels = figure.subplots(1, len(shares), sharey=True)
    for panel, (name, by_contender) in zip(panels, shares.items(), strict=True):
        for contender, values in by_contender.items():
            label = "torch.compile" if contender == "compile" else contender
            panel.semilogx(LENGTHS, [100 * value for value in values], marker=".", label=label)
        panel.set(title=name, xlabel="row length", ylim=(0, 105))
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("% of the limit")
    panels[0].legend()
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)


def main() -> None:
    """Measures, or plots what an earlier run has saved."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.row_lengths", description=__doc__)
    parser.add_argument("results", type=Path, help="the JSON file to write, or to plot")
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help="plot instead of measuring")
    parser.add_argument("--no-peer", action="store_true", help="leave out torch.compile")
    options = parser.parse_args()
    if options.plot:
        plot(json.loads(options.results.read_text()), options.plot)
    else:
        options.results.write_text(json.dumps(measure(not options.no_peer)))


if __name__ == "__main__":
    main()
