"""Common ways to write a `fit`, none of which may change a budget or a score."""

import multiprocessing
from contextlib import nullcontext
from functools import partial
from itertools import product

import gymnasium
import pytest
import torch

from sequoia import UsageError
from tests.envs.native.toys import Counter
from tests.helpers import Scripted, small
from tests.settings.levels import Spy, setting_of
from tests.thinning import slow_except

MODES = {"inference": torch.inference_mode, "autocast": partial(torch.autocast, "cpu")}


def in_a_fork(function):
    """Return the message of the error that `function` raises in a forked process, or None."""

    def child():
        try:
            function()
        except UsageError as error:
            answers.put(str(error))
        else:
            answers.put(None)

    context = multiprocessing.get_context("fork")
    answers, process = context.Queue(), context.Process(target=child)
    process.start()
    try:
        return answers.get(timeout=60)
    finally:
        process.join()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_cannot_spend_a_copy_of_the_budget():
    def fit(view, train_env, valid_env):
        actions = torch.zeros(2, dtype=torch.int64)
        (rollout := view.capture(lambda: train_env.send(actions) and None))()
        uses = [partial(train_env.send, actions), partial(valid_env.step, actions), rollout]
        errors.extend(map(in_a_fork, [*uses, train_env.reset]))

    errors = []
    options = {"train_task_schedule": [{}], "backend": "recorded"}
    results = setting_of(**options).apply(Scripted(fit))
    assert ["in a forked process" in str(each) for each in errors] == [True] * 4
    assert results.env_steps["train"] == 2


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_shards_grant_is_spent_where_it_was_redeemed():
    def fit(view, train_env, valid_env):
        shards = train_env.split(1)
        env, grant = shards[0].open(), shards.grant(0, 4)
        errors.append(in_a_fork(lambda: (env.redeem(grant), env.send([0, 0]))))
        env.redeem(grant)
        errors.append(in_a_fork(lambda: env.send([0, 0])))

    errors = []
    setting_of(train_task_schedule=[{}]).apply(Scripted(fit))
    assert errors[0] is None
    assert "in a forked process" in errors[1]


class InAMode(Spy):
    """Steps under `mode`, with weights that it replaces, so that each test is captured anew."""

    captures_get_actions = True

    def __init__(self, mode):
        self.mode = mode

    def configure(self, setting):
        super().configure(setting)
        self.weights = torch.linspace(-1, 1, 32).view(16, 2)

    def fit(self, train_env, valid_env):
        self.weights = self.weights.roll(1, 0)
        with self.mode():
            for observations in train_env:
                self.seen["train"].append(observations.x.tolist())
                train_env.send(torch.ones(4, dtype=torch.int64))

    def get_actions(self, observations, action_space):
        # Rounding to bfloat16 would leave nothing of the difference.
        return ((observations.x + 300) @ self.weights - 300 * self.weights.sum(0)).argmax(1)


@pytest.mark.parametrize(
    ("mode", "backend"), slow_except(product(MODES, ["eager", "recorded"]), ("autocast", "eager"))
)
def test_the_mode_that_fit_steps_in_reaches_no_test(mode, backend):
    setting = small(dataset="CartPoleSensors-v1", eval_every=40, backend=backend)
    plain, results = (
        setting.apply(before := InAMode(nullcontext)),
        setting.apply(after := InAMode(MODES[mode])),
    )
    assert results.periodic_scores == plain.periodic_scores
    assert results.test_returns == plain.test_returns
    assert after.seen == before.seen


def product_of(number):
    """Return 257 times the number, which bfloat16 would round to 256 times it."""
    return torch.full((1, 1), 257.0) @ torch.full((1, 1), float(number))


class Multiplying(Counter):
    def initial_state(self, uniform, task):
        return product_of(1).int().expand(len(uniform), 1) - 257

    def step(self, state, action, task):
        return state + 1, product_of(1)[0].expand(len(state)), state[:, 0] < 0

    def observe(self, state, task):
        return super().observe(state, task) + product_of(1).int() - 257


def multiplying_on_the_host():
    env = gymnasium.make("CartPole-v1")
    return gymnasium.wrappers.TransformReward(env, lambda reward: product_of(reward).item())


@pytest.mark.parametrize("dataset", [Multiplying(), multiplying_on_the_host], ids=["native", "gym"])
def test_a_fits_autocast_reaches_no_environment(dataset):
    def steps_under(mode):
        def fit(view, train_env, valid_env):
            with mode():
                train_env.reset()
                for seen in train_env:
                    paid = train_env.send(torch.ones(4, dtype=torch.int64)).y
                    steps.append((seen.x.tolist(), paid.tolist()))

        steps = []
        small(dataset=dataset, nb_tasks=1, train_steps_per_task=8).apply(Scripted(fit))
        return steps

    steps = steps_under(MODES["autocast"])
    assert [paid for _, paid in steps] == [[257] * 4] * 2
    assert steps == steps_under(nullcontext)
