"""Steps that spell a stage another way. Each sees through inlined stages, and keeps all names."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tex.arith.analyzer import Analyzer
from tex.ir.expr import ZERO, Expr, Load, all_of
from tex.ir.visit import loads_in, rewrite
from tex.schedule.graph import StageGraph, StageKey
from tex.schedule.inlining import written_out
from tex.schedule.stage import Stage
from tex.schedule.trace import primitive
from tex.tensor.axis import Axis, loop_variables
from tex.tensor.definition import Definition
from tex.tensor.loops import Counter, LoopOp
from tex.tensor.numbers.values import Operand, as_expr
from tex.tensor.operations import ComputeOp, UpdateOp
from tex.tensor.subscripts import in_range
from tex.tensor.tensor import Tensor
from tex.transforms import (
    masks,
    moments,
    prefixes,
    products,
    ranges,
    reductions,
    scans,
    stencils,
    subformulas,
    updates,
)
from tex.transforms.statements import Rewritten, Statement


def statement_of(graph: StageGraph, stage: Stage, analyzer: Analyzer) -> Statement:
    assert isinstance(stage.op, ComputeOp)
    definition = written_out(graph, stage, analyzer)
    used = {var for expr in definition.expressions() for var in expr.variables}
    ops = (each.op for each in graph.stages) if any(isinstance(v, Counter) for v in used) else ()
    loops = (op for op in ops if isinstance(op, LoopOp) and op.counter in used and op.count.pure)
    counters = all_of(in_range(loop.counter, loop.count) for loop in loops)
    return Statement(stage.name, stage.op, definition, analyzer, counters)


class RewriteSteps(StageGraph):
    """The stage's loops start afresh, so these steps come before any on its loops."""

    @primitive
    def unroll_reduction(self, tensor: StageKey) -> None:
        """Writes out a reduction of a few terms, which makes the stage a formula.

        B[i] = sum[k < 2](A[i, k])   ->   B[i] = A[i, 0] + A[i, 1]
        """
        most = reductions.MOST_UNROLLED_TERMS
        reason = f"it is no reduction with a constant number of terms, of at most {most}"
        self._rewrite("unroll_reduction", tensor, reductions.unrolled, reason)

    @primitive
    def to_scan(self, tensor: StageKey) -> None:
        """Finds the reductions over all prefixes, or all suffixes, in the new stage `B.scan`.

        B[i] = sum[k <= i](A[k])   ->   B.scan[i] = cumsum[i](A[i]);  B[i] = B.scan[i]
        """
        reason = "it is no reduction in any order whose range alone changes with one of its axes"
        self._rewrite("to_scan", tensor, prefixes.as_scan, reason)

    @primitive
    def to_gather(self, tensor: StageKey) -> None:
        """Makes a formula of an update whose subscripts are sums of its indices.

        Y[i] += A[i, k]   ->   Y.update0.sum[i] = sum[k](A[i, k]);  Y[i] = Y[i] + that
        """
        reason = "it is no update whose subscripts can be solved for its indices"
        self._rewrite("to_gather", tensor, updates.gathered, reason)

    @primitive
    def to_scatter(self, tensor: StageKey) -> None:
        """Makes the update `H.scatter` of a reduction whose terms name their results by data.

        H[b] = sum[i](X[i] if bin[i] == b else 0)   ->   H.start[b] = 0;  H.start[bin[i]] += X[i]
        """
        stage = self[tensor]
        if (found := updates.scattered(self._rewritable("to_scatter", stage))) is None:
            reason = "it is no sum, max or min of the terms where data equals one of its indices"
            raise stage.refusal("to_scatter", reason)
        start, update, definition, rest = found
        self._insert(start, self.stages.index(stage))
        self._insert(update, self.stages.index(stage)).definition = definition
        self._redefine(stage, rest)

    @primitive
    def narrow_range(self, tensor: StageKey) -> None:
        """Makes a range of the conditions that bound a reduce axis.

        sum[k](A[k] if i <= k else 0)   ->   sum[i <= k < N](A[k])
        """
        reason = "it has no reduction that leaves out the terms past some bound"
        self._rewrite("narrow_range", tensor, ranges.narrowed, reason)

    @primitive
    def to_mask(self, tensor: StageKey) -> None:
        """Moves a reduction to `H.masked`, which leaves out the terms that it only made harmless.

        The stage then adds what those would still have done, as when 0 times infinity gives NaN.

        H[b] = sum[i](X[i] * (bin[i] == b))   ->   H.masked[b] = sum[i](X[i] if bin[i] == b else 0)
        """
        reason = "no test of its own indices makes a factor 0, or a term of a max or min a constant"
        self._rewrite("to_mask", tensor, masks.masked, reason)

    @primitive
    def box_range(self, tensor: StageKey) -> None:
        """Gives all elements the same range, and masks the terms that each has to leave out.

        sum[k <= i](A[i, k])   ->   sum[k < N](A[i, k] if k <= i else 0)
        """
        reason = "it has no range that depends on its axes, and only on those and on sizes"
        self._rewrite("box_range", tensor, ranges.boxed, reason)

    @primitive
    def factor_out(self, tensor: StageKey) -> None:
        """Moves what is the same for all terms out of a sum, which becomes the stage `C.sum`.

        C[i] = sum[k](-A[i, k] * s[i])   ->   C.sum[i] = sum[k](A[i, k]);  C[i] = -C.sum[i] * s[i]
        """
        reason = "it is no sum with a factor, a sign or a guard that involves no reduce axis"
        self._rewrite("factor_out", tensor, products.factored_out, reason)

    @primitive
    def sum_apart(self, tensor: StageKey) -> None:
        """Gives each addend of a sum's terms a stage: `C.addend0`, `C.addend1` and so on.

        C = sum[k](A[k] * B[k] - D[k])   ->   C = sum[k](A[k] * B[k]) - sum[k](D[k])
        """
        reason = "it is no sum with a fixed range whose terms are sums of 2 to 8 addends"
        self._rewrite("sum_apart", tensor, products.summed_apart, reason)

    @primitive
    def sum_first(self, tensor: StageKey, axis: Axis) -> None:
        """Makes the stage `C.over_k` of the sum over one axis, with the factors that involve it.

        C[i] = sum[j, k](A[i, j] * B[j, k] * x[k])   ->   C.over_k[j] = sum[k](B[j, k] * x[k])
                                                          C[i] = sum[j](C.over_k[j] * A[i, j])
        """
        self[tensor].leaf_position("sum_first", axis)
        reason = f"it is no sum of products that has another reduce axis left after {axis.name}"
        self._rewrite("sum_first", tensor, partial(products.summed_first, axis=axis), reason)

    @primitive
    def hoist(self, tensor: StageKey, axis: Axis, terms: bool = False) -> None:
        """Makes stages of the parts that apply a function, and that do not change along `axis`.

        With `terms` it takes the parts that read memory in each step of a reduction instead.

        Y[i, j] = X[i, j] * cos(t[j])   ->   Y.hoisted0[j] = cos(t[j]);  Y[i, j] = X[i, j] * that
        """
        self[tensor].leaf_position("hoist", axis)
        reason = f"no such part of it is both free of {axis.name} and safe to apply everywhere"
        self._rewrite("hoist", tensor, partial(subformulas.hoisted, axis=axis, terms=terms), reason)

    @primitive
    def split_dimension(self, tensor: StageKey, axis: Axis, factor: Operand) -> None:
        """Moves the work to `Y.digits`, which has two dimensions in place of that of `axis`.

        Y[h] = K[h // 4]   ->   Y.digits[g, r] = K[g];  Y[h] = Y.digits[h // 4, h % 4]
        """
        base = self._checked_base("split_dimension", tensor, axis, factor)
        reason = f"{axis.name} is no spatial axis whose extent is known to be a multiple of that"
        rule = partial(subformulas.with_digits, axis=axis, base=base)
        self._rewrite("split_dimension", tensor, rule, reason)

    @primitive
    def group_dimension(self, tensor: StageKey, axis: Axis, factor: Operand) -> None:
        """Moves a reduction to `B.groups`, with one result for each run of `factor` equal ones.

        B[i] = max[k < 4](A[i // 4, k])   ->   B.groups[g] = max[k](A[g, k])
                                                  B[i] = B.groups[i // 4]
        """
        base = self._checked_base("group_dimension", tensor, axis, factor)
        reason = f"it is no reduction that involves {axis.name} only through that quotient"
        rule = partial(subformulas.by_quotient, axis=axis, base=base)
        self._rewrite("group_dimension", tensor, rule, reason)

    @primitive
    def separate_window(self, tensor: StageKey, axis: Axis) -> None:
        """Folds the other axes of a window first, in `B.across`, which neighbours then share.

        B[y, x] = sum[a, b](A[y + a, x + b])   ->   B.across[y, x] = sum[b](A[y, x + b])
                                                    B[y, x] = sum[a](B.across[y + a, x])
        """
        self[tensor].leaf_position("separate_window", axis)
        reason = f"it is no sum, max or min over a window that is separable along {axis.name}"
        self._rewrite("separate_window", tensor, partial(stencils.separated, axis=axis), reason)

    @primitive
    def merge_dimensions(self, tensor: StageKey, first: Axis, second: Axis) -> None:
        """Moves a reduction to `B.merged`, which has one dimension for the sum of two axes.

        B[i, a] = min[k](A[i + a + k])   ->   B.merged[i] = min[k](A[i + k])
                                              B[i, a] = B.merged[i + a]
        """
        for axis in (first, second):
            self[tensor].leaf_position("merge_dimensions", axis)
        reason = f"it is no reduction that involves only the sum of {first.name} and {second.name}"
        rule = partial(stencils.merged, along=first, axis=second)
        self._rewrite("merge_dimensions", tensor, rule, reason)

    @primitive
    def extend_edges(self, tensor: StageKey, axis: Axis) -> None:
        """Moves the work to `B.extended`, which repeats the edges, so that readers need no clamp.

        B[i] = A[i] * 2;  C[i] = B[max(i - 1, 0)]
        ->   B.extended[i < N + 1] = A[max(i - 1, 0)] * 2;  C[i] = B.extended[i]
        """
        stage = self[tensor]
        dim = stage.leaf_position("extend_edges", axis)
        reads = clamped_reads_of(self, stage, dim, self._rewritable("extend_edges", stage).analyzer)
        if not reads:
            reason = f"no stage reads it a few places past an edge of {axis.name}, with a clamp"
            raise stage.refusal("extend_edges", reason)
        margins = [read[2:] for each in reads.values() for read in each]
        before, after = (max(each) for each in zip(*margins, strict=True))
        rule = partial(stencils.extended, dim=dim, before=before, after=after)
        reason = "it is no formula or reduction over a box that is known not to be empty"
        self._rewrite("extend_edges", tensor, rule, reason)
        (longer,) = self.stages[self.stages.index(stage) - 1].tensors
        for reader, found in reads.items():
            values: dict[Expr, Expr] = {
                x: Load(longer, [*x.args[:dim], bare + before, *x.args[dim + 1 :]])
                for x, bare, _, _ in found
            }
            change = partial(rewrite, rule=lambda node: node, done=values)
            reader.definition = self.definition(reader).mapped(change)

    @primitive
    def reuse(self, tensor: StageKey, earlier: StageKey) -> None:
        """Makes a reduction a copy of an `earlier` one that has the same results."""
        source = self[earlier]

        def copied(statement: Statement) -> Rewritten | None:
            is_earlier = self.stages.index(source) < self.stages.index(self[tensor])
            meaning = reductions.meaning_of(statement)
            if meaning is None or not is_earlier or not isinstance(source.op, ComputeOp):
                return None
            if meaning != reductions.meaning_of(statement_of(self, source, statement.analyzer)):
                return None
            place = [axis.index for axis in statement.axes]
            return [statement.redefined(Load(each, place) for each in source.tensors)]

        reason = f"{source.name} is no earlier stage with the same built-in reduction"
        self._rewrite("reuse", tensor, copied, reason)

    @primitive
    def keep_extreme(self, tensor: StageKey) -> None:
        """Lets an `argmin` or `argmax` keep its best value too, in the stage `P.pair`.

        A `min` or `max` of the same terms, and a read of the term at that position, then take it.

        P[i] = argmin[k](D[i, k]);  L[i] = D[i, P[i]]   ->   L[i] = P.pair.v1[i]
        """
        stage = self[tensor]
        search = self._rewritable("keep_extreme", stage)
        if (ops := reductions.with_extreme(search)) is None:
            raise stage.refusal("keep_extreme", "it is no argmax or argmin without an init")
        pair, position = ops
        extremes = extremes_beside(self, search, self.stages)
        self._insert(pair, min(map(self.stages.index, (stage, *extremes))))
        self._redefine(stage, position)
        for other, statement in extremes.items():
            value = Load(pair.outputs[1], [axis.index for axis in statement.axes])
            self._redefine(other, statement.finished_from([value]))
        for reader in (each for each in self.stages if stage.tensors[0] in self.inputs(each)):
            found = reads_at_extreme(self, reader, stage, search)
            values: dict[Expr, Expr] = {x: reductions.kept_value(x, at, pair) for x, at in found}
            if values:
                change = partial(rewrite, rule=lambda node: node, done=values)
                reader.definition = self.definition(reader).mapped(change)

    @primitive
    def to_moments(self, tensor: StageKey) -> None:
        """Adds `V.moments`, which finds a count, a sum and a spread without knowing the centre.

        V = sum[k]((X[k] - c) ** 2)   ->   V = spread + count * (total / count - c) ** 2
        """
        reason = "it is no sum of squared distances from a centre that is the same for all terms"
        self._rewrite("to_moments", tensor, moments.as_moments, reason)

    @primitive
    def absorb(self, tensor: StageKey, scan: StageKey) -> None:
        """Makes a formula compute the `scan` that it reads at its own place, as it goes.

        S[i] = cumsum[i](X[i]);  Y[i] = exp(S[i])   ->   Y[i] = exp(cumsum[i](X[i])), in one stage
        """
        source = self[scan]
        reason = f"it is no formula that reads a scan {source.name} at just its own place"
        self._rewrite("absorb", tensor, self._reading(source, scans.absorbed), reason)

    @primitive
    def unnest(self, tensor: StageKey, inner: StageKey) -> None:
        """Makes a reduction of the results of an `inner` one take that one's terms itself.

        Y = sum[a](sum[b](X[a, b]))   ->   Y = sum[a, b](X[a, b])
        """
        source = self[inner]
        reason = f"its terms are not the unrounded results of a like reduction {source.name}"
        self._rewrite("unnest", tensor, self._reading(source, reductions.with_inner_terms), reason)

    @primitive
    def partition(self, tensor: StageKey) -> None:
        """Lets a compaction fill the rest of its tensor too, so that each element is written once.

        The elements that it leaves out fill the tensor from its end. The loops of the stage that
        did the filling are then empty.

        Y[i] = 0;  Y[rank[i] - 1] = X[i] where keep[i]
        ->   Y[rank[i] - 1 if keep[i] else N - 1 - i + rank[i]] = X[i] if keep[i] else 0
        """
        stage = self[tensor]
        statement = self._rewritable("partition", stage)
        if (definition := partition_of(self, statement)) is None:
            reason = "it is no update that moves the elements, by their count, over a constant fill"
            raise stage.refusal("partition", reason)
        assert isinstance(stage.op, UpdateOp)
        fill = self[stage.op.base]
        filled = self._rewritable("partition", fill)
        empty = [axis.over(ZERO, ZERO) for axis in filled.axes]
        self._redefine(
            fill, ComputeOp(fill.op.name, empty, filled.definition.formulas, span=fill.op.span)
        )
        stage.definition = definition

    def _reading(
        self, source: Stage, rule: Callable[[Statement, Statement, Tensor], Rewritten | None]
    ) -> Callable[[Statement], Rewritten | None]:
        """The rule for a reader of `source`, which it gets as a statement and as a tensor."""

        def for_reader(statement: Statement) -> Rewritten | None:
            if not isinstance(source.op, ComputeOp):
                return None
            theirs = statement_of(self, source, statement.analyzer)
            return rule(statement, theirs, source.tensors[0])

        return for_reader

    def _checked_base(self, step: str, tensor: StageKey, axis: Axis, factor: object) -> Expr:
        self[tensor].leaf_position(step, axis)
        base = as_expr(factor) if isinstance(factor, Operand) else None
        if base is None or base.dtype != "index" or not base.pure or loop_variables(base):
            raise self[tensor].refusal(step, f"{factor!r} is no whole number or size")
        return base

    def _rewritable(self, step: str, stage: Stage) -> Statement:
        if not isinstance(stage.op, ComputeOp) or stage.inlined or stage.recomputed:
            raise stage.refusal(step, "it is an input, hand-written or inlined")
        if has_loop_steps(stage):
            hint = f"take the steps on its loops after {step}"
            raise stage.refusal(
                step, "its loops start afresh, so earlier steps would be lost", hint
            )
        return statement_of(self, stage, self._with_assumptions())

    def _rewrite(
        self, step: str, key: StageKey, rule: Callable[[Statement], Rewritten | None], reason: str
    ) -> None:
        stage = self[key]
        if (ops := rule(self._rewritable(step, stage))) is None:
            raise stage.refusal(step, reason)
        self._replace(stage, ops)


def clamped_reads_of(
    graph: StageGraph, stage: Stage, dim: int, analyzer: Analyzer
) -> dict[Stage, list[tuple[Load, Expr, int, int]]]:
    """Those that `extend_edges` can free of their clamps, for each stage that has some."""
    if len(stage.tensors) > 1 or dim >= len(stage.spatial_axes):
        return {}
    (tensor,), found = stage.tensors, {}
    for each in graph.stages:
        if isinstance(each.op, ComputeOp) and tensor in graph.inputs(each):
            reader = Statement(each.name, each.op, graph.definition(each), analyzer)
            found[each] = list(stencils.clamped_reads(reader, tensor, dim))
    return {each: reads for each, reads in found.items() if reads}


def partition_of(graph: StageGraph, update: Statement) -> Definition | None:
    """What `partition` makes of the update, if it can."""
    op, scatter = update.op, update.definition.scatter
    if not isinstance(op, UpdateOp) or scatter is None or op.mode != "set" or op.ragged_axes:
        return None
    fill = graph[op.base]
    if type(fill.op) is not ComputeOp or any(
        op.base in graph.inputs(e) for e in graph.stages if e.op is not op
    ):
        return None
    filled = statement_of(graph, fill, update.analyzer)
    for load in loads_in(scatter.subscripts) if op.base not in update.definition.inputs else ():
        source = graph.stage_read_by(load)
        if isinstance(source.op, ComputeOp) and source.op.scanned_axis is not None:
            scan = statement_of(graph, source, update.analyzer)
            return scans.partitioned(update, filled, scan, source.tensors[0])
    return None


def has_loop_steps(stage: Stage) -> bool:
    is_reordered = [leaf.index for leaf in stage.leaves] != [a.index for a in stage.root_axes]
    is_marked = stage.bindings or stage.kinds or stage.hinted_axes or stage.privatized
    return bool(is_reordered or is_marked or stage.async_copy)


def extremes_beside(
    graph: StageGraph, search: Statement, among: list[Stage]
) -> dict[Stage, Statement]:
    """The stages that take the `max` or `min` of the terms in which `search` finds a position."""
    others = (each for each in among if isinstance(each.op, ComputeOp) and each.op.reduction)
    statements = {
        e: statement_of(graph, e, search.analyzer) for e in others if not has_loop_steps(e)
    }
    return {e: found for e, found in statements.items() if reductions.is_extreme_of(found, search)}


def reads_at_extreme(
    graph: StageGraph, reader: Stage, stage: Stage, search: Statement
) -> list[tuple[Load, Load]]:
    """Each read of a term at the position that `stage` finds, with the read of that position."""
    is_computed = isinstance(reader.op, ComputeOp)
    loads = loads_in(graph.definition(reader).expressions()) if is_computed else []
    positions = [load for load in loads if load.buffer is stage.tensors[0]]
    return [(x, at) for x in loads for at in positions if reductions.reads_at(x, at, search)]
