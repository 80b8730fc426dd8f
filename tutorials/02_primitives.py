# %% [markdown]
# # 2. The schedule primitives
#
# A *schedule* says how a program is computed: which loops there are, in what order, on which
# threads, and where intermediate values are kept. It changes the speed. A step that could change
# the answer is refused. The kinds of step are called *primitives*.
#
# We take them one at a time, and check every schedule against the reference. `tex.lower` gives the
# loops that a schedule makes, the *IR* (intermediate representation), and we print that dump before
# and after each step. Without a GPU, GPU schedules run on the target `sim`, a simulator.

# %%
from contextlib import contextmanager

import numpy as np

import tex
from tex import te

GPU = "cuda" if tex.cuda().exist else "sim"
rng = np.random.default_rng(0)


def check(s, function, *inputs, target="cpu"):
    """Builds a schedule of `function`, and compares its answer with the reference."""
    answer = tex.build(s, target=target)(*inputs)
    tex.testing.assert_allclose(answer, tex.reference(function, *inputs), atol=1e-5)


@contextmanager
def showing(title, s):
    """Prints the loops of a schedule before and after the steps in the `with` block."""
    before = str(tex.lower(s))
    yield
    after = str(tex.lower(s))
    print(f"=== {title}: before\n{before}\n=== {title}: after\n{after}")
    assert after != before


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
# 8, so an `if`, a *guard*, keeps the last piece inside the row.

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
# A GPU runs a kernel in many *threads*, which all execute the same code. They come in *blocks* of
# up to 1,024, and the blocks are dealt out to the card's *multiprocessors*, its cores. Within a
# block, each 32 threads are a *warp*, which executes an instruction together. A thread tells itself
# from the others by `blockIdx` and `threadIdx`, each of which has an `x`, a `y` and a `z`.
#
# `bind` gives each iteration of a loop its own block or thread. The usual recipe for an elementwise
# stage is to fuse, split and bind. We keep four elements for each thread. After `bind`, two of the
# loops are gone, and the `thread_extent` lines say how many blocks and threads are launched.

# %%
s = te.create_schedule(double)
rest, lane = s["B"].split(s["B"].fuse(*s["B"].op.axis), factor=4)
block, thread = s["B"].split(rest, factor=256)
with showing("bind", s):
    s["B"].bind(block, te.thread_axis("blockIdx.x"))
    s["B"].bind(thread, te.thread_axis("threadIdx.x"))
check(s, double, a, target=GPU)

# %% [markdown]
# ### vectorize
#
# `vectorize` runs the iterations of a loop together. On a CPU, one SIMD instruction then works on
# several elements. On a GPU, a thread moves its four floats in one access of 16 bytes, which the
# dump writes as `ramp(first, 1, 4)`. The thread at the end of the array may have fewer than four,
# and takes them one by one.

# %%
with showing("vectorize", s):
    s["B"].vectorize(lane)
assert "ramp(" in str(tex.lower(s))
check(s, double, a, target=GPU)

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
# A GPU has three kinds of memory, which a schedule calls *scopes*.
#
# | scope | is | seen by |
# | --- | --- | --- |
# | `global` | *global memory*, which holds the arrays: large and slow | all threads |
# | `shared` | *shared memory*, on the chip: up to 227 KB on an H100 | one block |
# | `local` | *registers*, the fastest: up to 255 values | one thread |
#
# Bind both stages to threads, and a block computes its part of `S` together. The buffer moves to
# shared memory. Between the writes and the reads appears a *barrier*, `tvm_storage_sync`, at which
# each thread waits for the rest of its block. You never place one yourself. The block has 66
# threads, as the wider stage needs, and two sit out the second stage.

# %%
with showing("compute_at on a GPU", s):
    s["Y"].bind(outer, te.thread_axis("blockIdx.x"))
    s["Y"].bind(inner, te.thread_axis("threadIdx.x"))
    s["S"].bind(s["S"].op.axis[0], te.thread_axis("threadIdx.x"))
assert 'tvm_storage_sync("shared")' in str(tex.lower(s))
check(s, energy, x, target=GPU)

# %% [markdown]
# ## Keeping a schedule
#
# `script()` gives the steps as Python. Saved to a file, it is what `texc --schedule` takes.

# %%
print(s.script())

# %% [markdown]
# ## A refusal
#
# The iterations of a sum all update one value. On several cores they would overwrite each other's
# work, which is called a *race*. The step is refused, and the schedule stays as it was. The rows
# are independent, and can be shared out instead.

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
# ## Caches
#
# ### cache_write
#
# A *cache* is a stage that the schedule adds, to hold a copy nearer to its use. For the matrix
# product, `cache_write` moves the sums to `C.local`, which `C` then copies. Computed at a loop of
# `C`, it holds just eight of them, few enough for registers.

# %%
matmul = tex.parse("""
def matmul(A: f32[M, K], B: f32[K, N]) -> C {
    C[i, j] = sum[k](A[i, k] * B[k, j])
}
""").specialize(M=4, K=16, N=32)
factors = a[:4, :16].copy(), a[:16, :32].copy()

s = te.create_schedule(matmul)
with showing("cache_write", s):
    sums = s[s.cache_write("C", "local")]
    piece, _ = s["C"].split(s["C"].op.axis[1], factor=8)
    sums.compute_at(s["C"], piece)
check(s, matmul, *factors)

# %% [markdown]
# ### cache_read
#
# `cache_read` does the same for what a stage reads. Here it packs the eight columns of `B` that the
# sums need.

# %%
with showing("cache_read", s):
    packed = s[s.cache_read("B", "local", [sums])]
    packed.compute_at(s["C"], piece)
check(s, matmul, *factors)

# %% [markdown]
# ### cache_factor
#
# `cache_factor` stores one side of a product as a stage, whatever its formula is. That turns a
# convolution into a plain matrix product: each row of the new stage is one window of `X`.

# %%
convolve = tex.parse("""
def convolve(X: f32[N], W: f32[K]) -> Y {
    Y[i < N - K + 1] = sum[k](X[i + k] * W[k])
}
""").specialize(N=1026, K=3)
s = te.create_schedule(convolve)
with showing("cache_factor", s):
    s.cache_factor("Y", 0, "global")
check(s, convolve, x, x[:3])

# %% [markdown]
# ## Rarer steps
#
# Skip to the last table if you like: the later lessons use none of these.
#
# ### inline_into and create_group
#
# `inline_into` gives the formula of a stage to some of its readers only. `create_group` gathers the
# stages between two tensors, so that one `compute_at` places them all.

# %%
chain = tex.parse("""
def chain(X: f32[N]) -> Y {
    P[i] = X[i] + 1
    Q[i] = P[i] * 2
    Y[i] = P[i] + Q[i]
}
""")
s = te.create_schedule(chain)
with showing("inline_into", s):
    s.inline_into("P", ["Y"])
with showing("create_group", s):
    s.create_group(chain["Q"], chain["X"]).compute_at(s["Y"], s["Y"].op.axis[0])
check(s, chain, x)

# %% [markdown]
# ### prefetch and pragma
#
# `prefetch` asks the memory early for what a later iteration reads, here the next row. A `pragma`
# sets an option for the loops from one axis inward. This one unrolls all that are short.

# %%
small = double.specialize(M=37, N=8)
s = te.create_schedule(small)
i, j = s["B"].op.axis
with showing("prefetch", s):
    s["B"].prefetch("A", i, 1)
with showing("pragma", s):
    s["B"].pragma(j, "auto_unroll_max_step", 8)
check(s, small, a[:, :8])

# %% [markdown]
# ### privatize
#
# In a histogram, many threads add to the same few counts. tex makes each addition *atomic*, so that
# none is lost, but they then wait for each other. With `privatize`, each block counts in its own
# shared memory, and adds its totals to the result at the end.

# %%
histogram = tex.parse("""
def histogram(bins: i32[N]) -> H {
    H[b < 16] = 0
    H[bins[i]] += 1
}
""")
s = te.create_schedule(histogram)
for stage in (s["H"], s["H.update0"]):
    block, thread = stage.split(stage.op.axis[0], factor=256)
    stage.bind(block, te.thread_axis("blockIdx.x"))
    stage.bind(thread, te.thread_axis("threadIdx.x"))
with showing("privatize", s):
    s["H.update0"].privatize()
check(s, histogram, rng.integers(0, 16, 1000, dtype=np.int32), target=GPU)

# %% [markdown]
# ### merge_exponentials
#
# Softmax needs a maximum, and then a sum of exponentials that depends on it. `merge_exponentials`
# finds both in one pass, by rescaling the sum whenever the maximum grows.

# %%
log_sum_exp = tex.parse("""
def log_sum_exp(A: f32[M, N]) -> Y {
    P[i] = max[k](A[i, k])
    S[i] = sum[k](exp(A[i, k] - P[i]))
    Y[i] = P[i] + log(S[i])
}
""")
s = te.create_schedule(log_sum_exp)
with showing("merge_exponentials", s):
    s.merge_exponentials("S")
check(s, log_sum_exp, a)

# %% [markdown]
# ### env_threads
#
# A program can also be built in Python, with `te`. There `te.scan` defines each row from the one
# before, and every row is a launch of its own. With `env_threads`, the loop over rows moves inside
# one kernel.

# %%
rows = te.placeholder((37, 50), name="rows")
state = te.placeholder((37, 50), name="state")
first = te.compute((1, 50), lambda _, j: rows[0, j], name="first")
later = te.compute((37, 50), lambda t, j: state[t - 1, j] + rows[t, j], name="later")
totals = te.scan(first, later, state, inputs=[rows], name="totals")
running = tex.function([rows], [totals], name="running")

s = te.create_schedule(running)
threads = te.thread_axis((0, 50), "threadIdx.x")
for stage in (s[first], s[later]):
    stage.bind(stage.op.axis[1], threads)
with showing("env_threads", s):
    s[totals].env_threads([threads])
check(s, running, a, target=GPU)

# %% [markdown]
# ## The rest
#
# These make most sense on the problem that they solve.
#
# | primitive | does | lesson |
# | --- | --- | --- |
# | `storage_align` | pads the rows of a buffer | 3 |
# | `rfactor`, `combine_blocks` | share a reduction among blocks | 4 |
# | `set_scope` | chooses a stage's memory | 5 |
# | `compute_with` | puts two stages in the same loops | 5 |
# | `storage_order` | transposes a buffer | 7 |
# | `double_buffer` | fetches the next tile while one is used | 7 |
# | `tensorize`, `bind_fragment`, `swizzle` | use the tensor cores | 8 |
# | `copy_with`, `pipeline`, `specialize_warps`, `multicast` | copy in the background | 8 |
# | `persist` | lets a fixed number of blocks take all tiles | 8 |
#
# `normalize`, `set_store_predicate` and `rolling_buffer` change no loop. They are there for scripts
# written for TVM.
#
# Automatic schedules take further steps, which you will rarely need. `cache_operands` packs
# the operands of a product for a CPU. `overlap_products`, `take_turns`, `alternate_warpgroups` and
# `skip_empty` serve attention, and `duplicate` the scores of a graph's edges.
# The others have these sections in `docs/schedules.md`:
# "Scans on cores", "Private updates", "Long sums", "Sorts, recurrences and loops",
# "Respelling a stage" and "Rewriting sums for tensor cores".

# %% [markdown]
# ## Exercises
#
# 1. In a new schedule of `energy`, split `Y` by 64 and compute `S` at the inner loop. Say how large
#    its buffer will be, then look.
# 2. Which assumption on `N` removes the one-by-one path from the vectorized `double`? Try it.
#
# Answers: (1) Three elements, which is what one element of `Y` reads. (2) `s.size("N") % 4 == 0`.
#
# `docs/schedules.md` lists what each primitive refuses, and `docs/ir.md` the forms of the dump.
# `03_strides_and_sizes.py` shows why one schedule is faster than another.
