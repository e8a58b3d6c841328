import copy
import itertools
import random
from types import SimpleNamespace

import pytest
import torch

from sequoia import UsageError
from sequoia.capture import Capturer, backends, charge, checks, choice
from sequoia.capture.choice import BATCHES_THAT_REPAY_COMPILING, choose_backend
from sequoia.capture.tape import record
from sequoia.methods import CaptureError, capture
from tests.helpers import CPU, compiled_on_gpu, on_gpu

REPLAYING = [
    ("recorded", "cpu"),
    ("compile", "cpu"),
    on_gpu("graph", "cuda"),
    compiled_on_gpu("compile", "cuda"),
]


def regression(device):
    """A training step with torch's own backward pass and optimiser, and two generators."""
    torch.manual_seed(0)
    model = torch.nn.Linear(3, 1).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    generator = torch.Generator(device).manual_seed(1)

    def step():
        x = torch.randn(8, 3, generator=generator, device=device)
        loss = (model(x)[:, 0] - x.sum(1) + torch.rand_like(x[:, 0])).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return {"loss": loss.detach()}

    return model, step


@pytest.mark.parametrize(("backend", "device"), REPLAYING)
def test_replays_equal_plain_calls_with_no_free_learning(backend, device):
    plain_model, step = regression(device)
    plain_losses = [step()["loss"].item() for _ in range(12)][2::3]
    model, step = regression(device)
    captured = capture(step, backend=backend, device=device, repeat=3)
    assert [captured()["loss"].item() for _ in range(4)] == pytest.approx(plain_losses, rel=1e-4)
    torch.testing.assert_close(model.weight, plain_model.weight)


@pytest.mark.parametrize(("backend", "device"), [("eager", "cpu"), *REPLAYING])
def test_a_call_may_have_a_count_of_its_own(backend, device):
    total, charged = torch.zeros(1, device=device), []

    def step():
        charge(charged.append, 5)
        total.add_(1)

    captured = capture(step, backend=backend, device=device, repeat=3)
    for count, so_far in ((2, 2), (None, 5), (7, 12), (None, 15)):
        captured(count)
        assert (total.item(), sum(charged)) == (so_far, 5 * so_far)
    with pytest.raises(UsageError, match="repeat"):
        captured(0)


@pytest.mark.parametrize(
    ("way", "device"), [("cpu", "cpu"), ("gpu", "cpu"), compiled_on_gpu("gpu", "cuda")]
)
def test_compiled_code_keeps_a_buffers_old_value(way, device):
    x, previous, first, second = (torch.full((2,), float(n), device=device) for n in range(4))

    def step():
        old, spare = x.clone(), first.clone()
        previous.copy_(x)
        x.add_(1)
        first.copy_(second)
        second.copy_(spare)
        return old

    tape = record(step)
    if way == "gpu":
        from sequoia.capture.inductor.gpu import compile_for_gpu

        replay = compile_for_gpu(tape)
    else:
        replay = backends.compiled(tape, CPU, lambda: None)
    tape.saved.restore()
    replay(), replay(), replay()
    assert [each[0].item() for each in (x, previous, tape.result, first, second)] == [3, 2, 2, 3, 2]


@pytest.mark.parametrize(("backend", "device"), REPLAYING)
def test_autograd_hears_that_a_replay_changed_a_tensor(backend, device):
    x, weight = torch.ones(3, device=device), torch.ones(3, device=device, requires_grad=True)
    double = capture(lambda: x.mul_(2), backend=backend, device=device, repeat=4)
    double(), double(), double()
    loss = (weight * x).sum()
    double()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_replay_skips_python_and_is_charged_first():
    total, calls, charged = torch.zeros(1), itertools.count(), []

    def account(amount):
        charged.append((amount, total.item()))

    def step():
        next(calls)
        charge(account, 5)
        total.add_(1)

    captured = capture(step, backend="recorded", repeat=2)
    captured(), captured()
    captured()
    before = next(calls)
    captured()
    assert next(calls) == before + 1
    assert charged == [(10, 0), (10, 2), (10, 4), (10, 6)]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda x: x.sum().item(), "reads a tensor's value"),
        (lambda x: 1 if x.sum() > 0 else 2, "reads a tensor's value"),
        (lambda x: x[x.argmax()], "reads a tensor's value"),
        (lambda x: torch.distributions.Normal(x, x), "reads a tensor's value"),
        (lambda x: x[x > 0], "boolean mask"),
        (lambda x: x.nonzero(), "output shape depends"),
        (lambda x: x + torch.tensor([1.0]), "host data"),
        (lambda x: x.tolist(), r"\.tolist"),
        (lambda x: x.numpy(), r"\.numpy"),
        (lambda x: torch.normal(x, x), "samples with"),
        (lambda x: x.multinomial(1), "samples with"),
        (lambda x: 1.5, "must return None, or tensors"),
    ],
)
def test_what_a_graph_cannot_replay_is_refused_and_undone(fault, message):
    x = torch.ones(3)
    with pytest.raises(CaptureError, match=message):
        capture(lambda: fault(x.add_(1)), backend="recorded")()
    assert x.tolist() == [1, 1, 1]


def test_rebound_state_is_refused():
    state = SimpleNamespace(x=torch.zeros(2))
    with pytest.raises(CaptureError, match="keeps a tensor that it made"):
        capture(lambda: setattr(state, "x", state.x + 1), backend="recorded")()


def test_a_python_counter_is_refused():
    x, counter = torch.zeros(2), iter(range(9))
    with pytest.raises(CaptureError, match="Python value that changes"):
        capture(lambda: x.add_(next(counter)), backend="recorded")()


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [(0.5, 0.25, r"0\.5.*became.*0\.25"), (torch.ones(1), torch.ones(1), "Update them in place")],
)
def test_a_coefficient_reassigned_between_calls_is_refused(first, second, message):
    state = SimpleNamespace(x=torch.zeros(2), rate=first)
    captured = capture(lambda: state.x.add_(state.rate), backend="recorded")
    for _ in range(20):
        captured()
    state.rate = second
    with pytest.raises(CaptureError, match=message):
        captured()


def test_a_change_out_of_sight_is_found_by_a_later_check_or_in_the_next_phase():
    class Hidden:
        rate = 1

    x, capturer = torch.zeros(1), Capturer("recorded", CPU)
    early, late = (capturer(lambda: x.add_(Hidden.rate)) for _ in range(2))
    for captured in [early] * 15 + [late] * 20:
        captured()
    Hidden.rate = 2
    with pytest.raises(CaptureError, match="Python value that changes"):
        early()
    capturer.phase += 1
    with pytest.raises(CaptureError, match="Python value that changes"):
        late()


@pytest.mark.parametrize(
    ("effect", "message"),
    [
        (lambda state: setattr(state, "count", state.count + 1), r"variable \(state.count\)"),
        (lambda state: state.seen.append(1), "the length of state.seen"),
        (lambda state: random.random(), "Python's or NumPy's generator"),
    ],
)
def test_a_python_side_effect_is_refused_even_under_auto(effect, message):
    state = SimpleNamespace(count=0, seen=[], x=torch.zeros(1))
    with pytest.raises(CaptureError, match=message):
        capture(lambda: (effect(state), state.x.add_(1))[1], device="cpu")()


def test_a_counter_outside_the_function_is_harmless_and_costs_one_check():
    state, recordings = SimpleNamespace(count=0, x=torch.zeros(1)), itertools.count()
    captured = capture(lambda: (next(recordings), state.x.add_(1))[1], backend="recorded")
    for state.count in range(10):
        captured()
    assert (state.x.item(), next(recordings)) == (10, 3)


def test_setting_an_equal_value_again_is_no_change():
    state = SimpleNamespace(x=torch.zeros(2))

    def step():
        state.shape, state.device = [*state.x.shape], state.x.device
        state.x.add_(1)

    capture(step, backend="recorded")()
    assert state.x.tolist() == [1, 1]


def test_dropout_as_a_gpu_runs_it():
    x = torch.ones(1000)
    captured = capture(lambda: torch.native_dropout(x, 0.2, True)[0], backend="recorded")
    first, second = captured().clone(), captured()
    assert first.unique().tolist() == [0, 1.25]
    assert first.mean().item() == pytest.approx(1, abs=0.1)
    assert not torch.equal(first, second)


def test_a_reloaded_optimiser_is_refused():
    weight = torch.nn.Parameter(torch.ones(2))
    optimizer = torch.optim.Adam([weight], lr=torch.tensor(0.1), fused=True)

    def step():
        weight.square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    step()
    captured = capture(step, backend="recorded")
    captured()
    optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    with pytest.raises(CaptureError, match="Update them in place"):
        captured()


def test_a_tensor_that_moves_in_memory_is_refused():
    total = torch.zeros(4)
    captured = capture(lambda: total.add_(1), backend="recorded", device="cpu")
    captured(), captured()
    total.share_memory_()
    with pytest.raises(CaptureError, match="has moved in memory"):
        captured()
    assert total.tolist() == [2] * 4


def test_batch_norm_statistics_gain_nothing_from_the_checks():
    layer, x = torch.nn.BatchNorm1d(1, momentum=0.5), torch.tensor([[1.0], [3.0]])
    capture(lambda: layer(x), backend="recorded")()
    assert layer.running_mean.item() == 1.0


@pytest.fixture
def faulty_compiler(monkeypatch):
    """A compiler whose kernels do nothing."""
    monkeypatch.setattr(backends, "compiled", lambda *_: lambda: None)


def test_a_faulty_replay_fails_the_backend_that_was_asked_for(faulty_compiler):
    weight = torch.ones(4)
    with pytest.raises(CaptureError, match="differs from the function"):
        capture(lambda: weight.sub_(1e-4), backend="compile", device="cpu")()
    with pytest.raises(CaptureError, match="in an output"):
        capture(lambda: weight * 2, backend="compile", device="cpu")()
    assert weight.tolist() == [1] * 4


def test_a_fault_that_the_first_call_hides_is_found_later(faulty_compiler):
    weight, rate = torch.ones(4), torch.zeros(1)
    captured = capture(lambda: weight.sub_(rate) is None or None, device="cpu")
    captured()
    rate.fill_(0.1)
    captured(), captured()
    with pytest.raises(CaptureError, match="differs from the function"):
        captured()


def test_auto_falls_back_from_a_faulty_replay_and_says_so(faulty_compiler):
    x, capturer = torch.zeros(1), Capturer("auto", CPU)
    captured = capturer(lambda: x.add_(1), repeat=2)
    with pytest.warns(UserWarning, match="differs from the function.*eagerly instead"):
        captured()
    captured()
    assert (x.item(), capturer.used) == (4, "eager")


@pytest.mark.parametrize("device", ["cpu", on_gpu("cuda")])
def test_a_faulty_graph_fails(monkeypatch, device):
    x = torch.zeros(1, device=device)
    capturer = Capturer("recorded", x.device)
    capturer.backend = "graph"
    monkeypatch.setattr(backends, "graphed", lambda replay, tape, device: lambda: x.add_(1))
    with pytest.raises(CaptureError, match=r"graph backend.*differs"):
        capturer(lambda: x.add_(1), repeat=2)()
    assert x.item() == 0


@pytest.mark.gpu
def test_a_graph_refuses_a_stray_cpu_tensor():
    x, rate = torch.zeros(2, device="cuda"), torch.tensor(0.5)
    with pytest.raises(CaptureError, match="on cpu"):
        Capturer("graph", x.device, batches=1)(lambda: x.add_(rate))()


def test_auto_follows_the_device_the_budget_and_the_tools(monkeypatch):
    enough = BATCHES_THAT_REPAY_COMPILING
    assert choose_backend("auto", CPU, enough) == "compile"
    assert choose_backend("auto", CPU, enough - 1) == "eager"
    assert choose_backend("auto", torch.device("cuda"), 10) == "graph"
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.warns(UserWarning, match=r"needs a C\+\+ compiler"):
        assert choose_backend("auto", CPU, enough) == "eager"
    with pytest.raises(UsageError, match=r"needs a C\+\+ compiler"):
        Capturer("compile", CPU)


def test_the_check_runs_without_tf32(monkeypatch):
    convolution, x = torch.nn.Conv1d(16, 4, 3), torch.randn(8, 16, 5)
    weight, interpreted = convolution.weight.detach().clone(), backends.interpreted

    def as_cudnn_may(tape):
        """A replay that keeps 10 bits of each weight, where torch allows that."""
        replay = interpreted(tape)

        def rounded():
            if torch.backends.cudnn.conv.fp32_precision == "tf32":
                convolution.weight.data.view(torch.int32).bitwise_and_(-(2**13))
            replay()
            convolution.weight.data.copy_(weight)

        return rounded

    def checked():
        total = torch.full((8, 4, 3), 0.0)
        exact = convolution(x).detach()
        with torch.no_grad():
            capture(lambda: total.add_(convolution(x) - exact), backend="recorded", device="cpu")()

    monkeypatch.setattr(backends, "interpreted", as_cudnn_may)
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"
    checked()
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"
    monkeypatch.setattr("sequoia.capture.captured.check_replay", checks.check_replay.__wrapped__)
    with pytest.raises(CaptureError, match="differs"):
        checked()


def test_auto_compiles_on_a_gpu_only_for_a_far_longer_run(monkeypatch):
    monkeypatch.setattr(choice, "_missing_for_compiling", lambda device: None)
    gpu = torch.device("cuda", 0)
    assert [Capturer("auto", gpu, n).compiles for n in (9_600, 49_999, 50_000)] == [0, 0, 1]
    assert Capturer("auto", CPU, 9_600).compiles
