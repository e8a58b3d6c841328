"""A Method of one's own under capture: the environment's step and the update in one function.

It is the cross-entropy method of own_method.py, over buffers that are updated in place. On a GPU,
`backend="auto"` makes a CUDA graph of each function. `recorded` holds them to the same rules on
any device.
"""

import torch
from gymnasium import spaces

from sequoia import Method
from sequoia.settings import ContinualRLSetting, IncrementalRLSetting

HORIZON = 200


class CapturedCrossEntropy(Method, target_setting=ContinualRLSetting):
    preferred_batch_size = 32
    supported_observation_spaces = (spaces.Box,)
    supported_action_spaces = (spaces.Discrete,)

    def configure(self, setting):
        self.setting, rows = setting, setting.batch_size
        shape = (*setting.observation_space.x.shape, setting.action_space.n)
        # A replay reads and writes the tensors that were captured, so none is ever replaced.
        self.weights = torch.zeros(shape, device=setting.device)
        self.candidates = 0.5 * torch.randn(rows, *shape, device=setting.device)
        self.returns = torch.zeros(rows, device=setting.device)
        self.playing = torch.ones(rows, device=setting.device)
        self.rollout = None
        self.update = setting.capture(self.select)

    def fit(self, train_env, valid_env):
        if self.rollout is None:
            # Every fit gets the same train_env, so one capture serves all tasks.
            self.rollout = self.setting.capture(lambda: self.step(train_env), repeat=HORIZON)
        while train_env.steps_left >= HORIZON * train_env.num_envs:
            train_env.reset()
            self.rollout()
            self.setting.log(mean_return=self.update())

    def step(self, env):
        # `observe` reads the environment's own buffers. A Python variable would go stale.
        scores = torch.einsum("bi,bia->ba", env.observe().x, self.candidates)
        observations, rewards, *_ = env.step(scores.argmax(1))
        self.returns.add_(self.playing * rewards.y)
        self.playing.mul_(~observations.done)

    def select(self):
        best = self.returns.topk(max(len(self.returns) // 8, 1)).indices
        self.weights.copy_(self.candidates[best].mean(0))
        self.candidates.copy_(self.weights + 0.5 * torch.randn_like(self.candidates))
        mean_return = self.returns.mean()
        self.returns.zero_()
        self.playing.fill_(1)
        return mean_return

    def get_actions(self, observations, action_space):
        return (observations.x @ self.weights).argmax(1)


if __name__ == "__main__":
    for backend in ("eager", "recorded"):
        setting = IncrementalRLSetting(
            nb_tasks=2, train_steps_per_task=32_000, max_episode_steps=HORIZON, backend=backend
        )
        results = setting.apply(CapturedCrossEntropy())
        print(f"Mean return, {results.backend}: {results.objective:.2f}")
