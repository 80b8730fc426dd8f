"""The stages of a schedule, and who reads whom."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from tex.arith.analyzer import Analyzer
from tex.errors import ScheduleError, caller_span
from tex.ir.dtypes import INDEX
from tex.ir.expr import Buffer, Expr, Load, Var, all_of
from tex.ir.names import Namer
from tex.ir.printer import quoted
from tex.ir.visit import replace_loads
from tex.schedule.assumptions import Assumptions
from tex.schedule.stage import Stage
from tex.schedule.trace import Trace
from tex.tensor.axis import Axis, LoopVar
from tex.tensor.building.signatures import default_program
from tex.tensor.definition import Definition, definition_of
from tex.tensor.loops import Counter
from tex.tensor.numbers.one_value import with_one_value
from tex.tensor.operations import ComputeOp
from tex.tensor.places import did_you_mean
from tex.tensor.program import Program, in_dependence_order
from tex.tensor.recurrence import RecurrenceOp
from tex.tensor.running_values import as_scan
from tex.tensor.subscripts import Doubt, doubts_of
from tex.tensor.tensor import Operation, Tensor

# What names a stage: a tensor, an operation, a name, or the stage itself.
StageKey = Tensor | Operation | Stage | str


class StageGraph:
    """`stages` lists each stage after those that it reads."""

    def __init__(self, outputs: Sequence[Operation], program: Program | None) -> None:
        self.outputs = list(outputs)
        self.program = program
        self.trace = Trace(self._describe, self._locate)
        self.assumptions = Assumptions()
        self._namer = Namer(str)
        self._by_op: dict[Operation, Stage] = {}
        self._by_name: dict[str, Stage] = {}
        self._axis_owners: dict[Var, Stage] = {}
        self._tensors: dict[str, Tensor] = {}
        self._tensor_names: dict[Tensor, str] = {}
        parameters = program.signature.inputs if program else ()
        unread = [each.op for each in parameters if isinstance(each, Tensor)]
        self.stages = [self._register(op) for op in in_dependence_order([*unread, *outputs])]
        for op in [stage.op for stage in self.stages]:
            if isinstance(op, RecurrenceOp) and not op.init:
                self._keep_running_values(op)

    def _keep_running_values(self, op: RecurrenceOp) -> None:
        """Makes one scan stage of a recurrence whose elements need only their own last values."""
        stage = self[op.update[0]]
        if (scan := as_scan(op, self.definition(stage).formulas[0])) is not None:
            self._take_over(stage, self[op], scan)
            self._remove(self[op.states[0]])

    def _take_over(self, stage: Stage, other: Stage, op: ComputeOp) -> None:
        """Gives `stage` the definition `op`, and the results of `other`, which is gone then."""
        self._redefine(stage, op)
        stage.tensors, stage.is_output = other.tensors, other.is_output
        self._remove(other)
        self._by_op[other.op] = stage
        self._name_tensors(stage)

    def _remove(self, stage: Stage) -> None:
        self.stages.remove(stage)
        del self._by_name[stage.name]
        for tensor in stage.tensors:
            self._tensors.pop(self._tensor_names[tensor])

    def _register(self, op: Operation) -> Stage:
        name = self._namer.name(op, op.name)
        stage = Stage(name, op, self.trace, self.tensor, is_output=op in self.outputs)
        self._by_op[op] = self._by_name[name] = stage
        self._axis_owners |= {axis.index: stage for axis in stage.root_axes}
        self._name_tensors(stage)
        return stage

    def _name_tensors(self, stage: Stage) -> None:
        for tensor in stage.tensors:
            own = stage.name + f".v{tensor.value_index}" * (len(stage.tensors) > 1)
            self._tensors[own], self._tensor_names[tensor] = tensor, own

    def _insert(self, op: ComputeOp, position: int) -> Stage:
        """Adds a stage whose reads are checked already."""
        stage = self._register(op)
        stage.definition = Definition(op.formulas, op.reduction)
        self.stages.insert(position, stage)
        return stage

    def _redefine(self, stage: Stage, op: ComputeOp) -> None:
        stage.redefine(op)
        stage.definition = Definition(op.formulas, op.reduction)
        self._by_op[op] = stage
        self._axis_owners |= {axis.index: stage for axis in stage.root_axes}

    def _replace(self, stage: Stage, ops: Sequence[ComputeOp]) -> None:
        """The last takes the place of the stage's operation, and the others come before it."""
        for op in ops[:-1]:
            self._insert(op, self.stages.index(stage))
        self._redefine(stage, ops[-1])

    def _redirect(
        self, readers: Sequence[Stage], tensor: Tensor, value: Callable[[tuple[Expr, ...]], Expr]
    ) -> None:
        def redirected(load: Load) -> Expr:
            return value(load.args) if load.buffer is tensor else load

        for reader in readers:
            reader.definition = self.definition(reader).mapped(
                lambda e: replace_loads(e, redirected)
            )

    def _with_assumptions(self) -> Analyzer:
        analyzer = Analyzer(self.program.signature.sizes if self.program else ())
        return analyzer.assuming(all_of(each.condition for each in self.assumptions.conditions))

    def inputs(self, stage: Stage) -> list[Tensor]:
        """What a stage reads, after the steps so far."""
        return stage.op.input_tensors if stage.definition is None else stage.definition.inputs

    def __getitem__(self, key: StageKey) -> Stage:
        """The stage of a tensor, of an operation, or of this name."""
        thing = self._tensors.get(key, key) if isinstance(key, str) else key
        thing = thing.op if isinstance(thing, Tensor | Stage) else thing
        table = self._by_name if isinstance(thing, str) else self._by_op
        if isinstance(thing, str | Operation) and thing in table:
            return table[thing]  # type: ignore[index]
        for size in self.program.named_sizes if self.program else ():
            if isinstance(size.op, ComputeOp) and (thing is size.op or thing == size.name):
                return self._insert(size.op, 0)
        name = getattr(key, "name", key)
        raise ScheduleError(
            f"the schedule has no stage {name!r}", caller_span(), _choices(name, self._by_name)
        )

    def tensor(self, key: StageKey) -> Tensor:
        """The tensor itself, or the first result of a stage."""
        stage = self[key]
        if isinstance(key, Tensor):
            return key if key in stage.tensors else stage.tensors[key.value_index]
        return (
            self._tensors.get(key, stage.tensors[0]) if isinstance(key, str) else stage.tensors[0]
        )

    def tensor_read_by(self, load: Load) -> Tensor:
        assert isinstance(load.buffer, Tensor)
        return load.buffer

    def stage_read_by(self, load: Load) -> Stage:
        return self[self.tensor_read_by(load)]

    def definition(self, stage: Stage) -> Definition:
        """What a computed stage evaluates, after the steps so far."""
        if stage.definition is None:
            stage.definition = self._written[stage.op]
        return stage.definition

    @cached_property
    def _written(self) -> dict[Operation, Definition]:
        """The definitions before any step."""
        ops = in_dependence_order(self.outputs)
        computed = (op for op in ops if isinstance(op, ComputeOp))
        definitions = {op: definition_of(op, self._doubts.get(op, ())) for op in computed}
        return with_one_value(ops, definitions, self.outputs)

    @cached_property
    def _doubts(self) -> dict[Operation, list[Doubt]]:
        by_op: dict[Operation, list[Doubt]] = {}
        for doubt in doubts_of(self.program or default_program("", self.outputs)):
            by_op.setdefault(doubt.op, []).append(doubt)
        return by_op

    @cached_property
    def sizes(self) -> dict[str, Var]:
        """The sizes and the other integer scalars of the program, by name."""
        found = set(self.program.signature.sizes) if self.program else set()
        for stage in self.stages:
            for expr in (*stage.tensors[0].extents, *stage.op.expressions()):
                found |= expr.variables
        scalars = [
            var for var in found if var.dtype == INDEX and not isinstance(var, LoopVar | Counter)
        ]
        namer = Namer(str)
        return {namer.name(var, var.name): var for var in sorted(scalars, key=lambda v: v.serial)}

    def _size_named(self, name: str) -> Var:
        if not isinstance(name, str) or name not in self.sizes:
            raise ScheduleError(
                f"the program has no size {name!r}", caller_span(), _choices(name, self.sizes)
            )
        return self.sizes[name]

    def _describe(self, thing: object) -> str | None:
        if thing is self:
            return "s"
        if isinstance(thing, Stage):
            return f"s[{quoted(thing.name)}]"
        if isinstance(thing, Tensor | Operation):
            return quoted(self._tensor_names[self.tensor(thing)])
        if isinstance(thing, Var):
            for name, size in self.sizes.items():
                if size is thing:
                    return f"s.size({quoted(name)})"
            for tensor, name in self._tensor_names.items():
                if thing in tensor.stride_symbols:
                    return f"s.stride({quoted(name)}, {tensor.stride_symbols.index(thing)})"
        return None

    def _locate(self, index: Var) -> tuple[str, Sequence[Axis]] | None:
        # Several definitions can use one reduce axis.
        for stage in (self._axis_owners.get(index), *self.stages):
            if stage and (axes := [axis for axis in stage.root_axes if axis.index is index]):
                attribute = "reduce_axis" if axes[0].kind == "reduce" else "axis"
                return f"{self._describe(stage)}.op.{attribute}", getattr(stage.op, attribute)
        for stage in self.stages:
            if isinstance(stage.op, RecurrenceOp) and stage.op.scan_axis.index is index:
                return f"[{self._describe(stage)}.op.scan_axis]", [stage.op.scan_axis]
        # A step such as `bind_fragment` makes loops that it does not return.
        for stage in self.stages:
            if any(leaf.index is index for leaf in stage.leaves):
                return f"{self._describe(stage)}.leaf_iter_vars", stage.leaves
        return None


def readers_of(graph: StageGraph, tensor: Buffer) -> list[Stage]:
    """After the steps so far, and in order. Inlined ones are among them."""
    return [each for each in graph.stages if tensor in graph.inputs(each)]


def cell_operations(graph: StageGraph) -> set[Operation]:
    """Those in the cell of a `te.scan`, which cannot take further stages."""
    return {op for each in graph.stages if isinstance(each.op, RecurrenceOp) for op in each.op.cell}


def _choices(wanted: object, names: Iterable[str]) -> str:
    known = list(names)
    return did_you_mean(str(wanted), known) or f"it has {', '.join(known[:20]) or 'none'}"
