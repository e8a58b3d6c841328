import pytest
import torch

from sequoia.core.capture import backends
from sequoia.core.capture.rewrites import rewrite_for_cpu
from sequoia.core.capture.tape import record


def rewritten(function):
    tape = record(function)
    calls_before = len(tape.graph.nodes)
    rewrite_for_cpu(tape.graph)
    assert len(tape.graph.nodes) > calls_before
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


@pytest.mark.parametrize("shape", [(64, 512, 4), (512, 4, 64), (3, 3, 3)])
def test_products_keep_their_values(shape):
    rows, inner, columns = shape
    left, right, bias = torch.randn(rows, inner), torch.randn(inner, columns), torch.randn(columns)
    result = rewritten(lambda: torch.addmm(bias, left, right))
    torch.testing.assert_close(result, left @ right + bias, rtol=1e-4, atol=1e-4)
