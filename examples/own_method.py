"""A whole Method: the cross-entropy method, with a linear policy in each parallel environment."""

from dataclasses import dataclass

import torch
from gymnasium import spaces

from sequoia import Method, Options, option
from sequoia.methods import register_method
from sequoia.settings import ContinualRLSetting, IncrementalRLSetting


@register_method(name="cem")
class CrossEntropy(Method, target_setting=ContinualRLSetting):
    preferred_batch_size = 32
    supported_observation_spaces = (spaces.Box,)
    supported_action_spaces = (spaces.Discrete,)

    @dataclass(frozen=True, kw_only=True)
    class HParams(Options):
        noise: float = option(0.5, "How far candidates stray from the policy.", above=0)
        horizon: int = option(300, "The most steps that a candidate is tried for.", at_least=1)

    def configure(self, setting):
        self.log = setting.log
        shape = (*setting.observation_space.x.shape, setting.action_space.n)
        self.weights = torch.zeros(shape, device=setting.device)

    def fit(self, train_env, valid_env):
        rows, device = train_env.num_envs, train_env.device
        while train_env.steps_left:
            noise = torch.randn(rows, *self.weights.shape, device=device)
            candidates = self.weights + self.hparams.noise * noise
            returns, playing = torch.zeros(rows, device=device), torch.ones(rows, device=device)
            observations, _ = train_env.reset()
            for _ in range(min(self.hparams.horizon, train_env.steps_left // rows)):
                scores = torch.einsum("bi,bia->ba", observations.x, candidates)
                observations, rewards, *_ = train_env.step(scores.argmax(1))
                returns += playing * rewards.y
                playing *= ~observations.done  # Only a candidate's first episode counts.
            self.weights = candidates[returns.topk(max(rows // 8, 1)).indices].mean(0)
            self.log(mean_return=returns.mean())

    def get_actions(self, observations, action_space):
        return (observations.x @ self.weights).argmax(1)


if __name__ == "__main__":
    setting = IncrementalRLSetting(dataset="CartPole-v1", nb_tasks=2, train_steps_per_task=48_000)
    results = setting.apply(CrossEntropy())
    print(results.summary())
    print(f"Mean return: {results.objective:.0f}")
