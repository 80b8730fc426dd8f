# %% [markdown]
# # Softmax and layer norm
#
# Softmax goes over a row three times: for the maximum, for the sum, and for the result. A fast
# kernel reads the row once and keeps it in registers. No one thread has room for a row, so the
# block's threads hold a slice each.

# %%
import numpy as np

import tex
from tex import te

TARGET = "cuda" if tex.cuda().exist else "sim"
rng = np.random.default_rng(0)

softmax = tex.parse("""
def softmax(X: T[M, N]) -> Y {
    peak[i] = max[j](X[i, j])
    E[i, j] = exp(wide(X[i, j]) - peak[i])
    Y[i, j] = T(E[i, j] / sum[k](E[i, k]))
}
""")

# %% [markdown]
# ## A row in registers
#
# A `local` stage with an axis bound to threads is spread over their registers. Every stage splits
# the row in the same way, so each thread reads only what it holds itself. tex proves that, or
# refuses. Registers need a constant size, which the assumed bound on `N` gives.


# %%
def row_in_registers(function, threads=128):
    s = te.create_schedule(function)
    s.assume(s.size("N") % 8 == 0, s.size("N") <= 4096)
    s.cache_read("X", "local", ["peak", "E"])
    s["E"].set_scope("local")
    row = s["Y"].op.axis[0]
    s["Y"].bind(row, te.thread_axis("blockIdx.x"))
    for name in ("X.local", "peak", "E", "Y.sum0", "Y"):
        stage = s[name]
        rest, lane = stage.split(stage.leaf_iter_vars[-1], factor=8)
        rest, thread = stage.split(rest, factor=threads)
        stage.unroll(rest)
        stage.vectorize(lane)
        stage.bind(thread, te.thread_axis("threadIdx.x"))
        if name != "Y":
            stage.compute_at(s["Y"], row)
    return s


s = row_in_registers(softmax)
print(s)
x = rng.standard_normal((5, 1000), dtype=np.float32)
tex.testing.assert_allclose(tex.build(s, target=TARGET)(x), tex.reference(softmax, x), rtol=1e-5)

# The input is read in one stage only.
dump = str(tex.lower(s))
assert " X[" not in dump[dump.index("produce peak") :]

# %% [markdown]
# ## The last step of layer norm's backward pass
#
# `dX` mixes three kinds of input: whole matrices, a column that is broadcast (`rstd`), and two
# sums over rows.

# %%
backward = tex.parse("""
def backward(g: f32[M, N], xhat: f32[M, N], rstd: f32[M, 1]) -> dX {
    a[i] = sum[j](g[i, j])
    b[i] = sum[j](g[i, j] * xhat[i, j])
    dX[i, j] = rstd[i, 0] / N * (N * g[i, j] - a[i] - xhat[i, j] * b[i])
}
""")

# %% [markdown]
# This schedule transposes. A block of 32 threads takes an 8 by 8 tile. It fetches the row vectors
# into shared memory, computes the tile there with its threads going down the columns, and writes
# it out with its threads going along the rows, two elements at a time. We place no barrier: tex
# derives them.


# %%
def in_pairs(stage, *axes):
    """32 threads take two neighbours each of the elements of `axes`, in that order."""
    stage.reorder(*axes)
    thread, lane = stage.split(stage.fuse(*axes), factor=2)
    stage.bind(thread, te.thread_axis((0, 32), "threadIdx.x"))
    stage.vectorize(lane)


def transposing(function):
    s = te.create_schedule(function)
    for name in "ab":
        s[name].bind(s[name].op.axis[0], te.thread_axis("blockIdx.x"))
        _, thread = s[name].split(s[name].op.reduce_axis[0], factor=256)
        s[name].bind(thread, te.thread_axis("threadIdx.x"))
    s["b"].compute_with(s["a"], s["a"].op.axis[0])

    tile = s[s.cache_write("dX", "shared")]
    rows, columns, i, j = s["dX"].tile(*s["dX"].op.axis, 8, 8)
    block = s["dX"].fuse(rows, columns)
    s["dX"].bind(block, te.thread_axis("blockIdx.x"))
    in_pairs(s["dX"], i, j)
    tile.compute_at(s["dX"], block)
    in_pairs(tile, *tile.op.axis[::-1])
    for name in ("rstd", "a", "b"):
        vector = s[s.cache_read(name, "shared", [tile])]
        vector.compute_at(s["dX"], block)
        in_pairs(vector, *vector.op.axis)
    return s


kernel = tex.build(transposing(backward), target=TARGET)
for m, n in [(2, 32768), (1, 1), (13, 27)]:
    inputs = [rng.standard_normal(shape, dtype=np.float32) for shape in [(m, n), (m, n), (m, 1)]]
    tex.testing.assert_allclose(kernel(*inputs), tex.reference(backward, *inputs), atol=1e-5)
    print(f"dX is right at [{m}, {n}] on {TARGET}")

# %% [markdown]
# ## Exercises
#
# 1. In `row_in_registers`, split the row of `E` by 4 instead of 8. What does the refusal say?
# 2. Inline `E`. How many registers does `kernel.resources` then show, and what is computed twice?
