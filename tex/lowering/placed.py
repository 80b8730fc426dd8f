"""A stage with all that is needed to write its loops."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from tex.ir.expr import Load
from tex.lowering.nest import Nest
from tex.lowering.storage import Storage


@dataclass(eq=False)
class Placed:
    """`located` says where it finds each element that it reads of a stage computed in a loop.

    `inside` lists the stages that are computed within each number of its loops, and `followers`
    those that share that number of loops. One that `writes_through` is also an output.
    """

    nest: Nest
    storage: Storage
    writes_through: bool = False
    located: dict[Load, Load] = field(default_factory=dict)
    inside: dict[int, list[Placed]] = field(default_factory=lambda: defaultdict(list))
    followers: dict[int, list[Placed]] = field(default_factory=lambda: defaultdict(list))

    def companions(self) -> list[Placed]:
        """Itself and the stages that share its loops."""
        return [self, *(each for stages in self.followers.values() for each in stages)]

    def family(self) -> list[Placed]:
        """Itself and every stage that is computed in its loops."""
        members = [self]
        for member in members:
            for table in (member.followers, member.inside):
                members += [each for stages in table.values() for each in stages]
        return members
