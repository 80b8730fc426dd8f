"""Arrays of other libraries through DLPack, and tex's arrays in theirs."""

import gc
import weakref

import ml_dtypes
import numpy as np
import pytest

import tex
from support.lending import Foreign

DOUBLE = "def double(A: T[M, N]) -> B { B[i, j] = A[i, j] + A[i, j] }"
SCAN = "def scan(A: i32[N]) -> B { B[i] = cumsum[i](A[i]) }"


@pytest.fixture(scope="module")
def double():
    return tex.parse(DOUBLE)


def table():
    return np.arange(24, dtype=np.float32).reshape(4, 6)


class Old(Foreign):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


class WithNamespace(Foreign):
    def __array_namespace__(self):
        return np


@pytest.mark.parametrize("kind", [Foreign, Old])
def test_any_array_with_dlpack(double, kind):
    for view in (table(), table()[::-1, 1:], table()[:0]):
        for _ in range(3):
            result = double(kind(view))
        assert isinstance(result, tex.nd.NDArray)
        np.testing.assert_array_equal(result.numpy(), 2 * view)
        np.testing.assert_array_equal(tex.reference(double, kind(view)), 2 * view)


def test_results_are_of_the_callers_kind_and_outputs_are_written_in_place(double):
    assert type(double(WithNamespace(table()))) is np.ndarray
    out = WithNamespace(np.zeros((4, 6), np.float32))
    assert double(table(), out=out) is out and out.streams[0] is None
    np.testing.assert_array_equal(out.array, 2 * table())


def test_a_borrowed_array_is_handed_back(double):
    array = table()
    alive = weakref.ref(array)
    double(Foreign(array))
    del array
    gc.collect()
    assert alive() is None


def test_foreign_arrays_visit_the_gpu(gpu_run):
    result = gpu_run.build(tex.parse(DOUBLE))(WithNamespace(table().T))
    np.testing.assert_array_equal(result, 2 * table().T, strict=True)


class OnMetal(Foreign):
    def __dlpack_device__(self):
        return 8, 0


class NoCapsule(Foreign):
    def __dlpack__(self, **options):
        return 5


@pytest.mark.parametrize(
    ("out", "words"),
    [
        (Foreign(np.broadcast_to(table(), (4, 6))), "the output B is read-only"),
        (Foreign(table().astype(np.complex64)), "B has the element type complex64"),
        (Foreign(table().astype(">f4")), "B cannot be read through DLPack"),
        (OnMetal(table()), "B cannot be read through DLPack: its device type, 8,"),
        (NoCapsule(table()), "B cannot be read through DLPack: .* no unused DLPack capsule"),
    ],
)
def test_unusable_arrays(double, out, words):
    with pytest.raises(tex.ArgumentError, match=words) as raised:
        double(table(), out)
    assert (raised.value.span.text.strip(), raised.value.span.column) == ("double(table(), out)", 9)
    np.testing.assert_array_equal(out.array, table())


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint32, np.float16, np.float64])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_tex_arrays_are_lent_without_a_copy(dtype, shape):
    array = tex.nd.array(np.zeros(shape, dtype))
    shared, copy = np.from_dlpack(array), np.from_dlpack(array, copy=True)
    array.copyfrom(np.ones(shape, dtype))
    memory = weakref.ref(array.memory)
    del array
    np.testing.assert_array_equal(shared, np.ones(shape, dtype), strict=True)
    assert not copy.any() and memory() is not None
    del shared
    assert memory() is None


def test_a_host_array_is_not_offered_to_a_gpu():
    array = tex.nd.array(table())
    assert not hasattr(array, "__cuda_array_interface__")
    with pytest.raises(BufferError, match="cannot be shared"):
        array.__dlpack__(dl_device=(2, 0))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_bfloat16_goes_to_pytorch_and_back(double, device):
    torch = pytest.importorskip("torch")
    array = tex.nd.array(table().astype(ml_dtypes.bfloat16), tex.device(device))
    tensor = torch.from_dlpack(array)
    assert (tensor.dtype, tensor.data_ptr()) == (torch.bfloat16, array.memory.address)
    assert double(Foreign(tensor)).numpy().tolist() == (2 * table()).tolist()


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_jax(double, device):
    jax = pytest.importorskip("jax")
    if device == "gpu" and jax.default_backend() != "gpu":
        pytest.skip("this JAX has no GPU support")
    for dtype in (np.float32, ml_dtypes.bfloat16):
        x = jax.device_put(table().astype(dtype), jax.devices(device)[0])
        y = double(x)
        assert isinstance(y, jax.Array) and y.devices() == x.devices()
        np.testing.assert_array_equal(np.asarray(y), 2 * np.asarray(x), strict=True)
    with pytest.raises(tex.ArgumentError, match="the output B is read-only"):
        double(x, out=y)
    with pytest.raises(tex.ArgumentError, match=r"A (cannot be read|must be an array)"):
        jax.jit(lambda traced: double(traced))(x)


@pytest.mark.gpu
def test_a_pending_write_is_waited_for(double):
    torch = pytest.importorskip("torch")
    x = torch.zeros(64, 64, device="cuda")
    double(Foreign(x.fill_(0)))
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        foreign = Foreign(x.fill_(3))
        y = double(foreign)
    assert foreign.streams == [1] and (y.numpy() == 6).all()


@pytest.mark.gpu
def test_cupy(double):
    cupy = pytest.importorskip("cupy")
    x = cupy.asarray(table())
    for view in (x, x, x, x.T, x[::-1, 1:], x[:0]):
        y = double(view)
        assert isinstance(y, cupy.ndarray)
        np.testing.assert_array_equal(y.get(), 2 * view.get())
    array = tex.nd.array(table(), tex.cuda())
    for shared in (cupy.asarray(array), cupy.from_dlpack(array)):
        assert shared.data.ptr == array.memory.address and shared.get().tolist() == table().tolist()


@pytest.mark.gpu
def test_cupy_streams_and_graphs():
    cupy = pytest.importorskip("cupy")
    scan, stream = tex.parse(SCAN), cupy.cuda.Stream(non_blocking=True)
    x, y = (cupy.asarray(np.ones(2**20, np.int32)) for _ in range(2))
    cupy.cuda.Device().synchronize()
    named = scan(x, stream=stream)
    with stream:
        stream.begin_capture()
        scan(x, y)
        graph = stream.end_capture()
        for _ in range(2):
            graph.launch(stream)
    stream.synchronize()
    for result in (named, y):
        np.testing.assert_array_equal(result.get(), np.arange(1, 2**20 + 1))


def test_jax_never_cuts_a_result_to_32_bits():
    jax = pytest.importorskip("jax")
    x = jax.numpy.array([3, 2**20], "int32")
    for formula, right in [("i64(X[i]) * X[i]", [9, 2**40]), ("f64(X[i]) / 10", [0.3, 104857.6])]:
        fn = tex.parse(f"def f(X: i32[N]) -> Y {{ Y[i] = {formula} }}")
        assert fn(x * 0).tolist() == [0, 0]
        with pytest.raises(tex.ArgumentError, match="jax_enable_x64"):
            fn(x)
        with jax.enable_x64(True):
            assert fn(x).tolist() == right


@pytest.mark.gpu
@pytest.mark.filterwarnings("error")
def test_a_stream_of_cupy_gives_no_warning():
    cupy = pytest.importorskip("cupy")
    fn, x = tex.parse("def f(X: f32[N]) -> Y { Y[i] = X[i] + 1 }"), cupy.zeros(8, "float32")
    side = cupy.cuda.Stream()
    results = [fn(x, stream=stream) for stream in (side, side.ptr, 0, cupy.cuda.Stream.null)]
    cupy.cuda.Device().synchronize()
    assert [each.tolist() for each in results] == [[1] * 8] * 4
    assert cupy.cuda.get_current_stream().ptr == 0
