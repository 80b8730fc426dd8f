"""Runs a kernel on one of the back ends."""

import contextlib
import os
from dataclasses import dataclass
from unittest import mock

import tex
from fuzzing.host_gpu import gpu_on_host


def target_of(backend):
    return "cpu" if backend == "cpu" else "cuda"


def backend_active(backend):
    """A context in which `tex.cuda()` is the device that the back end stands for."""
    if backend == "sim":
        return mock.patch.dict(os.environ, TEX_SIMULATE="1")
    return gpu_on_host() if backend == "cuda-on-host" else contextlib.nullcontext()


def run_on(backend, what, *inputs, args=None, **options):
    """The outputs of a schedule, a function or loop IR on NumPy `inputs`, with their strides.

    A function gets the schedule that a call with these inputs would. `options` go to `build`.
    """
    with backend_active(backend):
        if isinstance(what, tex.Function) and args is None and not options:
            return what.build_for(*inputs, target=target_of(backend))(*inputs)
        return tex.build(what, args, target_of(backend), **options)(*inputs)


@dataclass(frozen=True)
class Runner:
    """What the fixtures `run` and `gpu_run` give. Calling it is `run_on` for its back end."""

    backend: str

    def __call__(self, what, *inputs, args=None, **options):
        return run_on(self.backend, what, *inputs, args=args, **options)

    @property
    def target(self):
        return target_of(self.backend)

    @property
    def on_gpu(self):
        return self.backend != "cpu"

    @property
    def device(self):
        return tex.device(self.target)

    def build(self, what, args=None, **options):
        return tex.build(what, args, self.target, **options)
