"""One block hands a value to the next through a flag."""

import pytest

import tex
from support.hand_written import each_safeguard_removed, launch, lowered

BLOCKS = 5


def chain(publish, wait):
    """Each block sums up 32 numbers, and adds the result of the block before it."""

    def write(ib, out):
        ready = ib.allocate("int32", BLOCKS, "ready")
        with ib.new_scope():
            ready[launch(ib, "threadIdx.x", BLOCKS)] = 0
        with ib.new_scope():
            block, thread = launch(ib, "blockIdx.x", BLOCKS), launch(ib, "threadIdx.x", 32)
            tile = ib.allocate("int32", 32, "tile", "shared")
            tile[thread] = thread
            ib.barrier()
            with ib.if_scope(thread == 0):
                out[block] = sum(tile[n] for n in range(32))
                with ib.if_scope(block > 0):
                    wait(ib, ready[block - 1])
                    out[block] += out[block - 1]
                publish(ib, ready[block])

    return lowered(write, shape=(BLOCKS,))


def release(ib, flag):
    ib.store_release(flag, 1)


def acquire(ib, flag):
    with ib.while_loop(ib.load_acquire(flag) == 0):
        pass


def raise_flag(ib, flag):
    ib.atomic_exchange(flag, 1)


def poll(ib, flag):
    with ib.while_loop(ib.atomic_add(flag, 0) == 0):
        pass


def fence_and_raise(ib, flag):
    ib.fence()
    raise_flag(ib, flag)


def poll_and_fence(ib, flag):
    poll(ib, flag)
    ib.fence()


@pytest.mark.parametrize("publish", [release, fence_and_raise])
@pytest.mark.parametrize("wait", [acquire, poll_and_fence])
def test_an_ordered_hand_off_passes(gpu_run, publish, wait):
    assert gpu_run(chain(publish, wait)).tolist() == [496 * (n + 1) for n in range(BLOCKS)]


@pytest.mark.parametrize(("publish", "wait"), [(raise_flag, acquire), (fence_and_raise, poll)])
def test_it_races_without_either_fence(publish, wait):
    with pytest.raises(tex.KernelFault) as caught:
        tex.build(chain(publish, wait), target="sim")()
    assert {finding.kind for finding in caught.value.findings} == {"race"}


def test_every_barrier_and_guard_is_missed():
    damaged = [function for _, function in each_safeguard_removed(chain(release, acquire))]
    assert len(damaged) == 3
    for function in damaged:
        with pytest.raises(tex.KernelFault):
            tex.build(function, target="sim")()
