"""Lets warpgroups take turns at the tensor cores, so that one computes while another multiplies.

Each has a named barrier at which it waits for its turn, and at which the one before it arrives.
"""

from __future__ import annotations

from dataclasses import replace

from tex.errors import ScheduleError
from tex.ir.expr import ONE, THREAD_INDICES, ZERO, Call, Expr, constant_of, equal
from tex.ir.function import LoopFunction
from tex.ir.stmt import Barrier, Body, Evaluate, If, Stmt
from tex.ir.tile_operators import MOST_WARPGROUPS, WARPGROUP_SIZE
from tex.ir.tiles.statements import MatrixProduct, Pipeline
from tex.ir.visit import walk
from tex.lowering.tiles.effects import computes, map_sequence, sequence
from tex.lowering.tiles.instructions import instruction
from tex.lowering.tiles.kernels import KernelBody, Scope, change_kernels, contains

# Lower numbers are for the barriers of the block, of all consumers and of single warpgroups.
_FIRST_BARRIER = 8
WARPGROUP = THREAD_INDICES[1]


def await_turn(warpgroup: Expr) -> Stmt:
    return instruction("named_barrier", warpgroup + _FIRST_BARRIER, 2 * WARPGROUP_SIZE)


def give_turn(warpgroup: Expr) -> Stmt:
    return instruction("named_arrive", warpgroup + _FIRST_BARRIER, 2 * WARPGROUP_SIZE)


def take_turns(function: LoopFunction) -> LoopFunction:
    return change_kernels(function, Pipeline, _in_kernel)


def check_turns(function: LoopFunction) -> LoopFunction:
    """A warpgroup that waits for the others while it has the turn would wait for ever."""
    has_turn, own = False, WARPGROUP + _FIRST_BARRIER
    for stmt in walk(function.body):
        match stmt:
            case Evaluate(Call("named_barrier", (number, _))) if number is own:
                has_turn = True
            case Evaluate(Call("named_arrive")):
                has_turn = False
            case Barrier(scope) if has_turn and scope != "warp":
                raise ScheduleError(
                    "take_turns: the threads of the block have to wait for each other during a"
                    " turn, since they fill or read a shared stage there",
                    stmt.origin,
                    'fetch that stage with copy_with("tma"), or compute it outside the loop',
                )
    return function


def _in_kernel(kernel: KernelBody) -> None:
    count = constant_of(kernel.block.get(WARPGROUP, ONE)) or 0
    found: list[Pipeline] = []

    def in_turns(pipeline: Pipeline, _: Scope) -> Body:
        if pipeline.turns:
            found.append(pipeline)
            _check(pipeline, kernel, count, len(found))
            loop = replace(pipeline.loop, body=_around_first_products(pipeline, count))
            pipeline = replace(pipeline, body=(loop,), turns=False)
        return (pipeline,)

    kernel.rewrite(Pipeline, in_turns)
    if found:
        first = If(equal(WARPGROUP, count - 1), (give_turn(ZERO),))
        last = If(equal(WARPGROUP, 0), (await_turn(ZERO),))
        kernel.work = (first, *kernel.work, last)


def _around_first_products(pipeline: Pipeline, count: int) -> Body:
    """A turn lasts from an iteration's first product until the arithmetic after it."""
    steps = list(sequence(pipeline.loop.body))
    start = next(n for n, step in enumerate(steps) if contains((step,), MatrixProduct))
    end = next((n for n in range(start + 1, len(steps)) if computes(steps[n])), len(steps))
    last = [step for step in steps[start:end] if contains((step,), MatrixProduct)][-1]
    stage = next(each for each in pipeline.loop.body if last in sequence((each,)))
    waiting = map_sequence(
        pipeline.loop.body, lambda s: (await_turn(WARPGROUP), s) if s is steps[start] else (s,)
    )
    place = pipeline.loop.body.index(stage) + 1
    return (*waiting[:place], give_turn((WARPGROUP + 1) % count), *waiting[place:])


def _check(pipeline: Pipeline, kernel: KernelBody, count: int, loops: int) -> None:
    if not contains(pipeline.body, MatrixProduct):
        reason = "there is no matrix product in it"
    elif kernel.thread_count != count * WARPGROUP_SIZE or not 2 <= count <= MOST_WARPGROUPS:
        reason = f"a block needs 2 to {MOST_WARPGROUPS} warpgroups, along threadIdx.y"
    elif loops > 1:
        reason = "the warpgroups take turns in another loop already"
    else:
        return
    where = f"the axis {pipeline.loop.var.name}"
    raise ScheduleError(f"take_turns on {where}: {reason}", pipeline.origin)
