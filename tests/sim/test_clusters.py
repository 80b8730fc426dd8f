"""Clusters in IR text: what they compute, what the simulator finds, and what is refused."""

import numpy as np
import pytest

import tex
from support.running import run_on
from support.simulating import allocation, findings_of, kernel_text, kinds_of

WAIT, END = 'tvm_storage_sync("cluster")', 'tvm_storage_sync("cluster_end")'
STORE = "s[THREAD] = A[BLOCK*{threads} + THREAD]"
FETCH = "B[BLOCK*{threads} + THREAD] = cluster_load<int32>(&s[THREAD], (BLOCK + 1) % {size})"


def rotation(*lines, size=2, blocks=6, threads=4, room=None):
    """The cluster extent is on line 5, and `lines` start on line 8."""
    count = blocks * threads if isinstance(blocks, int) else "n"
    body = (
        f"// attr [blockIdx.x] cluster_extent = {size}",
        allocation("s", "int32", room or threads, "shared"),
        *(line.replace("{threads}", str(threads)).replace("{size}", str(size)) for line in lines),
    )
    signature = f"(A: int32[{count}]) -> (B: int32[{count}])"
    return kernel_text(signature, blocks, threads, "\n".join(body))


A = np.arange(24, dtype=np.int32)


@pytest.mark.parametrize(
    ("size", "threads", "room"), [(1, 4, 4), (2, 1, 1), (3, 40, 40), (16, 64, 64), (5, 8, 20_000)]
)
def test_a_block_reads_its_neighbour(gpu_run, size, threads, room):
    text = rotation(STORE, WAIT, FETCH, END, size=size, blocks=3 * size, threads=threads, room=room)
    a = np.arange(3 * size * threads, dtype=np.int32)
    parsed = tex.parse_ir(text)
    assert np.array_equal(gpu_run(parsed, a), np.roll(a.reshape(3, size, -1), -1, 1).ravel())
    assert str(tex.parse_ir(str(parsed))) == str(parsed)


def test_ranks_count_along_x_first(gpu_run):
    text = f"""// func f(A: int32[24]) -> (B: int32[24])
produce stage {{
// attr [iter_var(blockIdx.x, , blockIdx.x)] thread_extent = 4
// attr [iter_var(blockIdx.y, , blockIdx.y)] thread_extent = 6
// attr [blockIdx.x] cluster_extent = 2
// attr [blockIdx.y] cluster_extent = 3
{allocation("s", "int32", 1, "shared")}
s[0] = A[blockIdx.y*4 + blockIdx.x]
{WAIT}
B[blockIdx.y*4 + blockIdx.x] = cluster_load<int32>(&s[0], 4)
{END}
}}"""
    expected = A.reshape(6, 4)[2::3, ::2].repeat(3, 0).repeat(2, 1)
    assert np.array_equal(gpu_run(tex.parse_ir(text), A), expected.ravel())


@pytest.mark.parametrize("weaker", ["", 'tvm_storage_sync("shared")', END])
def test_only_the_cluster_barrier_orders_a_load_from_another_block(weaker):
    (finding,) = findings_of(rotation(STORE, weaker, FETCH, END), A)
    assert finding.kind == "race"
    assert "thread 0 of block 0 reads s[0], which thread 0 of block 1 writes" in finding.message


def test_overwriting_what_a_neighbour_reads_needs_the_barrier_too():
    assert kinds_of(rotation(STORE, WAIT, FETCH, END, "s[THREAD] = 0"), A) == ["race"]
    assert run_on("sim", tex.parse_ir(rotation(STORE, WAIT, FETCH, WAIT, STORE)), A)[0] == 4


def test_the_cluster_barrier_orders_global_memory_within_one_cluster_only():
    def handing(distance):
        other = f"(BLOCK / {distance}*{distance} + (BLOCK + 1) % {distance})*4 + THREAD"
        lines = ("B[BLOCK*4 + THREAD] = 1", WAIT, f"s[THREAD] = B[{other}]")
        return rotation(*lines)

    assert run_on("sim", tex.parse_ir(handing(2)), A).all()
    assert kinds_of(handing(6), A) == ["race"]


def test_reading_a_block_that_may_have_ended_is_found():
    text = rotation(STORE, WAIT, FETCH)
    (finding,) = findings_of(text, A)
    assert (finding.kind, finding.span.line) == ("race", 10)
    assert "reads s in another block, which may have ended" in finding.message
    with pytest.raises(tex.KernelFault, match="a block that has ended"):
        run_on("cuda-on-host", tex.parse_ir(text), A)


def test_reading_the_own_block_needs_no_barrier():
    text = rotation(STORE, FETCH.replace("(BLOCK + 1)", "BLOCK"))
    assert np.array_equal(run_on("sim", tex.parse_ir(text), A), A)


@pytest.mark.parametrize("backend", ["sim", "cuda-on-host"])
@pytest.mark.parametrize(
    ("lines", "kind"),
    [
        ((STORE, WAIT, FETCH.replace("{size}", "3"), END), "out-of-bounds"),
        ((f"if (BLOCK < 5) {{\n{WAIT}\n}}", "B[BLOCK*4 + THREAD] = 0"), "divergent-barrier"),
    ],
)
def test_a_rank_or_a_block_that_is_missing(backend, lines, kind):
    with pytest.raises(tex.KernelFault) as raised:
        run_on(backend, tex.parse_ir(rotation(*lines)), A)
    assert [finding.kind for finding in raised.value.findings] == [kind]


def test_another_block_s_memory_is_checked_like_the_own():
    beyond = FETCH.replace("s[THREAD]", "s[THREAD + 1]")
    assert kinds_of(rotation(STORE, WAIT, beyond, END), A) == ["out-of-bounds"]
    assert kinds_of(rotation(STORE, WAIT, beyond, END, room=5), A) == ["uninitialized-read"]


GOOD = rotation(STORE, WAIT, FETCH, END)


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("cluster_extent = 2", "cluster_extent = 0", 5, "must be a positive constant"),
        ("cluster_extent = 2", "cluster_extent = blockIdx.x", 5, "must be a positive constant"),
        ("cluster_extent = 2", "cluster_extent = 4", 5, "6, is no multiple of its cluster"),
        ("[blockIdx.x] cluster", "[threadIdx.x] cluster", 5, "`threadIdx.x` is none"),
        (WAIT, "// attr [blockIdx.x] cluster_extent = 3", 9, "two cluster extents"),
        ("cluster_extent", "remark", 9, "a kernel that declares no clusters"),
        ("(&s[", "(&A[", 10, "reads shared memory, but `A` is global"),
        ("(&s[", "(s[", 10, "takes an address"),
        ("load<int32>", "load<float32>", 10, "gives int32 here, not float32"),
        ("load<int32>", "load", 10, "needs the type of its result"),
        ("(blockIdx.x + 1) % 2)", "0.5f)", 10, "the rank"),
        ('"cluster_end"', '"grid"', 11, '"cluster", "cluster_end"'),
    ],
)
def test_misuse_is_refused_on_its_line(old, new, line, words):
    with pytest.raises(tex.SourceError, match=words) as raised:
        tex.build(tex.parse_ir(GOOD.replace(old, new)), target="sim")
    assert raised.value.span.line == line


@pytest.mark.parametrize(
    ("target", "size", "words"),
    [
        ("cuda -arch=sm_80", 2, "the target cuda -arch=sm_80 has no clusters"),
        ("sim -arch=sm_80", 2, "has no clusters"),
        ("sim", 17, "17 blocks, and the device allows 16"),
    ],
)
def test_the_target_must_have_such_clusters(target, size, words):
    text = rotation(STORE, WAIT, FETCH, END, size=size, blocks=size)
    with pytest.raises(tex.ScheduleError, match=words) as raised:
        tex.build(tex.parse_ir(text), target=target)
    assert raised.value.span.line == 5


def test_a_grid_that_depends_on_sizes_is_checked_at_the_call(gpu_run):
    parsed = tex.parse_ir(rotation(STORE, WAIT, FETCH, END, blocks="n", threads=1))
    assert list(gpu_run(parsed, A[:4])) == [1, 0, 3, 2]
    with pytest.raises(tex.ArgumentError, match=r"5 blocks along blockIdx\.x, which is no mult"):
        gpu_run(parsed, A[:5])
