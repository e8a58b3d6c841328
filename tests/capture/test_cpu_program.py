"""What the CPU's compiled replays do themselves, beside Inductor's kernels."""

import platform
import subprocess
import sys

import pytest
import torch
from torch.nn import functional

from sequoia.capture import backends
from sequoia.capture.inductor.program import closed
from sequoia.capture.tape import record
from sequoia.methods import capture
from tests.helpers import CPU


def awkward():
    """Views that overlap, library calls that return new tensors, and each kind of draw."""
    generator = torch.Generator().manual_seed(0)
    weights = torch.randn(2, 1, 3, 3, generator=generator)
    image = torch.randn(1, 1, 6, 6, generator=generator)
    line, index = torch.arange(8.0), torch.zeros(1, dtype=torch.int64)
    head, tail, bits = line[:5], line[3:], line.view(torch.int32)

    def step():
        image.add_(torch.rand(6, generator=generator) - torch.randn(20, generator=generator)[:6])
        features = functional.conv2d(image, weights).flatten()
        ordered = features.sort().values[torch.randperm(32, generator=generator)]
        head.add_(ordered[:5])
        tail.mul_(0.5)
        return ordered.index_select(0, index), tail, head.sum(), bits < 0

    return step, line, index


def test_replays_follow_plain_calls_and_check_their_indices():
    plain, plain_line, _ = awkward()
    step, line, index = awkward()
    tape = record(step)
    replay = backends.compiled(tape, CPU, lambda: None)
    for _ in range(5):
        replay()
        torch.testing.assert_close((tape.result, line), (plain(), plain_line))
    index.fill_(32)
    with pytest.raises(RuntimeError, match="index out of bounds"):
        replay()


def test_overlapping_views_become_one_argument():
    step, line, _ = awkward()
    tape = record(step)
    _, arguments = closed(tape, [draw() for draw in tape.draws])
    (whole,) = (each for each in arguments if each.untyped_storage() is line.untyped_storage())
    assert whole.is_set_to(line)


def test_torchs_recurrent_layer_and_fused_adam_compile():
    def final_weights(backend):
        torch.manual_seed(0)
        memory, head = torch.nn.LSTM(2, 3).requires_grad_(False), torch.nn.Linear(3, 1)
        x, lr = torch.randn(4, 1, 2), torch.tensor(0.1)
        optimizer = torch.optim.Adam(head.parameters(), lr=lr, fused=True)

        def step():
            with torch.no_grad():
                features = memory(x)[0]
            head(features).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()

        step()
        captured = capture(step, backend=backend, device="cpu")
        for _ in range(4):
            captured()
            lr.mul_(0.5)
        return head.weight

    torch.testing.assert_close(final_weights("compile"), final_weights("eager"))


def test_a_function_that_does_nothing_compiles():
    x = torch.ones(2)
    assert capture(lambda: x.sum() is None or None, backend="compile", device="cpu")() is None


def test_a_later_process_loads_the_kernels_without_the_compiler():
    program = (
        "import sys, torch\n"
        "from sequoia.methods import capture\n"
        "torch.set_num_threads(1)\n"
        "x = torch.ones(3)\n"
        "capture(lambda: x.mul_(2), backend='compile', device='cpu', repeat=4)()\n"
        "print(x.sum().item(), sorted({'torch._dynamo', 'torch._inductor'} & set(sys.modules)))"
    )
    x = torch.zeros(3)
    capture(lambda: x.mul_(2), backend="compile", device="cpu")()
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.strip() == "48.0 []", done.stderr


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="Other CPUs keep subnormal numbers")
def test_subnormal_results_are_zero_in_a_kernel_and_nowhere_else():
    momentum = torch.tensor([1e-37, 1e-30])
    tape = record(lambda: momentum * 0.01)
    backends.compiled(tape, CPU, lambda: None)()
    assert (tape.result > 0).tolist() == [False, True]
    assert (momentum * 0.01 > 0).all()
