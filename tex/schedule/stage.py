"""A stage as users hold it: its loops, and where it is computed."""

from __future__ import annotations

from tex.schedule.loops import LoopSteps
from tex.schedule.state import Site, StageState
from tex.schedule.trace import primitive
from tex.tensor.axis import Axis
from tex.tensor.operations import ComputeOp


class Stage(LoopSteps):
    """How one operation is computed. `s[tensor]` or `s["name"]` gives it."""

    @primitive
    def compute_at(self, parent: Stage, scope: Axis) -> None:
        """Computes, in each iteration of a loop of `parent`, just the part that is read there.

        for i < 64: B[i] = ...           for i.outer < 8
        for i.outer < 8            ->      for i < 8: B[i] = ...
          for i.inner < 8: C = B           for i.inner < 8: C = B
        """
        self._check_has_loops("compute_at")
        if not isinstance(parent, Stage) or parent.trace is not self.trace:
            raise self.refusal(
                "compute_at",
                f"expected a stage of the same schedule, but got {parent!r}",
                "write s[B].compute_at(s[C], axis)",
            )
        parent.leaf_position(f"compute_at of {self.name}", scope)
        holder: StageState | None = parent
        while holder is not None:
            if holder is self:
                raise self.refusal(
                    "compute_at", f"it would be inside itself at the axis {scope.name}"
                )
            holder = holder.site.stage if holder.site else None
        self._place("compute_at", Site(parent, scope))

    @primitive
    def compute_inline(self) -> None:
        """Puts the formula in place of every read, so that nothing is stored.

        B[i] = A[i] + 1;  C[i] = B[i] * 2   ->   C[i] = (A[i] + 1) * 2
        """
        self._check_has_loops("compute_inline")
        if self.is_output:
            raise self.refusal("compute_inline", "it is an output, so it has to be stored")
        if not isinstance(self.op, ComputeOp) or self.op.reduction is not None:
            raise self.refusal(
                "compute_inline",
                "only a plain formula can be inlined, and this one has loops of its own",
                "use compute_at on the innermost loop of the stage that reads it",
            )
        self._place("compute_inline", None)

    @primitive
    def compute_root(self) -> None:
        """Computes all of the stage before its readers start. This is the default."""
        self._place("compute_root", None)

    def _place(self, step: str, site: Site | None) -> None:
        self.inlined, self.site = step == "compute_inline", site
        self.note(step)
