"""Random `te.scan` programs, which `.tex` cannot say, and schedules for them."""

from __future__ import annotations

from random import Random

from fuzzing.samples import Input, Sample
from tex import te
from tex.schedule.schedule import Schedule

_SOURCE = """\
X = te.placeholder(({rows}, n := {columns}), name="X")
state = te.placeholder(X.shape, name="state")
first = te.compute((1, n), lambda t, i: X[0, i], name="first")
carried = te.compute(X.shape, lambda t, i: state[t - 1, {column}] * 2 % 7, name="carried")
step = te.compute(X.shape, lambda t, i: carried[t, i] + X[t, i], name="step")
fn = tex.function([X], [te.scan(first, step, state, [X], name="Y")])"""


def random_recurrence(rng: Random) -> Sample:
    """Each row comes from the row before: from the same column, or from another."""
    shape = (rng.randint(1, 5), rng.randint(1, 20))
    rows, columns = (rng.choice((str(n), f'te.size_var("N{d}")')) for d, n in enumerate(shape))
    column = rng.choice(("i", "(i + 1) % n", "n - 1 - i"))
    source = _SOURCE.format(rows=rows, columns=columns, column=column)
    sizes = {f"N{dim}": size for dim, size in enumerate(shape) if f"N{dim}" in source}
    return Sample(source, (Input(shape, "float32", -7, 7),), sizes)


def schedule_recurrence(s: Schedule, rng: Random, on_gpu: bool, daring: float) -> None:
    """With no `daring`, steps that share a kernel stay in one block."""
    together = on_gpu and rng.random() < 0.7
    block, thread = te.thread_axis("blockIdx.x"), te.thread_axis("threadIdx.x")
    blocks = not together or rng.random() < 3 * daring
    for stage in (s["first"], s["step"]):
        outer, inner = stage.split(stage.leaves[1], factor=rng.choice((2, 4, 4, 5)))
        if on_gpu:
            stage.bind(inner, thread)
            if blocks:
                stage.bind(outer, block)
        elif rng.random() < 0.5:
            stage.vectorize(inner)
    if rng.random() < 0.5:
        s["carried"].compute_inline()
    else:
        s["carried"].compute_at(s["step"], inner)
    if together:
        s["Y"].env_threads([block, thread] if blocks else [thread])
