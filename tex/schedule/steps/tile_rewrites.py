"""The primitives that rewrite sums for tensor cores. Stages keep their names and their values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from tex.errors import ScheduleError
from tex.ir.expr import Buffer, Expr, Load
from tex.ir.visit import substitute
from tex.schedule.graph import StageKey
from tex.schedule.stage import Stage
from tex.schedule.steps.factors import factor_apart
from tex.schedule.steps.rewrites import RewriteSteps
from tex.schedule.trace import primitive
from tex.tensor.axis import Axis
from tex.tensor.operations import ComputeOp
from tex.tensor.tensor import Tensor
from tex.transforms.statements import Rewritten, Statement
from tex.transforms.tiles import bands, grouped_terms, groups, term_axes, zero_points
from tex.transforms.tiles.exponentials import with_shared_exponentials
from tex.transforms.tiles.factors import Normalizer
from tex.transforms.tiles.new_stages import NewStages
from tex.transforms.tiles.online import online_forms
from tex.transforms.tiles.recomputation import recomputed
from tex.transforms.tiles.terms import Unfit, boxed
from tex.transforms.tiles.tile_classes import masks_in, with_classified_masks
from tex.transforms.tiles.tile_lists import over_listed_tiles


class TileRewriteSteps(RewriteSteps):
    """Each sees through the stages that are inlined by then, and uses the assumptions so far."""

    @primitive
    def make_online(self, *reductions: StageKey) -> None:
        """Rewrites reductions over one index so that none needs another to be finished.

        They can then share a loop, by `compute_with`. Each moves to a stage `X.online`, and the
        last one names the stages that they have in common: `X.score`, `X.peak` and `X.weight`.

        O = sum[j](exp(x - peak) / total * V)   ->   O.peak = max[j](x);  O.weight = exp(x - O.peak)
                                                     O.online = sum[j](O.weight * V)
                                                     O = O.online * exp(O.peak - peak) / total
        """
        statements = self._statements("make_online", reductions)
        late: set[Buffer] = set()
        for stage in self.stages:
            if stage in statements or not late.isdisjoint(self.inputs(stage)):
                late.update(stage.tensors)
        with self._refusing("make_online"):
            self._replace_all(statements, online_forms([*statements.values()], late))

    @primitive
    def whole_ranges(self, reductions: Sequence[StageKey]) -> None:
        """Makes each reduction run over the whole dimensions that its ranges lie in, under a mask.

        Unlike `box_range`, it takes ranges from data too, and never lets a window slide.

        sum[k < n[i]](A[i, k])   ->   sum[k < N](A[i, k] if k < n[i] else 0)
        """
        statements = self._statements("whole_ranges", reductions)
        with self._refusing("whole_ranges"):
            wholes = {each: boxed(statement) for each, statement in statements.items()}
        for stage, whole in wholes.items():
            self._redefine(stage, statements[stage].redefined(whole.formulas, whole.reduction))

    @primitive
    def normalize_product(self, tensor: StageKey, column: Axis) -> None:
        """Makes a sum of products one of two plain factors, the second of which follows `column`.

        Scales move out of the sum, ranges and guards become zeros in the factors, and the factors
        get the narrowest type of the tensor cores that holds them. The loops start afresh.

        sum[k < n](-A[i, k] * B[k, j] / 2)   ->   -sum[k]((A[i, k] if k < n else 0) * ...) / 2
        """
        ((stage, statement),) = self._statements("normalize_product", [tensor]).items()
        if not any(column is axis for axis in stage.spatial_axes):
            raise stage.refusal("normalize_product", f"expected one of op.axis, but got {column!r}")
        with self._refusing("normalize_product"):
            self._redefine(stage, Normalizer(statement, column, self._formula_at).operation())

    @primitive
    def pack_factor(self, tensor: StageKey, number: int) -> Tensor:
        """Like `cache_factor` in global memory, but holds what windows share only once.

        A stride gives the stage a dimension of phases, so that its reader needs no stride.

        X[2 * i + r] * W[r]   ->   Y.factor0[p, q] = X[2 * q + p];  Y.factor0[r % 2, i + r // 2]
        """
        stage = self[tensor]
        analyzer, name = (
            self._rewritable("pack_factor", stage).analyzer,
            f"{stage.name}.factor{number}",
        )
        op, rest = factor_apart(
            stage, self.definition(stage), number, name, analyzer, "pack_factor"
        )
        self._insert(op, self.stages.index(stage))
        stage.definition = rest
        return op.outputs[0]

    @primitive
    def flatten_terms(self, tensor: StageKey, axes: Sequence[Axis] = (), multiple: int = 1) -> None:
        """Gives a reduction one reduce axis in place of these `axes`, or else of all.

        Its length is rounded up to a `multiple`, and a condition leaves the surplus out.

        sum[r < 3, s < 3](W[r, s])   ->   sum[term < 9](W[term // 3, term % 3])
        """
        stage = self[tensor]
        if not isinstance(axes, Sequence) or type(multiple) is not int or multiple < 1:
            reason = "give a list of its reduce axes, and a whole number above 0"
            raise stage.refusal("flatten_terms", reason)
        for axis in axes:
            stage.leaf_position("flatten_terms", axis)
            if axis.kind != "reduce":
                raise stage.refusal("flatten_terms", f"{axis.name} is no reduce axis")
        self._rewrite_tiles(
            "flatten_terms", tensor, partial(term_axes.flattened, chosen=axes, multiple=multiple)
        )

    @primitive
    def distribute(self, tensor: StageKey) -> None:
        """Takes the zero points out of a sum of integer products, which becomes the stage `Y.sum`.

        sum[k]((X[k] - z) * W[k])   ->   sum[k](X[k] * W[k]) - z * sum[k](W[k])
        """
        self._rewrite_tiles("distribute", tensor, zero_points.distributed)

    @primitive
    def sum_in_blocks(self, tensor: StageKey, axis: Axis, length: int) -> None:
        """Sums each `length` terms in the stage `Y.blocks`, and scales those sums afterwards.

        sum[k](A[k] * s[k // 128])   ->   sum[b](Y.blocks[b] * s[b])
        """
        stage = self[tensor]
        stage.leaf_position("sum_in_blocks", axis)
        if axis.kind != "reduce" or type(length) is not int or length < 1:
            raise stage.refusal(
                "sum_in_blocks", "it needs a reduce axis, and a whole number above 0"
            )
        rule = partial(term_axes.in_blocks, axis=axis, length=length)
        self._rewrite_tiles("sum_in_blocks", tensor, rule)

    @primitive
    def unshift(self, tensor: StageKey, axis: Axis) -> None:
        """Moves a sum to `S.whole`, in which `axis` runs over all of the dimension it reads.

        S[i, w] = sum[d](Q[i, d] * K[i + w, d])   ->   S.whole[i, j] = sum[d](Q[i, d] * K[j, d])
                                                       S[i, w] = S.whole[i, i + w]
        """
        stage = self[tensor]
        if not any(axis is own for own in stage.spatial_axes):
            raise stage.refusal("unshift", f"expected one of op.axis, but got {axis!r}")
        self._rewrite_tiles("unshift", tensor, partial(bands.unshifted, axis=axis))

    @primitive
    def skew(self, tensor: StageKey, axis: Axis) -> None:
        """Replaces an `axis` that counts the diagonals of a band by one that counts its columns.

        For a spatial axis, the work moves to `S.skewed`. A reduce axis gets a mask.

        S[i, w] = sum[d](Q[i, d] * K[i + w, d])   ->   S.skewed[i, j] = sum[d](Q[i, d] * K[j, d])
        O[i] = sum[w](V[i + w])   ->   O[i] = sum[j](V[j] if 0 <= j - i < W else 0)
        """
        self[tensor].leaf_position("skew", axis)
        self._rewrite_tiles("skew", tensor, partial(bands.skewed, axis=axis))

    @primitive
    def split_residues(self, tensor: StageKey) -> None:
        """Leaves out the terms that a guard on a remainder drops, as a transposed convolution has.

        Y[i] = sum[r](... if (i - r) % 2 == 0 else 0)   ->   Y.residues[q, p] = sum[t](...)
                                                             with i = 2 * q + p and r = 2 * t + p
        """
        self._rewrite_tiles("split_residues", tensor, term_axes.by_residues)

    @primitive
    def sort_terms(self, tensor: StageKey) -> None:
        """Sorts the rows of an update by the group that data gives them, and sums each group.

        G[e[m]] += A[m]   ->   G.groups[g] = sum[first[g] <= p < first[g + 1]](A[row[p]])
        """
        stage = self[tensor]
        statement = self._rewritable("sort_terms", stage)
        with self._refusing("sort_terms"):
            self._regroup(stage, grouped_terms.sorted_by_group(statement))

    @primitive
    def tile_terms(self, tensor: StageKey, length: int) -> None:
        """Makes two products over fixed ranges of one whose range comes from data.

        `Y.whole` has the range's whole tiles of `length` terms, and zeros past them, which
        `skip_empty` can leave out. `Y.rest` has the terms that are left.
        """
        if type(length) is not int or length < 1:
            raise self[tensor].refusal("tile_terms", f"{length!r} is no whole number above 0")
        rule = partial(grouped_terms.in_tiles_of_terms, length=length)
        self._rewrite_tiles("tile_terms", tensor, rule)

    @primitive
    def tile_groups(self, tensor: StageKey, height: int) -> None:
        """Makes a batch of products, of `height` rows each, of one whose rows fall into groups.

        It takes a sum that reads `W[expert[m], n, k]`, or an update with a range from data that
        reads a sum. The new stage `Y.tiles` has the results by tile and by row within the tile.
        """
        stage = self[tensor]
        statement = self._rewritable("tile_groups", stage)
        if type(height) is not int or height < 1:
            raise stage.refusal("tile_groups", f"{height!r} is no whole number above 0")
        sums = [self[each] for each in statement.definition.inputs]
        sums = [each for each in sums if isinstance(each.op, ComputeOp) and each.op.reduce_axis]
        with self._refusing("tile_groups"):
            if statement.definition.scatter and len(sums) == 1:
                source = self._statements("tile_groups", sums)[sums[0]]
                found = groups.by_range(statement, source, height)
            else:
                found = groups.by_chosen_group(statement, height)
        self._regroup(stage, found)

    def _regroup(self, stage: Stage, found: groups.Grouped) -> None:
        self._replace_all([stage], [found.ops])
        for op, definition in found.definitions.items():
            self[op].definition = definition

    @primitive
    def recompute(self, tensors: Sequence[StageKey], readers: Sequence[StageKey]) -> list[Tensor]:
        """Gives `readers` reductions of their own, with just the elements that they read.

        Each has a dimension for each of the reader's axes in its subscripts. Equal ones are one.

        S[m, v] = sum[k](...);  L[m] = S[m, label[m]]   ->   S.again[m] = sum[k](...)
                                                             L[m] = S.again[m]
        """
        sources: dict[Buffer, Statement] = {}
        for source, statement in self._statements("recompute", tensors).items():
            if statement.reduction is None or len(statement.reduction.sources) > 1:
                raise source.refusal("recompute", "it is no reduction with one result")
            sources[source.tensors[0]] = statement
        statements = self._statements("recompute", readers)
        new = NewStages(statement.analyzer, self.trace.span)
        with self._refusing("recompute"):
            forms = [recomputed(each, sources, new) for each in statements.values()]
        self._replace_all(statements, forms)
        return [op.outputs[0] for op in new.ops]

    @primitive
    def share_exponentials(self, formulas: Sequence[StageKey]) -> None:
        """Makes a stage of each exponential in these formulas, and just one of equal ones.

        P = exp(x) / s;  D = exp(x) * d   ->   P.exp = exp(x);  P = P.exp / s;  D = P.exp * d
        """
        statements = self._statements("share_exponentials", formulas)
        new = NewStages(next(iter(statements.values())).analyzer, self.trace.span)
        with self._refusing("share_exponentials"):
            forms = [with_shared_exponentials(each, new) for each in statements.values()]
        self._replace_all(statements, forms)

    @primitive
    def classify_tiles(self, stages: Sequence[StageKey], lengths: Mapping[Axis, int]) -> None:
        """Adds small stages that find which tiles a mask from data leaves empty, or whole.

        `lengths` gives a tile's extent along axes of the first stage, the terms' axis last. The
        masks then say what was found, so that `skip_empty` can use it, and whole tiles go unmasked.

        x if doc[i] == doc[j] else -inf   ->   x if first[i / 128] <= j / 128 < end[i / 128]
                                                    and (whole tile or doc[i] == doc[j]) else -inf
        """
        statements, first = self._statements("classify_tiles", stages), self[stages[0]]
        given = lengths if isinstance(lengths, Mapping) else {}
        dims = [n for axis in given for n, own in enumerate(first.spatial_axes) if own is axis]
        are_counts = all(type(n) is int and n > 0 for n in given.values())
        if not (dims and are_counts and len(dims) == len(given)):
            raise first.refusal("classify_tiles", "give some of its op.axis, each with a length")
        new, forms = NewStages(statements[first].analyzer, self.trace.span), []
        for stage, each in statements.items():
            if each.reduction or len(each.axes) <= max(dims) or not masks_in(each.definition):
                raise stage.refusal("classify_tiles", "it has no choice against a constant")
            own = dict(zip((each.axes[n] for n in dims), lengths.values(), strict=True))
            count = len(new.ops)
            classified = with_classified_masks(each, own, new)
            forms.append([*new.ops[count:], classified])
        self._replace_all(statements, forms)

    @primitive
    def list_tiles(
        self,
        reductions: Sequence[StageKey],
        rows: Sequence[Axis],
        terms: Sequence[Axis],
        length: int,
    ) -> None:
        """Makes reductions visit only the tiles of terms that their masks do not leave empty.

        Each has one of `rows`, whose values share a list of such tiles, and one of `terms`. The
        listed tiles come first, so that `skip_empty` leaves out the others, wherever they were.

        sum[j](x[j] if keep[j // 64] else 0)   ->   sum[j](x[order[j // 64] * 64 + j % 64]
                                                           if j // 64 < count and ... else 0)
        """
        statements = self._statements("list_tiles", reductions)
        stages = [self[each] for each in reductions]
        are_lists = all(
            isinstance(e, list | tuple) and len(e) == len(stages) for e in (rows, terms)
        )
        if not are_lists or len(statements) < len(stages) or type(length) is not int or length < 1:
            reason = "give a row and a term axis for each reduction, and a length above 0"
            raise stages[0].refusal("list_tiles", reason)
        axes = dict(zip(stages, zip(rows, terms, strict=True), strict=True))
        for stage, (row, term) in axes.items():
            are_own = all(any(e is own for own in stage.root_axes) for e in (row, term))
            if not are_own or (row.kind, term.kind) != ("spatial", "reduce"):
                raise stage.refusal("list_tiles", "expected one of op.axis and of op.reduce_axis")
        new = NewStages(statements[stages[0]].analyzer, self.trace.span)
        with self._refusing("list_tiles"):
            forms = [over_listed_tiles(e, *axes[n], length, new) for n, e in statements.items()]
        self._replace_all(statements, forms)

    def _formula_at(self, element: Load) -> Expr | None:
        stage = self.stage_read_by(element)
        definition = self.definition(stage) if isinstance(stage.op, ComputeOp) else None
        if definition is None or definition.reduction or definition.scatter:
            return None
        at = dict(zip((axis.index for axis in stage.spatial_axes), element.args, strict=True))
        return substitute(definition.formulas[self.tensor_read_by(element).value_index], at)

    def _statements(self, step: str, keys: Sequence[StageKey]) -> dict[Stage, Statement]:
        """In the order of the program."""
        if not isinstance(keys, list | tuple):
            raise ScheduleError(f"{step}: expected a list of stages, not {keys!r}", self.trace.span)
        stages = sorted({self[key] for key in keys}, key=self.stages.index)
        if not stages:
            raise ScheduleError(f"{step}: name at least one stage", self.trace.span)
        found = {stage: self._rewritable(step, stage) for stage in stages}
        for stage in (each for each in stages if found[each].definition.scatter):
            raise stage.refusal(step, "it is an update")
        return found

    def _rewrite_tiles(
        self, step: str, key: StageKey, rule: Callable[[Statement], Rewritten]
    ) -> None:
        statements = self._statements(step, [key])
        with self._refusing(step):
            self._replace_all(statements, [*map(rule, statements.values())])

    def _replace_all(self, stages: Iterable[Stage], forms: Sequence[Rewritten]) -> None:
        for stage, ops in zip(stages, forms, strict=True):
            self._replace(stage, ops)

    @contextmanager
    def _refusing(self, step: str) -> Iterator[None]:
        try:
            yield
        except Unfit as unfit:
            raise self[unfit.name].refusal(step, unfit.reason, unfit.hint) from None
