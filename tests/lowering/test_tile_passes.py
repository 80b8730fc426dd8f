"""The passes over tile statements, each from IR text to IR text.

The kernel has a product, a ReLU and a second product in a loop. Expected texts leave out
declarations, and the loops within a copy or a product.
"""

import re

import pytest

import tex
from support.dumps import check_dump, read, tidy
from support.tile_kernels import allocate, launch
from tex.ir.printer import format_function
from tex.lowering.tiles.overlap import overlap_products
from tex.lowering.tiles.pipelines import pipeline_copies
from tex.lowering.tiles.turns import check_turns, take_turns
from tex.lowering.tiles.waits import await_products
from tex.lowering.tiles.warp_roles import specialize_warps

ENTRY = "[floordiv(column, 8)*4 + floormod(floordiv(row, 8), 2)*2 + floormod(column, 2)]"
LEFT = "Q[threadIdx.y*64 + row, term]"


def product(sums, left, options=""):
    return f"""matrix_product(instruction="wgmma"{options}) {{
    for (row, 0, 64) {{
    for (column, 0, 16) {{
    for (term, 0, 16) {{
    {sums}{ENTRY} = {sums}{ENTRY} + float32({left})*float32(T[column, term])
    }}
    }}
    }}
    }}"""


def kernel(options, second=True):
    both = f"""{allocate("S", "float32", 8, "local")}
    produce S {{
    {product("S", LEFT, ", restarts=true")}
    }}
    {allocate("P", "bfloat16", 8, "local")}
    unrolled (n, 0, 8) {{
    P[n] = bfloat16(max(S[n], 0.0f))
    }}
    {product("O", "P" + ENTRY.replace("column", "term"))}"""
    return f"""// func f(A: bfloat16[64, 16]) -> (Y: float32[256])
    produce Y {{
    {launch(block_x=1, thread_y=2, thread_x=128)}
    {allocate("Q", "bfloat16", "128 * 16")}
    {allocate("O", "float32", 8, "local")}
    pipeline({options}) {{
    for (t, 0, 4) {{
    {allocate("T", "bfloat16", "16 * 16")}
    produce T {{
    tile_copy(engine="tma") {{
    for (x, 0, 16) {{
    for (y, 0, 16) {{
    T[x, y] = A[t*16 + x, y]
    }}
    }}
    }}
    }}
    {both if second else product("O", LEFT)}
    }}
    }}
    Y[threadIdx.y*128 + threadIdx.x] = O[0]
    }}"""


def after(text, *passes):
    """Each pass gets what the one before has printed."""
    for run_pass in passes:
        check_dump(function := run_pass(read(text)))
        text = format_function(function)
    return text


def outline(text, folded="tile_copy|matrix_product"):
    text = re.sub(rf"(?m)^( *)({folded})(\(.*\)) \{{\n(?:\1 .*\n)+\1\}}", r"\1\2\3", text)
    lines = text.splitlines()[2:-1]
    return tidy("\n".join(e for e in lines if not e.lstrip().startswith(("//", "allocate"))))


def test_warpgroups_take_turns_at_the_first_product():
    text = after(kernel("depth=2, producers=true, turns=true"), take_turns)
    assert outline(text) == tidy("""
    if ((threadIdx.y == 1)) {
      named_arrive(8, 256)
    }
    pipeline(depth=2, producers=true) {
      for (t, 0, 4) {
        produce T {
          tile_copy(engine="tma")
        }
        produce S {
          named_barrier((threadIdx.y + 8), 256)
          matrix_product(instruction="wgmma", restarts=true)
        }
        named_arrive((floormod((threadIdx.y + 1), 2) + 8), 256)
        unrolled (n, 0, 8) {
          P[n] = bfloat16(max(S[n], 0.000000f))
        }
        matrix_product(instruction="wgmma")
      }
    }
    Y[((threadIdx.y*128) + threadIdx.x)] = O[0]
    if ((threadIdx.y == 0)) {
      named_barrier(8, 256)
    }
    """)


def test_a_barrier_of_the_block_is_refused_only_within_a_turn():
    text = after(kernel("depth=2, producers=true, turns=true"), take_turns)
    barrier = 'tvm_storage_sync("shared")\n'
    check_turns(read(text.replace("unrolled (n,", barrier + "unrolled (n,")))
    with pytest.raises(tex.ScheduleError, match="wait for each other during a turn"):
        check_turns(read(text.replace("matrix_product(", barrier + "matrix_product(", 1)))


def test_without_producers_one_thread_fetches_ahead():
    text = after(kernel("depth=2", second=False), pipeline_copies)
    assert outline(text) == tidy("""
    if (((threadIdx.y == 0) && (threadIdx.x == 0))) {
      unrolled (slot, 0, 2) {
        mbarrier_init(&T.full[slot], 1)
      }
      fence_mbarrier_init()
    }
    tvm_storage_sync("shared")
    unrolled (ahead, 0, 1) {
      if ((ahead < 4)) {
        if (((threadIdx.y == 0) && (threadIdx.x == 0))) {
          mbarrier_expect(&T.full[floormod(ahead, 2)], 512)
          produce T {
            tile_copy(engine="tma", barrier=[&T.full[floormod(ahead, 2)]])
          }
        }
      }
    }
    for (t, 0, 4) {
      tvm_storage_sync("shared")
      if (((t + 1) < 4)) {
        if (((threadIdx.y == 0) && (threadIdx.x == 0))) {
          mbarrier_expect(&T.full[floormod((t + 1), 2)], 512)
          produce T {
            tile_copy(engine="tma", barrier=[&T.full[floormod((t + 1), 2)]])
          }
        }
      }
      mbarrier_wait(&T.full[floormod(t, 2)], floormod(floordiv(t, 2), 2))
      matrix_product(instruction="wgmma")
    }
    Y[((threadIdx.y*128) + threadIdx.x)] = O[0]
    """)


def test_producers_hand_each_slot_over():
    text = after(kernel("depth=2, producers=true", second=False), pipeline_copies)
    assert outline(text) == tidy("""
    if (((threadIdx.y == 0) && (threadIdx.x == 0))) {
      unrolled (slot, 0, 2) {
        mbarrier_init(&T.full[slot], 1)
      }
      unrolled (slot, 0, 2) {
        mbarrier_init(&T.empty[slot], 8)
      }
      fence_mbarrier_init()
    }
    tvm_storage_sync("shared")
    warp_roles(consumers=2) {
      for (t, 0, 4) {
        producer(tiles=[&T[floormod(t, 2), 0, 0]]) {
          if (((threadIdx.y == 0) && (threadIdx.x == 0))) {
            mbarrier_wait(&T.empty[floormod(t, 2)], floormod((floordiv(t, 2) + 1), 2))
          }
          if (((threadIdx.y == 0) && (threadIdx.x == 0))) {
            mbarrier_expect(&T.full[floormod(t, 2)], 512)
            produce T {
              tile_copy(engine="tma", barrier=[&T.full[floormod(t, 2)]])
            }
          }
        }
        acquire(tiles=[&T[floormod(t, 2), 0, 0]]) {
          mbarrier_wait(&T.full[floormod(t, 2)], floormod(floordiv(t, 2), 2))
        }
        matrix_product(instruction="wgmma")
        release(tiles=[&T[floormod(t, 2), 0, 0]]) {
          tvm_storage_sync("warp")
          if ((floormod(threadIdx.x, 32) < 1)) {
            mbarrier_arrive(&T.empty[floormod(t, 2)])
          }
        }
      }
      Y[((threadIdx.y*128) + threadIdx.x)] = O[0]
    }
    """)


def test_the_last_product_moves_into_the_next_iteration():
    text = after(kernel("depth=2, producers=true, overlap=true"), pipeline_copies, overlap_products)
    assert outline(text, "producer|acquire|release|matrix_product") == tidy("""
    if (((threadIdx.y == 0) && (threadIdx.x == 0))) {
      unrolled (slot, 0, 2) {
        mbarrier_init(&T.full[slot], 1)
      }
      unrolled (slot, 0, 2) {
        mbarrier_init(&T.empty[slot], 8)
      }
      fence_mbarrier_init()
    }
    tvm_storage_sync("shared")
    warp_roles(consumers=2) {
      if (true) {
        produce first_iteration {
          producer(tiles=[&T[0, 0, 0]])
          produce S {
            acquire(tiles=[&T[0, 0, 0]])
            matrix_product(instruction="wgmma", restarts=true)
          }
          unrolled (n, 0, 8) {
            P[n] = bfloat16(max(S[n], 0.000000f))
          }
        }
        for (t, 1, 3) {
          producer(tiles=[&T[floormod(t, 2), 0, 0]])
          produce S {
            acquire(tiles=[&T[floormod(t, 2), 0, 0]])
            matrix_product(instruction="wgmma", restarts=true)
          }
          matrix_product(instruction="wgmma")
          release(tiles=[&T[floormod((t - 1), 2), 0, 0]])
          unrolled (n, 0, 8) {
            P[n] = bfloat16(max(S[n], 0.000000f))
          }
        }
        matrix_product(instruction="wgmma")
        release(tiles=[&T[1, 0, 0]])
      }
      Y[((threadIdx.y*128) + threadIdx.x)] = O[0]
    }
    """)


def test_a_product_is_awaited_before_its_sums_are_read():
    text = after(kernel("depth=1"), await_products)
    assert outline(text) == tidy("""
    pipeline(depth=1) {
      for (t, 0, 4) {
        produce T {
          tile_copy(engine="tma")
        }
        produce S {
          wgmma_fence()
          matrix_product(instruction="wgmma", restarts=true)
          wgmma_commit()
        }
        wgmma_wait(0)
        pin_registers(&S[0], 8)
        unrolled (n, 0, 8) {
          P[n] = bfloat16(max(S[n], 0.000000f))
        }
        pin_registers(&O[0], 8)
        pin_registers(&P[0], 8)
        wgmma_fence()
        matrix_product(instruction="wgmma")
        wgmma_commit()
        wgmma_wait(0)
        pin_registers(&O[0], 8)
      }
    }
    Y[((threadIdx.y*128) + threadIdx.x)] = O[0]
    """)


def test_producers_and_consumers_get_a_loop_each():
    text = after(kernel("depth=2, producers=true", second=False), pipeline_copies, specialize_warps)
    assert outline(text, "tile_copy|acquire|release|matrix_product") == tidy("""
    if (((threadIdx.y == 0) && (threadIdx.x == 0))) {
      unrolled (slot, 0, 2) {
        mbarrier_init(&T.full[slot], 1)
      }
      unrolled (slot, 0, 2) {
        mbarrier_init(&T.empty[slot], 8)
      }
      fence_mbarrier_init()
    }
    tvm_storage_sync("shared")
    if ((threadIdx.y < 2)) {
      for (t, 0, 4) {
        acquire(tiles=[&T[floormod(t, 2), 0, 0]])
        matrix_product(instruction="wgmma")
        release(tiles=[&T[floormod(t, 2), 0, 0]])
      }
      Y[((threadIdx.y*128) + threadIdx.x)] = O[0]
    } else {
      for (t, 0, 4) {
        if ((threadIdx.x == 0)) {
          mbarrier_wait(&T.empty[floormod(t, 2)], floormod((floordiv(t, 2) + 1), 2))
        }
        if ((threadIdx.x == 0)) {
          mbarrier_expect(&T.full[floormod(t, 2)], 512)
          produce T {
            tile_copy(engine="tma", barrier=[&T.full[floormod(t, 2)]])
          }
        }
      }
    }
    """)


def test_a_tile_with_one_slot_cannot_serve_a_delayed_product():
    with pytest.raises(tex.ScheduleError, match="T is in use for two iterations"):
        after(kernel("depth=1, producers=true, overlap=true"), pipeline_copies, overlap_products)
