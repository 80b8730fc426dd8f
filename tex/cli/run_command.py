"""`texc run`."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import tex
from tex.cli.array_files import Array, write_arrays
from tex.cli.comparison import compare, tolerance_of
from tex.cli.given_inputs import Input, given_inputs, with_types_of
from tex.cli.loading import chosen_function
from tex.cli.options import Options
from tex.cli.random_inputs import all_inputs
from tex.cli.schedule_file import schedule_from
from tex.errors import ArgumentError
from tex.ir.dtypes import SHORT_NAMES
from tex.target import Target


def execute(options: Options) -> int:
    """Runs the definition, then checks, saves or prints its outputs."""
    function = chosen_function(options)
    names = [output.name for output in function.signature.outputs]
    if options.output and options.output.suffix == ".npy" and len(names) != 1:
        raise ArgumentError(
            f"{options.output} can hold one array, but the outputs are {', '.join(names)}",
            hint=f"write -o {options.output.with_suffix('.npz')}",
        )
    given = given_inputs(function.signature, options.inputs)
    function = with_types_of(function, given)
    inputs = all_inputs(function.signature, given, options.ranges, options.seed)
    outputs = dict(zip(names, _run(function, inputs, options)))
    if options.check and not _agree_with_reference(function, inputs, outputs):
        unsaved = f", so {options.output} is not written" if options.output else ""
        print(f"texc: the result differs from the reference{unsaved}", file=sys.stderr)
        return 1
    if options.output:
        write_arrays(options.output, outputs)
    elif not options.check:
        for name, array in outputs.items():
            print(_title(name, array), array, sep="\n")
    return 0


def _run(function: tex.Function, inputs: Sequence[Input], options: Options) -> list[Array]:
    target = options.target or Target("cuda" if tex.cuda().exist else "cpu")
    on_gpu = target.kind.name == "cuda"
    arguments = [
        tex.nd.array(value, tex.cuda()) if on_gpu and isinstance(value, np.ndarray) else value
        for value in inputs
    ]
    reason = "" if options.target or on_gpu else " (there is no GPU)"
    print(f"running {function.signature.name} on {target}{reason}", file=sys.stderr)
    if options.schedule:
        schedule = schedule_from(options.schedule, function)
        kernel = tex.build(schedule, target=target, fast_math=options.fast_math)
    else:
        kernel = function.build_for(*arguments, target=target)
    return _as_arrays(kernel(*arguments))


def _agree_with_reference(
    function: tex.Function, inputs: Sequence[Input], outputs: Mapping[str, Array]
) -> bool:
    tolerance, all_agree = tolerance_of(function.program), True
    for (name, found), expected in zip(
        outputs.items(), _as_arrays(tex.reference(function, *inputs))
    ):
        agree, evidence = compare(found, expected, tolerance)
        verdict = "matches" if agree else "differs from"
        print(f"{_title(name, found)} {verdict} the reference ({evidence})")
        all_agree &= agree
    return all_agree


def _as_arrays(results: Any) -> list[Array]:
    several = results if isinstance(results, tuple) else (results,)
    return [result if isinstance(result, np.ndarray) else result.numpy() for result in several]


def _title(name: str, array: Array) -> str:
    return f"{name}: {SHORT_NAMES[array.dtype.name]}{list(array.shape)}"
