"""Odd values from a step give the right score, or a clear error."""

import gymnasium
import numpy as np
import pytest
import torch

from sequoia import RunError, UsageError
from sequoia.envs.gymnasium.factories import Constructor
from sequoia.envs.gymnasium.task_env import TaskEnvRecipe, TaskRecipe
from sequoia.envs.wrappers.old_api import OldAPIWrapper
from sequoia.methods import RandomMethod
from tests.envs.gymnasium.running import brief, run_quietly
from tests.envs.gymnasium.toys import Toy, toy


def success_for(value):
    dataset = toy(info=lambda self: {"success": value}, length=1)
    env = TaskEnvRecipe(tasks=[TaskRecipe(Constructor(dataset))], reports_success=True)()
    env.reset(seed=0)
    return env.step(0)[4]["success"]


def test_a_success_may_be_any_truth_value_or_an_array_of_one():
    true = [True, 1, 1.0, np.True_, np.float32(1), np.ones((1, 1)), torch.tensor(True), [True]]
    false = [False, 0, 0.0, np.False_, None, np.zeros(1), torch.zeros(()), [False]]
    assert [success_for(each) for each in true + false] == [True] * 8 + [False] * 8


@pytest.mark.parametrize(
    "value", ["False", np.nan, -1, 0.01, 2, [False, False], [], {"arm": False}]
)
def test_any_other_success_is_refused(value):
    with pytest.raises(UsageError, match=r'info\["success"\] must be true or false'):
        success_for(value)


@pytest.mark.parametrize("reward", [3e38, -3e38, 1e-44, 1e-60])
def test_returns_past_the_ends_of_float32_are_scored_exactly(reward):
    results = run_quietly(brief(toy(pay=lambda self, action: reward)), RandomMethod())
    assert results.objective == results.training_curves[0].mean_return == 3 * reward


def test_a_reward_past_float32_is_refused():
    with pytest.raises(RunError, match=r"Toy paid a reward of -1e\+39"):
        brief(toy(pay=lambda self, action: -1e39)).apply(RandomMethod())


@pytest.mark.parametrize("reward", [np.array([1.0, 2.0]), [1.0, 2.0], torch.tensor([1.0, 2.0])])
def test_a_vector_reward_is_told_its_wrapper(reward):
    with pytest.raises(RunError, match="TransformReward"):
        brief(toy(pay=lambda self, action: reward)).apply(RandomMethod())


def test_that_wrapper_mends_it():
    def make():
        env = toy(pay=lambda self, action: np.array([1.0, 2.0]))()
        return gymnasium.wrappers.TransformReward(env, lambda r: float(np.dot(r, [1, 10])))

    assert run_quietly(brief(make)).objective == 63


class OldStep(Toy):
    def step(self, action):
        x, reward, done, _, _ = super().step(action)
        return x, reward, done, {"TimeLimit.truncated": bool(action)}


class OldReset(OldStep):
    def reset(self):
        return super().reset()[0]

    def pay(self, action):
        return self.np_random.integers(1, 10**6)


@pytest.mark.parametrize("limit", [None, 20])
@pytest.mark.parametrize(
    "old", [OldStep, OldReset, toy(reset=lambda self, **any: np.float32([0]), step=OldStep.step)]
)
def test_the_old_api_is_told_its_wrapper(old, limit):
    with pytest.raises(RunError, match=r"sequoia\.envs\.OldAPIWrapper"):
        brief(old, max_episode_steps=limit).apply(RandomMethod())


def test_the_old_api_runs_in_its_wrapper():
    assert run_quietly(brief(lambda: OldAPIWrapper(OldStep()))).objective == 3
    env, ends = OldAPIWrapper(OldReset()), []
    for action in (0, 1):
        env.reset(seed=7)
        ends.append([env.step(action) for _ in range(3)][-1][1:4])
    last = np.random.default_rng(7).integers(1, 10**6, 3)[-1]
    assert ends == [(last, True, False), (last, False, True)]


def test_an_environment_of_gym_is_told_its_wrapper():
    with pytest.raises(UsageError, match="GymV21CompatibilityV0"):
        brief(type("Env", (), {"__module__": "gym.core"}))
