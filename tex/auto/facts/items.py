"""Sets of stages that work on the same items, such as particles, pixels or small matrices.

The frame has the axes that pick an item. All other axes of a member are short, so that a thread can
write them out and keep an item's values in registers.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from tex.auto.facts.access_patterns import Style, bytes_touched, in_memory_order
from tex.auto.facts.dataflow import Dataflow, Node, leads_back
from tex.auto.facts.groups import MOST_TENSORS, Group, Member, nodes_around
from tex.auto.facts.shapes import Shapes
from tex.ir.expr import ZERO, Expr
from tex.tensor.axis import Axis

# The longest axis that is written out, and the longest that a first reduction always keeps so.
_LONGEST, _SHORT = 64, 16
_CHANNELS = 7
# Of all members together: the points that are written out, and the values that a thread keeps.
_MOST_POINTS, _MOST_HELD, _MOST_RUNNING = 800, 100, 144
_FEWEST_ITEMS, _MOST_MEMBERS = 16, 16

# Each member's axes for those of the frame.
_Frames = Mapping[Node, Sequence[Axis]]


def own_axes(member: Member) -> list[Axis]:
    """Those that a thread writes out."""
    frame = {*member.rows, *member.inner}
    return [axis for axis in member.node.axes if axis not in frame]


def held_values(group: Group, shapes: Shapes) -> int:
    """For one item, of the stages that the kernel reads."""
    return sum(_values(member, shapes) for member in group.members if group.readers_of(member))


def running_values(group: Group, shapes: Shapes) -> int:
    """Of the reductions over items."""
    return sum(_values(member, shapes) for member in group.members if member.folds_inner)


def _values(member: Member, shapes: Shapes) -> int:
    spatial = (axis for axis in own_axes(member) if axis.kind == "spatial")
    return len(member.stage.tensors) * shapes.count(spatial)


def groups_of_items(flow: Dataflow) -> Iterator[Group]:
    """Each stage that has short axes by itself, and then as it grows."""
    shapes = flow.shapes
    seen: set[frozenset[Axis]] = set()
    taken: set[Node] = set()
    for node in flow.open_nodes:
        if node in taken or not _is_plain(node):
            continue
        for frame in _first_frames(node, shapes):
            frames: _Frames | None = {node: frame}
            while frames is not None and (group := _group(frames, shapes)) is not None:
                if (axes := frozenset(a for each in frames.values() for a in each)) not in seen:
                    seen.add(axes)
                    yield group
                taken.update(frames if len(flow.open_nodes) > _MOST_MEMBERS else ())
                frames = None if node.is_pinned else _grown(frames, flow)


def _is_plain(node: Node) -> bool:
    is_whole = node.is_box and all(axis.start is ZERO for axis in node.of_kind("spatial"))
    return is_whole and (node.is_formula or node.regroups) and not node.stage.relations


def _is_short(axis: Axis, shapes: Shapes, longest: int = _LONGEST) -> bool:
    return shapes.knows(axis.extent) and 0 < shapes.count([axis]) <= longest


def _first_frames(node: Node, shapes: Shapes) -> Iterator[list[Axis]]:
    """A thread takes the short axes that it folds, and those along which it can reuse a load."""
    if not any(_is_short(axis, shapes) and shapes.count([axis]) > 1 for axis in node.axes):
        return
    sizes = {each: bytes_touched(each, node, shapes) for each in (*node.stores, *node.loads)}
    largest = max(sizes, key=lambda each: sizes[each] * all(e.pure for e in each.args))
    large = [load for load in node.loads if sizes[load] * _LONGEST >= sizes[largest]]
    shared = {a for a in node.of_kind("spatial") if any(a.index not in x.args for x in large)}
    ordered = in_memory_order(node.axes, largest, node, shapes)
    for longest in (_SHORT, _LONGEST):
        own = {a for a in (*shared, *node.of_kind("reduce")) if _is_short(a, shapes, longest)}
        if longest == _SHORT or any(shapes.count([axis]) > _SHORT for axis in own):
            yield [axis for axis in ordered if axis not in own]
    # Sums for each of a few interleaved channels read the memory in order only together.
    if (
        node.reduction
        and ordered[-1].kind == "spatial"
        and _is_short(ordered[-1], shapes, _CHANNELS)
    ):
        yield ordered[:-1]
    # A table of sums that is too large for one thread is shared by its rows.
    kept = [axis for axis in node.of_kind("spatial") if _is_short(axis, shapes)]
    if node.reduction and len(kept) > 1 and shapes.count(kept) > _MOST_RUNNING:
        yield [*(axis for axis in ordered if axis not in set(kept)), *kept[:-1]]


def _group(frames: _Frames, shapes: Shapes) -> Group | None:
    """None if it asks too much of a thread, or if its members fold different axes of the frame."""
    folds = {tuple(axis.kind == "reduce" for axis in frame) for frame in frames.values()}
    folded = max(folds)
    if any(any(each) and each != folded for each in folds):
        return None
    members = [
        Member(node, *([a for a, f in zip(frame, folded) if f == kind] for kind in (False, True)))
        for node, frame in frames.items()
    ]
    # Where it is not the last of the frame that is folded, threads lie along the results.
    style = Style.ROWS if any(folded[-1:]) else Style.COLUMNS
    group = Group(
        style, members[0], shapes.analyzer, sorted(members, key=lambda m: m.node.position)
    )
    own = [own_axes(member) for member in members]
    # A kernel for each length of a longer axis is not worth compiling just to save a launch.
    is_large = shapes.count(group.frame) >= _LONGEST * shapes.multiprocessors
    longest = _LONGEST if is_large else _SHORT
    fits = (
        shapes.count(group.frame) >= _FEWEST_ITEMS
        and all(_is_short(axis, shapes, longest) for axes in own for axis in axes)
        and sum(map(shapes.count, own)) <= _MOST_POINTS
        and held_values(group, shapes) <= _MOST_HELD
        and running_values(group, shapes) <= _MOST_RUNNING
        and not any(member.folds_inner and group.readers_of(member) for member in members)
    )
    return group if fits else None


def _grown(frames: _Frames, flow: Dataflow) -> _Frames | None:
    """With the first neighbour that fits. The frame loses the axes that this one cannot follow."""
    seed = next(iter(frames))
    tensors = {each.buffer for node in frames for each in (*node.loads, *node.stores)}
    if len(frames) == _MOST_MEMBERS or len(tensors) > MOST_TENSORS:
        return None
    near = {each for tensor in tensors for each in nodes_around(seed, flow.touching[tensor])}
    for node in sorted(near.difference(frames), key=lambda each: each.position):
        nodes = [*frames, node]
        is_promised = len({each.meant_for for each in nodes} - {None}) > 1
        if not _is_plain(node) or node.is_pinned or is_promised or node.loops != seed.loops:
            continue
        playing = _roles(node, frames, flow.shapes)
        kept = {e: [frame[n] for n in playing] for e, frame in frames.items()}
        joined = _in_step({**kept, node: [*playing.values()]}, flow)
        fits = _group(joined, flow.shapes) is not None and _reads_registers(joined, flow)
        if fits and not leads_back(nodes, max(each.position for each in nodes), {}):
            return joined
    return None


def _roles(node: Node, frames: _Frames, shapes: Shapes) -> dict[int, Axis]:
    """For each place in the frame, the axis that subscripts the same dimension of a tensor."""
    own: dict[Expr, Axis] = {axis.index: axis for axis in node.axes}
    playing: dict[int, Axis] = {}
    accesses = [(e, x) for e in frames for x in (*e.stores, *e.loads)]
    pairs = [(e, x, y) for e, x in accesses for y in (*node.stores, *node.loads)]
    # Values that are handed on decide first.
    pairs.sort(key=lambda each: each[1] not in each[0].stores and each[2] not in node.stores)
    for other, theirs, mine in (each for each in pairs if each[1].buffer is each[2].buffer):
        for place, axis in enumerate(frames[other]):
            at = (m for t, m in zip(theirs.args, mine.args, strict=True) if t is axis.index)
            found = next((own[each] for each in at if each in own), None)
            if found is None or place in playing or found.start is not axis.start:
                continue
            if shapes.analyzer.equal(found.extent, axis.extent):
                playing[place] = own.pop(found.index)
    return dict(sorted(playing.items()))


def _handed_on(frames: _Frames, flow: Dataflow) -> Iterator[tuple[Node, Node, dict[Axis, Expr]]]:
    """Each reader with a producer, and the subscript that it gives each axis of that one."""
    for node in frames:
        for load in node.loads:
            if (producer := flow.producer_of(load)) is not None and producer in frames:
                yield node, producer, dict(zip(producer.of_kind("spatial"), load.args, strict=True))


def _in_step(frames: _Frames, flow: Dataflow) -> _Frames:
    """Without the axes along which a member reads another one at some other place."""
    lost = {
        place
        for reader, producer, at in _handed_on(frames, flow)
        for place, (mine, theirs) in enumerate(zip(frames[reader], frames[producer], strict=True))
        if at.get(theirs) is not mine.index
    }
    return {e: [a for n, a in enumerate(frame) if n not in lost] for e, frame in frames.items()}


def _reads_registers(frames: _Frames, flow: Dataflow) -> bool:
    """Whether the other subscripts of what members hand on are constants, once written out."""
    return all(
        subscript.pure
        and subscript.variables <= {a.index for a in {*reader.axes} - {*frames[reader]}}
        for reader, producer, at in _handed_on(frames, flow)
        for axis, subscript in at.items()
        if axis not in set(frames[producer])
    )
