"""Repeated cycles through the tasks: a task keeps its label and its column."""

import json
import shlex
from functools import partial

import gymnasium
import pytest
import torch

from sequoia import UsageError
from sequoia.cli.main import main
from sequoia.envs.base import TaskClock
from sequoia.envs.native.tasks import SmoothTasks
from sequoia.envs.tasks import TaskSchedule
from sequoia.experiments import build_leaderboard, evaluate_run, load_results, run_in_folder
from sequoia.methods import EWC, RandomMethod
from sequoia.settings import (
    Benchmark,
    ContinualRLSetting,
    DiscreteTaskAgnosticRLSetting,
    IncrementalRLSetting,
    TaskIncrementalRLSetting,
    TraditionalRLSetting,
)
from sequoia.settings.plan import plan_run
from tests.experiments.breaks import assert_same_run, ppo, run_in_pieces
from tests.helpers import Scripted, small
from tests.probes import Constant

LEVELS = [{"level": 1.0}, {"level": 5.0}]
GYMNASIUM = {
    "attributes": {"dataset": Constant, "train_task_schedule": LEVELS},
    "a list": {"dataset": [partial(Constant, 1.0), partial(Constant, 5.0)]},
}


def spend(seen, view, train_env, valid_env):
    for observations in train_env:
        rewards = train_env.send(train_env.action_space.sample())
        labels = observations.task_labels
        seen.append((None if labels is None else labels.unique().tolist(), float(rewards.y[0])))


@pytest.mark.parametrize("kind", ["native", *GYMNASIUM])
def test_a_task_keeps_its_label_and_its_column(kind):
    seen, switches = [], []
    method = Scripted(partial(spend, seen))
    method.on_task_switch = switches.append
    options = GYMNASIUM.get(kind, {}) | {"cycles": 3, "train_steps_per_task": 24}
    results = small(TaskIncrementalRLSetting, **options).apply(method)

    assert switches == [0, 1] * 3
    assert [labels for labels, _ in seen] == ([[0]] * 6 + [[1]] * 6) * 3
    assert (method.view.nb_tasks, method.view.fit_steps) == (2, (24,) * 6)
    assert method.view.observation_space.task_labels.n == 2
    assert (results.env_steps["train"], results.task_starts) == (144, list(range(0, 144, 24)))
    assert [len(row) for row in results.objective_matrix] == [2] * 6
    if kind != "native":
        assert [reward for _, reward in seen] == ([1] * 6 + [5] * 6) * 3
        assert results.objective_matrix == [[3, 15]] * 6
        assert results.learning_curve_areas == [3, 15] * 3


@pytest.mark.parametrize("kind", GYMNASIUM)
def test_an_episode_that_spans_a_hidden_switch_counts_in_no_cycle(kind):
    options = GYMNASIUM[kind] | {"cycles": 3, "train_steps_per_task": 28, "eval_every": 28}
    results = small(DiscreteTaskAgnosticRLSetting, **options).apply(RandomMethod())
    assert [set(curve.mean_returns) for curve in results.training_curves] == [{3}, {15}]
    assert results.learning_curve_areas == [3, 15] * 3
    assert (results.metrics["forgetting"], len(results.isolated_forgetting)) == (0, 6)


def test_a_native_episode_that_spans_a_hidden_switch_counts_in_no_cycle():
    options = {"dataset": "MountainCar-v0", "cycles": 2, "batch_size": 1, "max_episode_steps": 4}
    setting = small(DiscreteTaskAgnosticRLSetting, train_steps_per_task=9, **options)
    curves = setting.apply(RandomMethod()).training_curves
    # The stages start at 0, 9, 18 and 27, within the episodes that end at 12, 20 and 28.
    assert [curve.steps for curve in curves] == [[4, 8, 24], [16, 32, 36]]


def test_tasks_drift_back_to_the_first_and_then_hold_the_last():
    expected = [1, 2, 3, 4, 5, 4, 3, 2, 1, 2, 3, 4, 5, 5, 5, 5]
    seen = []
    options = GYMNASIUM["attributes"] | {"cycles": 2, "train_steps_per_task": 16}
    small(ContinualRLSetting, **options).apply(Scripted(partial(spend, seen)))
    assert [reward for _, reward in seen] == expected

    clock = TaskClock()
    native = SmoothTasks(TaskSchedule(tuple(LEVELS), (0, 16, 32, 48), 64), clock)
    for step, level in zip(range(0, 64, 4), expected, strict=True):
        clock.enter(step, 64)
        assert native.task(native.labels())["level"] == level
        assert native.labels() == step // 16 % 2


def test_drawn_tasks_get_the_whole_budget_and_no_new_labels():
    seen = []
    setting = small(TraditionalRLSetting, cycles=3, **GYMNASIUM["a list"])
    results = setting.apply(Scripted(partial(spend, seen)))
    assert {label for labels, _ in seen for label in labels} == {0, 1}
    assert (results.env_steps["train"], results.objective_matrix) == (384, [[3, 15]])


def test_a_schedules_own_steps_repeat():
    schedule = {0: {}, 16: {"length": 1}}
    setting = small(train_task_schedule=schedule, train_steps_per_task=32, cycles=2)
    phases = plan_run(setting, RandomMethod()).phases
    assert [(each.task, each.start, each.end) for each in phases] == [
        (0, 0, 16),
        (1, 16, 64),
        (0, 64, 80),
        (1, 80, 128),
    ]


def test_the_simulator_of_a_task_that_has_ended_is_closed():
    class Counted(gymnasium.Wrapper):
        living = set()  # noqa: RUF012

        def __init__(self):
            super().__init__(Constant())
            self.living.add(self)

        def close(self):
            self.living.discard(self)

    counts = []
    setting = small(dataset=[Counted, Counted], cycles=2, num_workers=0)
    setting.apply(Scripted(lambda *_: counts.append(len(Counted.living))))
    assert (counts, Counted.living) == ([8] * 4, set())


def test_a_run_resumes_exactly_and_is_loaded_again(tmp_path):
    setting = small(cycles=2, train_steps_per_task=32)
    make = lambda: ppo(EWC(samples=16))  # noqa: E731
    results, _, crashes = run_in_pieces(setting, make, tmp_path, 40)
    assert crashes > 2
    assert_same_run(results, setting.apply(make()))
    assert load_results(tmp_path) == results
    assert evaluate_run(tmp_path).scores == results.objective_matrix[-1]
    with pytest.raises(UsageError, match=r"cycles is 2 there and None here.*--cycles 2"):
        run_in_folder(small(train_steps_per_task=32), make(), tmp_path)


def test_cycles_make_another_board_and_its_command_repeats_them(tmp_path, monkeypatch):
    monkeypatch.setattr("sequoia.results.Results.make_plots", lambda self: {})
    monkeypatch.chdir(tmp_path)
    (tmp_path / "b.yaml").write_text(
        "benchmark: b-v1\ndataset: CartPole-v1\ntasks: [{}, {}]\n"
        "train_steps_per_task: 64\ncycles: 2"
    )
    for name, cycles in (("own", None), ("one", 1), ("again", 2)):
        setting = IncrementalRLSetting(benchmark="b.yaml", cycles=cycles, seed=len(name))
        run_in_folder(setting, RandomMethod(), tmp_path / "runs" / name)
    leaderboard = build_leaderboard("runs")
    whole, short = leaderboard.boards
    assert (whole.seeds, short.title) == ([3, 5], "incremental_rl on b-v1, modified: cycles=1")
    for board, folder in ((whole, "own"), (short, "one")):
        assert main([*shlex.split(board.rows[0].command)[1:], "--output", f"re_{folder}"]) == 0
        repeated = load_results(f"re_{folder}")
        assert repeated.objective_matrix == load_results(f"runs/{folder}").objective_matrix
    assert list(whole.rows[0].runs[0].test_curve) == [0, 64, 128, 192, 256]
    leaderboard.write("board")
    page = (tmp_path / "board/leaderboard.html").read_text()
    assert "for 2 cycles" in page
    assert "after 1, cycle 1" in page
    assert page.count('class="trained"') == 4 + 2


def test_a_run_stored_without_the_new_options_shares_a_board_with_a_new_one(tmp_path, monkeypatch):
    monkeypatch.setattr("sequoia.results.Results.make_plots", lambda self: {})
    run_in_folder(small(seed=0), RandomMethod(), tmp_path / "old")
    run_in_folder(small(seed=1, cycles=1, score="return"), RandomMethod(), tmp_path / "new")
    stored = json.loads((tmp_path / "old/results.json").read_text())
    del stored["config"]["setting"]["cycles"], stored["config"]["setting"]["score"]
    (tmp_path / "old/results.json").write_text(json.dumps(stored))
    assert [board.seeds for board in build_leaderboard(tmp_path).boards] == [[0, 1]]


def test_cycles_are_part_of_a_benchmark():
    given = {"name": "b-v1", "dataset": "CartPole-v1", "tasks": [{}, {}]}
    assert Benchmark(**given).fingerprint != Benchmark(**given, cycles=2).fingerprint


def test_a_captured_rollout_goes_through_the_cycles_as_an_eager_one():
    def weights(backend):
        method = ppo()
        setting = small(ContinualRLSetting, cycles=2, train_steps_per_task=24, backend=backend)
        curves = setting.apply(method).training_curves
        return curves, torch.cat([each.flatten() for each in method.agent.parameters()]).tolist()

    assert weights("recorded") == weights("eager")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cycles": 0}, "cycles must be at least 1"),
        ({"cycles": 501}, r"nb_tasks \* cycles must be at most 1,000"),
        ({"cycles": 2, "train_task_schedule": {0: {}, 200: {}}}, "a cycle ends at 128"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(UsageError, match=message):
        small(**options)
