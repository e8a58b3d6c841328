"""Gymnasium environments as a Setting's dataset."""

import dataclasses
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import NormalizeReward

from sequoia import RunError, UsageError
from sequoia.experiments import run_in_folder
from sequoia.methods import PPO, CaptureError, RandomMethod
from sequoia.settings import ContinualRLSetting, DiscreteTaskAgnosticRLSetting, TraditionalRLSetting
from sequoia.settings.rl import evaluation
from sequoia.settings.rl.tree import SETTINGS
from tests.helpers import Scripted, small
from tests.probes import Constant, Faulty
from tests.thinning import slow_except

LEVELS = [partial(Constant, level) for level in (1.0, 2.0, 3.0)]


def children():
    return {
        pid
        for each in Path("/proc/self/task").glob("*/children")
        for pid in each.read_text().split()
    }


@pytest.mark.parametrize(
    "name",
    slow_except(
        sorted(set(SETTINGS) - {"continual_rl"}),
        "incremental_rl",
        "multi_task_rl",
        "discrete_task_agnostic_rl",
    ),
)
def test_with_an_environment_for_each_task_each_column_tests_its_own(name):
    # 150 test episodes take two rounds.
    options = {"nb_tasks": None, "test_episodes_per_task": 50, "num_workers": 0}
    results = small(SETTINGS[name], dataset=LEVELS, **options).apply(RandomMethod())
    assert results.test_returns[-1] == [[3.0] * 50, [6.0] * 50, [9.0] * 50]
    assert results.env_steps["test"] == 450 * len(results.test_returns)
    assert [set(curve.mean_returns) for curve in results.training_curves] == [{3}, {6}, {9}]


def test_test_rounds_may_be_uneven():
    results = small(dataset=LEVELS, nb_tasks=3, test_episodes_per_task=43, num_workers=0).apply(
        Scripted()
    )
    assert results.test_returns[0] == [[3.0] * 43, [6.0] * 43, [9.0] * 43]
    assert results.env_steps["test"] == 4 * 129 * 3


def test_a_hidden_switch_of_environment_truncates_the_episode():
    steps = []

    def fit(view, env, _):
        steps.extend(env.step([0, 0]) for _ in env)

    small(
        DiscreteTaskAgnosticRLSetting, dataset=LEVELS[:2], batch_size=2, train_steps_per_task=8
    ).apply(Scripted(fit))
    assert [each[1].y[0] for each in steps] == [1] * 4 + [2] * 4
    assert [each[3][0] for each in steps] == [False] * 3 + [True] + [False] * 4
    assert (steps[3][1].final_x[0].tolist(), steps[3][0].x[0].tolist()) == ([1, 1], [2, 0])
    assert not any(each[4] for each in steps)


def test_scores_keep_the_environments_precision():
    results = small(dataset=partial(Constant, 0.1, length=1), nb_tasks=1).apply(Scripted())
    assert results.objective == 0.1


def test_a_function_task_may_move_a_derived_property():
    class Derived(Constant):
        doubled = property(lambda self: 2 * self.level)

    tasks = [lambda env: setattr(env.unwrapped, "level", 2.0), {}]
    assert small(dataset=Derived, train_task_schedule=tasks).apply(Scripted()).initial_scores == [
        6,
        3,
    ]


def test_tasks_may_be_functions_or_text():
    def double(env):
        env.unwrapped.level = 2.0

    results = small(dataset=Constant, train_task_schedule=[{}, double]).apply(Scripted())
    assert results.initial_scores == [3, 6]
    results = small(
        dataset=Constant, train_task_schedule="[{Length: 5}, {level: 1e1, terminates: no}]"
    ).apply(Scripted())
    assert results.initial_scores == [5, 30]
    assert results.tasks == [{"length": 5}, {"level": 10.0, "terminates": False}]


@pytest.mark.parametrize("dataset", ["CartPole-v1", "gymnasium:CartPole-v1"])
def test_masscart_changes_the_trajectory(dataset):
    pushes = []

    def fit(view, env, _):
        before = env.observe().x
        pushes.append((env.send([1] * 4).final_x - before)[:, 1].mean().item())

    small(dataset=dataset, train_task_schedule=[{}, {"masscart": 10}, {}]).apply(Scripted(fit))
    # A force of 10 for 0.02 s, on the cart and a quarter of the pole's 0.1.
    assert pushes == pytest.approx([0.2 / 1.025, 0.2 / 10.025, 0.2 / 1.025], rel=0.01)


def test_classic_control_has_the_native_sampled_tasks():
    assert small(dataset="gymnasium:Pendulum-v1").schedule == small(dataset="Pendulum-v1").schedule


def test_the_episode_limit_can_be_lengthened():
    options = {"nb_tasks": 1, "max_episode_steps": 230, "test_episodes_per_task": 1}
    results = small(dataset=lambda: gymnasium.make("Pendulum-v1"), **options).apply(Scripted())
    assert results.env_steps["test"] == 2 * 230


def test_workers_change_no_result_and_are_gone_afterwards():
    before = children()
    setting = small(TraditionalRLSetting, dataset="gymnasium:CartPole-v1", batch_size=5)
    alone, spread = (
        dataclasses.replace(setting, num_workers=n).apply(PPO(horizon=4)) for n in (0, 2)
    )
    assert dataclasses.replace(spread, config=alone.config) == alone
    assert children() <= before


@pytest.mark.parametrize(
    ("fault", "workers", "cause"),
    [
        ("raise", 0, "KeyError"),
        pytest.param("raise", 2, "KeyError", marks=pytest.mark.slow),
        ("nan", 0, "(?i)nan"),
        ("hang", 0, "timeout of 2 seconds"),
        pytest.param("hang", 2, "timeout of 2 seconds", marks=pytest.mark.slow),
        ("die", 2, "exit.* 3"),
    ],
)
def test_a_faulty_environment_ends_the_run_by_name_and_step(fault, workers, cause):
    def fit(view, env, _):
        for _ in env:
            env.send([0] * 4)

    before = children()
    tasks = [{}, {"fault": fault}]
    setting = small(
        dataset=Faulty,
        train_task_schedule=tasks,
        num_workers=workers,
        env_timeout=2,
        test_episodes_per_task=1,
    )
    with pytest.raises(RunError, match=r"Faulty.*step 100\b") as caught:
        setting.apply(Scripted(fit))
    caught.match(cause)
    assert children() <= before


def with_spaces(**replaced):
    return type("Odd", (Constant,), replaced)


SHARED = Constant()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dataset": ["CartPole-v1", "Acrobot-v1"]}, "share their spaces.*observations of task 1"),
        (
            {"dataset": [Constant, with_spaces(action_space=spaces.Box(0, 1))]},
            "actions of task 1",
        ),
        (
            {"dataset": with_spaces(observation_space=spaces.Dict(a=spaces.Text(3)))},
            "observations in Text",
        ),
        ({"dataset": with_spaces(action_space=spaces.Text(2))}, "actions in Text"),
        ({"dataset": Constant}, "does not know what to vary"),
        ({"dataset": LEVELS}, "2 tasks, but the dataset lists 3"),
        ({"dataset": LEVELS[:2], "setting": ContinualRLSetting}, "cannot drift"),
        ({"dataset": Constant, "train_task_schedule": [{"levle": 1}]}, "Did you mean 'level'"),
        (
            {"dataset": Constant, "train_task_schedule": [{"level": "high"}]},
            "level of task 0 must be a number",
        ),
        ({"dataset": SHARED}, "Give a function that makes one"),
        ({"dataset": lambda: SHARED}, "a new environment at each call"),
        ({"dataset": lambda: gymnasium.make("Pendulum-v1", g=2)}, "does not know what to vary"),
        ({"dataset": lambda: NormalizeReward(Constant())}, "NormalizeReward, whose statistics"),
        ({"dataset": 3}, "not 3"),
        ({"dataset": "FrozenLak-v1"}, "Did you mean 'FrozenLake-v1'"),
    ],
)
def test_what_cannot_run_is_refused_at_once(options, message):
    with pytest.raises(UsageError, match=message):
        small(**options)


def test_an_endless_test_episode_ends_the_run(monkeypatch):
    monkeypatch.setattr(evaluation, "LONGEST_UNLIMITED_EPISODE", 50)
    setting = small(dataset=partial(Constant, length=-1), nb_tasks=1, max_episode_steps=None)
    with pytest.raises(RunError, match=r"had not ended after 50 steps\. Set max_episode_steps"):
        setting.apply(Scripted())


def test_a_step_on_the_host_cannot_be_captured():
    def fit(view, env, _):
        actions = torch.zeros(4, dtype=torch.int64)
        view.capture(lambda: env.send(actions).y)()

    with pytest.raises(CaptureError, match="runs on the host"):
        small(dataset=Constant, nb_tasks=1, backend="recorded").apply(Scripted(fit))


def test_a_run_folder_tells_factories_apart_by_their_arguments(tmp_path):
    def run(level):
        setting = small(dataset=partial(Constant, level=np.float32(level)), nb_tasks=1)
        return run_in_folder(setting, Scripted(), tmp_path)

    results = run(2)
    with pytest.warns(UserWarning, match="finished"):
        assert run(2) == results
    with pytest.raises(UsageError, match=r"level is 2\.0 there and 3\.0 here"):
        run(3)
