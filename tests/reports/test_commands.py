"""A row's command gives that row's scores."""

import subprocess
from dataclasses import dataclass, replace

import gymnasium
import pytest

from sequoia import Options, option
from sequoia.cli.main import main
from sequoia.experiments import load_results
from sequoia.methods import PPO, RandomMethod
from sequoia.methods.strategies import EWC, L2
from sequoia.reports.leaderboard import build_leaderboard
from sequoia.settings import ContinualRLSetting, IncrementalRLSetting
from sequoia.settings.plan import plan_run
from tests.helpers import Scripted, small
from tests.reports.made_runs import store


class Mine(RandomMethod):
    @dataclass(frozen=True, kw_only=True)
    class HParams(Options):
        remark: str = option("")
        limit: int | None = option(3)


class MyStrategy(L2):
    """Stands for a user's."""


def make_cartpole():
    return gymnasium.make("CartPole-v1")


def row_of(results, folder):
    return build_leaderboard(store(folder, results)).boards[0].rows[0]


def small_ppo(*strategies):
    options = {"horizon": 8, "epochs": 1, "lr": [[0, 0.01], [90, 0.002]], "hidden": (8, 4)}
    return PPO(strategies=list(strategies), **options)


OWN_BENCHMARK = """
benchmark: mine-v1
dataset: CartPole-v1
tasks: [{}, {length: 1}]
train_steps_per_task: 64
max_episode_steps: 20
presets: {ppo: {gamma: 0.9, clip: 0.1}}
"""
TWO_LIMITS = ["Short-v0", "Long-v0"]


@pytest.fixture(autouse=True)
def two_limits(monkeypatch):
    for name, limit in zip(TWO_LIMITS, (3, 6), strict=True):
        spec = replace(gymnasium.spec("CartPole-v1"), id=name, max_episode_steps=limit)
        monkeypatch.setitem(gymnasium.registry, name, spec)


RUNS = {
    "unmodified benchmark with presets": lambda: (
        IncrementalRLSetting(benchmark="my tasks-v1.yaml", batch_size=4, seed=1),
        PPO(horizon=8, epochs=1, clip=0.2),
    ),
    "modified benchmark and strategies": lambda: (
        IncrementalRLSetting(
            benchmark="cartpole-sensors-v1",
            nb_tasks=2,
            train_steps_per_task=64,
            batch_size=4,
            test_episodes_per_task=2,
            max_episode_steps=20,
            seed=3,
            backend="eager",
        ),
        small_ppo(MyStrategy(strength=0.5), EWC(strength=7)),
    ),
    "default validation cap below one batch": lambda: (
        small(train_steps_per_task=16),
        RandomMethod(),
    ),
    "environments with limits of their own": lambda: (
        small(dataset=TWO_LIMITS, max_episode_steps=None, num_workers=0, test_episodes_per_task=1),
        RandomMethod(),
    ),
    "schedule": lambda: (
        small(ContinualRLSetting, train_task_schedule={0: {}, 40: {"length": 1e-1}}, eval_every=32),
        Mine(remark="--it's $HOME; `x`", limit=None),
    ),
}


@pytest.mark.parametrize("name", RUNS)
def test_the_command_reproduces_the_run(name, tmp_path, monkeypatch):
    monkeypatch.setattr("sequoia.results.Results.make_plots", lambda _: {})
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my tasks-v1.yaml").write_text(OWN_BENCHMARK)
    setting, method = RUNS[name]()
    results = setting.apply(method)
    command = row_of(results, tmp_path / "runs").command
    # A real shell takes the quoting apart.
    words = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {command}"], text=True)
    program, *arguments = words.splitlines()
    assert (program, main([*arguments, "--output", str(tmp_path / "again")])) == ("sequoia", 0)

    again = load_results(tmp_path / "again")
    assert again.test_returns == results.test_returns
    assert again.training_curves == results.training_curves
    assert again.config["method"] == results.config["method"]
    (board,) = build_leaderboard(tmp_path).boards
    assert board.notes[-1].endswith(f"duplicates of seed {setting.seed} count once.")


def test_what_flags_cannot_express_gets_a_reason_and_no_command(tmp_path):
    class Local(Scripted):
        pass

    for reason, results in {
        "arguments": small().apply(Scripted(fit=lambda *_: None)),
        "cannot be imported": small().apply(Local()),
        "function": small(dataset=make_cartpole, num_workers=0).apply(RandomMethod()),
    }.items():
        row = row_of(results, tmp_path / reason)
        assert row.command is None
        assert reason in row.no_command


def test_limits_that_differ_are_not_stored_as_the_longest():
    def limit(dataset, given):
        setting = small(dataset=dataset, max_episode_steps=given)
        return plan_run(setting, RandomMethod()).config["setting"]["max_episode_steps"]

    assert (limit(TWO_LIMITS, None), limit(TWO_LIMITS, 6)) == (None, 6)
    assert limit(["Long-v0", "Long-v0"], None) == 6
