"""What a kernel is built for, and what that device allows."""

from __future__ import annotations

import platform
import re
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from tex.errors import refusal
from tex.left_out import BACK_ENDS, REMOTE
from tex.namespaces import classic_names

__all__ = ["Target"]

__path__: list[str] = []
__getattr__ = classic_names(__name__)

DEFAULT_ARCH = "sm_90a"
WARP_SIZE = 32
VECTOR_BYTES = 16
# Every GPU that has clusters runs those of this size.
PORTABLE_CLUSTER_BLOCKS = 8

KINDS = {"sim": "sim", "cuda": "cuda", "nvptx": "cuda"}
KINDS |= dict.fromkeys(("cpu", "c", "llvm", "stackvm"), "cpu")
_OTHER_BACK_ENDS = ("opencl", "vulkan", "metal", "rocm", "hexagon", "webgpu", "sdaccel", "aocl")
# Classic scripts describe their machine with these. tex asks the one that it runs on.
_WITHOUT_EFFECT = re.compile(
    "mcpu|mattr|mtriple|target|model|libs|keys|device|num-cores|opt-level|system-lib|runtime"
    "|fast-math.*|max_(num_threads|threads_per_block|shared_memory_per_block)|thread_warp_size"
    "|registers_per_block|l2_cache_size_bytes"
)
_entered: ContextVar[tuple[Target, ...]] = ContextVar("targets", default=())
# From this compute capability on, one atomic instruction can add four floats.
VECTOR_ATOMICS_CAPABILITY = 90

# Shared memory that one block may ask for, in KiB, by compute capability.
_SHARED_KIB = {75: 64, 80: 163, 87: 163, 90: 227, 100: 227, 103: 227, 110: 227}
_OTHER_SHARED_KIB = 99


class _CpuName(str):
    """Equals "llvm" too, which is what classic scripts test for."""

    def __eq__(self, other: object) -> bool:
        return other in ("cpu", "llvm")

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


@dataclass(frozen=True)
class TargetKind:
    """`name` is "cuda", "cpu" or "sim"."""

    name: str


@dataclass(frozen=True)
class Limits:
    """The most that one GPU launch may ask for."""

    shared_bytes: int
    cluster_blocks: int
    threads: int = 1024
    block: tuple[int, int, int] = (1024, 1024, 64)
    grid: tuple[int, int, int] = (2**31 - 1, 65535, 65535)
    local_bytes: int = 512 * 1024


@dataclass(frozen=True, init=False)
class Target:
    """A target such as "cuda", "cuda -arch=sm_80", "cpu" or "sim".

    `arch` is None until it is given or taken from the present device. `host` is kept for
    classic TVM scripts; the host side of a call is always tex's own runtime. In a `with` block
    it is the `current` target.
    """

    kind: TargetKind
    arch: str | None
    host: Target | None
    attrs: Mapping[str, str] = field(compare=False, repr=False)

    def __init__(
        self, target: str | Target | Mapping[str, Any], host: str | Target | None = None
    ) -> None:
        if isinstance(target, Target):
            kind, attrs, host = target.kind, target.attrs, host or target.host
        else:
            kind, attrs = _read(_as_text(target) if isinstance(target, Mapping) else target)
        object.__setattr__(self, "kind", kind)
        object.__setattr__(self, "arch", attrs.get("arch"))
        object.__setattr__(self, "host", None if host is None else Target(host))
        object.__setattr__(self, "attrs", attrs)

    def __enter__(self) -> Target:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *failure: object) -> None:
        _entered.set(_entered.get()[:-1])

    @staticmethod
    def current(allow_none: bool = True) -> Target | None:
        """The target of the innermost `with` block."""
        if not _entered.get() and not allow_none:
            raise refusal("there is no current target", 'write `with tex.target.Target("cuda"):`')
        return _entered.get()[-1] if _entered.get() else None

    @property
    def keys(self) -> list[str]:
        """The families that it belongs to, as in classic TVM."""
        return ["cuda", "gpu"] if self.has_threads else ["cpu"]

    @property
    def max_num_threads(self) -> int:
        """The most threads in a block."""
        return self.limits.threads

    @property
    def thread_warp_size(self) -> int:
        """The threads in a warp; 1 on a CPU."""
        return WARP_SIZE if self.has_threads else 1

    @property
    def libs(self) -> list[str]:
        """The libraries that `-libs=` names, which tex does not use."""
        return self.attrs["libs"].split(",") if "libs" in self.attrs else []

    @property
    def mcpu(self) -> str:
        """What `-mcpu=` names. tex builds for the present processor."""
        return self.attrs.get("mcpu", "")

    @property
    def model(self) -> str:
        """What `-model=` names."""
        return self.attrs.get("model", "unknown")

    def __str__(self) -> str:
        return self.kind.name + (f" -arch={self.arch}" if self.arch else "")

    @property
    def has_threads(self) -> bool:
        """Whether loops can be bound to blocks and threads."""
        return self.kind.name != "cpu"

    @property
    def capability(self) -> int:
        """The compute capability as one number: 90 for `sm_90a`."""
        return int((self.arch or DEFAULT_ARCH).removeprefix("sm_").rstrip("af"))

    @property
    def limits(self) -> Limits:
        """What one launch may ask for."""
        return Limits(
            shared_bytes=_SHARED_KIB.get(self.capability, _OTHER_SHARED_KIB) * 1024,
            cluster_blocks=16 if self.capability == 90 else 8 if self.capability > 90 else 1,
        )


def _as_text(config: Mapping[str, Any]) -> str:
    options = {k: ",".join(v) if isinstance(v, list) else v for k, v in config.items()}
    named = (f"-{key}={value}" for key, value in options.items() if key not in ("kind", "host"))
    return " ".join([str(config.get("kind")), *named])


def _read(text: object) -> tuple[TargetKind, dict[str, str]]:
    name, *options = (text.split() or [""]) if isinstance(text, str) else [repr(text)]
    # TVM has a tag for each of NVIDIA's products.
    name = "cuda" if name.startswith("nvidia/") else name
    if name not in KINDS:
        why = f": tex leaves out {BACK_ENDS.title} on purpose" * (name in _OTHER_BACK_ENDS)
        raise refusal(f"unknown target {text!r}{why}", 'use "cuda", "cpu" or "sim"')
    kind, attrs = KINDS[name], {}
    for option in options:
        key, _, value = option.lstrip("-").partition("=")
        is_arch = key == "arch" and kind != "cpu" and re.fullmatch(r"sm_\d{2,3}[af]?", value)
        if not option.startswith("-") or not (is_arch or _WITHOUT_EFFECT.fullmatch(key)):
            hint = 'a GPU is named as in "cuda -arch=sm_90a"'
            raise refusal(f"the target {name} has no option {option!r}", hint)
        if kind == "cpu" and key in ("mtriple", "target") and platform.machine() not in value:
            why = f"{option} names another processor: tex leaves out {REMOTE.title} on purpose"
            raise refusal(why, REMOTE.instead)
        attrs[key] = value
    return TargetKind(_CpuName(kind) if name == "llvm" else kind), attrs
