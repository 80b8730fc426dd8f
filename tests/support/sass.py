"""The machine code of a kernel, read without a GPU."""

import functools
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest


def _nvdisasm():
    from_wheel = (
        file for folder in sys.path for file in Path(folder).glob("nvidia/*/bin/nvdisasm")
    )
    return next(from_wheel, None) or shutil.which("nvdisasm") or pytest.skip("needs nvdisasm")


def sass(kernel, *examples):
    """The disassembly of a `cuda` kernel; with example arguments, of the code that they select."""
    return _disassembled(kernel.executable_for(*examples).binary.image)


@functools.lru_cache(maxsize=8)
def _disassembled(image):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(image)
        cubin.flush()
        command = [_nvdisasm(), "--print-code", cubin.name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
