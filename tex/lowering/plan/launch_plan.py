"""Cuts a lowered function into kernels, and the host steps that start them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tex.arith.analyzer import Analyzer
from tex.errors import Finding, SourceError, Span
from tex.ir import dtypes
from tex.ir.dtypes import INDEX
from tex.ir.evaluate import is_evaluable
from tex.ir.expr import (
    BLOCK_INDICES,
    HARDWARE_INDICES,
    ONE,
    THREAD_INDICES,
    ZERO,
    Address,
    Buffer,
    Call,
    Expr,
    Load,
    Op,
    Text,
    Var,
    apply,
    ceil_div,
    constant_of,
)
from tex.ir.function import LoopFunction
from tex.ir.plan import (
    FAULT_WORD,
    FIRST_FAULT,
    IMPORT_KEY,
    RESIDENT_BLOCKS_KEY,
    Dimensions,
    HostBranch,
    HostLoop,
    Launch,
    LaunchPlan,
    Reciprocal,
    Step,
    TensorMap,
    byte_count,
    launches_in,
    needs_heap,
)
from tex.ir.printer import format_expr
from tex.ir.stmt import (
    Allocate,
    Attribute,
    Body,
    For,
    If,
    Let,
    Produce,
    Stmt,
    ThreadExtent,
)
from tex.ir.visit import (
    calls_in,
    expressions_of,
    loads_in,
    map_own_expressions,
    map_statements,
    rewrite,
    substitute,
    walk,
    written_buffers,
)
from tex.lowering.plan.cluster_checks import cluster_shape
from tex.lowering.plan.index_width import index_bounds
from tex.lowering.plan.launch_checks import (
    check_for_target,
    check_is_one_kernel,
    check_transfer,
    starts_kernels,
)
from tex.target import VECTOR_BYTES, Target

_WORKSPACE_ALIGNMENT = 256
_STATIC_SHARED_BYTES = 48 * 1024


def plan_launches(function: LoopFunction, target: Target) -> LaunchPlan:
    """The plan of a flat function. On `cpu` each root stage is one C function."""
    check_for_target(function.body, target)
    planner = _Planner(function, target)
    steps = planner.steps(function.body, _Host(), function.signature.name)
    offsets, size = _pack_workspaces(planner.workspaces, steps)
    bound, limits = index_bounds(function)
    bound = bound if target.has_threads else ZERO
    limits = (*function.signature.index_limits, *limits)
    imports = {
        stmt.value.text: stmt.origin
        for stmt in walk(function.body)
        if isinstance(stmt, Attribute) and stmt.key == IMPORT_KEY and isinstance(stmt.value, Text)
    }
    faults = tuple(planner.faults)
    return LaunchPlan(function.signature, steps, offsets, size, bound, faults, imports, limits)


@dataclass
class _Host:
    """What the host has bound at one place.

    `indices` are the lets that it computes itself. It leaves those on `data` to the kernels,
    so that they round as the device does.
    """

    indices: dict[Var, Expr] = field(default_factory=dict)
    data: list[Let] = field(default_factory=list)
    unknown: set[Var] = field(default_factory=lambda: set(HARDWARE_INDICES.values()))

    def copy(self) -> _Host:
        return _Host(dict(self.indices), list(self.data), set(self.unknown))

    def value_of(self, expr: Expr) -> Expr | None:
        """`expr` as a host expression, if it is one."""
        if not expr.pure or not self.unknown.isdisjoint(expr.variables):
            return None
        if any(dtypes.is_float(var.dtype) for var in expr.variables) or not is_evaluable(expr):
            return None
        return substitute(expr, self.indices)

    def needed(self, expr: Expr, what: str, origin: Span | None) -> Expr:
        value = self.value_of(expr)
        if value is None:
            raise SourceError(
                f"{what} is not known before the launch",
                origin,
                "use only integer arithmetic on sizes and constants here; where data decides, "
                "take the most that can be needed and test inside the kernel",
            )
        return value

    def learn(self, let: Let, types: tuple[str, ...] = (INDEX,)) -> bool:
        """Notes a let, and says whether the host can compute it."""
        value = self.value_of(let.value) if let.var.dtype in types else None
        if value is None:
            self.unknown.add(let.var)
        else:
            self.unknown.discard(let.var)
            self.indices[let.var] = value
        return value is not None


class _Planner:
    def __init__(self, function: LoopFunction, target: Target) -> None:
        self.target = target
        self.has_threads = target.has_threads
        self.workspaces: dict[Buffer, Expr] = {}
        self.faults: dict[Finding, int] = {}
        self._host_loops: set[Var] = set()
        self.positions = {each: n for n, each in enumerate(function.signature.parameters)}

    def steps(self, body: Body, host: _Host, stage: str) -> tuple[Step, ...]:
        host = host.copy()
        steps: list[Step] = []
        for position, stmt in enumerate(body):
            match stmt:
                case Attribute():
                    pass
                case Let(_, value) if value.pure:
                    if not host.learn(stmt):
                        host.data.append(stmt)
                case Allocate(buffer) if buffer.scope == "global" or not self.has_threads:
                    self.add_workspace(stmt, host)
                case Let() | Allocate() | ThreadExtent():
                    steps.append(_KernelPlanner(self, host).launch(stage, body[position:]))
                    break
                case Produce(name, inner) if starts_kernels(stmt):
                    steps += self.steps(inner, host, name)
                case For(var, start, extent, inner) if starts_kernels(stmt):
                    what = "the range of a loop around a kernel"
                    first, count = (host.needed(e, what, stmt.origin) for e in (start, extent))
                    self._host_loops.add(var)
                    steps.append(HostLoop(var, first, count, self.steps(inner, host, stage)))
                case If(condition, inner, otherwise) if starts_kernels(stmt):
                    holds = host.needed(condition, "a condition around a kernel", stmt.origin)
                    steps.append(HostBranch(holds, self.steps(inner, host, stage)))
                    steps.append(
                        HostBranch(apply("not", holds), self.steps(otherwise, host, stage))
                    )
                case Produce(name, inner):
                    steps.append(_KernelPlanner(self, host).launch(name, inner))
                case _:
                    steps.append(_KernelPlanner(self, host).launch(stage, (stmt,)))
        return tuple(steps)

    def add_workspace(self, stmt: Allocate, host: _Host) -> None:
        buffer = stmt.buffer
        size = host.needed(byte_count(buffer), f"the size of {buffer.name}", stmt.origin)
        if not self._host_loops.isdisjoint(size.variables):
            hint = "allocate the most that any round needs"
            raise SourceError(f"the size of {buffer.name} changes in a loop", stmt.origin, hint)
        self.workspaces[buffer] = _rounded_up(size, _WORKSPACE_ALIGNMENT)


class _KernelPlanner:
    """Finds what one kernel needs from the host."""

    def __init__(self, planner: _Planner, host: _Host) -> None:
        self._planner = planner
        self._outside = host
        self._host = host.copy()
        self._extents: dict[Var, ThreadExtent] = {}
        self._shared: dict[Buffer, Expr] = {}
        self._reciprocals: dict[Expr, Reciprocal] = {}
        self._maps: dict[Expr, TensorMap] = {}

    def launch(self, stage: str, body: Body) -> Launch:
        check_is_one_kernel(body)
        for let in reversed(self._outside.data):
            if let.var in _free_variables(body):
                body = (let, *body)
        self._host.unknown |= {stmt.var for stmt in walk(body) if isinstance(stmt, For)}
        written, body = body, map_statements(body, self._prepared)
        grid = self._dimensions(BLOCK_INDICES)
        used = sorted(_free_variables(body), key=lambda var: (var.name, var.serial))
        own = {var for each in self._reciprocals.values() for var in (each.multiplier, each.shift)}
        own.update(each.var for each in self._maps.values())
        scalars = {var: self._outside.indices.get(var, var) for var in used if var not in own}
        offsets, shared_bytes = self._carve_shared(scalars)
        buffers = self._buffers(body)
        return Launch(
            stage,
            body,
            buffers,
            frozenset((written_buffers(written) | {FAULT_WORD}).intersection(buffers)),
            scalars,
            tuple(self._reciprocals.values()),
            grid,
            self._dimensions(THREAD_INDICES),
            shared_bytes,
            offsets,
            cluster_shape(written, grid, self._planner.target),
            self._maps_with_uses(body),
            _resident_blocks(written),
        )

    def _prepared(self, stmt: Stmt) -> Iterable[Stmt]:
        match stmt:
            case Attribute():
                return ()
            case ThreadExtent():
                self._add_extent(stmt)
                return ()
            case Allocate(buffer) if self._planner.has_threads and buffer.scope == "global":
                self._planner.add_workspace(stmt, self._host)
                return ()
            case Allocate(buffer) if self._planner.has_threads and buffer.scope == "shared":
                size = self._host.needed(
                    byte_count(buffer), f"the size of {buffer.name}", stmt.origin
                )
                self._shared[buffer] = _rounded_up(size, VECTOR_BYTES)
            case Let(_, Call("tensor_map")):
                self._add_map(stmt)
                return ()
            case Let():
                # A test that has been given a name can be part of a divisor.
                self._host.learn(stmt, (INDEX, dtypes.BOOL))
        check_transfer(stmt, self._maps)

        def change(expr: Expr) -> Expr:
            return rewrite(expr, lambda node: self._with_host_help(node, stmt.origin))

        return (map_own_expressions(stmt, change),)

    def _add_map(self, let: Let) -> None:
        place, *numbers = let.value.args
        assert isinstance(place, Address)
        what = f"the layout of {let.var.name}"
        offset, swizzle, *rest = (
            self._host.needed(each, what, let.origin) for each in (*place.args, *numbers)
        )
        width, *box = (constant_of(each) or 0 for each in (swizzle, *rest[2::3]))
        extents, strides = tuple(rest[0::3]), tuple(rest[1::3])
        described = TensorMap(let.var, place.buffer, offset, width, extents, strides, tuple(box))
        self._maps[let.var] = described

    def _maps_with_uses(self, body: Body) -> tuple[TensorMap, ...]:
        calls = calls_in(body) if self._maps else []
        loaded, stored = (
            {call.args[1] for call in calls if call.name == name}
            for name in ("tma_load", "tma_store")
        )
        return tuple(
            replace(each, is_loaded=var in loaded, is_stored=var in stored)
            for var, each in self._maps.items()
        )

    def _add_extent(self, stmt: ThreadExtent) -> None:
        name = stmt.var.name
        extent = self._host.needed(stmt.extent, f"the extent of {name}", stmt.origin)
        first = self._extents.setdefault(stmt.var, replace(stmt, extent=extent))
        if first.extent is not extent and Analyzer().simplify(first.extent - extent) is not ZERO:
            raise SourceError(
                f"{name} has two extents in one kernel, "
                f"{format_expr(first.extent)} and {format_expr(extent)}",
                stmt.origin,
                "give each kernel a block of its own, as with ib.new_scope()",
                [("the other one is here", first.origin)],
            )

    def _with_host_help(self, node: Expr, origin: Span | None) -> Expr:
        match node:
            case Call("fault", (Text() as message,)):
                faults = self._planner.faults
                finding = Finding("out-of-bounds", message.text, message.span or origin)
                number = faults.setdefault(finding, len(faults))
                word = Load(FAULT_WORD, (ZERO,))
                return Call("record_fault", (word, FIRST_FAULT + number), node.dtype)
            case Op("fastdiv", (dividend, divisor)) if self._planner.has_threads:
                value = self._host.needed(divisor, "the divisor of a fastdiv", origin)
                if constant_of(value) is not None:
                    return apply("fastdiv", dividend, value)
                stem = divisor.name if isinstance(divisor, Var) else "divisor"
                new = Reciprocal(value, Var(f"{stem}.multiplier"), Var(f"{stem}.shift"))
                found = self._reciprocals.setdefault(value, new)
                return Call("reciprocal_divide", (dividend, found.multiplier, found.shift), INDEX)
        return node

    def _dimensions(self, indices: Sequence[Var]) -> Dimensions:
        x, y, z = (self._extents[var].extent if var in self._extents else ONE for var in indices)
        return x, y, z

    def _carve_shared(self, scalars: dict[Var, Expr]) -> tuple[dict[Buffer, Expr], Expr]:
        """Offsets in dynamic shared memory, and its size. Those that vary join `scalars`."""
        offsets: dict[Buffer, Expr] = {}
        end: Expr = ZERO
        alignments = {b: b.alignment if b.alignment > VECTOR_BYTES else 1 for b in self._shared}
        # The most aligned come first, which leaves the fewest gaps.
        for buffer in sorted(self._shared, key=lambda buffer: -alignments[buffer]):
            offsets[buffer] = end = _rounded_up(end, alignments[buffer])
            if constant_of(end) is None:
                offsets[buffer] = offset = Var(f"{buffer.name}.offset")
                scalars[offset] = end
            end += self._shared[buffer]
        # The compiler lays static buffers out in an order of its own, with any gaps.
        total = constant_of(end + sum(alignment - 1 for alignment in alignments.values()))
        return ({}, ZERO) if total is not None and total <= _STATIC_SHARED_BYTES else (offsets, end)

    def _buffers(self, body: Body) -> tuple[Buffer, ...]:
        statements = list(walk(body))
        own = {stmt.buffer for stmt in statements if isinstance(stmt, Allocate)}
        loads = loads_in(expr for stmt in statements for expr in expressions_of(stmt))
        used = dict.fromkeys(load.buffer for load in loads if load.buffer not in own)
        used |= dict.fromkeys(each.buffer for each in self._maps.values())
        if not self._planner.has_threads and any(map(needs_heap, own)):
            used[FAULT_WORD] = None
        positions = self._planner.positions
        return tuple(sorted(used, key=lambda buffer: positions.get(buffer, len(positions))))


def _resident_blocks(kernel: Body) -> int:
    asked = (e for e in walk(kernel) if isinstance(e, Attribute) and e.key == RESIDENT_BLOCKS_KEY)
    return max([0, *(int(constant_of(each.value) or 0) for each in asked)])


def _free_variables(body: Body) -> set[Var]:
    used: set[Var] = set()
    bound = set(HARDWARE_INDICES.values())
    for stmt in walk(body):
        if isinstance(stmt, Let | For):
            bound.add(stmt.var)
        used.update(*(expr.variables for expr in expressions_of(stmt)))
    return used - bound


def _rounded_up(size: Expr, multiple: int) -> Expr:
    return ceil_div(apply("max", size, 0), multiple) * multiple


def _pack_workspaces(
    sizes: Mapping[Buffer, Expr], steps: Sequence[Step]
) -> tuple[dict[Buffer, Expr], Expr]:
    """Offsets and the total size. A temporary takes the place of a dead one of its size."""
    uses = [
        dict.fromkeys(b for launch in launches_in((step,)) for b in launch.buffers if b in sizes)
        for step in steps
    ]
    last_use = {buffer: moment for moment, used in enumerate(uses) for buffer in used}
    offsets: dict[Buffer, Expr] = {}
    vacant: dict[Expr, list[Expr]] = {}
    end: Expr = ZERO
    for moment, used in enumerate(uses):
        for buffer in used:
            if buffer in offsets:
                continue
            if vacant.get(sizes[buffer]):
                offsets[buffer] = vacant[sizes[buffer]].pop()
            else:
                offsets[buffer], end = end, end + sizes[buffer]
        for buffer in used:
            if last_use[buffer] == moment:
                vacant.setdefault(sizes[buffer], []).append(offsets[buffer])
    return offsets, end
