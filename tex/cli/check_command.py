"""`texc check`."""

from __future__ import annotations

import sys
from collections.abc import Sequence

import tex
from tex.cli.calls import chosen_call
from tex.cli.loading import chosen_function, chosen_schedule
from tex.cli.options import Options
from tex.errors import Finding, KernelFault, SourceError
from tex.lang.definitions import find_errors
from tex.lang.files import read_source
from tex.target import Target

_SIMULATOR = Target("sim")


def execute(options: Options) -> int:
    """Reports every error in the file, then whatever the other options add to check."""
    if not options.reads_ir and (
        errors := find_errors(read_source(options.file), str(options.file))
    ):
        return _report(errors, "error", options)
    on_simulator = options.target is not None and options.target.kind.name == "sim"
    if options.reads_ir or options.schedule or options.inputs or on_simulator:
        return _report(_findings(options), "finding", options)
    if options.target:
        schedule, target = chosen_schedule(options)
        tex.lower(schedule, target=target)
    elif options.definition or options.sizes or options.types:
        chosen_function(options)
    return _report([], "error", options)


def _findings(options: Options) -> list[Finding]:
    call = chosen_call(options)
    if options.target and call.schedule:
        tex.lower(call.schedule, target=options.target)
    elif options.target:
        call.kernel(options.target, call.inputs)
    try:
        call.kernel(_SIMULATOR, call.inputs)(*call.inputs)
    except KernelFault as fault:
        return fault.findings
    return []


def _report(faults: Sequence[SourceError | Finding], noun: str, options: Options) -> int:
    if not faults:
        print(f"{options.file}: no {noun}s")
        return 0
    count = f"{len(faults)} {noun}{'s' * (len(faults) > 1)}"
    print(*faults, f"{options.file}: {count}", sep="\n\n", file=sys.stderr)
    return 1
