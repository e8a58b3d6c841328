"""Published tables, and the options that one of them needs."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.envs.classic_control import CartPoleEnv

from sequoia import Method, UsageError
from sequoia.cli.main import main
from sequoia.experiments import load_results, reproduce
from sequoia.experiments.reproduction import _plan
from sequoia.experiments.reproduction.table import read_table, table_names
from sequoia.methods import PPO, Strategy
from sequoia.settings import IncrementalRLSetting
from tests.experiments.grid import toys
from tests.helpers import small

DIAL = f"{toys.__name__}:Dial"
TABLE = f"""
table: toy
description: A dial.
source: Nowhere.
setting: incremental_rl
scale: 10
seeds: 2
options: {json.dumps(toys.SMALL | {"dial.level": 0.5})}
rows:
  - {{name: "[b]high", method: "{DIAL}", published: 190, spread: 5}}
  - {{name: low, method: "{DIAL}", published: 90, options: {{dial.level: 0.02}}}}
  - {{method: random, published: 1.5}}
differences: [It is a toy.]
"""


@pytest.fixture
def trained(monkeypatch, tmp_path):
    (tmp_path / "toy.yaml").write_text(TABLE)
    return toys.train_inline(monkeypatch, tmp_path)


def test_ours_stand_beside_the_published_and_more_seeds_add_to_them(trained, capsys):
    assert main(["reproduce", "toy.yaml", "--output", "out", "--jobs", "1"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "[b]high 200.0 [200.0, 200.0] 190 +/- 5" in lines
    assert "* It is a toy." in lines
    content = reproduce("toy.yaml", output="out", seeds=3, jobs=1)
    assert (content, len(trained)) == (json.loads(Path("out/reproduction.json").read_text()), 9)
    _, low, random = content["rows"]
    scores = [10 * load_results(f"out/low/seed{seed}").objective for seed in range(3)]
    assert (low["ours"], low["published"]) == (pytest.approx(np.mean(scores)), 90)
    assert random["command"].startswith("sequoia --setting incremental_rl --method random ")
    assert random["method"] == "random"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("source: Nowhere.", "", "needs its `source`"),
        ("published: 90, ", "", "its `published` figure"),
        ("name: low", "name: random", "Two rows are named"),
        ("scale: 10", "metric: final", "Unknown metric"),
        ("seeds: 2", "seed: 2", "Did you mean 'seeds'"),
        ('"dial.level"', '"dial.levle"', "Did you mean 'dial.level'"),
        ("method: random", "method: ppo+packnet", "cannot run: .*needs task labels"),
        ("[It is a toy.]", "[{a: b}]", "Put it in quotes"),
    ],
)
def test_a_mistake_in_a_table_is_named_before_any_run(old, new, message, trained):
    Path("toy.yaml").write_text(TABLE.replace(old, new))
    with pytest.raises(UsageError, match=message):
        reproduce("toy.yaml", output="out", jobs=1)
    assert not trained


def test_a_failed_run_leaves_no_table(trained, capsys):
    Path("toy.yaml").write_text(TABLE.replace("dial.level: 0.02", "dial.diverges_above: 0"))
    assert main(["reproduce", "toy.yaml", "--output", "out", "--jobs", "1"]) == 1
    assert "2 of 6 runs failed" in capsys.readouterr().err
    assert not Path("out/reproduction.json").exists()


@pytest.mark.parametrize("name", table_names())
def test_each_table_that_ships_is_listed_and_can_be_planned(name, capsys):
    assert main(["reproduce"]) == 0
    assert name in capsys.readouterr().out
    table = read_table(name)
    assert (table.name, len(_plan(table, range(1), {}))) == (name, len(table.rows))


class Lasting(Method):
    """Balances for as long as it is let."""

    def fit(self, train_env, valid_env):
        for observations in train_env:
            train_env.send(self.get_actions(observations, None))

    def get_actions(self, observations, action_space):
        return (observations.x[:, 2] + observations.x[:, 3] > 0).long()


class Splitting(Lasting):
    def fit(self, train_env, valid_env):
        train_env.split(2)


@pytest.mark.parametrize(("limit", "statistic"), [(40, 40), (39, 80 / 3)])
def test_with_reset_every_the_area_is_the_mean_of_each_iterations_mean_return(limit, statistic):
    fields = {"batch_size": 1, "reset_every": 80, "max_episode_steps": limit}
    results = small(train_task_schedule=[{}, {}], train_steps_per_task=240, **fields).apply(
        Lasting()
    )
    assert results.metrics["learning_curve_area"] == pytest.approx(statistic)
    assert results.training_curves[1].steps == [320, 400, 480]
    assert results.objective == limit


@pytest.mark.parametrize(
    ("fields", "method", "message"),
    [
        ({"reset_every": 100}, Lasting, "does not divide 64"),
        ({"reset_every": 2}, Lasting, "multiple of the batch size"),
        ({"reset_every": 32, "dataset": CartPoleEnv}, Lasting, "needs a native environment"),
        ({"reset_every": 32}, Splitting, "cannot be split"),
    ],
)
def test_reset_every_is_refused_where_it_would_not_hold(fields, method, message):
    with pytest.raises(UsageError, match=message):
        IncrementalRLSetting(train_steps_per_task=64, batch_size=4, **fields).apply(method())


def test_ppos_critic_can_learn_scaled_monte_carlo_returns():
    returns = []

    class Watching(Strategy):
        def after_step(self):
            returns.append(self.learner.minibatch.returns.clone())

    options = {"gamma": 1, "value_lambda": 1, "gae_lambda": 0, "reward_scale": 0.05}
    sizes = {"horizon": 64, "epochs": 1, "minibatches": 1, "normalize_rewards": False}
    setting = small(nb_tasks=1, train_steps_per_task=64, batch_size=1, max_episode_steps=500)
    results = setting.apply(PPO(**options, **sizes, strategies=[Watching()]))
    steps_left = returns[0] / 0.05
    whole = steps_left[torch.isclose(steps_left, steps_left.round(), atol=1e-3)].round()
    first_episode = int(results.training_curves[0].mean_returns[0])
    assert {*range(1, first_episode + 1)} <= {*whole.tolist()}
