"""The wrapper stack by hand: REINFORCE on CartPole, with no Setting and no Method."""

import numpy as np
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
from sequoia.settings import RLSetting

ENVIRONMENTS, STEPS, FEATURES = 8, 24_000, 32


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    env = make_batched_env("CartPole-v1", ENVIRONMENTS, num_workers=0)
    env = AddDoneToObservation(env)
    env = ConvertToFromTensors(env)
    env = TypedObjectsWrapper(env, RLSetting.Observations, RLSetting.Actions, RLSetting.Rewards)
    env.seed(0)
    loader = GymDataLoader(EnvDataset(env, max_steps=STEPS))

    encoder = nn.Sequential(nn.Linear(4, FEATURES), nn.Tanh())
    head = PolicyHead(
        input_space=spaces.Box(-1, 1, shape=(FEATURES,)),
        action_space=loader.single_action_space,
        reward_space=loader.single_reward_space,
        hparams=PolicyHead.HParams(gamma=0.95),
    )
    optimizer = torch.optim.Adam([*encoder.parameters(), *head.parameters()], lr=0.02)

    running, finished = torch.zeros(ENVIRONMENTS), []
    for step, observations in enumerate(loader, start=1):
        representations = encoder(observations.x)
        actions = head(observations, representations)
        rewards = loader.send(actions)

        forward_pass = ForwardPass(observations, representations, actions)
        loss = head.get_loss(forward_pass, actions=actions, rewards=rewards)
        # The loss has a graph once every environment has finished an episode.
        if loss.requires_grad:
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()

        finished += running[observations.done].tolist()
        running = torch.where(observations.done, 0, running) + rewards.y
        if step % 500 == 0:
            print(f"{step * ENVIRONMENTS:>6,} steps: mean return {np.mean(finished[-20:]):.1f}")
    loader.close()


if __name__ == "__main__":
    main()
