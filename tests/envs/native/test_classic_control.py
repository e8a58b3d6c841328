"""The native dynamics against Gymnasium's own."""

import gymnasium
import numpy as np
import pytest
import torch

from sequoia.envs.native import NATIVE_ENVS
from tests.helpers import on_gpu

pytestmark = pytest.mark.filterwarnings("ignore:.*out of date")
CLASSIC = [name for name in NATIVE_ENVS if name in gymnasium.registry]
ATTRIBUTES = [(name, key) for name in CLASSIC for key in NATIVE_ENVS[name].attributes]


def defaults(name):
    return {key: each.default for key, each in NATIVE_ENVS[name].attributes.items()}


def changed(name, key):
    return defaults(name) | {key: 0.8 * defaults(name)[key] or 0.06}


def gymnasium_twin(name, task):
    env = gymnasium.make(name).unwrapped
    for key, value in task.items():
        assert hasattr(env, key)
        setattr(env, key, value)
    if name.startswith("CartPole"):
        # Gymnasium caches these two.
        env.total_mass, env.polemass_length = env.masspole + env.masscart, env.masspole * env.length
    return env


def as_tensors(task, dtype=torch.float32, device="cpu"):
    return {key: torch.tensor([value], dtype=dtype, device=device) for key, value in task.items()}


def energetic_action(name, state, random):
    """Mostly pump energy in, so that episodes meet the goals, walls and speed limits."""
    space = NATIVE_ENVS[name].action_space()
    push = np.sign(state[-1]) or 1.0 if random.random() < 0.9 else random.choice([-1.0, 1.0])
    if isinstance(space, gymnasium.spaces.Box):
        return (push * random.uniform(0.7, 1) * space.high).astype(np.float32)
    return int(random.integers(space.n)) if random.random() < 0.1 else int(push > 0) * (space.n - 1)


def assert_matches_gymnasium(name, task, device="cpu", steps=400):
    dynamics, twin, random = NATIVE_ENVS[name], gymnasium_twin(name, task), np.random.default_rng(0)
    twin.reset(seed=0)
    rows = []
    for _ in range(steps):
        twin.state = np.array(twin.state, dtype=np.float32).astype(np.float64)
        state, action = twin.state.copy(), energetic_action(name, twin.state, random)
        rows.append((state, action, *twin.step(action)[:3]))
        if rows[-1][-1]:
            twin.reset()
    states, actions, x, rewards, terminated = (np.array(each) for each in zip(*rows, strict=True))

    state, reward, ended = dynamics.step(
        torch.tensor(states, dtype=torch.float32, device=device),
        torch.tensor(actions, device=device),
        as_tensors(task, device=device),
    )
    np.testing.assert_allclose(dynamics.observe(state, {}).cpu(), x, rtol=2e-5, atol=2e-5 * x.std())
    np.testing.assert_allclose(reward.cpu(), rewards, rtol=1e-5, atol=1e-6)
    assert ended.tolist() == terminated.tolist()
    return terminated


@pytest.mark.parametrize("device", ["cpu", on_gpu("cuda")])
@pytest.mark.parametrize("name", CLASSIC)
def test_each_step_matches_gymnasium_unchanged_and_on_sampled_tasks(name, device):
    for task in NATIVE_ENVS[name].sample_tasks(4, seed=0):
        terminated = assert_matches_gymnasium(name, task, device)
        assert terminated.any() or name == "Pendulum-v1"


def trajectory(name, task, steps=300):
    """Run on in float64 from one first state, in both implementations."""
    dynamics, twin, random = NATIVE_ENVS[name], gymnasium_twin(name, task), np.random.default_rng(1)
    twin.reset(seed=1)
    twin.state = np.array(twin.state, dtype=np.float64)
    state, ours, theirs = torch.tensor(twin.state)[None], [], []
    for _ in range(steps):
        action = energetic_action(name, twin.state, random)
        x, _, terminated, *_ = twin.step(action)
        state, _, ended = dynamics.step(
            state, torch.tensor(np.array([action])), as_tensors(task, torch.float64)
        )
        assert ended.item() == terminated
        ours.append(dynamics.observe(state, {})[0].numpy())
        theirs.append(x)
        if terminated:
            break
    np.testing.assert_allclose(ours, theirs, atol=1e-3)
    return np.array(ours)


@pytest.mark.parametrize(("name", "key"), ATTRIBUTES)
def test_every_attribute_changes_the_trajectory_as_in_gymnasium(name, key):
    assert_matches_gymnasium(name, changed(name, key))
    before, after = trajectory(name, defaults(name)), trajectory(name, changed(name, key))
    assert before.shape != after.shape or np.abs(before - after).max() > 1e-3


@pytest.mark.parametrize("name", CLASSIC)
def test_spaces_limits_defaults_and_first_states_are_gymnasiums(name):
    dynamics, env = NATIVE_ENVS[name], gymnasium.make(name)
    assert dynamics.observation_space() == env.observation_space
    assert dynamics.action_space() == env.action_space
    assert dynamics.max_episode_steps == env.spec.max_episode_steps
    assert defaults(name) == {key: getattr(env.unwrapped, key) for key in dynamics.attributes}

    theirs = np.array([(env.reset(seed=seed), env.unwrapped.state)[1] for seed in range(1000)])
    ends = dynamics.initial_state(torch.tensor([[0.0], [1.0]]).expand(2, dynamics.state_size), {})
    np.testing.assert_allclose(ends, [theirs.min(0), theirs.max(0)], rtol=0.02)


@pytest.mark.parametrize("name", CLASSIC)
def test_each_row_follows_its_own_task(name):
    dynamics, tasks = NATIVE_ENVS[name], NATIVE_ENVS[name].sample_tasks(3, seed=0)
    state = dynamics.initial_state(torch.full((3, dynamics.state_size), 0.9), {})
    action = torch.tensor(np.array([energetic_action(name, [1], np.random.default_rng(0))] * 3))
    by_row = {key: torch.tensor([task[key] for task in tasks]) for key in tasks[0]}
    together = dynamics.step(state, action, by_row)[0]
    for row, task in enumerate(tasks):
        alone = dynamics.step(state[:1], action[:1], as_tensors(task))[0]
        torch.testing.assert_close(together[row], alone[0])


@pytest.mark.parametrize("name", ["MountainCar-v0", "MountainCarContinuous-v0"])
def test_every_sampled_mountain_can_be_climbed_in_time(name):
    dynamics, tasks = NATIVE_ENVS[name], NATIVE_ENVS[name].sample_tasks(1000, seed=0)
    task = {key: torch.tensor([each[key] for each in tasks]) for key in tasks[0]}
    state = dynamics.initial_state(
        torch.rand(1000, 2, generator=torch.Generator().manual_seed(0)), {}
    )
    arrived = torch.zeros(1000, dtype=torch.bool)
    for _ in range(dynamics.max_episode_steps):
        right = state[:, 1] >= 0
        action = 2 * right.long() if name == "MountainCar-v0" else 2.0 * right[:, None] - 1
        state, _, ended = dynamics.step(state, action, task)
        arrived |= ended
    assert arrived.all()
