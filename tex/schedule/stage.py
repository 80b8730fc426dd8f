"""A stage as users hold it: its loops, and where it is computed."""

from __future__ import annotations

from collections.abc import Sequence

from tex.schedule.loops import LoopSteps
from tex.schedule.state import Site, StageState
from tex.schedule.trace import primitive
from tex.tensor.axis import Axis
from tex.tensor.operations import ComputeOp, UpdateOp
from tex.tensor.recurrence import RecurrenceOp


class Stage(LoopSteps):
    """How one operation is computed. `s[tensor]` or `s["name"]` gives it."""

    @primitive
    def compute_at(self, parent: Stage, scope: Axis) -> None:
        """Computes, in each iteration of a loop of `parent`, just the part that is read there.

        for i < 64: B[i] = ...           for i.outer < 8
        for i.outer < 8            ->      for i < 8: B[i] = ...
          for i.inner < 8: C = B           for i.inner < 8: C = B
        """
        self._check_movable("compute_at")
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
        self._check_movable("compute_inline")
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

    @primitive
    def env_threads(self, threads: Axis | Sequence[Axis]) -> None:
        """Runs all steps of a `te.scan` in one kernel, instead of launching kernels for each.

        for t: launch update   ->   launch: for t: update
        """
        axes = [threads] if isinstance(threads, Axis) else threads
        if not isinstance(self.op, RecurrenceOp):
            raise self.refusal("env_threads", "it is no te.scan")
        listing = isinstance(axes, list | tuple)
        if not listing or not all(isinstance(a, Axis) and a.kind == "thread" for a in axes):
            raise self.refusal("env_threads", f"expected thread axes, but got {threads!r}")
        self.environment = list(axes)
        self.note("env_threads")

    def _check_movable(self, step: str) -> None:
        self._check_has_loops(step)
        if isinstance(self.op, UpdateOp):
            raise self.refusal(step, "an update can write anywhere, so it runs as a whole")

    def _place(self, step: str, site: Site | None) -> None:
        self.inlined, self.site = step == "compute_inline", site
        self.note(step)
