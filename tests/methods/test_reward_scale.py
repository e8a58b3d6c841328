"""Normalising keeps every difference between rewards, and `clip_rewards` drops the large ones."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from sequoia.methods import APPO, PPO, SB3PPO, BaseMethod
from sequoia.methods.networks.normalizers import RewardNormalizer, RewardScale
from sequoia.methods.registry import METHODS
from tests.experiments.stored_cases import SMALL_OPTIONS
from tests.helpers import on_gpu, small

ENDED = torch.ones(4, dtype=torch.bool)


class Match(gymnasium.Env):
    """Name the sign that is shown. A wrong answer pays `low`, and the right one `high`."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, low, high, length=1, action_space=None):
        self.pay, self.length = (low, high), length
        self.action_space = action_space or spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._show(), {}

    def step(self, action):
        reward = self.pay[int((np.sum(action) > 0) == (self.sign > 0))]
        self.steps += 1
        return self._show(), reward, self.length == 1, self.steps == self.length > 1, {}

    def _show(self):
        self.sign = self.np_random.choice([-1, 1])
        return np.float32([self.sign])


def on_match(method, *arguments, steps=48, **fields):
    dataset = partial(Match, *arguments)
    setting = small(
        dataset=dataset, nb_tasks=1, train_steps_per_task=steps, num_workers=0, **fields
    )
    return setting.apply(method)


@pytest.mark.parametrize("offset", [20, 1000, -1000, 1e5])
def test_any_large_offset_leaves_a_fair_share_to_the_difference(offset):
    scaled = RewardNormalizer(4, 0.99)(offset + torch.tensor([0.0, 1, 0, 1]), ENDED)
    # The mean is left at four deviations, and two values lie two deviations apart.
    assert (scaled[1] - scaled[0]) / scaled.mean().abs() == pytest.approx(0.5, rel=0.01)
    assert 1 < scaled.mean().abs() < 10.1


@pytest.mark.parametrize("unit", [1e-20, 1e-3, 1, 1e20])
def test_the_unit_of_rewards_changes_nothing(unit):
    scaled = RewardNormalizer(4, 0.99)(unit * torch.tensor([0.0, 1, 0, 1]), ENDED)
    assert scaled.tolist() == pytest.approx([0, 2, 0, 2], rel=1e-3)


def test_rare_large_rewards_keep_their_ratio():
    rewards, scale = torch.zeros(10_000), RewardScale(0.99)
    rewards[:3] = torch.tensor([1, 50, 100])
    scale.observe(rewards, rewards, ended := torch.ones(10_000, dtype=torch.bool))
    assert scale(rewards, ended)[:4].tolist() == pytest.approx([0.1, 5, 10, 0])


@pytest.mark.parametrize("is_centered", [False, True])
def test_taking_out_an_offset_changes_every_episodes_return_alike(is_centered):
    """Were the offset only subtracted, it would no longer pay to stay alive."""
    scale, seen = RewardScale(0.9, is_centered), 1000 + torch.arange(4.0)
    scale.observe(seen, seen, ~ENDED)

    def returns(length):
        rewards, discounts = torch.full((length,), 1001.0), 0.9 ** torch.arange(length)
        scaled = scale(rewards, torch.arange(length) == length - 1)
        return (discounts @ rewards).item(), (discounts @ scaled).item()

    # It must have seen a termination, and many steps keep the offset the larger part.
    many = seen.repeat(1000)
    scale.observe(many, many, torch.arange(4000) == 0)
    paid, scaled = np.array([returns(length) for length in (1, 2, 9)]).T
    slopes = np.diff(scaled) / np.diff(paid)
    assert slopes[0] == pytest.approx(slopes[1], rel=1e-3)
    assert slopes[0] > 0
    assert scaled[0] < 0


def test_undiscounted_rewards_that_never_terminate_keep_their_offset():
    scaled = RewardNormalizer(4, 1.0)(torch.tensor([1e9, 3e9, 1e9, 3e9]), ~ENDED)
    assert scaled.tolist() == pytest.approx([1, 3, 1, 3], rel=1e-3)


def test_rewards_from_before_a_reset_stay_bounded():
    scale = RewardScale(0.99)
    for seen in (0.0, 5.0):
        scale.forget()
        scale.observe(torch.full((4,), seen), torch.full((4,), seen), ENDED)
        assert scale(torch.tensor([-300.0, 0, 1, 300]), ENDED).abs().max() < 20


@pytest.mark.parametrize(("backend", "device"), [("recorded", "cpu"), on_gpu("graph", "cuda")])
@pytest.mark.parametrize("kind", [PPO, APPO])
def test_it_tells_1000_from_1001_under_capture(kind, backend, device):
    options = {"horizon": 4, "lr": 0.01, "hidden": [8], "clip_rewards": 2000}
    options |= {"epochs": 2, "minibatches": 1} if kind is PPO else {"buffer_batches": 1}
    fields = {"batch_size": 16, "test_episodes_per_task": 16, "backend": backend, "device": device}
    assert on_match(kind(**options), 1000, 1001, steps=512, **fields).objective == 1001


@pytest.mark.parametrize("name", ["sb3_ppo", "sb3_dqn"])
def test_stable_baselines_agents_train_on_rewards_that_differ(name):
    method = METHODS.find(name)(**SMALL_OPTIONS[name], normalize_rewards=True)
    on_match(method, 1000, 1001)
    model = method.model
    if name == "sb3_dqn":
        rewards = model.replay_buffer.sample(64, model.get_vec_normalize_env()).rewards.numpy()
    else:
        rewards = model.rollout_buffer.rewards
    assert 3 < np.ptp(rewards) < 8


@pytest.mark.parametrize("name", ["ppo", "pqn", "appo", "base", "sac", "dqn", "mbpo", "mapo"])
def test_clipped_rewards_are_learned_from_and_not_scored(name):
    def run(low, high, **options):
        method = METHODS.find(name)(**SMALL_OPTIONS[name], **options)
        space = spaces.Box(-1, 1, (1,)) if name == "mapo" else None
        results = on_match(method, low, high, 1, space)
        learner = method.agent.learner
        return learner.weights(), np.ravel(results.test_returns)

    weights, returns = run(-7, 50, clip_rewards=1)
    assert torch.equal(weights, run(-1, 1)[0])
    assert set(returns) <= {-7, 50}


@pytest.mark.slow
@pytest.mark.parametrize("kind", [PPO, APPO, BaseMethod, partial(SB3PPO, normalize_rewards=True)])
@pytest.mark.parametrize(
    ("low", "high", "length"), [(20, 21, 1), (1e5, 1e5 + 1, 1), (0, 1e-9, 1), (-1001, -1000, 8)]
)
def test_the_defaults_learn_under_any_offset_and_unit(kind, low, high, length):
    fields = {"batch_size": 16, "test_episodes_per_task": 16, "max_episode_steps": 8}
    results = on_match(kind(), low, high, length, steps=4096, **fields)
    assert (results.objective / length - low) / (high - low) > 0.99


@pytest.mark.parametrize("gamma", [0.99, 1.0])
@pytest.mark.parametrize(
    ("offset", "unit"), [(0, 1), (20, 1), (1, 0), (0, 0), (0, 1e-9), (0, 1e30), (1e5, 1)]
)
def test_a_whole_rollout_is_scaled_as_its_steps_would_be_one_by_one(offset, unit, gamma):
    random, (single, whole) = torch.Generator().manual_seed(0), (RewardScale(gamma) for _ in "ab")
    for growth in (1, 3, 0.5):
        rewards, sums = offset + unit * growth * torch.randn(2, 9, 5, generator=random)
        terminated, expected = torch.rand(9, 5, generator=random) < 0.1, []
        for step in zip(rewards, sums, terminated, strict=True):
            single.observe(*step)
            expected.append(single(*step[::2]))
        scaled = whole.step_by_step(rewards, sums, terminated)
        torch.testing.assert_close(scaled, torch.stack(expected), rtol=1e-6, atol=1e-9)
    torch.testing.assert_close(whole.state_dict(), single.state_dict(), rtol=1e-7, atol=0)
