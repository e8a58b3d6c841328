"""PPO's schedule buffers reach its loss and its optimiser on every backend."""

import math

import pytest
import torch

from sequoia.methods import PPO
from sequoia.methods.schedules import ScheduleBuffers
from tests.helpers import on_gpu, small

UPDATES, ROLLOUT = 20, 32
every_backend = pytest.mark.parametrize(
    ("backend", "device"),
    [
        ("eager", "cpu"),
        # The quick compiled run of test_ppo.py follows its schedules too.
        pytest.param("compile", "cpu", marks=pytest.mark.slow),
        ("recorded", "cpu"),
        on_gpu("graph", "cuda"),
    ],
)
COSINE = [0.01 + 0.49 * (1 + math.cos(math.pi * update / UPDATES)) / 2 for update in range(UPDATES)]


def train(backend="eager", device="cpu", steps=UPDATES * ROLLOUT // 2, method_class=PPO, **options):
    method = method_class(horizon=8, epochs=2, minibatches=2, **options)
    results = small(
        train_steps_per_task=steps, max_episode_steps=8, backend=backend, device=device
    ).apply(method)
    assert results.backend == backend
    return method, results.train_log


def assert_entropy_coefficients(log, expected):
    used = [
        (line["policy_loss"] + 0.5 * line["value_loss"] - line["total_loss"]) / line["entropy"]
        for line in log
    ]
    assert used == pytest.approx(expected, abs=0.005)
    assert [line["ent_coef"] for line in log] == pytest.approx(expected, abs=1e-6)


@every_backend
def test_the_loss_uses_the_scheduled_entropy_coefficient(backend, device):
    assert_entropy_coefficients(train(backend, device, ent_coef="cosine(0.5,0.01)")[1], COSINE)
    assert_entropy_coefficients(train(backend, device, ent_coef=0.5)[1], [0.5] * UPDATES)


@every_backend
def test_a_frozen_buffer_fails_that_check(backend, device, monkeypatch):
    monkeypatch.setattr(ScheduleBuffers, "advance", lambda self, steps: None)
    _, log = train(backend, device, ent_coef="cosine(0.5,0.01)")
    with pytest.raises(AssertionError):
        assert_entropy_coefficients(log, COSINE)
    assert_entropy_coefficients(log, [0.5] * UPDATES)


class KeepsWeights(PPO):
    def configure(self, setting):
        super().configure(setting)
        self.weights = [self.flat_weights()]

    def fit(self, train_env, valid_env):
        super().fit(train_env, valid_env)
        self.weights.append(self.flat_weights())

    def flat_weights(self):
        return torch.nn.utils.parameters_to_vector(self.agent.parameters()).detach()


@every_backend
def test_the_weights_stop_when_the_learning_rate_does(backend, device):
    method, _ = train(backend, device, method_class=KeepsWeights, lr=[[320, 0.01], [321, 0]])
    untrained, after_first, after_second = method.weights
    assert not torch.equal(untrained, after_first)
    assert torch.equal(after_first, after_second)


@every_backend
def test_the_clip_range_takes_effect_when_it_changes(backend, device):
    _, wide = train(backend, device, lr=0.003, clip=100)
    _, narrowed = train(backend, device, lr=0.003, clip=[[320, 100], [321, 1e-4]])
    assert [line["policy_loss"] for line in narrowed[:10]] == [
        line["policy_loss"] for line in wide[:10]
    ]
    # Update 10 sees the same rollout in both runs, and a clipped objective gains less from it.
    assert narrowed[10]["policy_loss"] > wide[10]["policy_loss"]
    assert [line["clip_fraction"] > 0 for line in narrowed] == [False] * 10 + [True] * 10


def test_short_rollouts_count_as_updates():
    _, log = train(steps=9 * ROLLOUT + 8, ent_coef="cosine(0.5,0.01)")
    assert_entropy_coefficients(log, COSINE)


def test_points_follow_the_logged_steps():
    _, log = train(steps=100, ent_coef="[[0,0.4],[200,0]]")
    assert_entropy_coefficients(log, [0.4 - 0.002 * line["env_steps"] for line in log])


def test_schedules_can_restart_with_each_task():
    _, log = train(steps=4 * ROLLOUT, ent_coef="linear(0.4,0)", restart_schedules=True)
    assert_entropy_coefficients(log, [0.4, 0.3, 0.2, 0.1] * 2)
