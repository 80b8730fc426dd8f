"""Fixtures that every test can use."""

import gc
import os
import tempfile
from unittest import mock

import pytest

import tex
from support.running import Runner, backend_active
from tex.runtime.compilers import c_compiler

_GPU_BACKENDS = ["sim", "cuda-on-host", pytest.param("cuda", marks=pytest.mark.gpu)]
# These folders test the C and what an optimiser makes of it. Elsewhere -Og takes a third as long.
_OPTIMISED = {"auto", "codegen", "export", "fuzzing", "lang", "numbers", "runtime"}


def pytest_addoption(parser):
    parser.addoption("--update-goldens", action="store_true", help="rewrite the golden files")


def pytest_configure(config):
    """The tests and the processes that they start share a cache, which is never the user's."""
    folder = tempfile.TemporaryDirectory(prefix="tex-test-cache-")
    config.add_cleanup(folder.cleanup)
    os.environ["TEX_CACHE_DIR"] = folder.name
    os.environ.pop("TEX_CACHE_BYTES", None)
    os.environ.pop("TEX_RECORDS", None)
    # The workers fill the cores, so an idle thread that spins takes its time from a test.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    # Else JAX takes three quarters of the GPU's memory from the other tests.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def pytest_collection_finish():
    """What exists by now lasts for the whole run, so the collector need not visit it again.

    It also runs more rarely: at Python's own pace it takes an eighth of the time.
    """
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000, 10, 100)


def pytest_collection_modifyitems(items):
    needing = [item for item in items if item.get_closest_marker("gpu")]
    if needing and not tex.cuda().exist:
        for item in needing:
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))


@pytest.fixture(autouse=True)
def _optimisation_level(request):
    level = () if request.path.parent.name in _OPTIMISED else ("-Og",)
    with mock.patch.object(c_compiler, "_FLAGS", (*c_compiler._FLAGS, *level)):
        yield


@pytest.fixture(params=["cpu", *_GPU_BACKENDS])
def run(request):
    """Runs on each back end in turn. For the whole test, `tex.cuda()` is that back end's GPU."""
    with backend_active(request.param):
        yield Runner(request.param)


@pytest.fixture(params=_GPU_BACKENDS)
def gpu_run(request):
    """Like `run`, on the back ends that have threads."""
    with backend_active(request.param):
        yield Runner(request.param)


@pytest.fixture
def golden(request):
    """Compares text with the file of that name in `goldens/` beside the test."""

    def compare(name, text):
        path = request.path.parent / "goldens" / name
        if request.config.getoption("--update-goldens"):
            path.parent.mkdir(exist_ok=True)
            path.write_text(text, encoding="utf-8")
        assert path.exists(), f"{path} is missing; write it with --update-goldens"
        assert text == path.read_text(encoding="utf-8"), "if intended, run with --update-goldens"

    return compare
