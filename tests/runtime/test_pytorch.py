"""PyTorch tensors, streams and graphs."""

import pytest

import tex

torch = pytest.importorskip("torch")

CENTRE = """
def centre(X: T[M, N]) -> Y {
    peak[i] = max[j](X[i, j])
    Y[i, j] = X[i, j] - peak[i]
}
"""
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def centred(x):
    return x - x.amax(1, keepdim=True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_tensors_in_and_out(device, dtype):
    fn, x = tex.parse(CENTRE), torch.randn(40, 33, device=device).to(dtype)
    for view in (x, x.T, x[1:, 1:], x[:1].expand(5, 33), x[:0], torch.nn.Parameter(x)):
        assert torch.equal(fn(view), centred(view))
    tex.testing.assert_allclose(tex.reference(fn, x.T), centred(x.T))


def test_host_tensors_visit_the_gpu(gpu_run):
    x = torch.randn(9, 7)
    assert torch.equal(gpu_run.build(tex.parse(CENTRE))(x.T), centred(x.T))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda x: x.to_sparse(), "X is no dense tensor"),
        (lambda x: x.to("meta"), "X is on meta"),
        (lambda x: x.to(torch.complex64), "X has the element type complex64"),
        (lambda x: x.to(torch.complex64).conj().imag, "X is negated"),
    ],
)
def test_unusable_tensors(make, words):
    with pytest.raises(tex.ArgumentError, match=words):
        tex.parse(CENTRE)(make(torch.ones(2, 2)))


@pytest.mark.gpu
def test_a_call_runs_on_the_current_stream():
    fn, x = tex.parse(CENTRE), torch.zeros(64, 64, device="cuda")
    values = torch.randn_like(x)
    fn(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # A kernel on any other stream would read the zeros meanwhile.
        torch.cuda._sleep(100_000_000)
        y = fn(x.copy_(values))
    torch.cuda.synchronize()
    assert torch.equal(y, centred(values))


@pytest.mark.gpu
def test_a_first_call_can_be_captured_in_a_graph():
    x, graph = torch.zeros(64, 64, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = tex.parse(CENTRE)(x)
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert torch.equal(y, centred(x))
