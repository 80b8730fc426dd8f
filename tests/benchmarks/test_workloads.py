from functools import partial

import pytest

import tex

torch = pytest.importorskip("torch")

from benchmarks.checking import (  # noqa: E402
    Expected,
    WrongResult,
    changed_by,
    outcome_of,
    poison,
)
from benchmarks.workloads import GROUPS, WORKLOADS, select  # noqa: E402

# These are samples for the GPU's planner, and would take long to compile for a CPU.
SAMPLES = ["spellings", "recent", "assorted", "further", "third", "fourth"]
FOR_GPUS = {each.name for each in select(SAMPLES)}


def by_reference(function, *inputs):
    found = tex.reference(function, *inputs)
    return tuple(
        torch.tensor(each.astype("float64")).to(getattr(torch, each.dtype.name))
        for each in (found if isinstance(found, tuple) else (found,))
    )


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_program_equals_its_peer_and_an_unwritten_element_shows(name):
    workload = WORKLOADS[name].shrunk()
    function, inputs = workload.load(), workload.inputs("cpu")
    expected, changed = Expected.of(workload, function, inputs), changed_by(function)
    call = partial(by_reference, function) if name in FOR_GPUS else function
    outputs = outcome_of(call, inputs, changed)
    expected.check(outputs)
    if "eager" not in workload.without and not workload.is_random:
        expected.check(outcome_of(workload.peer, inputs, changed))
    poison((outputs[0][(-1,) * outputs[0].ndim],))
    with pytest.raises(WrongResult, match="output 0"):
        expected.check(outputs)


def test_the_check_refuses_a_small_error_and_a_wrong_type():
    right = torch.ones(4, dtype=torch.float64)
    expected = Expected((right,), (torch.float32,), 1e-5)
    with pytest.raises(WrongResult, match="error 2.0e-05, over 1e-05"):
        expected.check((right.float() + 2e-5,))
    with pytest.raises(WrongResult, match="not torch.float32"):
        expected.check((right,))


def test_no_name_is_taken_twice():
    names = [*GROUPS, *(workload.name for group in GROUPS.values() for workload in group)]
    assert len(names) == len(set(names))


def test_the_peer_of_valid_counts_compacts_in_order():
    workload = WORKLOADS["valid_counts_large"].shrunk()
    (data,) = workload.inputs("cpu")
    for boxes, count, out in zip(data, *workload.peer(data)):
        assert torch.equal(out[:count], boxes[boxes[:, 1] > 0])
        assert (out[count:] == -1).all()


def test_selection():
    names = [workload.name for workload in select(["valid_counts_small", "small"])]
    assert names == ["valid_counts_small", "layernorm_bwd_2x32768"]
    assert len(select([])) == len(WORKLOADS)
    with pytest.raises(ValueError, match="no workload or group 'add'"):
        select(["add"])


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("name", ["attention_alibi", "attention_documents"])
def test_flex_attention_computes_the_same(name):
    workload = WORKLOADS[name].shrunk()
    flex, inputs = workload.other_peers["Flex"], workload.inputs("cpu")
    Expected.of(workload, workload.load(), inputs).check((flex.call(*flex.convert(*inputs)),))
