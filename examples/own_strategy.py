"""Synaptic intelligence (Zenke et al., 2017): a weight matters by the loss that its moves saved."""

import torch
from torch import Tensor, nn

from sequoia.methods import PPO, Strategy
from sequoia.settings import IncrementalRLSetting


class SynapticIntelligence(Strategy):
    needs_boundaries = True

    def configure(self) -> None:
        self.anchor, self.last = (nn.Buffer(self.learner.weights()) for _ in range(2))
        for name in ("gradient", "saved", "importance"):
            self.register_buffer(name, torch.zeros_like(self.anchor))

    def penalty(self) -> Tensor:
        return (self.importance * (self.learner.weights() - self.anchor).square()).sum()

    def edit_gradient(self, gradient: Tensor) -> Tensor:
        return self.gradient.copy_(gradient)

    def after_step(self) -> None:
        self.saved -= self.gradient * (self.learner.weights() - self.last)
        self.last.copy_(self.learner.weights())

    def end_task(self) -> None:
        in_policy = self.learner.mask_of(self.learner.policy.parameters())
        moved = (self.last - self.anchor).square() + 1e-3
        self.importance += in_policy * self.saved.clamp(min=0) / moved
        self.anchor.copy_(self.last)
        self.saved.zero_()


if __name__ == "__main__":
    setting = IncrementalRLSetting(benchmark="cartpole-sensors-v1", nb_tasks=2)
    print(setting.apply(PPO(strategies=[SynapticIntelligence()])).summary())
