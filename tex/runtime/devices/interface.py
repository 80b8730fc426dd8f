"""What every device offers."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tex.errors import DeviceError, caller_span
from tex.ir.plan import TensorMap
from tex.runtime.compilers.executable import Executable
from tex.runtime.devices.classic_members import ClassicMembers
from tex.runtime.devices.faults import FaultWord
from tex.target import Limits, Target

# A stream is the driver's handle as a number.
DEFAULT_STREAM = 0


class Memory:
    """Bytes on a device, at a multiple of 16. They stay valid while this object lives."""

    __slots__ = ("__weakref__", "address", "owner")

    def __init__(self, address: int, owner: object = None) -> None:
        self.address = address
        self.owner = owner


class Command(NamedTuple):
    """One launch. `arguments` is the host address of an array of pointers to its arguments."""

    entry: Any
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int
    arguments: int
    cluster_blocks: int = 1


class Partition(NamedTuple):
    """What the launches on one stream may use: a whole device, or the part of a green context."""

    multiprocessors: int
    shared_bytes: int = sys.maxsize
    cluster_blocks: int = sys.maxsize
    is_whole: bool = True
    # The peak rate of the device's memory over its number of multiprocessors, in bytes a second.
    memory_share: float | None = None

    def limits_for(self, target: Target) -> Limits:
        """Those of an architecture, where this partition's are no lower."""
        limits = target.limits
        return replace(
            limits,
            shared_bytes=min(limits.shared_bytes, self.shared_bytes),
            cluster_blocks=min(limits.cluster_blocks, self.cluster_blocks),
        )


class ClusterTooLargeError(DeviceError):
    """No kernel of the call has started, and the device now tells of a lower limit."""


class MapLayout(NamedTuple):
    """A tensor map for one set of sizes. The first dimension has no stride.

    One that `is_empty` has extents of 1, and must not touch its buffer.
    """

    described: TensorMap
    offset_bytes: int
    extents: tuple[int, ...]
    stride_bytes: tuple[int, ...]
    is_empty: bool


@dataclass(frozen=True)
class MemorySystem:
    """What a GPU says of its memory, and of the L2 cache before it."""

    clock_hz: int
    bus_bits: int
    cache_bytes: int

    @property
    def bytes_per_second(self) -> float:
        """The peak rate: the bus moves its width on both edges of the clock."""
        return 2 * self.clock_hz * self.bus_bits / 8


class Device(ClassicMembers, ABC):
    """A place where arrays live and kernels run. There is one object for each."""

    def __init__(self, kind: str, index: int) -> None:
        self.kind = kind
        self.index = index
        # Until this is set, all streams have one partition, and it has never changed.
        self.partitions_differ = False

    def __repr__(self) -> str:
        return f"{self.kind}({self.index})"

    @property
    @abstractmethod
    def exist(self) -> bool:
        """Whether this machine has the device."""

    @property
    @abstractmethod
    def target(self) -> Target:
        """What to build for, to run here."""

    @property
    @abstractmethod
    def multiprocessors(self) -> int:
        """How many blocks or threads work side by side."""

    @property
    @abstractmethod
    def memory_bytes(self) -> int:
        """All of its memory, whether free or not."""

    def partition(self, stream: int) -> Partition:
        """That of the launches which the calling thread starts on `stream`."""
        return Partition(self.multiprocessors)

    @property
    def model(self) -> str:
        """Devices of one model take the same time for the same code."""
        return str(self.target)

    @property
    def memory_system(self) -> MemorySystem | None:
        """None where the device does not say."""
        return None

    @abstractmethod
    def sync(self) -> None:
        """Waits for all work on the device, and raises a fault that it recorded."""

    def order(self, later: int, earlier: int) -> None:
        """Makes further work on the stream `later` wait for what `earlier` has been given."""
        return

    def finish(self, stream: int) -> None:
        """Waits for the work on one stream, and raises a fault that the device recorded."""
        self.sync()

    def is_capturing(self, stream: int) -> bool:
        """Whether work on `stream` goes into a CUDA graph."""
        return False

    @abstractmethod
    def allocate(self, size: int, stream: int = DEFAULT_STREAM) -> Memory:
        """`size` bytes, for work on `stream`."""

    @abstractmethod
    def upload(self, address: int, host_address: int, size: int) -> None:
        """Copies bytes from the host, in order with the default stream."""

    @abstractmethod
    def download(self, host_address: int, address: int, size: int) -> None:
        """Copies bytes to the host once the default stream has finished."""

    @abstractmethod
    def copy(self, address: int, source: int, size: int, stream: int = DEFAULT_STREAM) -> None:
        """Copies bytes within the device."""

    @abstractmethod
    def load(self, executable: Executable) -> Sequence[Any]:
        """The entry of each of the plan's launches."""

    @abstractmethod
    def fault_word(self) -> FaultWord:
        """Where the launches of one call record a fault."""

    @abstractmethod
    def bind(self, commands: Sequence[Command], faults: FaultWord) -> Callable[[int], None]:
        """A function that starts `commands` in order on a stream, with all else done ahead."""

    def map_encoder(self, layout: MapLayout, target: int) -> Callable[[int], None]:
        """A function that takes the address of a map's buffer, and writes the map to `target`."""
        raise DeviceError(f"{self} has no tensor maps", caller_span(), "use a GPU from sm_90")

    @abstractmethod
    def seconds_of(self, work: Callable[[], None], stream: int) -> float:
        """How long the device takes for what `work` starts on `stream`."""
