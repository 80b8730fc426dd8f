"""Devices, their arrays and their toolchains."""

import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tex

COPY = "def copy(A: f32[N]) -> B { B[i] = A[i] }"


@pytest.mark.parametrize("shape", [(), (0, 3), (5, 3)])
@pytest.mark.parametrize("dtype", [np.bool_, np.int64, ml_dtypes.bfloat16])
def test_arrays_keep_their_values(run, shape, dtype):
    values = np.random.default_rng(0).integers(0, 2, shape[::-1]).astype(dtype).T
    array = tex.nd.array(values, run.device)
    assert (array.shape, array.dtype, array.device) == (shape, values.dtype.name, run.device)
    twin = tex.nd.empty(shape, dtype, run.device)
    for copy in (array, array.copyto(twin), array.copyto(tex.cpu())):
        np.testing.assert_array_equal(copy.asnumpy(), values, strict=True)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: tex.nd.empty((-1,)), "no shape"),
        (lambda: tex.nd.empty((1.5,)), "no shape"),
        (lambda: tex.nd.empty(2, "float128"), "no element type float128"),
        (lambda: tex.nd.empty(2, "f32", "cuda"), "'cuda' is no device"),
        (lambda: tex.nd.array(["a"]), "no element type"),
        (lambda: tex.nd.array([[1], [1, 2]]), "no array of numbers"),
        (lambda: tex.nd.empty(2).copyfrom(np.zeros(3)), "cannot fill"),
    ],
)
def test_wrong_arrays(make, words):
    with pytest.raises(tex.ArgumentError, match=words):
        make()


def test_devices_by_name():
    assert tex.device("llvm") is tex.device(tex.target.Target("cpu")) is tex.cpu()
    assert tex.device("cuda -arch=sm_80") is tex.cuda() and tex.device("cuda:3") is tex.cuda(3)
    assert tex.testing.device_enabled("cpu") and not tex.testing.device_enabled("vulkan")
    with pytest.raises(tex.DeviceError, match="no device opencl"):
        tex.nd.empty(1, device=tex.device("opencl"))


def test_a_missing_gpu_names_the_ways_out():
    assert not tex.cuda(99).exist
    with pytest.raises(tex.DeviceError, match=r'(?s)there is no GPU.*target "cpu"'):
        tex.nd.empty(1, device=tex.cuda(99))


def test_running_out_of_memory_is_survived():
    with pytest.raises(tex.DeviceError, match="no memory"):
        tex.nd.empty(2**60, "uint8")
    assert tex.nd.array([1, 2]).numpy().tolist() == [1, 2]


@pytest.mark.gpu
def test_running_out_of_gpu_memory_is_survived():
    with pytest.raises(tex.DeviceError, match="OUT_OF_MEMORY"):
        tex.nd.empty(2**40, "uint8", tex.cuda())
    assert tex.nd.array([1, 2], tex.cuda()).numpy().tolist() == [1, 2]


@pytest.mark.parametrize(
    ("compiler", "words"), [("no-such-compiler -O1", "was not found"), ("false", "does not work")]
)
def test_a_missing_or_broken_c_compiler(monkeypatch, compiler, words):
    monkeypatch.setenv("CC", compiler)
    with pytest.raises(tex.DeviceError, match=words):
        tex.build(tex.parse(COPY), target="cpu")


def test_an_unknown_architecture():
    with pytest.raises(tex.DeviceError, match=r"(?s)cannot compile for sm_11.*sm_90"):
        tex.build(tex.parse(COPY), target="cuda -arch=sm_11")


def test_importing_loads_nothing_heavy():
    script = (
        "import sys, tex; from tex import *; "
        "print(*sorted({'cuda', 'lark', 'torch'} & {m.split('.')[0] for m in sys.modules}))"
    )
    root = Path(tex.__file__).parent.parent
    assert not subprocess.check_output([sys.executable, "-c", script], cwd=root).strip()
