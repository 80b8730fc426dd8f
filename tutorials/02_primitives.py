# %% [markdown]
# # The schedule primitives
#
# A schedule says how a program is computed: which loops there are, in what order, on which
# threads, and where intermediate values are kept. It changes the speed. A step that could change
# the answer is refused.
#
# We take the primitives one at a time, print the loops before and after, and check every schedule
# against the reference. GPU schedules are always built, and run if there is a GPU.

# %%
from contextlib import contextmanager

import numpy as np

import tex
from tex import te

rng = np.random.default_rng(0)


def check(s, function, *inputs, target="cpu"):
    """Builds a schedule of `function`, and compares its answer with the reference."""
    kernel = tex.build(s, target=target)
    device = tex.device(target)
    if not device.exist:
        print("There is no GPU here, so this schedule was built but not run.\n")
        return
    answer = kernel(*(tex.nd.array(array, device) for array in inputs))
    tex.testing.assert_allclose(answer, tex.reference(function, *inputs), atol=1e-5)


@contextmanager
def showing(title, s):
    """Prints the loops of a schedule before and after the steps in the `with` block."""
    print(f"=== {title}: before\n{tex.lower(s)}")
    yield
    print(f"=== {title}: after\n{tex.lower(s)}")


# %% [markdown]
# ## Loops
#
# The first program has one stage, `B`, with the axes `i` and `j`. Left alone, each axis is one
# loop. In the dump, `for (i, 0, M)` starts at 0 and runs `M` times, and subscripts are flat
# offsets. Our array has awkward sizes on purpose.

# %%
double = tex.parse("""
def double(A: f32[M, N]) -> B {
    B[i, j] = 2 * A[i, j]
}
""")
a = rng.standard_normal((37, 50), dtype=np.float32)

# %% [markdown]
# ### split
#
# `split` makes two loops of one, with `j = j.outer * 8 + j.inner`. `N` need not be a multiple of
# 8, so a guard keeps the last piece inside the row.

# %%
s = te.create_schedule(double)
i, j = s["B"].op.axis
with showing("split", s):
    j_outer, j_inner = s["B"].split(j, factor=8)
check(s, double, a)

# %% [markdown]
# ### assume
#
# If you know more about the sizes, say so. With whole pieces only, the guard is proved needless.

# %%
with showing("assume", s):
    s.assume(s.size("N") % 8 == 0)
assert "if (" not in str(tex.lower(s))
check(s, double, a[:, :48])

# %% [markdown]
# An assumption is not taken on trust. It is the `assert` line of the dump, and each call checks it.

# %%
try:
    tex.build(s, target="cpu")(a)
except tex.ArgumentError as error:
    print(error)
else:
    raise AssertionError("50 columns were accepted")

# %% [markdown]
# ### fuse
#
# `fuse` makes one loop of neighbouring ones. `i` and `j` are now a quotient and a remainder of the
# fused index, but the offset `i * N + j` puts them together again, so no division is left.

# %%
s = te.create_schedule(double)
with showing("fuse", s):
    s["B"].fuse(*s["B"].op.axis)
check(s, double, a)

# %% [markdown]
# ### reorder
#
# `reorder` puts the loops that it names in the given order. This one walks down the columns.

# %%
s = te.create_schedule(double)
i, j = s["B"].op.axis
with showing("reorder", s):
    s["B"].reorder(j, i)
check(s, double, a)

# %% [markdown]
# ### tile
#
# `tile` is two splits and a reorder. The outer loops pick a tile of 4 by 8, and the inner ones
# walk through it.

# %%
s = te.create_schedule(double)
i, j = s["B"].op.axis
with showing("tile", s):
    i_outer, j_outer, i_inner, j_inner = s["B"].tile(i, j, 4, 8)
check(s, double, a)

# %% [markdown]
# ## How a loop runs
#
# ### parallel
#
# We go on with the tiles. `parallel` shares the rows of tiles among the CPU's cores.

# %%
with showing("parallel", s):
    s["B"].parallel(i_outer)
check(s, double, a)

# %% [markdown]
# ### unroll
#
# `unroll` has the body of a short loop repeated for each iteration. The dump keeps it as a loop
# marked `unrolled`. Notice the two copies: eight elements that all lie inside the row take the
# first, which has no guard, and only the end of the row takes the second.

# %%
with showing("unroll", s):
    s["B"].unroll(j_inner)
check(s, double, a)

# %% [markdown]
# ### bind
#
# On a GPU, loops become blocks and threads. The usual recipe for a pointwise stage is to fuse,
# split and bind. We keep four elements for each thread. After `bind`, two of the loops are gone,
# and the `thread_extent` lines give the size of the launch.

# %%
s = te.create_schedule(double)
rest, lane = s["B"].split(s["B"].fuse(*s["B"].op.axis), factor=4)
block, thread = s["B"].split(rest, factor=256)
with showing("bind", s):
    s["B"].bind(block, te.thread_axis("blockIdx.x"))
    s["B"].bind(thread, te.thread_axis("threadIdx.x"))
check(s, double, a, target="cuda")

# %% [markdown]
# ### vectorize
#
# `vectorize` runs the iterations of a loop together. On a CPU that is SIMD. On a GPU, a thread
# moves its four floats in one access of 16 bytes, which the dump writes as `ramp(first, 1, 4)`.
# The thread at the end of the array may have fewer than four, and takes them one by one.

# %%
with showing("vectorize", s):
    s["B"].vectorize(lane)
assert "ramp(" in str(tex.lower(s))
check(s, double, a, target="cuda")

# %% [markdown]
# ## Where a stage is computed
#
# The second program has two stages. Each element of `S` is read by three elements of `Y`. By
# default, all of `S` is computed into a workspace before `Y` starts.

# %%
energy = tex.parse("""
def energy(X: f32[N]) -> Y {
    S[i] = X[i] * X[i]
    Y[i < N - 2] = S[i] + S[i + 1] + S[i + 2]
}
""").specialize(N=1026)
x = rng.standard_normal(1026, dtype=np.float32)

# %% [markdown]
# ### compute_inline
#
# `compute_inline` puts the formula in place of each read. Nothing is stored, but each square is
# computed three times.

# %%
s = te.create_schedule(energy)
with showing("compute_inline", s):
    s["S"].compute_inline()
check(s, energy, x)

# %% [markdown]
# ### compute_root
#
# `compute_root` returns to the default: the most memory, and no repeated work.

# %%
with showing("compute_root", s):
    s["S"].compute_root()
check(s, energy, x)

# %% [markdown]
# ### compute_at
#
# `compute_at` lies between the two. Each iteration of the chosen loop computes just the part of
# `S` that it reads. tex works out that 64 elements of `Y` need 66 of `S`.

# %%
outer, inner = s["Y"].split(s["Y"].op.axis[0], factor=64)
with showing("compute_at", s):
    s["S"].compute_at(s["Y"], outer)
assert "allocate S[float32 * 66]" in str(tex.lower(s))
check(s, energy, x)

# %% [markdown]
# Bind both stages to threads, and a block computes its part of `S` together. The buffer moves to
# shared memory, and a barrier appears between the writes and the reads. You never place one
# yourself. The block has 66 threads, as the wider stage needs, and two sit out the second stage.

# %%
with showing("compute_at on a GPU", s):
    s["Y"].bind(outer, te.thread_axis("blockIdx.x"))
    s["Y"].bind(inner, te.thread_axis("threadIdx.x"))
    s["S"].bind(s["S"].op.axis[0], te.thread_axis("threadIdx.x"))
assert 'tvm_storage_sync("shared")' in str(tex.lower(s))
check(s, energy, x, target="cuda")

# %% [markdown]
# ## Keeping a schedule
#
# `script()` gives the steps as Python. Saved to a file, it is what `texc --schedule` takes.

# %%
print(s.script())

# %% [markdown]
# ## A refusal
#
# The iterations of a sum all update one value, so running them on several cores would be a race.
# The step is refused, and the schedule stays as it was. The rows are independent, and can be shared
# out instead.

# %%
row_sums = tex.parse("""
def row_sums(A: f32[M, N]) -> R {
    R[i] = sum[k](A[i, k])
}
""")
s = te.create_schedule(row_sums)
try:
    s["R"].parallel(s["R"].op.reduce_axis[0])
except tex.ScheduleError as error:
    print(error)
else:
    raise AssertionError("a race was accepted")

s["R"].parallel(s["R"].op.axis[0])
check(s, row_sums, a)

# %% [markdown]
# ## Exercises
#
# 1. In a new schedule of `energy`, split `Y` by 64 and compute `S` at the inner loop. Say how large
#    its buffer will be, then look.
# 2. Which assumption on `N` removes the one-by-one path from the vectorized `double`? Try it.
#
# `docs/schedules.md` lists what each primitive refuses, and `docs/ir.md` the forms of the dump.
