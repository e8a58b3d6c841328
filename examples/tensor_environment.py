"""An environment of your own as tensor functions, which train as fast as the native ones."""

import torch
from gymnasium import spaces

from sequoia.envs import Attribute, Dynamics, check_dynamics
from sequoia.methods import PPO
from sequoia.settings import IncrementalRLSetting


class Catch(Dynamics):
    """Move a paddle under a ball, which a gusty wind blows aside as it falls."""

    max_episode_steps = 8
    state_size = 3  # The ball's place and height, and the paddle's place.
    nb_step_draws = 1
    attributes = {"wind": Attribute(0.0), "reach": Attribute(0.2, above=0)}  # noqa: RUF012

    def observation_space(self):
        return spaces.Box(-1, 1, (3,))

    def action_space(self):
        return spaces.Discrete(3)

    def initial_state(self, uniform, task):
        ball = uniform[:, 0] - 0.5
        return torch.stack([ball, torch.ones_like(ball), torch.zeros_like(ball)], 1)

    def step(self, state, action, task, uniform):
        ball, height, paddle = state.unbind(1)
        ball = (ball + task["wind"] + 0.1 * (uniform[:, 0] - 0.5)).clamp(-1, 1)
        height, paddle = height - 0.125, (paddle + 0.15 * (action - 1)).clamp(-1, 1)
        has_landed = height <= 0
        is_caught = has_landed & ((ball - paddle).abs() < task["reach"])
        return torch.stack([ball, height, paddle], 1), is_caught.float(), has_landed


if __name__ == "__main__":
    print(check_dynamics(Catch))
    setting = IncrementalRLSetting(
        dataset=Catch,
        train_task_schedule=[{"wind": -0.05}, {"wind": 0.05, "reach": 0.15}],
        train_steps_per_task=40_000,
    )
    print(setting.apply(PPO()).summary())
