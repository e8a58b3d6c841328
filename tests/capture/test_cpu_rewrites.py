import pytest
import torch

from sequoia.capture import backends
from sequoia.capture.inductor.rewrites import rewrite, write_out_adam
from sequoia.capture.tape import record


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


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW])
@pytest.mark.parametrize(
    "options", [{}, {"weight_decay": 0.3, "amsgrad": True, "maximize": True, "betas": (0.5, 0.6)}]
)
def test_fused_adam_written_out_takes_torchs_steps(kind, options):
    def final_weights(written_out):
        weights = torch.linspace(-1, 2, 5).requires_grad_()
        optimizer = kind([weights], lr=torch.tensor(0.1), fused=True, **options)

        def step():
            (3 * weights).sin().sum().backward()
            optimizer.step()
            optimizer.zero_grad()

        step()
        tape = record(step)
        if written_out:
            write_out_adam(tape.graph)
        assert ("fused_adam" in str(tape.graph)) != written_out
        for _ in range(8):
            backends.interpreted(tape)()
        return weights

    torch.testing.assert_close(final_weights(True), final_weights(False))


def test_a_gather_keeps_its_values():
    table, columns = torch.tensor([[1.0, 2, 3]]).expand(2, 3), torch.tensor([[2, 0], [1, 1]])
    assert rewritten(lambda: table.gather(1, columns)).tolist() == [[3, 1], [2, 2]]


def test_a_long_loop_with_scalars_keeps_its_values():
    values, rate = torch.linspace(-1, 1, 2**15), torch.tensor(4.0)

    def step():
        return torch.where(rate > 1, rate.sqrt() * values / rate, 7)

    assert torch.equal(rewritten(step), values / 2)
