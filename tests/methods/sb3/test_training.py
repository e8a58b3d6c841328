"""Rollouts, schedules, bootstrapping and the log, against numbers worked by hand."""

import math
from functools import partial

import pytest
import torch

from sequoia.experiments.config_files import choose_method
from sequoia.methods.sb3 import SB3DQN
from tests.helpers import ROOT, small
from tests.methods.sb3.agents import TINY
from tests.probes import Constant


def column(results, term):
    return [line.get(term) for line in results.train_log]


def steps_of(optimizer):
    return {int(each["step"]) for each in optimizer.state.values()}


@pytest.mark.parametrize(
    ("batches", "ends", "gradient_steps"),
    [(8, [4, 8], 4), (9, [4, 9], 4), (10, [4, 10], 5), (11, [4, 8, 11], 6), (1, [1], 1)],
)
def test_a_small_remainder_joins_the_last_rollout(batches, ends, gradient_steps):
    method = TINY["sb3_ppo"](log_every=1, learning_rate="linear(0.6,0)")
    results = small(nb_tasks=1, train_steps_per_task=4 * batches).apply(method)
    assert column(results, "env_steps") == [4 * each for each in ends]
    assert steps_of(method.model.policy.optimizer) == {gradient_steps}
    assert results.train_log[-1]["learning_rate"] == pytest.approx(0.6 / len(ends))


@pytest.mark.parametrize("name", ["sb3_ppo", "sb3_a2c"])
def test_a_rollout_of_one_sample_is_not_standardised(name):
    method = TINY[name](n_steps=1, normalize_advantage=True)
    results = small(batch_size=1, train_steps_per_task=2).apply(method)
    assert all(map(math.isfinite, column(results, "value_loss")))


@pytest.mark.parametrize(
    ("restart", "shares"), [(False, [1, 0.75, 0.5, 0.25]), (True, [1, 0.5, 1, 0.5])]
)
def test_schedules_span_the_tasks_and_reach_the_loss(restart, shares):
    schedules = {"learning_rate": 0.01, "ent_coef": 0.4, "clip_range": 0.2}
    options = {name: f"linear({start},0)" for name, start in schedules.items()}
    method = TINY["sb3_ppo"](batch_size=16, log_every=1, restart_schedules=restart, **options)
    results = small(train_steps_per_task=32).apply(method)
    # The logged learning rate and clip range are the ones that the agent reports having used.
    for name, start in schedules.items():
        assert column(results, name) == pytest.approx([start * each for each in shares])
    used = [
        (line["loss"] - line["policy_gradient_loss"] - 0.5 * line["value_loss"])
        / line["entropy_loss"]
        for line in results.train_log
    ]
    assert used == pytest.approx([0.4 * each for each in shares], abs=1e-4)
    assert steps_of(method.model.policy.optimizer) == {4}


def test_exploration_falls_in_the_first_tenth_of_all_training():
    method = TINY["sb3_dqn"](train_freq=1, log_every=1, learning_starts=10**6)
    rates = column(small(train_steps_per_task=80).apply(method), "exploration_rate")
    assert rates == pytest.approx([0.7625, 0.525, 0.2875] + [0.05] * 37)


def test_sac_takes_a_schedule_for_its_temperature():
    method = TINY["sb3_sac"](ent_coef=[[0, 1], [96, 0]], log_every=1, learning_starts=0)
    results = small(dataset="Pendulum-v1", train_steps_per_task=24).apply(method)
    assert column(results, "ent_coef") == pytest.approx([0.875, 0.75, 0.625, 0.5])
    assert "ent_coef_loss" not in results.train_log[-1]


def test_td3_explores_by_its_noise_schedule():
    options = {"learning_rate": 0, "learning_starts": 0, "train_freq": 4}
    method = TINY["sb3_td3"](action_noise=[[256, 0.1], [257, 0]], **options)
    small(dataset="Pendulum-v1", batch_size=64, train_steps_per_task=256).apply(method)
    replay = method.model.replay_buffer
    noiseless = method.model.actor(torch.tensor(replay.observations).flatten(0, 1))
    noise = (torch.tensor(replay.actions).flatten(0, 1) - noiseless.detach()).view(2, -1)
    assert noise.std(1).tolist() == pytest.approx([0.1, 0], abs=0.015)


def test_the_replay_and_optimiser_go_on_and_hold_true_last_observations():
    method = TINY["sb3_dqn"](gradient_steps=3, learning_starts=0)
    dataset = partial(Constant, terminates=False)
    tasks = [{"level": 1.0}, {"level": 2.0}]
    small(dataset=dataset, train_task_schedule=tasks, train_steps_per_task=20).apply(method)
    replay = method.model.replay_buffer
    assert replay.rewards[:, 0].tolist() == [1] * 5 + [2] * 5
    assert replay.observations[:, 0].tolist() == [[t, s] for t in (1, 2) for s in (0, 1, 2, 0, 1)]
    assert replay.next_observations[:, 0, 1].tolist() == [1, 2, 3, 1, 2] * 2
    assert replay.timeouts[:, 0].tolist() == [0, 0, 1, 0, 0] * 2
    # Rollouts of 3 and 2 steps in each task, with a gradient step for each.
    assert steps_of(method.model.policy.optimizer) == {10}


class EndsBothWays(Constant):
    def step(self, action):
        x, reward, terminated, _, info = super().step(action)
        return x, reward, terminated, terminated, info


@pytest.mark.parametrize(
    ("env", "bootstraps"),
    [(partial(Constant, terminates=False), 1), (Constant, 0), (EndsBothWays, 0)],
)
def test_only_truncation_bootstraps_from_the_last_observation(env, bootstraps):
    method = TINY["sb3_a2c"](learning_rate=0, gamma=0.5, n_steps=3)
    small(dataset=env, nb_tasks=1, batch_size=1, train_steps_per_task=3).apply(method)
    value = method.model.policy.predict_values(torch.tensor([[1.0, 3.0]])).item()
    last = 1 + bootstraps * 0.5 * value
    expected = [1 + 0.5 * (1 + 0.5 * last), 1 + 0.5 * last, last]
    assert method.model.rollout_buffer.returns.flatten() == pytest.approx(expected, abs=1e-5)


def test_a_line_of_the_log_is_the_mean_of_its_updates():
    def log(every):
        return small(train_steps_per_task=80).apply(TINY["sb3_a2c"](log_every=every))

    losses, coarse = column(log(1), "value_loss"), log(48)
    assert column(coarse, "env_steps") == [48, 80, 96, 144, 160]
    groups = [losses[:3], losses[3:5], losses[5:6], losses[6:9], losses[9:]]
    assert column(coarse, "value_loss") == pytest.approx([sum(g) / len(g) for g in groups])


def test_dqn_tests_with_its_exploration_rate_only_if_asked():
    def kinds_of_action(**options):
        method = SB3DQN(exploration_rate=1, **options)
        small(dataset=Constant, nb_tasks=1, train_steps_per_task=4).apply(method)
        seen = method._env.loader.observe()[torch.zeros(50, dtype=torch.int64)]
        return len(set(method.get_actions(seen, None)))

    assert (kinds_of_action(), kinds_of_action(deterministic=False)) == (1, 2)


@pytest.mark.parametrize(
    "path",
    [*sorted(ROOT.glob("methods/sb3_*.yaml")), ROOT / "methods/ppo_mujoco.yaml"],
    ids=lambda path: path.name,
)
def test_each_shipped_file_runs(path):
    dataset = "CartPole-v1" if "dqn" in path.name else "Pendulum-v1"
    setting = small(dataset=dataset, nb_tasks=1, max_episode_steps=4)
    assert setting.apply(choose_method(str(path)).build({})).env_steps["train"] == 64
