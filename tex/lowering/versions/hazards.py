"""Proves that a kernel reads each element of a tensor before it overwrites that element."""

from __future__ import annotations

from collections.abc import Mapping

from tex.ir.expr import ONE
from tex.ir.visit import loads_in
from tex.lowering.placing.nest import Read
from tex.lowering.placing.placed import Placed
from tex.schedule.relations import values_from_roots
from tex.schedule.state import StageState
from tex.tensor.analysis.overwriting import Writes
from tex.tensor.definition import Definition
from tex.tensor.tensor import Tensor


def runs_in_place(
    root: Placed, new: Tensor, old: Tensor, definitions: Mapping[StageState, Definition]
) -> bool:
    """Whether the kernel of `root` can store `new` in the memory from which it reads `old`."""
    members = root.subtree()
    writer = next(member for member in members if new in member.nest.stage.tensors)
    stage, definition = writer.nest.stage, definitions[writer.nest.stage]
    reads = [read for member in members for read in member.nest.reads if read.load.buffer is old]
    if (scatter := definition.scatter) is not None:
        writes = Writes(stage.spatial_axes, scatter.subscripts, scatter.condition)
        is_alone = all(read.nest is writer.nest for read in reads)
        return is_alone and not writes.clash_with(old, definition.expressions())
    if definition.reduction is not None:
        return False
    stages = [member.nest.stage for member in members]
    if _only_feeds_own_element(old, stage, stages, definitions):
        return not _is_repeated_by_threads(members, old)
    return all(_precedes_the_store(read, writer, root) for read in reads)


def _is_repeated_by_threads(members: list[Placed], old: Tensor) -> bool:
    """Whether several threads read an element into their registers, while one of them stores it."""
    launched = {var for member in members for var in member.nest.threads}
    return any(
        member.nest.stage.site is not None
        and member.storage.scope == "local"
        and not launched.issubset(member.nest.threads)
        and any(read.load.buffer is old for read in member.nest.reads)
        for member in members
    )


def _only_feeds_own_element(
    old: Tensor,
    writer: StageState,
    stages: list[StageState],
    definitions: Mapping[StageState, Definition],
) -> bool:
    """Then the new element is computed from the old one, and so after it was read."""
    carriers = [old]
    for carrier in carriers:
        for stage in (each for each in stages if carrier in definitions[each].inputs):
            own = tuple(axis.index for axis in stage.spatial_axes)
            definition = definitions[stage]
            loads = (load for load in loads_in(definition.expressions()) if load.buffer is carrier)
            if definition.reduction or any(load.args != own for load in loads):
                return False
            if stage is not writer:
                if stage.site is None or stage.is_output:
                    return False
                carriers += [tensor for tensor in stage.tensors if tensor not in carriers]
    return True


def _precedes_the_store(read: Read, writer: Placed, root: Placed) -> bool:
    """Whether the thread that makes the read is the one to store that element, later on."""
    nest, reader = writer.nest, read.nest
    if nest.stage.site is not None or not _is_written_first(reader.stage, writer, root):
        return False
    own = {loop.var for loop in nest.loops}
    if any(not own.issuperset(member.nest.threads) for member in root.subtree()):
        return False
    place = zip((axis.index for axis in nest.stage.spatial_axes), read.load.args, strict=True)
    values = values_from_roots(nest.stage.relations, nest.axis_extents, dict(place))
    around = {loop.identity for loop in (*reader.around.loops, *reader.loops)}
    for axis, loop in nest.loop_of.items():
        if loop.extent is ONE:
            continue
        if loop.on_hardware and loop.var not in reader.threads:
            return False
        is_common = loop.on_hardware or any(
            each.var is loop.var and each.identity in around for each in nest.loops
        )
        if is_common and not read.analyzer.equal(values[axis.index], loop.var):
            return False
    return True


def _is_written_first(reader: StageState, writer: Placed, root: Placed) -> bool:
    """Whether, within the loops that they have in common, the reader comes before the writer."""
    companions = {each.nest.stage: each for each in root.companions()}
    depth = None
    while reader not in companions:
        if reader.partner is not None:
            reader = reader.partner.stage
            continue
        site = reader.site
        assert site is not None
        reader, axis = site.stage, site.axis
        depth = companions[reader].nest.depth_of(axis) if reader in companions else None
    outermost = companions[reader]
    shared = [len(each.nest.around.shared) for each in (outermost, writer) if each is not root]
    if outermost is writer or (depth is not None and depth <= min(shared)):
        return True
    in_order = root.companions().index(outermost) < root.companions().index(writer)
    return in_order and outermost.nest.reduction is None and len(set(shared)) == 1
