"""What a user's strategy may do: parameters, layers, the minibatch and the log."""

import copy
from functools import partial

import pytest
import torch
from torch import nn

from examples.task_masks import Masked, TaskMasks
from sequoia import UsageError
from sequoia.methods import APPO, PPO, PQN, BaseMethod, Reset, Strategy, check_method
from sequoia.settings import TaskIncrementalRLSetting
from tests.experiments.breaks import assert_same_run, ppo, run_in_pieces
from tests.helpers import on_gpu, small
from tests.methods.off_policy import runs as off_policy
from tests.thinning import slow_except

LEARNERS = {
    "ppo": partial(PPO, horizon=4, epochs=1, minibatches=2, hidden=[8]),
    "pqn": partial(PQN, horizon=4, epochs=1, minibatches=2, hidden=[8], optimizer="adam"),
    "appo": partial(APPO, horizon=2, batch_fragments=4, hidden=[8]),
    "base": partial(BaseMethod, horizon=2, hidden=[8]),
    "sac": partial(off_policy.SAC, **off_policy.TINY),
    "dqn": partial(off_policy.DQN, **off_policy.TINY),
}
setting = partial(small, TaskIncrementalRLSetting, max_episode_steps=5)


class ToFive(Strategy):
    def configure(self):
        self.w = nn.Parameter(torch.zeros(()))

    def penalty(self):
        self.learner.log(w=self.w, one=1)
        return (self.w - 5) ** 2


@pytest.mark.parametrize(
    ("backend", "device"), [("eager", "cpu"), ("recorded", "cpu"), on_gpu("graph", "cuda")]
)
def test_a_parameter_goes_to_the_minimum_of_its_penalty(backend, device):
    def run(*strategies):
        options = {"epochs": 8, "minibatches": 2, "lr": "linear(0.3,0)", "weight_decay": 0.1}
        method = ppo(*strategies, **options)
        return method, setting(backend=backend, device=device).apply(method).train_log

    (method, log), (plain, _) = run(strategy := ToFive()), run()
    assert strategy.w.item() == pytest.approx(5, abs=0.02)
    assert log[0]["w"] < 4 < log[-1]["w"]
    assert {line["one"] for line in log} == {1}
    assert torch.equal(method.agent.optimizer.flat, plain.agent.optimizer.flat)


class Spy(ToFive):
    def penalty(self):
        learner, batch = self.learner, self.learner.minibatch
        assert learner.loss.requires_grad
        assert learner.policy(batch).packed().shape == (batch.batch_size, 2)
        assert batch.actions is None or len(batch.actions) == batch.batch_size
        learner.log(label=batch.labels.float().mean(), loss=learner.loss)
        return super().penalty()


@pytest.mark.usefixtures("no_plots")
@pytest.mark.parametrize("name", slow_except(LEARNERS, "ppo", "sac", "base"))
def test_every_learner_trains_masks_and_parameters_shows_its_minibatch_and_resumes(name, tmp_path):
    def make():
        return LEARNERS[name](strategies=[Spy(), TaskMasks()], lr=0.01)

    log = (unbroken := setting().apply(method := make())).train_log
    assert (log[0]["label"], log[-1]["label"]) == (0, 1)
    assert 0 <= log[0]["w"] < log[-1]["w"]
    assert log[0]["mask"] != log[-1]["mask"]
    own_loss = log[-1].get("total_loss") or log[-1]["q_loss"] + log[-1].get("policy_loss", 0)
    assert log[-1]["loss"] == pytest.approx(own_loss, abs=1e-5)
    masks = [each for each in method.agent.model.modules() if isinstance(each, Masked)]
    assert len(masks) == {"sac": 3, "dqn": 1, "pqn": 1, "base": 1}.get(name, 2)
    assert_same_run(run_in_pieces(setting(), make, tmp_path, 90)[0], unbroken)


def test_fresh_weights_leave_a_strategy_the_layers_that_it_holds():
    class Holds(TaskMasks):
        def __init__(self):
            super().__init__()
            self.masks = []

        def wrap_layers(self, *arguments):
            self.masks.append(super().wrap_layers(*arguments))
            return self.masks[-1]

    setting().apply(method := ppo(holds := Holds(), Reset()))
    assert holds.masks == [method.agent.model.actor.layers, method.agent.model.critic.layers]


def test_parameters_that_are_frozen_or_have_an_optimiser_are_left_alone():
    class Keeps(ToFive):
        def configure(self):
            super().configure()
            self.sgd = torch.optim.SGD([self.w], lr=0)
            self.teacher = copy.deepcopy(self.learner.policy).requires_grad_(False)

    setting().apply(method := ppo(keeps := Keeps()))
    assert (keeps.w.item(), method.agent.strategies.optimizer) == (0, None)


@pytest.mark.parametrize(
    ("name", "hook"),
    [
        ("penalties", "penalty"),
        ("on_task_switch", "begin_task"),
        ("on_task_end", "end_task"),
        ("edit_gradients", "edit_gradient"),
        ("on_after_step", "after_step"),
        ("confgure", "configure"),
    ],
)
def test_a_hook_with_nearly_the_right_name_is_refused(name, hook):
    def make():
        return ppo(type("Mine", (Strategy,), {name: lambda self, *_: None})())

    with pytest.raises(UsageError, match=f"defines {name}, .* Did you mean {hook}?"):
        setting().apply(make())
    with pytest.raises(Exception, match=f"Did you mean {hook}?"):
        check_method(make)


def test_helpers_with_such_names_are_no_mistake():
    class Helped(Strategy):
        def penalties(self):
            return [self.learner.weights().square().sum()]

        def end_tasks(self):
            pass

        def after_step(self):
            self.end_tasks()

        def penalty(self):
            return sum(self.penalties())

    assert setting().apply(ppo(Helped())).train_log[0]["penalty"] > 0


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"wrap_layers": lambda *_: None}, "must return a module"),
        ({"wrap_layers": lambda *_: nn.Bilinear(1, 1, 1).weight}, "must return a module"),
        ({"after_step": lambda self: self.learner.log(entropy=1)}, "logs entropy itself"),
        ({"after_step": lambda self: self.learner.log(w=self.learner.weights())}, "one number"),
    ],
)
def test_mistakes_are_named(hooks, message):
    with pytest.raises(UsageError, match=message):
        setting().apply(ppo(type("Mine", (Strategy,), hooks)()))
