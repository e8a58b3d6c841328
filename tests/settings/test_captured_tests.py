"""Tests under capture give what a call of `get_actions` at each step gives."""

from functools import partial

import pytest
import torch

from sequoia import Method
from sequoia.capture import checks
from sequoia.envs.native.family import NativeFamily
from sequoia.methods import APPO, PPO, BaseMethod, PackNet, RandomMethod
from sequoia.methods.strategies import selection
from sequoia.settings import IncrementalRLSetting, TaskIncrementalRLSetting
from tests.helpers import on_gpu, small
from tests.methods.off_policy import runs as off_policy

pytestmark = pytest.mark.filterwarnings("error:(Tests run step|The recorded backend)")
ppo = partial(PPO, horizon=8, epochs=1, minibatches=1, hidden=[8], lr=0.03)
HIDDEN_LABELS = {"setting": IncrementalRLSetting}
CASES = {
    "random": (RandomMethod, {}),
    "random_discrete": (RandomMethod, {"dataset": "CartPole-v1"}),
    "ppo": (partial(ppo, deterministic=False, multihead=True), {}),
    "packnet": (lambda: ppo(strategies=[PackNet()], deterministic=False), {}),
    "appo": (partial(APPO, num_runners=0, horizon=4, batch_fragments=4, hidden=[8]), {}),
    "base": (partial(BaseMethod, horizon=8, hidden=[8]), HIDDEN_LABELS),
    "sac": (lambda: off_policy.learner("sac", PackNet(), memory=4, sequence_length=2), {}),
    "dqn": (partial(off_policy.learner, "dqn", deterministic=False), {"dataset": "CartPole-v1"}),
}


def run(method, setting=TaskIncrementalRLSetting, **fields):
    defaults = {"dataset": "PendulumSensors-v1", "train_steps_per_task": 32, "backend": "recorded"}
    return small(setting, **defaults | {"max_episode_steps": 12} | fields).apply(method)


def step_by_step(method):
    method.captures_get_actions = False
    return method


@pytest.mark.parametrize("name", CASES)
def test_captured_and_uncaptured_tests_give_the_same_returns(name):
    make, fields = CASES[name]
    captured, plain = run(make(), **fields), run(step_by_step(make()), backend="eager", **fields)
    assert captured.test_returns == plain.test_returns
    assert captured.env_steps == plain.env_steps
    assert name.startswith("random") or len({str(each) for each in plain.test_returns}) > 1


def test_many_tasks_run_as_one_batch_with_their_own_weights(monkeypatch):
    in_turn = run(ppo(strategies=[PackNet()]), nb_tasks=3, backend="eager")
    monkeypatch.setattr(selection, "_MOST_TASKS_IN_TURN", 2)
    method = ppo(strategies=[PackNet()])
    returns = torch.tensor(run(method, nb_tasks=3).test_returns)
    assert len(method.agent.strategies._selected._tensors) == 1
    torch.testing.assert_close(returns, torch.tensor(in_turn.test_returns))
    assert torch.equal(returns[1, 0], returns[3, 0])
    assert not torch.equal(returns[1, 1], returns[3, 1])


class Pusher(Method):
    """Pushes with a strength that each `fit` changes."""

    captures_get_actions = True

    def __init__(self, replaces=False):
        self.calls, self._replaces = torch.zeros(()), replaces

    def configure(self, setting):
        self.strength = torch.zeros((), device=setting.device)

    def fit(self, train_env, valid_env):
        self.strength = self.strength + 1 if self._replaces else self.strength.add_(1)

    def get_actions(self, observations, action_space):
        return self.strength.expand(observations.batch_size, 1)


@pytest.mark.parametrize("replaces", [False, True])
@pytest.mark.parametrize(("backend", "device"), [("recorded", "cpu"), on_gpu("graph", "cuda")])
def test_one_environment_serves_every_test_and_sees_the_present_tensors(
    monkeypatch, replaces, backend, device
):
    plain = run(step_by_step(Pusher()), device=device, backend="eager")
    made, make = [], NativeFamily.make
    monkeypatch.setattr(NativeFamily, "make", lambda *args: made.append(args[1]) or make(*args))
    assert run(Pusher(replaces), backend=backend, device=device).test_returns == plain.test_returns
    assert [each.task_change for each in made].count("fixed") == 1
    assert len({str(each) for each in plain.test_returns}) == 3


class Counting:
    calls = 0

    def get_actions(self, observations, action_space):
        self.calls += 1
        return super().get_actions(observations, action_space).numpy()


class Overrides(Counting, Pusher):
    pass


def test_a_subclass_that_overrides_get_actions_is_called_at_every_step():
    assert run(method := Overrides()).test_returns == run(Pusher()).test_returns
    assert method.calls == 3 * 12


def test_a_get_actions_that_breaks_the_rules_falls_back_with_the_reason():
    class Mistaken(Overrides):
        captures_get_actions = True

    with pytest.warns(UserWarning, match=r"Tests run step by step.*\.numpy\(\)") as heard:
        results = run(Mistaken())
    assert len(heard) == 1
    assert results.test_returns == run(Pusher()).test_returns


@pytest.mark.parametrize(("tipped", "passes"), [(1, True), (2, False)])
def test_the_check_of_a_test_lets_rounding_tip_one_row_in_a_hundred(tipped, passes):
    rows = torch.zeros(100)
    tape = checks.record(lambda: rows.add_(1)[:0])

    def check():
        checks.check_replay(lambda: rows[tipped:].add_(1), tape, tape, leeway=0.01)

    if passes:
        check()
    else:
        with pytest.raises(checks.CaptureError, match="differs"):
            check()
    with pytest.raises(checks.CaptureError, match="differs"):
        checks.check_replay(lambda: rows[1:].add_(1), tape, tape)
