"""The gradient of a whole program."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tex.arith.analyzer import Analyzer
from tex.errors import refusal
from tex.ir.dtypes import is_float
from tex.ir.expr import Buffer, Var, all_of
from tex.ir.function import Requirement, Signature
from tex.ir.names import Namer
from tex.tensor.building.updates import copy_of
from tex.tensor.places import did_you_mean, written_at
from tex.tensor.program import Program, in_dependence_order
from tex.tensor.tensor import PlaceholderOp, Tensor
from tex.transforms.gradients.ranged_products import with_placed_products
from tex.transforms.gradients.rules.invariance import without_effect
from tex.transforms.gradients.rules.statements import element_of, whole
from tex.transforms.gradients.spellings import respelt
from tex.transforms.gradients.steps import Backward
from tex.transforms.gradients.sums.roundings import rounded_once
from tex.transforms.gradients.sums.stages import Stages, adjoint_name, axes_over
from tex.transforms.gradients.values.adjoints import Adjoint
from tex.transforms.plain_recurrences import with_plain_recurrences
from tex.transforms.replacing import like, replaced


@dataclass(frozen=True)
class Derivation:
    """`gradients` read the inputs, and a placeholder in `seeds` for the gradient of each result.

    `results` are the given ones as the gradients read them. The `compared` tensors have to agree
    with their terms to the last bit.
    """

    results: list[Tensor]
    seeds: list[Tensor]
    gradients: list[Tensor]
    requirements: list[Requirement]
    compared: set[Tensor]


def derive(
    results: Sequence[Tensor],
    seeded: Sequence[int],
    sources: Sequence[Tensor],
    analyzer: Analyzer,
    taken_names: Iterable[str] = (),
) -> Derivation:
    """Differentiates the results at the positions `seeded` with respect to `sources`."""
    plain = with_placed_products(with_plain_recurrences([*results, *sources]), analyzer)
    plain = respelt(plain, analyzer)
    results, sources = plain[: len(results)], plain[len(results) :]
    outputs = [results[position] for position in seeded]
    ops = in_dependence_order(tensor.op for tensor in outputs)
    namer = Namer(str, taken_names)
    seed_names, names = (
        [namer.name(object(), adjoint_name(t)) for t in ts] for ts in (outputs, sources)
    )
    for name in dict.fromkeys(tensor.name for op in ops for tensor in op.outputs):
        namer.name(name, name)
    stages = Stages(analyzer, namer)
    idle = without_effect(ops, outputs) - set(sources)
    sweep, seeds = Backward(ops, sources, stages, results, idle), []
    for name, output in zip(seed_names, outputs, strict=True):
        seeds.append(PlaceholderOp(name, output.dtype, output.extents, output.op.span).output(0))
        axes = axes_over(output)
        sweep.add([whole(output, axes, Adjoint.of(element_of(seeds[-1], axes)))])
    sweep.run()
    gradients = []
    for name, source in zip(names, sources, strict=True):
        with written_at(source.op.span):
            gradients.append(sweep.total(source).as_tensor(name, stages, source.dtype))
    stages.replacements.update(rounded_once(gradients, stages))
    groups = [list(results), gradients, stages.compared]
    final = iter(replaced([each for group in groups for each in group], stages.replacements))
    results, gradients, compared = ([next(final) for _ in group] for group in groups)
    return Derivation(results, seeds, gradients, stages.requirements, set(compared))


def analyzer_for(signature: Signature) -> Analyzer:
    """Knows the sizes, and what every call requires of them."""
    return Analyzer(signature.sizes).assuming(all_of(e.condition for e in signature.requirements))


def float_positions(parameters: Iterable[Buffer | Var]) -> list[int]:
    """Of the tensors among them that can have a gradient."""
    return [n for n, p in enumerate(parameters) if isinstance(p, Buffer) and is_float(p.dtype)]


def without_mutation(program: Program) -> tuple[list[Tensor | Var], list[Tensor]]:
    """The inputs and results of a program that changes copies of its `mut` parameters."""
    inputs = [each for each in program.signature.inputs if isinstance(each, Tensor | Var)]
    overwritten = {tensor for op in program.operations for tensor in op.memory_taken_over}
    copies = {}
    for position, old in enumerate(inputs):
        if isinstance(old, Tensor) and old in overwritten:
            kept = PlaceholderOp(old.name, old.dtype, old.extents, old.op.span).output(0)
            with written_at(old.op.span):
                inputs[position], copies[old] = kept, copy_of(f"{old.name}.copy", kept)
    return inputs, replaced(program.results, copies)


def gradient_program(program: Program, wrt: Sequence[str] | None) -> Program:
    """It takes the tensors, the gradient of each float result, and the scalars."""
    signature = program.signature
    inputs, results = without_mutation(program)
    if not (seeded := float_positions(results)):
        hint = "a gradient is that of the outputs after `->`, and one of them has to be a float"
        raise refusal(f"{signature.name} has no floating output, so it has no gradient", hint)
    sources = _chosen_inputs(signature.name, inputs, wrt)
    names = [each.name for each in (*inputs, *signature.sizes)]
    derived = derive(results, seeded, sources, analyzer_for(signature), names)
    tensors = [each for each in inputs if isinstance(each, Tensor)]
    scalars = [each for each in inputs if isinstance(each, Var)]
    parameters: list[Tensor | Var] = [*tensors, *derived.seeds, *scalars, *derived.gradients]
    return like(program, f"{signature.name}_grad", parameters, derived.requirements)


def _chosen_inputs(
    owner: str, inputs: Sequence[Tensor | Var], wrt: Sequence[str] | None
) -> list[Tensor]:
    floats = [each for each in inputs if isinstance(each, Tensor) and is_float(each.dtype)]
    if not floats:
        hint = "a scalar has no gradient; declare a tensor of rank 0 instead, as in `scale: f32[]`"
        raise refusal(f"{owner} has no floating tensor input, so it has no gradient", hint)
    if wrt is None:
        return floats
    names, chosen = [each.name for each in floats], []
    listed = f"its floating tensor inputs are {', '.join(names)}"
    for name in wrt:
        other = next((each for each in inputs if each.name == name), None)
        if other is None:
            raise refusal(f"{owner} has no input {name!r}", did_you_mean(name, names) or listed)
        if name not in names:
            as_tensor = f"declare it as a tensor of rank 0, as in `{name}: f32[]`"
            is_scalar = isinstance(other, Var) and is_float(other.dtype)
            problem = (
                f"{name} is {'a scalar' if is_scalar else 'not floating'}, so it has no gradient"
            )
            raise refusal(problem, as_tensor if is_scalar else listed)
        if wrt.count(name) > 1 or names.count(name) > 1:
            raise refusal(f"{name} stands for more than one gradient of {owner}", "name each once")
        chosen.append(floats[names.index(name)])
    return chosen
