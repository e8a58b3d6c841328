"""PolicyHead on Gymnasium's own CartPole, through the wrappers."""

import gymnasium
import pytest
import torch
from gymnasium import spaces
from torch import nn

from sequoia.envs import (
    AddDoneToObservation,
    ConvertToFromTensors,
    EnvDataset,
    GymDataLoader,
    TypedObjectsWrapper,
    make_batched_env,
)
from sequoia.methods import ForwardPass, PolicyHead

STEPS = 200


def by_step(env, act):
    observations, _ = env.reset()
    for _ in range(STEPS):
        after, rewards, terminated, truncated, _ = env.step(act(observations).y_pred)
        yield rewards, terminated | truncated
        observations = after


def by_typed_step(env, act):
    return by_step(TypedObjectsWrapper(env), act)


def by_send(env, act):
    dataset = EnvDataset(TypedObjectsWrapper(env), max_steps=STEPS * env.num_envs)
    loader = GymDataLoader(dataset)
    for observations in loader:
        rewards = loader.send(act(observations))
        yield rewards, rewards.terminated | rewards.truncated


@pytest.mark.covering
@pytest.mark.parametrize("rows", [1, 2, 5])
@pytest.mark.parametrize("drive", [by_step, by_typed_step, by_send])
@pytest.mark.parametrize(
    "make",
    [make_batched_env, lambda id, rows: gymnasium.make_vec(id, rows, vectorization_mode="sync")],
    ids=["same_step", "next_step"],
)
def test_the_loss_is_not_zero_exactly_when_an_episode_ends(make, drive, rows):
    torch.manual_seed(0)
    env = ConvertToFromTensors(AddDoneToObservation(make("CartPole-v1", rows)))
    env.seed(0)
    encoder = nn.Sequential(nn.Linear(4, 8), nn.Tanh())
    hparams = PolicyHead.HParams(accumulate_losses_before_backward=False)
    head = PolicyHead(spaces.Box(-1, 1, (8,)), env.action_space, env.reward_space, hparams)
    optimizer = torch.optim.Adam([*encoder.parameters(), *head.parameters()], lr=0.01)
    passes = []

    def act(observations):
        representations = encoder(observations["x"])
        actions = head(observations, representations)
        passes.append(ForwardPass(observations, representations, actions))
        return actions

    ended, lengths, updates = torch.zeros(rows, dtype=torch.bool), torch.zeros(rows), 0
    for rewards, ends in drive(env, act):
        loss = head.get_loss(passes[-1], actions=passes[-1].actions, rewards=rewards)
        assert (loss.loss != 0) == ended.any()
        if ended.any():
            usage = loss.metrics["gradient_usage"]
            assert usage.used_gradients + usage.wasted_gradients == lengths[ended].sum()
        if loss.requires_grad:
            loss.backward()
            assert encoder[0].weight.grad.abs().max() > 0
            optimizer.step()
            optimizer.zero_grad()
            updates += 1
        lengths = torch.where(ended, 0, lengths) + 1
        ended = torch.as_tensor(ends)
    env.close()
    assert len(passes) == STEPS
    assert updates >= 2
