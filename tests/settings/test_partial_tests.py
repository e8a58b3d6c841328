"""`full_test_every` leaves cells of the matrix out, and changes nothing else."""

import json
from dataclasses import replace
from functools import cache

import pytest
import torch
from gymnasium.envs.classic_control import CartPoleEnv

from sequoia import UsageError
from sequoia.capture.captured import Captured
from sequoia.envs.gymnasium.env import GymnasiumFamily
from sequoia.experiments import load_results, run_in_folder
from sequoia.methods import PPO, Method
from sequoia.results import Results
from sequoia.settings import IncrementalRLSetting, RLSetting, TaskIncrementalRLSetting
from sequoia.settings.monitor import Monitor

SMALL = {
    "nb_tasks": 5,
    "train_steps_per_task": 64,
    "batch_size": 8,
    "test_episodes_per_task": 4,
    "max_episode_steps": 45,
    "backend": "eager",
    "device": "cpu",
}


class Leaning(Method, target_setting=RLSetting):
    """Has another rule after each `fit`, under which a return depends on the start."""

    captures_get_actions = marks_checkpoints = True

    def configure(self, setting):
        self.bias, self.labels = torch.zeros((), device=setting.device), []

    def fit(self, train_env, valid_env):
        self.bias += 0.01

    def get_actions(self, observations, action_space):
        return (observations.x[:, 2] > self.bias).long()

    def state_dict(self):
        return {"bias": self.bias}

    def load_state_dict(self, state):
        self.bias.copy_(state["bias"])


@cache
def leaning(**options):
    return IncrementalRLSetting(**SMALL | options).apply(Leaning())


def tested_cells(results):
    return ["".join("x" if task else "." for task in test) for test in results.test_returns]


tested_cells.__test__ = False


def assert_is_part_of(partial, full):
    for some, every in zip(partial.test_returns, full.test_returns, strict=True):
        assert some == [each if kept else [] for kept, each in zip(some, every, strict=True)]
    assert partial.metrics == full.metrics
    assert partial.env_steps["test"] < full.env_steps["test"]
    assert len({each for task in full.test_returns[1] for each in task}) > 3


def test_which_cells_are_tested():
    cells = tested_cells(leaning(full_test_every=3))
    assert cells == ["xxxxx", "xx...", ".xx..", "xxxxx", "...xx", "xxxxx"]


def test_the_next_task_of_a_cycles_last_is_the_first():
    partial = leaning(nb_tasks=3, cycles=2, full_test_every=100)
    assert tested_cells(partial) == ["xxx", "xx.", ".xx", "x.x", "xx.", ".xx", "xxx"]
    assert_is_part_of(partial, leaning(nb_tasks=3, cycles=2))


@pytest.mark.parametrize("captures", [True, False])
def test_native_episodes_are_those_of_a_full_test(captures):
    method = Leaning()
    method.captures_get_actions = captures
    assert_is_part_of(IncrementalRLSetting(**SMALL, full_test_every=3).apply(method), leaning())


def test_gymnasiums_episodes_are_those_of_a_full_test(monkeypatch):
    monkeypatch.setattr(GymnasiumFamily, "most_test_rows", 7)
    options = {"dataset": CartPoleEnv, "nb_tasks": 3, "num_workers": 0}
    assert_is_part_of(leaning(**options, full_test_every=3), leaning(**options))


@pytest.mark.parametrize(
    "dataset", ["CartPole-v1", pytest.param("Grid-v1", marks=pytest.mark.slow)]
)
def test_it_changes_no_trained_weight(dataset):
    setting = IncrementalRLSetting(**SMALL | {"dataset": dataset, "nb_tasks": 3})
    methods = [PPO(horizon=8, epochs=1) for _ in range(2)]
    full, partial = setting.apply(methods[0]), replace(setting, full_test_every=3).apply(methods[1])
    assert partial.metrics == full.metrics
    for ours, theirs in zip(*(each.agent.parameters() for each in methods), strict=True):
        assert torch.equal(ours, theirs)


def test_all_partial_tests_share_one_capture(monkeypatch):
    built, build = [], Captured._build
    monkeypatch.setattr(Captured, "_build", lambda self: (built.append(self), build(self)))
    partial = leaning(full_test_every=3, backend="recorded")
    assert [each.backend for each in built] == ["recorded"] * 2
    assert_is_part_of(partial, leaning())


def test_a_rows_place_does_not_tell_its_task():
    class Watching(Leaning):
        def get_actions(self, observations, action_space):
            if observations.done.all() and observations.batch_size == 40:
                self.labels.append(
                    tuple(observations.task_labels == observations.task_labels.min())
                )
            return super().get_actions(observations, action_space)

    options = {"test_episodes_per_task": 20, "max_episode_steps": 2, "full_test_every": 5}
    TaskIncrementalRLSetting(**SMALL | options).apply(method := Watching())
    layouts = {tuple(map(bool, each)) for each in method.labels}
    assert len(layouts) == 4
    assert all(4 < sum(layout[:20]) < 16 for layout in layouts)


def test_periodic_tests_stay_full():
    results = leaning(full_test_every=5, eval_every=128)
    assert tested_cells(results) == ["xxxxx", "xx...", "xxxxx", "..xx.", "xxxxx", "xxxxx"]
    assert results.periodic_scores == leaning(eval_every=128).periodic_scores


def test_untested_cells_are_missing():
    results = leaning(full_test_every=3)
    assert results.objective_matrix[0][2:] == results.normalized_matrix[0][2:] == [None] * 3
    assert results.isolated_forgetting is results.zero_shot_transfer is None
    (line,) = [each for each in results.summary().splitlines() if "after task 0" in each]
    assert line.split()[-4:] == ["-"] * 4
    assert Results.from_json(json.loads(json.dumps(results.to_json(), allow_nan=False))) == results


@pytest.mark.parametrize(("test", "task"), [(0, 4), (1, 0), (1, 1), (3, 0), (5, 2)])
def test_a_file_that_lacks_a_cell_that_was_due_is_damaged(test, task):
    content = json.loads(json.dumps(leaning(full_test_every=3).to_json()))
    content["test_returns"][test][task] = []
    with pytest.raises(UsageError, match="test_returns lacks some episodes"):
        Results.from_json(content)


def test_a_resumed_run_has_the_same_cells(tmp_path, monkeypatch):
    class Stopping(Monitor):
        def on_stage(self, description):
            if description == "Training task 3":
                raise KeyboardInterrupt

    monkeypatch.setattr(Results, "make_plots", lambda self: {})
    setting = IncrementalRLSetting(**SMALL, full_test_every=3)
    with pytest.raises(KeyboardInterrupt):
        run_in_folder(setting, Leaning(), tmp_path, monitors=[Stopping()])
    run_in_folder(setting, Leaning(), tmp_path)
    assert load_results(tmp_path).test_returns == leaning(full_test_every=3).test_returns
