"""Counts the work of a kernel, from the way in which its threads go over each stage."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import takewhile
from weakref import WeakKeyDictionary

from tex.auto.costs.instructions import instructions_of, step_instructions
from tex.auto.costs.machine import Work, machine_for
from tex.auto.facts.access_patterns import moving_axes
from tex.auto.facts.dataflow import Node
from tex.auto.facts.shapes import Shapes
from tex.ir.dtypes import size_in_bytes
from tex.ir.expr import Buffer, Expr, Load, Op, Var
from tex.ir.visit import loads_in, post_order
from tex.target import VECTOR_BYTES, WARP_SIZE
from tex.tensor.axis import Axis
from tex.tensor.tensor import Tensor

SECTOR_BYTES, LINE_BYTES = 32, 128
# What a multiprocessor's own cache can be expected to keep while other data streams through.
NEAR_BYTES = 64 * 1024
_LARGEST_NEAR_TABLE = 3 * NEAR_BYTES
_POINTS_OF_A_BLOCK = 1024
_SMALL_SHARE = 8
# The common cache takes in a sector more slowly than it hands one out.
_STORE_WEIGHT = 1.5
# Lanes that lie so close together move in vectors, each of which serves several such loads.
_WIDEST_MERGED_STEP = 4


@dataclass(frozen=True)
class Sweep:
    """How threads go over the points of a stage.

    The threads of a warp run through `order`, whose last axis is the fastest, and each has `lanes`
    neighbours along that one. `tile` says how many further points along an axis a thread has at
    once, and `block` how many a block has; by default it has a run of `order`.
    """

    node: Node
    order: Sequence[Axis]
    lanes: int = 1
    tile: Mapping[Axis, int] = field(default_factory=dict)
    block: Mapping[Axis, int] | None = None
    # Above 1 where tiles overlap, or reach past the tensor's edge.
    repeats: float = 1
    # How many threads of a warp lie along `order`; the others read the same or do not matter.
    team: int = WARP_SIZE
    # The share of its reads of a tensor that a thread has not made already, for another point.
    shares: Mapping[Buffer, float] = field(default_factory=dict)
    # Arithmetic on these axes alone is done by the compiler.
    unrolled: Collection[Axis] = ()


def work_of(
    sweeps: Sequence[Sweep],
    shapes: Shapes,
    staged: Collection[Buffer] = (),
    in_order: Collection[Buffer] = (),
) -> Work:
    """The totals. The `staged` tensors are read from shared memory.

    The subscripts from data of those `in_order` run through the memory as plain ones would.
    """
    count = _Count([sweep.node for sweep in sweeps], shapes, staged, in_order)
    for sweep in sweeps:
        count.add(sweep)
    return count.work()


def tensor_bytes(tensor: Buffer, shapes: Shapes) -> int:
    return shapes.value(tensor.element_count) * size_in_bytes(tensor.dtype)


def warp_spread(load: Load, sweep: Sweep, shapes: Shapes) -> tuple[int, float]:
    """A warp's access is so many separate runs of so many bytes."""
    size = size_in_bytes(load.dtype)
    runs, length, threads = 1, float(size), min(sweep.team, WARP_SIZE)
    for axis in reversed(sweep.order):
        step = shapes.step(load, axis, sweep.node.axes) * size
        lanes = sweep.lanes if axis is sweep.order[-1] else 1
        count = max(min(threads, shapes.count([axis]) // lanes), 1)
        if step * (1 if step == size else lanes) > max(length, LINE_BYTES):
            runs *= count
        elif step:
            length += step * (count * lanes - (1 if step == size else lanes))
        threads //= count
    return runs, length


def _moves_in_vectors(load: Load, along: Axis, sweep: Sweep, shapes: Shapes) -> bool:
    """A run that another of the threads' axes shifts element by element is seldom aligned."""
    axes = sweep.node.axes
    shifts = (a for a in sweep.order if a is not along and a.index in load.args[-1].variables)
    is_near = 0 < shapes.step(load, along, axes) <= _WIDEST_MERGED_STEP
    return is_near and not any(
        shapes.step(load, axis, axes) == 1 and shapes.count([axis]) > WARP_SIZE for axis in shifts
    )


def _reach(load: Load, shapes: Shapes) -> int:
    """The bytes among which a gather picks, once its leading subscripts are given."""
    first = next(dim for dim, subscript in enumerate(load.args) if not subscript.pure)
    return math.prod(map(shapes.value, load.buffer.extents[first:])) * size_in_bytes(load.dtype)


# The loops that an operation depends on, and whether each term of a reduction takes it.
_Place = tuple[frozenset[Var], bool]


def _widens_a_load(node: Op) -> bool:
    """That is counted with the load, since results that share the one share the other."""
    source = node.args[0]
    return node.name == "cast" and type(source) is Load and size_in_bytes(source.dtype) < 4


class _Arithmetic:
    """A stage's instructions in each place. `names` are the same for what stages have in common."""

    def __init__(self, node: Node) -> None:
        assert node.definition is not None
        reduction = node.reduction
        steps = set(post_order([reduction.condition, *reduction.sources] if reduction else []))
        self.counts: dict[_Place, float] = defaultdict(float)
        self.operations: dict[Hashable, tuple[_Place, float]] = {}
        self.names: dict[Expr, Hashable] = {}
        lengths: Counter[Expr] = Counter()
        for axis in node.stage.root_axes:
            self.names[axis.index] = axis.extent, lengths[axis.extent]
            lengths[axis.extent] += 1
        for part in post_order(node.definition.expressions(), known=self.names):
            head = (
                part.name if isinstance(part, Op) else part.buffer if type(part) is Load else part
            )
            self.names[part] = hash((head, part.dtype, *(self.names[arg] for arg in part.args)))
            if isinstance(part, Op) and not _widens_a_load(part):
                values = (node.root_values.get(var, var) for var in part.variables)
                place = frozenset(var for value in values for var in value.variables), part in steps
                self.counts[place] += instructions_of(part)
                self.operations[self.names[part]] = place, instructions_of(part)


_known_arithmetic: WeakKeyDictionary[Node, _Arithmetic] = WeakKeyDictionary()


def _arithmetic_of(node: Node) -> _Arithmetic:
    if node not in _known_arithmetic:
        _known_arithmetic[node] = _Arithmetic(node)
    return _known_arithmetic[node]


class _Count:
    def __init__(
        self,
        nodes: Sequence[Node],
        shapes: Shapes,
        staged: Collection[Buffer],
        in_order: Collection[Buffer],
    ) -> None:
        self._nodes, self._shapes, self._staged = set(nodes), shapes, staged
        self._in_order = in_order
        self._own = {tensor for node in nodes for tensor in node.stage.tensors}
        self._cached_bytes = machine_for(shapes).cached_bytes
        self._instructions = self._access_cycles = self._rewritten = 0.0
        # The bytes of each tensor that are touched at all, and that come from the common cache.
        self._touched: Counter[Buffer] = Counter()
        self._fetched: dict[Buffer, float] = {}
        # How often each comes from memory, if the cache cannot hold it.
        self._passes: dict[Buffer, float] = {}
        self._evaluated: set[Hashable] = set()
        self._pickers: dict[tuple[Buffer, tuple[Buffer, ...]], Node] = {}

    def add(self, sweep: Sweep) -> None:
        node, shapes = sweep.node, self._shapes
        varying = {axis.index for axis in node.axes} - {axis.index for axis in sweep.unrolled}
        # The compiler evaluates and loads once what several stages of a kernel have in common.
        arithmetic = _arithmetic_of(node)
        counts = dict(arithmetic.counts)
        for name in filter(self._evaluated.__contains__, arithmetic.operations):
            place, count = arithmetic.operations[name]
            counts[place] -= count
        for (variables, is_step), count in counts.items():
            if not sweep.unrolled or not varying.isdisjoint(variables):
                self._instructions += count * self._evaluations(sweep, variables, is_step)
        reduction = node.reduction
        if reduction is not None:
            steps = step_instructions(reduction.reducer)
            self._instructions += steps * shapes.count(node.axes) * sweep.repeats
        for load in node.loads:
            is_held = load.buffer in self._own and load.buffer not in self._staged
            is_known = (
                load.buffer not in sweep.shares and arithmetic.names.get(load) in self._evaluated
            )
            if not is_held and not is_known:
                self._access(load, sweep, load in node.step_loads)
        self._evaluated.update(arithmetic.names.values())
        if node.is_stored or not self._nodes.issuperset(node.consumers):
            for store in node.stores:
                self._access(store, sweep, is_step=False)
                self._rewritten += self._written_again(store, sweep)

    def _written_again(self, store: Load, sweep: Sweep) -> float:
        """Bytes for a thread's run of results, each of whose stores sends a sector to the cache."""
        shapes = self._shapes
        held = [axis for axis in sweep.tile if axis not in set(sweep.order)]
        own = [axis for axis in held if axis.index in store.args[-len(held) :]]
        if store.buffer in self._staged or not any(a.index is store.args[-1] for a in own):
            return 0
        run = sweep.lanes * math.prod(sweep.tile[axis] for axis in own) * size_in_bytes(store.dtype)
        stores = run / min(run & -run, VECTOR_BYTES)
        sent = stores * min(run, SECTOR_BYTES) * _STORE_WEIGHT
        return max(sent / run - 1, 0) * tensor_bytes(store.buffer, shapes) * (stores > 1)

    def _evaluations(self, sweep: Sweep, variables: Set[Var], is_step: bool) -> float:
        """A thread evaluates once what several of its points have in common."""
        node, shapes = sweep.node, self._shapes
        axes = [axis for axis in node.axes if is_step or axis.kind != "reduce"]
        count = shapes.count(axes) * sweep.repeats
        for axis in axes:
            if axis.index in variables:
                continue
            if axis in sweep.unrolled:
                count /= max(shapes.count([axis]), 1)
            else:
                lanes = sweep.lanes if sweep.order and axis is sweep.order[-1] else 1
                count /= max(min(lanes * sweep.tile.get(axis, 1), shapes.count([axis])), 1)
        return count

    def _access(self, load: Load, sweep: Sweep, is_step: bool) -> None:
        node, shapes, tensor = sweep.node, self._shapes, load.buffer
        size = size_in_bytes(load.dtype)
        requests = self._evaluations(sweep, load.variables, is_step) * sweep.shares.get(tensor, 1)
        self._instructions += requests * (size < 4 and load not in node.stores)
        last = sweep.order[-1] if sweep.order else None
        if last is not None and _moves_in_vectors(load, last, sweep, shapes):
            requests /= min(sweep.lanes, VECTOR_BYTES // size)
        runs, length = (1, 0.0) if tensor in self._staged else warp_spread(load, sweep, shapes)
        self._instructions += 2 * requests
        whole = tensor_bytes(tensor, shapes)
        lines = min(runs * max(length / LINE_BYTES, 1), -(-whole // LINE_BYTES))
        is_gather = not all(subscript.pure for subscript in load.args)
        # Lines that are picked at random seldom meet in a bank, so a cycle serves several.
        self._access_cycles += requests / WARP_SIZE * max(lines / (3 if is_gather else 1), 1)
        if tensor in self._own and tensor in self._staged and tensor not in self._in_order:
            return

        moving = moving_axes(load, node)
        steps = [shapes.step(load, axis, node.axes) for axis in moving if shapes.count([axis]) > 1]
        steps = [step for step in steps if step]
        width = min(max(min(steps, default=1), 1) * size, SECTOR_BYTES)
        touched = shapes.count(moving) * width
        # Several members of a kernel that pick the same places share them.
        picked = tuple(each.buffer for each in loads_in(load.args))
        if is_gather and self._pickers.setdefault((tensor, picked), node) is not node:
            return
        if tensor in self._in_order:
            touched, is_gather = whole, False
        # A gather from a large table gains little from the rows that it meets again.
        most = math.inf if is_gather and _reach(load, shapes) > self._cached_bytes else whole
        self._touched[tensor] = int(min(self._touched[tensor] + touched, most))
        fetched: float = touched if is_gather and whole > NEAR_BYTES else min(touched, whole)
        if is_gather and width == SECTOR_BYTES and whole > _LARGEST_NEAR_TABLE:
            # The common cache answers a request for one sector no sooner than one for two.
            fetched *= 2
        if whole > NEAR_BYTES:
            block = self._block(sweep)
            others = (
                a for a in node.axes if a not in set(moving) and (is_step or a.kind != "reduce")
            )
            fetched *= math.prod(max(shapes.count([a]) / (block.get(a) or 1), 1) for a in others)
        # Some of the blocks that need the same part run at the same time, unless all others run
        # between them.
        slowest = takewhile(lambda axis: axis not in set(moving), sweep.order if moving else ())
        apart = math.prod(shapes.count([a]) / (self._block(sweep).get(a) or 1) for a in slowest)
        passes = math.sqrt(fetched / max(min(touched, most), 1) * max(apart, 1))
        self._fetched[tensor] = max(self._fetched.get(tensor, 0), fetched * sweep.repeats)
        # A small part, such as a border, stays in the cache however often it is read.
        is_kept = touched * _SMALL_SHARE < min(whole, self._cached_bytes)
        self._passes[tensor] = max(self._passes.get(tensor, 1), 1 if is_kept else passes)

    def _block(self, sweep: Sweep) -> Mapping[Axis, int]:
        if sweep.block is not None:
            return sweep.block
        block, points = dict(sweep.tile), _POINTS_OF_A_BLOCK
        for axis in reversed(sweep.order):
            count = max(min(points, self._shapes.count([axis])), 1)
            block[axis], points = block.get(axis, 1) * count, points // count
        return block

    def work(self) -> Work:
        shapes, memory_bytes = self._shapes, 0.0
        for tensor, touched in self._touched.items():
            assert isinstance(tensor, Tensor)
            if touched > self._cached_bytes:
                memory_bytes += touched * self._passes[tensor]
            elif shapes.is_argument(tensor):
                memory_bytes += touched
        cache_bytes = sum(self._fetched.values()) + self._rewritten
        return Work(memory_bytes, cache_bytes, self._instructions, self._access_cycles)
