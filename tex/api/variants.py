"""The builds of one typed program: for each layout, index width and sharing of arrays."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from tex.api.lowering import Layouts, ScheduledProgram
from tex.ir.dtypes import Number
from tex.ir.evaluate import evaluate
from tex.ir.expr import Buffer, Var, constant_of
from tex.ir.function import LoopFunction, Signature
from tex.lowering.launch_plan import plan_launches
from tex.runtime.arguments import Binding, check_requirements, solve_strides
from tex.runtime.calls import PreparedCall
from tex.runtime.executable import Executable, index_bits_for
from tex.runtime.interface import Device
from tex.runtime.simulated import is_simulated
from tex.target import Target
from tex.tensor.program import Program
from tex.tensor.subscripts import check_subscripts_at


def check_sizes(program: Program, binding: Binding) -> dict[Var, int]:
    """The sizes of a call, if the program is defined for them."""
    check_requirements(program.signature.requirements, binding.values)
    sizes = {var: value for var, value in binding.values.items() if type(value) is int}
    check_subscripts_at(program, sizes)
    return sizes


class Variant:
    """The program lowered for one layout of its arguments."""

    def __init__(self, function: LoopFunction, target: Target, fast_math: bool) -> None:
        self.function = function
        self._plan = plan_launches(function, target)
        self._target = target
        self._fast_math = fast_math
        self._executables: dict[tuple[int, frozenset[Buffer]], Executable] = {}

    def executable(
        self, values: Mapping[Var, Number] | None = None, aliased: frozenset[Buffer] = frozenset()
    ) -> Executable:
        """The code whose indices are wide enough at `values`; without them, at small sizes."""
        bound = self._plan.index_bound
        largest = (constant_of(bound) or 0) if values is None else int(evaluate(bound, values))
        key = bits, _ = index_bits_for(self._target, largest), aliased
        if key not in self._executables:
            executable = Executable(self._plan, self._target, bits, aliased, self._fast_math)
            if not is_simulated(self._target):
                executable.compile()
            self._executables[key] = executable
        return self._executables[key]


class Variants:
    """Lowers and compiles on demand. Loop IR that is given as such has only one layout."""

    def __init__(
        self, origin: ScheduledProgram | LoopFunction, target: Target, fast_math: bool
    ) -> None:
        self._origin = origin
        self._target = target
        self._fast_math = fast_math
        self._variants: dict[Layouts, Variant] = {}

    @property
    def signature(self) -> Signature:
        return self._origin.signature

    def executable(self, binding: Binding | None = None) -> Executable:
        """The code for these arguments; without any, for dense and aligned ones."""
        if binding is None:
            return self._variant(None).executable()
        variant, values = self._checked(binding)
        return variant.executable(values)

    def prepare(self, binding: Binding, device: Device) -> PreparedCall:
        """Finishes the checks, and gets the call ready to run on `device`."""
        variant, values = self._checked(binding)
        compile_for = partial(variant.executable, values)
        return PreparedCall(variant.function, binding, values, device, compile_for)

    def _checked(self, binding: Binding) -> tuple[Variant, dict[Var, Number]]:
        if isinstance(self._origin, ScheduledProgram):
            check_sizes(self._origin.program, binding)
        variant = self._variant(binding)
        values = solve_strides(variant.function.signature, binding)
        check_requirements(variant.function.signature.requirements, values)
        return variant, values

    def _variant(self, binding: Binding | None) -> Variant:
        origin = self._origin
        views = binding.views if binding else {}
        layouts = () if isinstance(origin, LoopFunction) else origin.layouts(views)
        if layouts not in self._variants:
            if isinstance(origin, ScheduledProgram):
                origin = origin.lower(layouts, self._target)
            self._variants[layouts] = Variant(origin, self._target, self._fast_math)
        return self._variants[layouts]
