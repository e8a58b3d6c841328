from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector as vector_wrappers

from sequoia import UsageError
from sequoia.envs import (
    AddDoneToObservation,
    ConvertToFromTensors,
    PixelObservationWrapper,
    TypedObjectsWrapper,
    make_batched_env,
)
from tests.envs.wrappers.probes import VECTORS, Counter, Nested, cartpole, counters, vector_of

LENGTHS = np.array([2, 3, 5])


def typed(env):
    return TypedObjectsWrapper(ConvertToFromTensors(AddDoneToObservation(env)))


@pytest.mark.parametrize("kind", [*VECTORS, "sync-Disabled"])
def test_no_transition_crosses_an_episode_end(kind):
    with closing(typed(counters(kind))) as env:
        assert env.metadata["autoreset_mode"] is AutoresetMode.SAME_STEP
        observations, _ = env.reset(seed=0)
        assert not observations.done.any()
        for step in range(1, 32):
            before = observations.x[:, 0]
            observations, rewards, terminated, truncated, info = env.step([0, 0, 0])
            counts, ended = step % LENGTHS, step % LENGTHS == 0
            assert observations.x[:, 0].tolist() == counts.tolist() == info["count"].tolist()
            assert torch.equal(rewards.final_x[:, 0], before + 1)
            assert torch.equal(rewards.y, before + 1)
            assert observations.done.tolist() == ended.tolist()
            assert terminated.tolist() == rewards.terminated.tolist() == [ended[0], False, False]
            assert truncated.tolist() == rewards.truncated.tolist() == [False, *ended[1:]]
            if ended.any():
                assert (info["final_info"]["count"][ended] == LENGTHS[ended]).all()
                assert info["_final_obs"].tolist() == ended.tolist()


@pytest.mark.parametrize("kind", VECTORS)
def test_last_observations_keep_their_structure(kind):
    with closing(typed(counters(kind, probe=Nested))) as env:
        env.reset()
        for step in range(7):
            observations, rewards, *_ = env.step([0, 0, 0])
            counts = step % LENGTHS + 1
            assert rewards.final_x["x"][0].tolist() == (counts - 1).tolist()
            assert rewards.final_x["more"]["done"][:, 0].tolist() == counts.tolist()
            assert observations.x["more"]["wide"].tolist() == (counts % LENGTHS).tolist()
            assert rewards.final_x.keys() == observations.x.keys() == {"x", "more"}
            assert observations in env.observation_space
            assert observations[1] in env.single_observation_space


def test_a_vector_that_reuses_its_arrays_gives_the_same_steps():
    env = typed(SyncVectorEnv([partial(Counter, 2)], copy=False))
    env.reset()
    steps = [env.step([0]) for _ in range(3)]
    assert [step[0].x[0, 0] for step in steps] == [1, 0, 1]
    assert [step[1].final_x[0, 0] for step in steps] == [1, 2, 1]


def cartpoles_by_hand(observe, steps):
    """Yield what five copies give when pushed right, each stepped and reset by Gymnasium alone."""
    envs = [cartpole() for _ in range(5)]
    for seed, env in enumerate(envs):
        env.unwrapped.render_mode = "rgb_array"
        env.reset(seed=seed)
    for _ in range(steps):
        done = [any(env.step(1)[2:4]) for env in envs]
        final = [observe(env) for env in envs]
        for env in np.compress(done, envs):
            env.reset()
        yield done, np.stack(final), np.stack([observe(env) for env in envs])


@pytest.mark.covering
@pytest.mark.parametrize("pixels", [False, True])
@pytest.mark.parametrize("kind", [*VECTORS, "workers"])
def test_done_in_the_observation_is_the_steps_own(kind, pixels, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    if kind == "workers":
        env = make_batched_env(cartpole, 5, num_workers=2)
    else:
        env = vector_of(kind, [cartpole] * 5)
    observe = (lambda env: env.render()) if pixels else lambda env: np.float32(env.unwrapped.state)
    with closing(AddDoneToObservation(PixelObservationWrapper(env) if pixels else env)) as env:
        observations, _ = env.reset(seed=[0, 1, 2, 3, 4])
        assert not observations["done"].any()
        seen = set()
        for done, final, current in cartpoles_by_hand(observe, 20):
            observations, _, terminated, truncated, info = env.step(np.ones(5, dtype=int))
            assert observations["done"].tolist() == (terminated | truncated).tolist() == done
            assert np.array_equal(observations["x"], current)
            assert observations in env.observation_space
            for row in np.flatnonzero(done):
                assert np.array_equal(info["final_obs"][row]["x"], final[row])
                assert info["final_obs"][row] in env.single_observation_space
            seen.add(sum(done))
        assert len(seen) > 2


@pytest.mark.parametrize(
    ("make", "remedy"),
    [
        (lambda: gymnasium.make_vec("CartPole-v1", 2), 'vectorization_mode="sync"'),
        (lambda: AsyncVectorEnv([Counter], shared_memory=False), "shared_memory=True"),
        (lambda: vector_wrappers.NormalizeObservation(SyncVectorEnv([Counter])), "each copy"),
        (lambda: vector_wrappers.NormalizeReward(SyncVectorEnv([Counter])), "each copy"),
    ],
)
def test_a_vector_that_cannot_reset_one_row_is_refused(make, remedy):
    with closing(make()) as env, pytest.raises(UsageError, match=f"single row.*{remedy}"):
        AddDoneToObservation(env)


def test_resetting_one_row_leaves_the_statistics_of_the_others():
    env = AddDoneToObservation(vector_wrappers.RecordEpisodeStatistics(counters("sync-NextStep")))
    env.reset()
    infos = [env.step([0, 0, 0])[4] for _ in range(10)]
    assert [infos[step]["final_info"]["episode"]["r"][2] for step in (4, 9)] == [15, 15]


def test_a_vector_that_withholds_last_observations_is_refused():
    env = ConvertToFromTensors(vector_wrappers.DictInfoToList(counters("sync-SameStep")))
    env.reset()
    env.step([0, 0, 0])
    with pytest.raises(UsageError, match="final_obs"):
        env.step([0, 0, 0])
