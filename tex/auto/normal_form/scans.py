"""Reductions whose range grows from each result to the next."""

from __future__ import annotations

from itertools import chain

from tex.auto.normal_form.rules import SHORT_IN_A_TABLE, Rules, divisors
from tex.schedule.stage import Stage
from tex.schedule.steps.exponentials import find_peak
from tex.schedule.steps.rewrites import statement_of
from tex.tensor.operations import ComputeOp
from tex.transforms import moments, prefixes, products, scans
from tex.transforms.statements import Statement, is_box


class ScanRules(Rules):
    def scan(self, stage: Stage, statement: Statement) -> bool:
        """A running maximum shares its scan with the sum of exponentials that depends on it."""
        s = self._schedule
        if not self._is_long_scan(statement):
            return False
        users = sorted(self.users(stage), key=s.stages.index)
        if total := next((e for e in users if find_peak(s, e, statement.analyzer) is stage), None):
            s.merge_exponentials(total)
            self.inline_copy(total)
            self.inline_copy(stage)
        else:
            s.to_scan(stage)
            if len(stage.tensors) > 1:
                self.inline_copy(stage)
        return True

    def _is_long_scan(self, statement: Statement) -> bool:
        """With a mask, a few terms can stay in the registers of their reader."""
        if (ops := prefixes.as_scan(statement)) is None:
            return False
        (along,) = (axis for axis in ops[0].axis if axis.kind == "scan")
        shapes = self._shapes
        return not shapes.knows(along.extent) or shapes.count([along]) >= SHORT_IN_A_TABLE

    def expose_scan(self, stage: Stage, statement: Statement) -> bool:
        """Where only a factor or a centre, the same for all terms, keeps a sum from being one."""
        s = self._schedule
        steps = (products.factored_out, s.factor_out), (moments.as_moments, s.to_moments)
        for rewrite, step in () if is_box(statement) else steps:
            if (ops := rewrite(statement)) and self._is_long_scan(statement.of(ops[0])):
                step(stage)
                return True
        return False

    def scan_blocks(self, stage: Stage, statement: Statement) -> bool:
        """A scan that starts afresh in each block gets the blocks as a dimension."""
        folded = statement.reduction.axes if statement.reduction else ()
        bounds = [bound for axis in folded for bound in (axis.start, axis.extent)]
        cuts = (divisors(bounds, statement.axes, name) for name in ("floordiv", "floormod"))
        for axis, base in chain(*cuts):
            if (digits := self.in_digits(statement, axis, base)) and self._is_long_scan(digits):
                self.split_into_digits(stage, axis, base)
                return True
        return False

    def absorb(self, stage: Stage, statement: Statement) -> bool:
        """A formula takes over a scan that nothing else needs."""
        s = self._schedule
        for tensor in statement.definition.inputs:
            source = s[tensor]
            is_scan = isinstance(source.op, ComputeOp) and source.op.scanned_axis is not None
            if not is_scan or source.is_output or self.users(source) - {stage}:
                continue
            if scans.absorbed(statement, statement_of(s, source, statement.analyzer), tensor):
                s.absorb(stage, source)
                return True
        return False
