import copy
import dataclasses
import random
from itertools import islice

import numpy as np
import pytest
import torch
from gymnasium import spaces

from sequoia import Method, RunError, UsageError
from sequoia.methods import PPO, RandomMethod
from sequoia.settings import (
    ContinualRLSetting,
    DiscreteTaskAgnosticRLSetting,
    IncrementalRLSetting,
    RLSetting,
    TraditionalRLSetting,
)
from sequoia.settings.rl.tree import SETTINGS
from tests.helpers import Scripted, small

DESCENDANTS = {
    "continual_rl": set(SETTINGS),
    "discrete_task_agnostic_rl": set(SETTINGS) - {"continual_rl"},
    "incremental_rl": {"incremental_rl", "task_incremental_rl", "traditional_rl", "multi_task_rl"},
    "task_incremental_rl": {"task_incremental_rl", "multi_task_rl"},
    "traditional_rl": {"traditional_rl", "multi_task_rl"},
    "multi_task_rl": {"multi_task_rl"},
}


@pytest.mark.parametrize("target", SETTINGS)
def test_a_method_applies_down_the_tree(target):
    class Mine(Scripted, target_setting=SETTINGS[target]):
        pass

    assert {name for name, each in SETTINGS.items() if Mine.is_applicable(each)} == DESCENDANTS[
        target
    ]


def test_a_method_that_does_not_fit_is_refused():
    class Narrow(Scripted, target_setting=IncrementalRLSetting):
        supported_action_spaces = (spaces.Discrete,)

    with pytest.raises(UsageError, match=r"Narrow does not apply to continual_rl.*incremental_rl"):
        small(ContinualRLSetting).apply(Narrow())
    with pytest.raises(UsageError, match=r"Discrete actions.*Pendulum-v1 are Box"):
        small(dataset="Pendulum-v1").apply(Narrow())
    with pytest.raises(UsageError, match="an instance of a Method"):
        small().apply(PPO)
    with pytest.raises(UsageError, match="abstract"):
        RLSetting()


def test_a_setting_is_immutable_and_can_be_replaced():
    tasks = [{"length": 1.0}]
    setting = small(train_task_schedule=tasks)
    tasks[0]["length"] = 9.0
    assert setting.schedule.tasks[0]["length"] == 1.0
    with pytest.raises(dataclasses.FrozenInstanceError):
        setting.seed = 1
    assert dataclasses.replace(small(), seed=1).schedule == small(seed=1).schedule
    assert dataclasses.replace(setting, seed=1).schedule == setting.schedule


def test_sampled_tasks_depend_on_the_seed_alone():
    tasks = small(nb_tasks=5).schedule.tasks
    assert tasks[0] == {
        "gravity": 9.8,
        "masscart": 1,
        "masspole": 0.1,
        "length": 0.5,
        "force_mag": 10,
        "tau": 0.02,
    }
    assert len({task["length"] for task in tasks}) == 5
    other = small(ContinualRLSetting, nb_tasks=3, train_steps_per_task=999, batch_size=9)
    assert other.schedule.tasks == tasks[:3]
    assert small(nb_tasks=5, seed=1).schedule.tasks[1] != tasks[1]


def test_attributes_left_out_return_to_their_defaults():
    tasks = small(train_task_schedule="[{Force-Mag: 1e1, length: 2}, {gravity: 1}]").schedule.tasks
    assert [(task["length"], task["gravity"]) for task in tasks] == [(2, 9.8), (0.5, 1)]


@pytest.mark.parametrize(
    ("starts", "steps_per_task", "fit_steps"),
    [
        ((0, 100, 200), None, (100, 100, 100)),
        ((200, 0, 40), None, (40, 160, 100)),
        ((0, 50), 80, (48, 108)),
    ],
)
def test_keys_are_the_steps_at_which_tasks_start(starts, steps_per_task, fit_steps):
    method = Scripted()
    schedule = {start: {"gravity": start} for start in starts}
    results = small(train_task_schedule=schedule, train_steps_per_task=steps_per_task).apply(method)
    assert method.view.fit_steps == fit_steps
    assert [task["gravity"] for task in results.tasks] == results.task_starts == sorted(starts)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dataset": "CartPol-v1"}, "Did you mean 'CartPole-v1'"),
        ({"nb_task": 2}, "Did you mean 'nb_tasks'"),
        ({"train_task_schedule": [{"lenght": 1}]}, "attribute 'lenght'. Did you mean 'length'"),
        ({"train_task_schedule": [{}, {"length": 0}]}, "length of task 1 must be above 0"),
        ({"train_task_schedule": [{"gravity": np.nan}]}, "finite"),
        ({"train_task_schedule": [0.5]}, "Task 0 must map attributes"),
        ({"train_task_schedule": []}, "must be a list of tasks"),
        ({"train_task_schedule": {"length": 1}}, "A step of train_task_schedule.*'length'"),
        ({"train_task_schedule": {5: {}}}, "must start at step 0"),
        ({"train_task_schedule": {0: {}, 10: {}, "1e1": {}}}, "one step twice"),
        ({"train_task_schedule": {0: {}, 500: {}}}, "step 500, but training ends at 128"),
        ({"train_task_schedule": {0: {}, 1: {}}}, "keys are steps, not task numbers"),
        ({"train_task_schedule": [{}], "nb_tasks": 2}, "nb_tasks is 2, but"),
        (
            {"dataset": "MountainCar-v0", "train_task_schedule": [{"goal_position": 0.7}]},
            "at most 0.6",
        ),
        ({"train_steps_per_task": 3}, "train_steps_per_task is 3, below one batch of 4"),
        ({"train_task_schedule": {0: {}, 2: {}}}, "gives task 0 2 steps, below one batch"),
        ({"setting": ContinualRLSetting, "train_steps_per_task": 5}, "after the last batch"),
        ({"train_task_schedule": "[{length:1}]"}, "needs a space after its colon"),
        ({"valid_steps_per_task": 3}, "valid_steps_per_task is 3, below one batch of 4"),
        ({"setting": TraditionalRLSetting, "train_steps_per_task": 1}, "is 2, below one batch"),
        ({"backend": "graph"}, "needs a CUDA device"),
        ({"device": "cuda:99"}, "'cuda:99' is absent"),
        ({"device": "cdua"}, "Did you mean 'cuda'"),
    ],
)
def test_mistakes_are_refused_before_the_method_hears_of_the_run(options, message):
    method = Scripted()
    with pytest.raises(UsageError, match=message):
        small(**options).apply(method)
    assert not hasattr(method, "view")


class UsesGlobals(Method):
    def __init__(self, draws_in_tests):
        self.draws_in_tests, self.draws = draws_in_tests, []

    def draw(self):
        return (random.random(), np.random.rand(), torch.rand(1).item())

    def fit(self, train_env, valid_env):
        self.draws.append((*self.draw(), *train_env.action_space.sample()))

    def get_actions(self, observations, action_space):
        if self.draws_in_tests:
            self.draw()
        return action_space.sample()


def test_global_generators_are_seeded_kept_from_tests_and_put_back():
    quiet, noisy, other = UsesGlobals(False), UsesGlobals(True), UsesGlobals(False)
    torch.manual_seed(5)
    before = torch.get_rng_state()
    small().apply(quiet), small().apply(noisy), small(seed=1).apply(other)
    assert quiet.draws == noisy.draws != other.draws
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.covering
@pytest.mark.parametrize("setting", SETTINGS.values())
@pytest.mark.parametrize("method", [RandomMethod, PPO])
def test_one_seed_gives_one_result(setting, method):
    first, again, other = (small(setting, seed=seed).apply(method()) for seed in (0, 0, 1))
    assert first == again
    assert first.test_returns != other.test_returns


def test_each_row_counts_its_first_test_episode_alone():
    def push_right(observations):
        seen.append(observations.done)
        return torch.ones(observations.batch_size, dtype=torch.int64)

    seen, tasks = [], [{"force_mag": 40}, {"force_mag": 1}]
    setting = small(TraditionalRLSetting, train_task_schedule=tasks, max_episode_steps=None)
    quick, slow = setting.apply(Scripted(act=push_right)).test_returns[0]
    assert max(quick) * 2 < min(slow)
    longest = int(max(slow))
    starts = torch.stack([*seen[1:longest], torch.ones(4, dtype=torch.bool)])
    assert sorted(quick + slow) == sorted((starts.long().argmax(0) + 1).tolist())


@pytest.mark.parametrize("setting", [DiscreteTaskAgnosticRLSetting, TraditionalRLSetting])
def test_training_curves_hold_the_returns_that_the_method_received(setting):
    returns = {0: [], 1: []}

    def fit(view, train_env, valid_env):
        totals = torch.zeros(4)
        for step, observations in enumerate(train_env):
            rewards = train_env.send(train_env.action_space.sample())
            totals += rewards.y
            labels = observations.task_labels
            for row in (rewards.terminated | rewards.truncated).nonzero()[:, 0]:
                task = step // 100 if labels is None else int(labels[row])
                spans_the_switch = labels is None and (step - totals[row] + 1) // 100 != task
                returns[task] += [] if spans_the_switch else [totals[row].item()]
                totals[row] = 0

    results = small(setting, train_steps_per_task=400).apply(Scripted(fit))
    assert [sum(curve.episodes) for curve in results.training_curves] == [
        len(returns[0]),
        len(returns[1]),
    ]
    expected = (np.mean(returns[0]) + np.mean(returns[1])) / 2
    assert results.metrics["online_performance"] == pytest.approx(expected)


def test_validation_defaults_to_a_tenth_and_unspent_steps_lapse():
    budgets = []
    method = Scripted(lambda _, train, valid: budgets.append((train.steps_left, valid.steps_left)))
    results = small(train_steps_per_task=1000).apply(method)
    assert budgets == [(1000, 100)] * 2
    assert results.env_steps["train"] == results.env_steps["valid"] == 0


def test_a_python_value_that_changes_with_the_task_is_not_left_stale():
    counts = torch.zeros(2)

    class PerTask(Scripted):
        def on_task_switch(self, task_id):
            self.task = task_id

        def configure(self, setting):
            self.count = setting.capture(lambda: counts[self.task].add_(1))

        def fit(self, train_env, valid_env):
            for _ in range(20):
                self.count()

    with pytest.raises(RunError, match="Python value that changes"):
        small(backend="recorded").apply(PerTask())
    assert counts.tolist() == [20, 0]


def test_a_method_may_copy_itself_but_not_its_environment():
    def fit(view, train_env, valid_env):
        assert copy.deepcopy(method).view is view
        with pytest.raises(UsageError, match="would go uncounted"):
            copy.deepcopy(train_env)

    method = Scripted(fit)
    small().apply(method)


def test_a_captured_function_may_iterate():
    def fit(view, train_env, valid_env):
        actions = torch.zeros(4, dtype=torch.int64)
        step = view.capture(lambda: [train_env.send(actions).y for _ in islice(train_env, 3)])
        step(), step(), step()

    assert small(backend="recorded").apply(Scripted(fit)).env_steps["train"] == 2 * 36


def test_a_simulation_that_blows_up_earns_no_score():
    with pytest.raises(RunError, match="not finite"):
        small(train_task_schedule=[{"length": 1e-44}]).apply(RandomMethod())


def test_a_wrong_action_under_capture_stops_the_run():
    def fit(view, train_env, valid_env):
        actions = torch.tensor([0, 0, 7, 0])
        view.capture(lambda: train_env.send(actions).y)()

    with pytest.raises(UsageError, match=r"row 2 was outside Discrete\(2\)"):
        small(backend="recorded").apply(Scripted(fit))


@pytest.mark.parametrize(
    ("terms", "message"),
    [({"env_steps": 1}, "logs env_steps itself"), ({"loss": torch.ones(2)}, "one number")],
)
def test_bad_log_terms(terms, message):
    with pytest.raises(UsageError, match=message):
        small().apply(Scripted(lambda view, *_: view.log(**terms)))


def test_a_task_that_does_not_fit_the_default_dataset_names_it():
    with pytest.raises(UsageError, match=r"attribute 'g'.*No dataset is given, so it is CartPole"):
        IncrementalRLSetting(train_task_schedule=[{"g": 5}])
