"""A `for` loop as ordinary stages, which have an axis in place of its counter.

What an iteration hands on to the next becomes a recurrence along that axis, and what the iterations
only add up becomes a reduction over it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tex.arith.analyzer import Analyzer
from tex.ir import dtypes
from tex.ir.expr import FALSE, ZERO, Expr, Load, Op, Var, apply, cast, constant_of, select
from tex.ir.visit import post_order, replace_loads, substitute
from tex.schedule.graph import StageGraph
from tex.schedule.stage import Stage
from tex.schedule.steps.folded_loops import as_formulas, body_of, is_long
from tex.schedule.versions import loops_of_stages
from tex.tensor.axis import Axis, LoopVar, loop_variables
from tex.tensor.definition import Definition
from tex.tensor.loops import LoopOp, is_fixed_for_a_call
from tex.tensor.operations import ComputeOp, UpdateOp
from tex.tensor.ranges import same_extent, spatial_axis
from tex.tensor.reducing.folds import builtin_reducer, reduction_of
from tex.tensor.reducing.laws import REDUCER_OF
from tex.tensor.running_values import MOST_KEPT_ROWS, stepping
from tex.tensor.subscripts import in_range, inside_axes
from tex.tensor.tensor import StateOp, Tensor
from tex.transforms import updates
from tex.transforms.statements import Statement, linear_in

_MOST_STAGES = 64


class _NotExpandableError(Exception):
    """Ends the attempt, from wherever in the body it fails."""


@dataclass(eq=False)
class _State:
    """A carried tensor, as the loop finds it, and `before` and `after` an iteration.

    If it has a `dim`, an iteration changes only the row `first + direction * counter` of that.
    """

    init: Tensor
    before: Tensor
    after: Tensor
    dim: int | None = None
    first: Expr = ZERO
    direction: int = 1

    def item_of(self, place: Sequence[Expr]) -> list[Expr]:
        return [each for dim, each in enumerate(place) if dim != self.dim]

    def iteration_of(self, place: Sequence[Expr], done: Expr) -> Expr:
        """The one that wrote an element last, once so many are `done`."""
        return done - 1 if self.dim is None else (place[self.dim] - self.first) * self.direction


@dataclass(frozen=True)
class Expansion:
    """`ops` are the new stages, in order. Among their tensors are the loop's `results`."""

    ops: list[ComputeOp]
    results: list[Tensor]
    # Whether some tensor takes a row from each iteration, or only sums what they give.
    collects: bool


def expanded(s: StageGraph, stage: Stage, analyzer: Analyzer) -> Expansion | None:
    if not isinstance(loop := stage.op, LoopOp) or stage in loops_of_stages(s):
        return None
    body = [each for each in body_of(s, loop) if not isinstance(each.op, StateOp)]
    is_plain = all(isinstance(each.op, ComputeOp) for each in body) and loop.count.pure
    if not is_plain or len(body) > _MOST_STAGES or (s.program and s.program.final_versions):
        return None
    if not all(is_fixed_for_a_call(e) for each in body for e in each.tensors[0].extents):
        return None
    try:
        return _Expander(s, loop, body, analyzer).expansion()
    except _NotExpandableError:
        return None


class _Expander:
    def __init__(self, s: StageGraph, loop: LoopOp, body: list[Stage], analyzer: Analyzer) -> None:
        self._s, self._loop, self._analyzer = s, loop, analyzer
        self._time = Axis(LoopVar(loop.counter.name), loop.count)
        self._in_loop = inside_axes(analyzer, [self._time])
        self._states = [*map(self._state_of, loop.init, loop.states, loop.update)]
        self._time_dim = next((each.dim for each in self._states if each.dim is not None), None)
        # The states on which each tensor of the body depends within one iteration.
        self._sources = {state.before: {state} for state in self._states}
        for stage in body:
            inputs = [*s.inputs(stage), *stage.op.memory_taken_over]
            found = {state for tensor in inputs for state in self._sources.get(tensor, ())}
            self._sources |= dict.fromkeys(stage.tensors, found)
        self._ops: list[ComputeOp] = []
        # What stands for a tensor of the body, or for a state after each iteration, and its
        # dimension for the iterations.
        self._wider: dict[Tensor | _State, tuple[Tensor, int]] = {}
        # For the states that only fold what each iteration gives, that fold as a stage.
        self._folds: dict[_State, ComputeOp] = {}

    def _state_of(self, init: Tensor, before: Tensor, after: Tensor) -> _State:
        places, last = [], after
        while isinstance(op := self._s[last].op, UpdateOp):
            places.append(op.target.args)
            last = op.base
        for dim in range(before.ndim) if last is before else ():
            rows = {place[dim] for place in places}
            if len(rows) == 1 and (row := rows.pop()).pure and not loop_variables(row):
                line = linear_in(self._loop.counter, row, self._analyzer)
                if line is not None and abs(line[0]) == 1:
                    return _State(init, before, after, dim, first=line[1], direction=line[0])
        return _State(init, before, after)

    def expansion(self) -> Expansion:
        pending = self._states
        while pending:
            group = min((self._needed_for(state, pending) for state in pending), key=len)
            self._add_steps(group)
            pending = [state for state in pending if state not in group]
        collects = self._time_dim is not None or len(self._folds) == len(self._states)
        results: list[Tensor] = []
        for state in self._states:
            last = self._last(state)
            source = self._copied_by(last)
            if source is None or source in results:
                self._ops.append(last)
                source = last.output(0)
            results.append(source)
        return Expansion(self._ops, results, collects)

    def _needed_for(self, state: _State, pending: list[_State]) -> list[_State]:
        for each in (found := [state]):
            found += [e for e in pending if e in self._sources[each.after] and e not in found]
        return found

    def _in_time(self, definition: Definition, element: Callable[[Load], Expr]) -> Definition:
        now: dict[Var, Expr] = {self._loop.counter: self._time.index}
        return definition.mapped(lambda expr: replace_loads(substitute(expr, now), element))

    def _element(self, load: Load) -> Expr:
        """A read in the body, as one of the new stages."""
        tensor, now = load.buffer, self._time.index
        if not isinstance(tensor, Tensor) or tensor not in self._sources:
            return load
        for state in self._states:
            if state in self._wider and tensor in (state.before, state.after):
                return self._past(state, load.args, now if tensor is state.before else now + 1)
        if tensor not in self._wider:
            self._widen(self._s[tensor])
        return self._at(tensor, load.args, now)

    def _at(self, key: Tensor | _State, item: Sequence[Expr], iteration: Expr) -> Load:
        tensor, dim = self._wider[key]
        return Load(tensor, [*item[:dim], iteration, *item[dim:]])

    def _past(self, state: _State, place: Sequence[Expr], done: Expr) -> Expr:
        """An element of the state, once so many iterations are `done`."""
        iteration = self._analyzer.simplify(state.iteration_of(place, done))
        facts = self._in_loop if self._time.index in done.variables else self._analyzer
        is_written = facts.simplify(in_range(iteration, done))
        written = self._at(state, state.item_of(place), iteration)
        return select(is_written, written, Load(state.init, place))

    def _formulas(self, stage: Stage) -> Statement:
        if (plain := as_formulas(self._s, stage, self._analyzer)) is None:
            raise _NotExpandableError
        return plain

    def _widen(self, stage: Stage) -> None:
        assert isinstance(stage.op, ComputeOp)
        statement = Statement(stage.name, stage.op, self._s.definition(stage), self._analyzer)
        if isinstance(stage.op, UpdateOp):
            statement = self._formulas(stage)
        definition = self._in_time(statement.definition, self._element)
        self._add(statement, stage.tensors, statement.axes, definition, self._time_dim, self._time)

    def _add(
        self,
        named: Statement,
        keys: Sequence[Tensor | _State],
        items: list[Axis],
        definition: Definition,
        dim: int | None,
        time: Axis,
    ) -> None:
        dim = len(items) if dim is None else min(dim, len(items))
        axes = [*items[:dim], time, *items[dim:]]
        op, _ = named.new_stage("steps", axes, definition.formulas, definition.reduction)
        self._ops.append(op)
        self._wider |= {key: (tensor, dim) for key, tensor in zip(keys, op.outputs, strict=True)}

    def _add_steps(self, group: list[_State]) -> None:
        """One stage for states that need each other's earlier values."""
        shapes = [state.item_of(state.before.extents) for state in group]
        if any(len(e) != len(shapes[0]) or not all(map(same_extent, e, shapes[0])) for e in shapes):
            raise _NotExpandableError
        items = [spatial_axis(f"ax{dim}", extent) for dim, extent in enumerate(shapes[0])]
        running: dict[_State, list[Var]] = {state: [] for state in group}
        values = [self._step(state, items, running) for state in group]
        last = self._formulas(self._s[group[0].after])
        named = replace(last, name=self._s[group[0].before].name)
        dim = self._time_dim if group[0].dim is None else group[0].dim
        if not any(running.values()):
            self._add(named, group, items, Definition(tuple(values)), dim, self._time)
            return
        results, sources, formulas = list[Var](), list[Expr](), list[Expr]()
        for state, value in zip(group, values, strict=True):
            newest = _running_value(state, running[state], 1)
            results += running[state]
            sources += [cast(value, newest.dtype), *running[state][:-1]]
            formulas.append(cast(newest, value.dtype))
        definition = Definition(tuple(formulas), stepping((), results, sources))
        time = Axis(self._time.index, self._time.extent, "scan")
        self._add(named, group, items, definition, dim, time)
        if len(group) == 1 and group[0].dim is None:
            self._note_fold(named, group[0], items, values[0], results[0])

    def _note_fold(
        self, named: Statement, state: _State, items: list[Axis], value: Expr, running: Var
    ) -> None:
        first, now = Load(state.init, [axis.index for axis in items]), self._time.index
        old = select(self._in_loop.simplify(in_range(now - 1, now)), running, first)
        if first.dtype != running.dtype:
            return
        for name, reducer_name in REDUCER_OF.items():
            reducer = builtin_reducer(reducer_name, running.dtype)
            (nothing,) = reducer.identity
            term = _term_of(value, old, name, nothing)
            if term is not None and running not in term.variables:
                time = Axis(self._time.index, self._time.extent, "reduce")
                fold = reduction_of(reducer, [time], [term], None, None)
                (total,) = fold.results
                is_bare = updates.is_filled_with(state.init, nothing)
                formula = total if is_bare else apply(name, first, total)
                self._folds[state], _ = named.new_stage("last", items, [formula], fold)
                return

    def _step(self, state: _State, items: list[Axis], running: dict[_State, list[Var]]) -> Expr:
        """What an iteration makes of an item, from the `running` values, to which it can add."""
        analyzer, now = inside_axes(self._analyzer, [*items, self._time]), self._time.index
        own: list[Expr] = [axis.index for axis in items]
        befores = {each.before: each for each in running}
        known: dict[Load, Expr] = {}

        def earlier(source: _State, load: Load) -> Expr:
            iteration = source.iteration_of(load.args, now)
            is_written = analyzer.simplify(in_range(iteration, now))
            first = Load(source.init, load.args)
            if is_written is FALSE:
                return first
            lag = constant_of(analyzer.simplify(now - iteration)) or 0
            if source.item_of(load.args) != own or not 0 < lag <= MOST_KEPT_ROWS:
                raise _NotExpandableError
            value = _running_value(source, running[source], lag)
            return select(is_written, cast(value, load.dtype), first)

        def element(load: Load) -> Expr:
            tensor = load.buffer
            if not isinstance(tensor, Tensor) or running.keys().isdisjoint(
                self._sources.get(tensor, ())
            ):
                return self._element(load)
            if tensor in befores:
                return earlier(befores[tensor], load)
            if load not in known:
                known[load] = written_out(tensor, load.args)
            return known[load]

        def written_out(tensor: Tensor, place: Sequence[Expr]) -> Expr:
            plain = self._formulas(self._s[tensor])
            at: dict[Var, Expr] = {a.index: e for a, e in zip(plain.axes, place, strict=True)}
            formula = plain.definition.formulas[tensor.value_index]
            formula = analyzer.simplify(substitute(formula, at | {self._loop.counter: now}))
            if is_long([formula := replace_loads(formula, element)]):
                raise _NotExpandableError
            return formula

        if state.dim is None:
            return element(Load(state.after, own))
        row = state.first + now * state.direction
        exists = analyzer.simplify(in_range(row, state.before.extents[state.dim]))
        analyzer = analyzer.assuming(exists)
        place = [*own[: state.dim], analyzer.simplify(row), *own[state.dim :]]
        return select(exists, element(Load(state.after, place)), 0)

    def _copied_by(self, op: ComputeOp) -> Tensor | None:
        """The one result of another new stage, if `op` is no more than a copy of that."""
        (formula, *others), place = op.formulas, [axis.index for axis in op.axis]
        for source in () if others or op.reduction else self._ops:
            tensor = source.output(0)
            is_whole = len(source.outputs) == 1 and tensor.extents == op.output(0).extents
            if is_whole and formula is Load(tensor, place):
                return self._copied_by(source) or tensor
        return None

    def _last(self, state: _State) -> ComputeOp:
        """The state after the loop."""
        steps = self._wider[state][0]
        if state in self._folds and not any(steps in op.input_tensors for op in self._ops):
            return self._folds[state]
        axes = [spatial_axis(f"ax{dim}", e) for dim, e in enumerate(state.before.extents)]
        value = self._past(state, [axis.index for axis in axes], self._loop.count)
        formula = inside_axes(self._analyzer, axes).simplify(value)
        return ComputeOp(
            f"{self._s[state.before].name}.last", axes, [formula], span=self._loop.span
        )


def _term_of(value: Expr, old: Expr, name: str, nothing: Expr) -> Expr | None:
    """What the value joins to the `old` one by the operator `name`."""
    match value:
        case _ if value is old:
            return nothing
        case Op("select", (test, *choices)):
            chosen, other = (_term_of(each, old, name, nothing) for each in choices)
            return None if chosen is None or other is None else select(test, chosen, other)
        case Op("sub", (left, right)) if name == "add":
            return _term_of(left + apply("neg", right), old, name, nothing)
        case Op(found, operands) if found == name:
            new, earlier = sorted(operands, key=lambda each: old in post_order([each]))
            rest = _term_of(earlier, old, name, nothing)
            return None if rest is None else new if rest is nothing else apply(name, rest, new)
    return None


def _running_value(state: _State, kept: list[Var], lag: int) -> Var:
    """The state's value of so many iterations ago. It is added to those `kept` if need be."""
    dtype = dtypes.computed_in(state.before.dtype)
    kept += [Var(f"back{each + 1}", dtype) for each in range(len(kept), lag)]
    return kept[lag - 1]
