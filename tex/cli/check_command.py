"""`texc check`."""

from __future__ import annotations

import sys

import tex
from tex.cli.loading import chosen_function, chosen_schedule
from tex.cli.options import Options
from tex.lang.definitions import find_errors
from tex.lang.files import read_source


def execute(options: Options) -> int:
    """Reports every error in the file, then whatever the other options add to check."""
    if errors := find_errors(read_source(options.file), str(options.file)):
        count = f"{len(errors)} error{'s' * (len(errors) > 1)}"
        print(*errors, f"{options.file}: {count}", sep="\n\n", file=sys.stderr)
        return 1
    if options.schedule or options.target:
        schedule, target = chosen_schedule(options)
        tex.lower(schedule, target=target)
    elif options.definition or options.sizes or options.types:
        chosen_function(options)
    print(f"{options.file}: no errors")
    return 0
