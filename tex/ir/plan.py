"""The launch plan: what the host does for one call, and the kernels that it starts.

A host expression is one over sizes, strides, scalar arguments and the variables of host loops.
A plan does not depend on the width of indices: the same one serves 32-bit and 64-bit code.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from tex.errors import Finding, Span
from tex.ir import dtypes
from tex.ir.expr import ONE, ZERO, Buffer, Expr, Var, constant_of
from tex.ir.function import Requirement, Signature
from tex.ir.stmt import Body

# A kernel reports its plan's fault number `n` by storing `FIRST_FAULT + n` in this word.
FAULT_WORD = Buffer("fault", "int32", (ONE,))
FIRST_FAULT = Var("first_fault")
OUT_OF_MEMORY = -1
# The attribute whose value is C or CUDA text to compile with the kernels.
IMPORT_KEY = "pragma_import_c"
RESIDENT_BLOCKS_KEY = "pragma_resident_blocks"
# The pointer in such text through which `tir.call_packed` reaches Python.
CALLBACK_SYMBOL = "tex_callback"

_LARGEST_STACK_BYTES = 16 * 1024

Dimensions = tuple[Expr, Expr, Expr]


@dataclass(frozen=True)
class Reciprocal:
    """Two kernel parameters that stand for a division by the host expression `divisor`."""

    divisor: Expr
    multiplier: Var
    shift: Var


@dataclass(frozen=True)
class TensorMap:
    """The kernel parameter `var`, which describes a tensor to `tma_load` and `tma_store`.

    The tensor starts `offset` elements into `buffer`. Its dimensions are listed fastest first,
    and `offset`, `extents` and `strides` are host expressions, in elements.
    """

    var: Var
    buffer: Buffer
    offset: Expr
    swizzle: int
    extents: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    box: tuple[int, ...]
    is_loaded: bool = False
    is_stored: bool = False


@dataclass(frozen=True, eq=False)
class Launch:
    """One GPU kernel, or one C function, with the host expressions that start it.

    `body` is loop IR with two more intrinsics. `reciprocal_divide(x, multiplier, shift)` stands
    for a `fastdiv`, and `record_fault(word, number)` for a `fault`. `shared_offsets` places
    buffers in the `shared_bytes` of dynamic shared memory; other shared buffers are static.
    `tensor_maps` stand for the lets of `tensor_map`, and their buffers are among `buffers`.
    Unless it is 0, the compiler divides a multiprocessor's registers among `resident_blocks`.
    """

    stage: str
    body: Body
    buffers: tuple[Buffer, ...]
    written: frozenset[Buffer]
    scalars: Mapping[Var, Expr]
    reciprocals: tuple[Reciprocal, ...] = ()
    grid: Dimensions = (ONE, ONE, ONE)
    block: Dimensions = (ONE, ONE, ONE)
    shared_bytes: Expr = ZERO
    shared_offsets: Mapping[Buffer, Expr] = field(default_factory=dict)
    cluster: tuple[int, ...] = (1, 1, 1)
    tensor_maps: tuple[TensorMap, ...] = ()
    resident_blocks: int = 0

    @property
    def parameters(self) -> tuple[Buffer | Var, ...]:
        """In the order in which the kernel takes them."""
        pairs = ((each.multiplier, each.shift) for each in self.reciprocals)
        maps = (each.var for each in self.tensor_maps)
        return (*self.buffers, *self.scalars, *(var for pair in pairs for var in pair), *maps)


@dataclass(frozen=True, eq=False)
class HostLoop:
    """Repeats `steps` for `extent` values of `var`."""

    var: Var
    start: Expr
    extent: Expr
    steps: tuple[Step, ...]


@dataclass(frozen=True, eq=False)
class HostBranch:
    """Takes `steps` only if `condition` holds."""

    condition: Expr
    steps: tuple[Step, ...]


Step = Launch | HostLoop | HostBranch


@dataclass(frozen=True, eq=False)
class LaunchPlan:
    """`workspaces` gives each temporary's offset in one allocation of `workspace_bytes`.

    No index that a kernel computes is above `index_bound` or below `-index_bound - 1`. A call
    has to meet the `index_limits`, which keep exact integers within 64 bits.
    """

    signature: Signature
    steps: tuple[Step, ...]
    workspaces: Mapping[Buffer, Expr]
    workspace_bytes: Expr
    index_bound: Expr
    faults: tuple[Finding, ...] = ()
    # Source text of the user's, and where each was given.
    imports: Mapping[str, Span | None] = field(default_factory=dict)
    index_limits: tuple[Requirement, ...] = ()

    @cached_property
    def launches(self) -> tuple[Launch, ...]:
        """Every kernel once, in the order of the text."""
        return tuple(launches_in(self.steps))


def launches_in(steps: tuple[Step, ...]) -> Iterator[Launch]:
    """The launches among `steps`, also those inside loops and branches."""
    for step in steps:
        yield from (step,) if isinstance(step, Launch) else launches_in(step.steps)


def reciprocal_of(divisor: int, bits: int) -> tuple[int, int]:
    """The unsigned multiplier and the shift that divide by `divisor`.

    `(2 * x * multiplier >> bits) >> shift` is `x // divisor` for `0 <= x < 2 ** (bits - 1)`.
    A divisor that is not positive belongs to code that the call never reaches.
    """
    divisor = max(divisor, 1)
    shift = (divisor - 1).bit_length()
    return -(-(1 << (bits - 1 + shift)) // divisor), shift


def byte_count(buffer: Buffer) -> Expr:
    """The size of an allocation."""
    return buffer.element_count * dtypes.size_in_bytes(buffer.dtype)


def needs_heap(buffer: Buffer) -> bool:
    """Whether an allocation inside a C function could be too large for the stack."""
    size = constant_of(byte_count(buffer))
    return size is None or size > _LARGEST_STACK_BYTES
