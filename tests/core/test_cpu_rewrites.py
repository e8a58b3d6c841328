import pytest
import torch

from sequoia.core.capture import backends
from sequoia.core.capture.cpu.rewrites import rewrite
from sequoia.core.capture.tape import record


def rewritten(function):
    tape = record(function)
    calls_before = len(tape.graph.nodes)
    rewrite(tape.graph)
    assert len(tape.graph.nodes) > calls_before
    for output in tape.outputs:
        output.zero_()
    backends.interpreted(tape)()
    return tape.result


def test_tanh_is_close_everywhere_and_never_leaves_its_range():
    extremes = torch.tensor([1e-20, 1e30, torch.inf, -torch.inf, torch.nan])
    x = torch.cat([torch.linspace(-12, 12, 200_001), extremes])
    result = rewritten(lambda: x.tanh())
    torch.testing.assert_close(
        result.double(), x.double().tanh(), rtol=4e-7, atol=0, equal_nan=True
    )
    assert result[:-1].abs().max() == 1


@pytest.mark.parametrize("shape", [(64, 512, 4), (512, 4, 64), (3, 3, 3), (512, 1, 64), (9, 64, 2)])
def test_products_keep_their_values(shape):
    rows, inner, columns = shape
    left, right, bias = torch.randn(rows, inner), torch.randn(inner, columns), torch.randn(columns)
    result = rewritten(lambda: torch.addmm(bias, left, right))
    torch.testing.assert_close(result, left @ right + bias, rtol=1e-4, atol=1e-4)


def test_a_power_of_a_step_count_keeps_its_value():
    steps = torch.tensor(3.0, dtype=torch.float64)
    result = rewritten(lambda: 0.5**steps)
    assert (result.shape, result.item()) == ((), 0.125)


def test_a_count_at_one_index_keeps_its_value():
    counts, index = torch.tensor([1, 2, 3]), torch.tensor([1])
    rewritten(lambda: counts.index_add_(0, index, torch.full((1,), 5)))
    assert counts.tolist() == [1, 7, 3]
