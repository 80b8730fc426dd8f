"""What stands behind a `Function`: its programs, their automatic schedules and their kernels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from tex.api.examples import dense_example
from tex.api.kernel import Kernel
from tex.api.lowering import ScheduledProgram
from tex.api.outlines import outline_of
from tex.api.program_pickles import PickledProgram
from tex.api.program_words import words_of
from tex.api.recipes import Recipe, SourceText
from tex.api.transforms import transformed
from tex.api.tuned import require_settings, schedule_of, warn_of_stale
from tex.api.variants import Variants, bind_checked
from tex.auto.automatic import reviewed_schedule
from tex.auto.facts.example import Example
from tex.auto.planning.plans import Plan
from tex.errors import ArgumentError, ScheduleError, WarningParts, collected_warnings, refusal, warn
from tex.ir.expr import Expr, Var
from tex.ir.printer import format_expr
from tex.lang.definitions import CheckedDefinition, read_definitions
from tex.lang.files import NO_FILE
from tex.lang.syntax import ELLIPSIS
from tex.lang.writing.generic import generic_text
from tex.runtime.arrays.ndarray import dtype_named
from tex.runtime.calls.arguments import Arguments, Binding
from tex.runtime.calls.launches import check_limits
from tex.runtime.devices.interface import Partition
from tex.schedule.schedule import Schedule
from tex.stored.call_classes import Outline
from tex.stored.records import Match, Record
from tex.target import Target
from tex.tensor.building.signatures import specialized
from tex.tensor.formulas import format_program
from tex.tensor.numbers.values import Value, value_of
from tex.tensor.places import did_you_mean
from tex.tensor.program import Program
from tex.tensor.tensor import Tensor

_UNBOUND_TYPE = "float32"
# The names by which `specialize` takes the number of dimensions for `...`. A size hides the first.
_LEADING = ("leading", ELLIPSIS)
_MOST_LEADING = 64


class Typing(NamedTuple):
    """A type for each of `Compiler.type_variables`, and the number of dimensions for `...`."""

    types: tuple[str, ...]
    leading: int | None


class Compiler:
    """Making one reads the text, unless `origin` is given, and raises its errors.

    `function` is what its schedules give as their source. `warnings` are those of each program.
    """

    def __init__(
        self, function: object, recipe: Recipe, origin: CheckedDefinition | Program | None = None
    ) -> None:
        self._function = function
        self._recipe = recipe
        given = origin or recipe.origin
        with collected_warnings() as of_text:
            self.origin = _chosen(given) if isinstance(given, SourceText) else given
        declared = () if isinstance(self.origin, Program) else self.origin.type_variables
        self.type_variables = tuple(name for name in declared if name not in recipe.types)
        has_ellipsis = not isinstance(self.origin, Program) and bool(self.origin.trailing_ranks)
        self.takes_any_rank = has_ellipsis and recipe.leading is None
        self._programs: dict[Typing, Program] = {}
        self._kernels: dict[tuple[Program, Target, str], Kernel] = {}
        self.passed_over: set[Record] = set()
        self.warnings: dict[Program, list[WarningParts]] = {}
        self.program = self.program_for(
            Typing((_UNBOUND_TYPE,) * len(self.type_variables), recipe.leading)
        )
        self.warnings[self.program] += of_text

    @property
    def inputs(self) -> list[Tensor | Value]:
        """The tensors and scalars that a call takes."""
        return [
            each if isinstance(each, Tensor) else value_of(each, scalar=True)
            for each in self.program.signature.inputs
            if isinstance(each, Tensor | Var)
        ]

    def outline(self) -> Outline:
        """What the cache needs to know of the program."""
        return outline_of(self.program, self.type_variables)

    def text(self) -> str:
        """One definition that reads back to the same results."""
        recipe = self._recipe
        is_as_written = recipe == Recipe(recipe.origin, recipe.fast_math)
        if (
            is_as_written
            and isinstance(self.origin, CheckedDefinition)
            and self.origin.stands_alone
        ):
            return self.origin.text.rstrip() + "\n"
        return generic_text(
            lambda types, leading: self.program_for(
                Typing(types, leading if self.takes_any_rank else recipe.leading)
            ),
            self.type_variables,
            self.takes_any_rank,
        )

    def listing(self) -> str:
        """The definition as it was written, or else the formulas of the program."""
        if isinstance(self.origin, Program) or self._recipe.transforms:
            return format_program(self.program)
        fixed = {**self._recipe.sizes, **self._recipe.types}
        listed = ", ".join(f"{name} = {value}" for name, value in fixed.items())
        return (f"# with {listed}\n" if fixed else "") + self.origin.text

    def tensor_named(self, name: str) -> Tensor:
        """An input, an output, or a tensor in between."""
        tensors, owner = self.program.latest_tensors, self.program.signature.name
        found = [tensor for tensor in tensors if tensor.name == name]
        if len(found) == 1:
            return found[0]
        if found:
            raise refusal(f"{owner} has several tensors named {name}", "give each its own name")
        names = list(dict.fromkeys(tensor.name for tensor in tensors))
        hint = did_you_mean(str(name), names) or f"its tensors are {', '.join(names)}"
        raise refusal(f"{owner} has no tensor {name!r}", hint)

    def pickled_program(self) -> object:
        """What unpickles as the `origin` of a function that has no text."""
        assert isinstance(self.origin, Program)
        return PickledProgram(self.origin)

    def with_fixed(self, fixed: Mapping[str, Any]) -> Recipe:
        """The function's recipe, with these sizes and types fixed too."""
        signature, leading = self.program.signature, self._recipe.leading
        types, sizes = dict(self._recipe.types), dict(self._recipe.sizes)
        own = [*self.type_variables, *(size.name for size in signature.sizes)]
        if self.takes_any_rank and (
            word := next((w for w in _LEADING if w in fixed and w not in own), None)
        ):
            leading = _checked_leading(fixed[word])
            fixed = {name: value for name, value in fixed.items() if name != word}
            signature = self.program_for(
                Typing((_UNBOUND_TYPE,) * len(self.type_variables), leading)
            ).signature
        known = [*self.type_variables, *(size.name for size in signature.sizes)]
        for name, value in fixed.items():
            if name not in known:
                listed = f"it has {', '.join(known)}" if known else "it has none"
                problem = f"{signature.name} has no free size or type variable {name}"
                raise refusal(problem, did_you_mean(name, known) or listed)
            if name in self.type_variables:
                types[name] = dtype_named(value)
            else:
                sizes[name] = value
        recipe = replace(self._recipe, types=types, sizes=sizes, leading=leading)
        is_open = self.takes_any_rank and leading is None
        # To fix the size of a leading dimension is to say how many there are.
        if is_open and any(format_expr(size) in fixed for size in self._leading_sizes):
            return replace(recipe, leading=len(self._leading_sizes))
        return recipe

    def fixed_by(self, arguments: Arguments) -> dict[str, str | int]:
        """What `specialize` takes to leave only the program that these arguments select."""
        types, leading = self.typing_of(arguments)
        fixed: dict[str, str | int] = dict(zip(self.type_variables, types, strict=True))
        if self.takes_any_rank:
            fixed[ELLIPSIS] = len(self._leading_sizes) if leading is None else leading
        return fixed

    @property
    def _leading_sizes(self) -> tuple[Expr, ...]:
        """Those that `...` stands for in `program`."""
        assert not isinstance(self.origin, Program)
        name, trailing = next(iter(self.origin.trailing_ranks.items()))
        (tensor,) = (each for each in self.program.signature.inputs if each.name == name)
        assert isinstance(tensor, Tensor)
        return tensor.extents[: tensor.ndim - trailing]

    def program_for(self, typing: Typing) -> Program:
        """The program with these types for the free type variables."""
        if typing not in self._programs:
            with collected_warnings() as warnings:
                program = transformed(self._instantiate(typing), self._recipe.transforms)
            self.warnings[program] = warnings
            self._programs.setdefault(typing, program)
        return self._programs[typing]

    def _instantiate(self, typing: Typing) -> Program:
        if isinstance(self.origin, Program):
            return specialized(self.origin, self._recipe.sizes)
        types = {**self._recipe.types, **dict(zip(self.type_variables, typing.types, strict=True))}
        return self.origin.instantiate(types, self._recipe.sizes, typing.leading)

    def typing_of(self, arguments: Arguments) -> Typing:
        """The types that the arrays of a call give to the free type variables."""
        declared = {} if isinstance(self.origin, Program) else self.origin.parameter_types
        found: dict[str, tuple[str, str]] = {}
        for number, view in arguments.views.items():
            name = self.program.signature.parameters[number].name
            if (variable := declared.get(name, "")) in self.type_variables:
                first, dtype = found.setdefault(variable, (name, view.dtype))
                if dtype != view.dtype:
                    problem = f"{name} has the element type {view.dtype}, but {first} has {dtype}"
                    raise refusal(problem, f"both are declared as {variable}, so convert one")
        types = tuple(found[v][1] if v in found else _UNBOUND_TYPE for v in self.type_variables)
        return Typing(types, self._leading_of(arguments))

    def _leading_of(self, arguments: Arguments) -> int | None:
        """The first array that has `...` in its shape binds that."""
        if isinstance(self.origin, Program) or not self.takes_any_rank:
            return self._recipe.leading
        for number, view in arguments.views.items():
            name = self.program.signature.parameters[number].name
            if (trailing := self.origin.trailing_ranks.get(name)) is None:
                continue
            if len(view.shape) < trailing:
                problem = f"{name} must have rank {trailing} or more, but has the shape"
                raise refusal(f"{problem} {list(view.shape)}")
            return len(view.shape) - trailing
        return None

    def program_of(self, arguments: Arguments) -> Program:
        """The program with the types of a call."""
        return self.program_for(self.typing_of(arguments))

    def checked(self, arguments: Arguments) -> tuple[Program, Binding]:
        """The program that these arguments select, if they fit it."""
        program = self.program_of(arguments)
        return program, bind_checked(program, arguments)

    @cached_property
    def words(self) -> list[str]:
        """What tells a program that has no text from others."""
        return words_of(self.program)

    def schedule_for(self, arguments: Arguments, target: Target, tuned: Match | None) -> Schedule:
        """The schedule of the record if that applies to the call, or else the automatic one."""
        program, binding = self.checked(arguments)
        example = example_of(program, binding, target)
        if tuned is not None:
            record = tuned.record
            try:
                schedule, knobs = schedule_of(
                    record.choice, program, target, example, self._function
                )
                if tuned.is_exact:
                    require_settings(knobs)
                # The caller may take further steps on its schedule.
                selection = self._kernel(schedule.copy(), arguments, target).builds.select(
                    arguments
                )
                check_limits(
                    selection.build.plan, selection.values, example.limits or target.limits
                )
                return schedule
            except (ScheduleError, ArgumentError) as error:
                self.passed_over.add(record)
                # One for other shapes of the class is only a suggestion.
                if tuned.is_exact:
                    warn_of_stale(record, error)
        schedule, review = reviewed_schedule(program, target, example, self._function)
        for each in review.concerns():
            warn(each.message, each.span, "fn.plan(...) or texc plan shows more", each.topic)
        return schedule

    def plan_for(self, arguments: Arguments | None, target: Target) -> Plan:
        """Without arguments, the sizes have to be fixed."""
        if arguments is None:
            program, example = self.program, dense_example(self.program.signature)
        else:
            program, binding = self.checked(arguments)
            example = example_of(program, binding, target)
        return reviewed_schedule(program, target, example, self._function)[1].plan()

    def kernel_for(
        self,
        planned_for: Arguments,
        target: Target,
        tuned: Match | None,
        first: Arguments | None = None,
    ) -> Kernel:
        """One kernel serves all calls that get the same schedule. `first` picks its first build."""
        return self._kernel(
            self.schedule_for(planned_for, target, tuned), first or planned_for, target
        )

    def _kernel(self, schedule: Schedule, arguments: Arguments, target: Target) -> Kernel:
        program = self.program_of(arguments)
        key = program, target, schedule.script()
        if key not in self._kernels:
            scheduled = ScheduledProgram(schedule, program, {})
            variants = Variants(scheduled, target, self._recipe.fast_math)
            self._kernels[key] = Kernel(variants, target, arguments)
        return self._kernels[key]


def example_of(program: Program, binding: Binding, target: Target) -> Example:
    """What an automatic schedule may know of a call."""
    tensors = enumerate(program.signature.parameters)
    views = {each: binding.views[n] for n, each in tensors if isinstance(each, Tensor)}
    sizes = {var: value for var, value in binding.values.items() if type(value) is int}
    strides = {tensor: view.strides for tensor, view in views.items()}
    alignments = {tensor: view.alignment for tensor, view in views.items()}
    example = Example(sizes, strides, alignments)
    if binding.arguments.device.kind != target.kind.name:
        return example
    return on_partition(example, binding.arguments.partition, target)


def on_partition(example: Example, partition: Partition, target: Target) -> Example:
    """The example with the sizes of that part of a device."""
    limits = partition.limits_for(target)
    return replace(
        example,
        multiprocessors=partition.multiprocessors,
        limits=limits,
        memory_share=partition.memory_share,
    )


def _checked_leading(count: object) -> int:
    if isinstance(count, bool) or not isinstance(count, int) or not 0 <= count <= _MOST_LEADING:
        raise refusal(f"`...` cannot stand for {count!r} dimensions", f"give 0 to {_MOST_LEADING}")
    return count


def _chosen(source: SourceText) -> CheckedDefinition:
    text, file, name, imports = source
    definitions = read_definitions(text, file or NO_FILE, imports)
    where = file or "the text"
    if name is None and len(definitions) == 1:
        (name,) = definitions
    if name is not None and name in definitions:
        return definitions[name]
    if not definitions:
        raise refusal(f"{where} has no definition", "start one with `def name(...) -> output {`")
    hint = f"name one of {', '.join(definitions)}"
    if name is None:
        raise refusal(f"{where} has several definitions", hint)
    raise refusal(f"{where} has no definition {name}", did_you_mean(str(name), definitions) or hint)
