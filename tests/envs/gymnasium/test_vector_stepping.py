import functools
import random

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TimeLimit, TransformAction, TransformReward

from sequoia import UsageError
from sequoia.envs.gymnasium.vector import make_batched_env
from tests.envs.gymnasium.vector_toys import Counter, GlobalNoise
from tests.thinning import slow_except

here_and_in_workers = pytest.mark.parametrize("workers", [0, 2])


def trajectory(env, seed, steps=40):
    env.action_space.seed(0)
    outcomes = [env.reset(seed=seed)]
    for step in range(steps):
        outcomes.append(env.step(env.action_space.sample()))
        if step == steps // 2:
            outcomes.append(env.reset(options={"reset_mask": np.arange(env.num_envs) % 3 == 1}))
    env.close()
    return tuple(outcomes)


@pytest.mark.covering
@here_and_in_workers
@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1", "Blackjack-v1", "Taxi"])
@pytest.mark.filterwarnings("ignore:.*latest versioned")
def test_five_copies_match_gymnasium(env_id, workers):
    limit = functools.partial(TimeLimit, max_episode_steps=15)
    theirs = SyncVectorEnv(
        [lambda: limit(gymnasium.make(env_id))] * 5, autoreset_mode=AutoresetMode.SAME_STEP
    )
    ours = make_batched_env(env_id, 5, [limit], num_workers=workers)
    assert (ours.batch_size, ours.num_workers) == (5, workers)
    assert ours.metadata["autoreset_mode"] is AutoresetMode.SAME_STEP
    assert ours.observation_space == theirs.observation_space
    assert ours.action_space == theirs.action_space

    expected, found = trajectory(theirs, [3, 1, 4, 15, 9]), trajectory(ours, [3, 1, 4, 15, 9])
    assert any("final_obs" in outcome[-1] for outcome in expected)
    assert data_equivalence(found, expected, exact=True)
    assert found[1][1] in ours.reward_space


@pytest.mark.parametrize("factory", slow_except(["CartPole-v1", GlobalNoise], GlobalNoise))
def test_results_are_the_same_for_every_worker_count(factory):
    first, *others = [
        trajectory(make_batched_env(factory, 3, num_workers=workers), seed=7)
        for workers in (0, 1, 2, 8, None)
    ]
    assert all(data_equivalence(first, other, exact=True) for other in others)


@pytest.mark.parametrize("factory", ["CartPole-v1", GlobalNoise])
def test_neighbouring_seeds_share_no_stream(factory):
    env = make_batched_env(factory, 4, num_workers=0)
    starts = np.concatenate([env.reset(seed=seed)[0] for seed in (0, 1, 2)])
    assert len(np.unique(starts, axis=0)) == 12


def test_seeded_copies_leave_the_global_generators_alone():
    np.random.seed(0)
    random.seed(0)
    trajectory(make_batched_env(GlobalNoise, 2), seed=1)
    assert np.random.rand() == np.random.RandomState(0).rand()
    assert random.random() == random.Random(0).random()


@pytest.mark.parametrize("seed", [5, [8, 9]])
def test_seed_serves_the_next_reset_only(seed):
    env = make_batched_env("CartPole-v1", 2, num_workers=0)
    expected = [env.reset(seed=seed)[0], env.reset()[0]]
    env.seed(seed)
    np.testing.assert_array_equal([env.reset()[0], env.reset()[0]], expected)
    assert (expected[0] != expected[1]).all()


@here_and_in_workers
def test_an_environment_may_reuse_its_buffers(workers):
    with make_batched_env(Counter, 3, num_workers=workers) as env:
        first, _ = env.reset()
        steps = [env.step([0, 0, 0]) for _ in range(4)]
    assert first in env.observation_space
    assert first["count"].tolist() == [[0]] * 3
    assert [step[0]["count"][2, 0] for step in steps] == [1, 2, 0, 1]
    assert [step[0]["pair"][0][2] for step in steps] == [1, 2, 0, 1]
    info = steps[2][-1]
    assert [last["count"][0] for last in info["final_obs"]] == [3, 3, 3]
    assert info["final_info"]["count"].tolist() == [[3]] * 3
    assert info["count"].tolist() == [[0]] * 3


def test_a_masked_reset_passes_other_options_on_and_keeps_the_callers():
    env = make_batched_env(Counter, 2, num_workers=0)
    env.reset()
    env.step([0, 0])
    options = {"reset_mask": np.array([False, True]), "start": 2}
    observations, info = env.reset(options=options)
    assert observations["count"].tolist() == [[1], [2]]
    assert info["_count"].tolist() == [False, True]
    assert "reset_mask" in options


@here_and_in_workers
def test_wrappers_apply_in_order_and_nested_actions_reach_their_copy(workers):
    nested = spaces.Dict(push=spaces.Discrete(2))
    wrappers = [
        lambda env: TransformReward(env, lambda reward: reward + 1),
        lambda env: TransformReward(env, lambda reward: reward * 10),
        lambda env: TransformAction(env, lambda action: action["push"], nested),
    ]
    with make_batched_env("CartPole-v1", 3, wrappers, num_workers=workers) as env:
        env.reset(seed=0)
        observations, rewards, *_ = env.step({"push": np.array([1, 0, 1])})
    assert rewards.tolist() == [20] * 3
    assert np.sign(observations[:, 1]).tolist() == [1, -1, 1]


@here_and_in_workers
def test_attributes_calls_and_frames(workers):
    factory = functools.partial(gymnasium.make, "CartPole-v1", render_mode="rgb_array")
    with make_batched_env(factory, 3, num_workers=workers) as env:
        env.reset(seed=0)
        with pytest.raises(UsageError, match="Did you mean 'gravity'"):
            env.set_attr("gravty", 1.0)
        with pytest.raises(UsageError, match="Did you mean 'gravity'"):
            env.set_attr("Gravity", 1.0)
        with pytest.raises(UsageError, match="Expected 3 values"):
            env.set_attr("gravity", [1.0])
        env.set_attr("gravity", [1.0, 2.0, 3.0])
        env.set_attr("length", 0.25)
        assert [each.gravity for each in env.get_attr("unwrapped")] == [1, 2, 3]
        assert env.call("get_wrapper_attr", "length") == (0.25,) * 3
        assert env.call("has_wrapper_attr", name="gravty") == (False,) * 3
        assert [frame.shape for frame in env.render()] == [(400, 600, 3)] * 3


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda env: env.step([0, 0]), "before its first step"),
        (lambda env: (env.reset(), env.step([0])), "batch of actions"),
        (lambda env: (env.reset(), env.step(0)), "batch of actions"),
        (lambda env: env.reset(seed=-1), "seed must be"),
        (lambda env: env.seed([1]), "list of 2"),
        (lambda env: env.reset(options={"reset_mask": [0, 1]}), "2 booleans"),
        (lambda env: env.reset(options={"reset_mask": [True, False]}), "first reset"),
        (lambda env: (env.close(), env.reset()), "is closed"),
    ],
)
def test_misuse_is_named(misuse, message):
    with pytest.raises(UsageError, match=message):
        misuse(make_batched_env("CartPole-v1", 2, num_workers=0))
