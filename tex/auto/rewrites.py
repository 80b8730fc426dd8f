"""Steps that change which stages there are, so that they group into better kernels."""

from __future__ import annotations

from tex.auto.dataflow import Dataflow, Node
from tex.auto.grouping import Group, Member
from tex.auto.shapes import Shapes
from tex.auto.steps import arrange, fused
from tex.ir.expr import Op
from tex.tensor.axis import loop_variables
from tex.tensor.values import Value


def split_grouped_axes(flow: Dataflow, shapes: Shapes) -> bool:
    """Splits an axis `c` of a formula that reads a reduction at `c // n`, as a group norm does."""
    changed = False
    for node in flow.nodes.values():
        whole = {axis.index: axis for axis in node.axes}
        for load in node.loads if node.is_formula and not node.stage.relations else ():
            producer = flow.producer_of(load)
            for subscript, extent in zip(load.args, load.buffer.extents, strict=True):
                match subscript:
                    case Op("floordiv", (index, size)) | Op(
                        "bounded", (Op("floordiv", (index, size)), _)
                    ) if producer and producer.regroups:
                        axis = whole.get(index)  # type: ignore[call-overload]
                        if (
                            axis is None
                            or loop_variables(size)
                            or not shapes.knows(size * extent * axis.extent)
                        ):
                            continue
                        if 0 < shapes.value(axis.extent) == shapes.value(size * extent):
                            shapes.fix(size * extent * axis.extent)
                            node.stage.split(whole.pop(axis.index), factor=Value(size))
                            changed = True
    return changed


def kept_for_others(group: Group) -> list[Member]:
    """The members that are read in the kernel, and have to be stored as well."""
    return [
        member
        for member in group.members
        if group.readers_of(member)
        and (
            member.stage.is_output or any(each not in group.nodes for each in member.node.consumers)
        )
    ]


def store_beside(member: Member, group: Group, flow: Dataflow) -> None:
    """Makes the member's readers in the kernel independent of the stage that stores it."""
    s, stage = flow.schedule, member.stage
    readers: list[Node] = [each.node for each in group.readers_of(member)]
    direct = {tensor: flow.readers_within(tensor, readers) for tensor in stage.tensors}
    if stage.relations or not any(direct.values()):
        return
    if not member.node.is_formula:
        s.cache_write(stage, "global")
    for tensor, stages in direct.items():
        if stages:
            s.inline_into(tensor, stages)


def factor(member: Member, flow: Dataflow, *, length: int = 0, parts: int = 0) -> None:
    """Cuts a reduction into pieces of `length`, kept beside each other, or into `parts`."""
    stage = member.stage
    arrange(stage, member.inner)
    whole = fused(stage, member.inner)
    piece, _ = stage.split(whole, factor=length) if length else stage.split(whole, nparts=parts)
    flow.schedule.rfactor(stage, piece, factor_axis=-1 if length else 0)
