"""Scoring by success rate."""

import copy
from functools import partial

import pytest
import torch

from sequoia import UsageError
from sequoia.experiments import build_leaderboard, evaluate_run, run_in_folder
from sequoia.methods import RandomMethod
from sequoia.reports.figure import draw
from sequoia.results import Results
from sequoia.settings import Benchmark, DiscreteTaskAgnosticRLSetting, IncrementalRLSetting
from sequoia.settings.plan import plan_run
from tests.experiments.breaks import ppo
from tests.helpers import Scripted, small
from tests.probes import Constant, Goal
from tests.thinning import slow_except

GOALS = [partial(Goal, 1), partial(Goal, 0, "is_success", terminates=False)]


def always_one(observations):
    return torch.ones(observations.batch_size, dtype=torch.int64)


@pytest.mark.parametrize("workers", slow_except([0, 1], 0))
def test_an_episode_scores_one_if_any_step_succeeds_and_the_method_still_gets_rewards(workers):
    rewards = set()

    def fit(view, train_env, valid_env):
        for step, _ in enumerate(train_env):
            # In every other episode, the first row alone takes action 1.
            actions = [int(step // 3 % 2 == 0), 0, 0, 0]
            rewards.update(train_env.send(actions).y.tolist())

    options = {"score": "success", "train_steps_per_task": 48, "num_workers": workers}
    results = small(dataset=GOALS, **options).apply(Scripted(fit, always_one))
    assert rewards == {7}
    assert (results.score, results.objective_matrix) == ("success", [[1, 0]] * 2)
    assert [curve.mean_returns for curve in results.training_curves] == [
        [0.25, 0, 0.25, 0],
        [0.75, 1, 0.75, 1],
    ]
    assert results.metrics["online_performance"] == 0.5


def test_an_episode_that_a_switch_cuts_short_is_not_a_failure():
    def fit(view, train_env, valid_env):
        for observations in train_env:
            train_env.send(always_one(observations))

    options = {"dataset": [GOALS[0]] * 2, "score": "success", "train_steps_per_task": 16}
    results = small(DiscreteTaskAgnosticRLSetting, **options).apply(Scripted(fit))
    assert [(c.mean_returns, c.episodes) for c in results.training_curves] == [([1], [4])] * 2


@pytest.mark.parametrize("workers", [0, 1])
def test_an_episode_that_reaches_its_limit_just_at_a_hidden_switch_is_scored(workers):
    def fit(view, train_env, valid_env):
        for step, _ in enumerate(train_env):
            # Each task has two episodes in each row, and only the second succeeds.
            train_env.send([int(step // 3 % 2 == 0)] * 4)

    options = {"dataset": [GOALS[1]] * 2, "score": "success", "train_steps_per_task": 24}
    setting = small(DiscreteTaskAgnosticRLSetting, num_workers=workers, **options)
    curves = setting.apply(Scripted(fit)).training_curves
    assert [(each.mean_returns, each.episodes) for each in curves] == [([0, 1], [4, 4])] * 2


def test_tables_plots_boards_and_a_loaded_run_say_success_rate(tmp_path):
    setting = small(dataset=GOALS, score="success")
    results = run_in_folder(setting, ppo(), tmp_path / "success")
    assert "test success rate" in results.summary()
    assert "Metrics, in success rates" in results.summary()
    assert "return" not in results.summary()
    assert "training success rate" in results.make_plots()["learning_curves"].axes[0].get_ylabel()
    low, high = results.make_plots()["plasticity"].axes[0].get_ylim()
    assert low <= 0 < 1 <= high
    again = evaluate_run(tmp_path / "success", setting=setting)
    assert (again.score, again.scores) == ("success", results.objective_matrix[-1])

    run_in_folder(small(dataset=GOALS), ppo(), tmp_path / "return")
    leaderboard = build_leaderboard(tmp_path)
    means = {board.raw_unit: board.rows[0].mean.estimate for board in leaderboard.boards}
    assert means == {"raw return": 21, "success rate": results.objective}
    assert "success rates" in leaderboard.summary()
    (panel,) = (each for each in draw(leaderboard).axes if "success rate" in each.get_xlabel())
    assert panel.get_xlim()[0] <= 0 < 1 <= panel.get_xlim()[1]

    content = copy.deepcopy(results.to_json())
    content["test_returns"][0][0][0] = 21
    with pytest.raises(UsageError, match="must be 0 or 1"):
        Results.from_json(content)
    content = copy.deepcopy(results.to_json())
    content["training_curves"][0]["mean_returns"][0] = 7.0
    with pytest.raises(UsageError, match="training_curves must be from 0 to 1"):
        Results.from_json(content)
    with pytest.raises(UsageError, match="periodic_scores must be from 0 to 1"):
        Results.from_json(results.to_json() | {"periodic_scores": [[-0.5]]})


def test_a_benchmarks_constants_hold_only_for_its_own_score():
    given = {"name": "goals-v1", "dataset": GOALS, "random_score": 0.5, "solved_score": 1}
    benchmark = Benchmark(**given, score="success")
    assert benchmark.fingerprint != Benchmark(**given).fingerprint
    own, other = (
        plan_run(IncrementalRLSetting(benchmark=benchmark, score=score), RandomMethod())
        for score in (None, "return")
    )
    assert (own.config["setting"]["score"], own.benchmark.modified) == ("success", [])
    assert (other.config["setting"]["score"], other.benchmark.modified) == ("return", ["score"])
    assert other.benchmark.random_scores is None


@pytest.mark.parametrize(
    ("dataset", "message"),
    [("CartPole-v1", "CartPole-v1 reports none"), ([Constant] * 2, "no 'success' or 'is_success'")],
)
def test_an_environment_that_reports_no_success_is_refused_before_training(dataset, message):
    with pytest.raises(UsageError, match=message):
        small(dataset=dataset, score="success").apply(Scripted(lambda *_: pytest.fail("trained")))
