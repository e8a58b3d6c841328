"""What the strategies that give each task weights of its own have in common."""

from collections.abc import Collection

import torch
from torch import Tensor, nn

from sequoia.core.errors import UsageError
from sequoia.methods.networks.layers import Layers
from sequoia.methods.strategies.strategy import Strategy


class Isolating(Strategy):
    """Keeps each task's own copy of the policy's tensors, but for those that it shares out.

    A subclass calls `keep_copies` in `configure`, and this class's `end_task` in its own.
    """

    needs_boundaries = needs_test_labels = True
    order = 2

    def keep_copies(self, shared_out: Collection[Tensor]) -> None:
        """Make room for each task's copy of the policy's tensors that are not in `shared_out`."""
        learner, left_out = self.learner, set(shared_out)
        tensors = learner.policy.state_dict(keep_vars=True)
        self._kept_whole = {name: each for name, each in tensors.items() if each not in left_out}
        self.copies = nn.Module()
        for name, tensor in self._kept_whole.items():
            shape = (len(learner.setting.fit_steps), *tensor.shape)
            self.copies.register_buffer(_flat_name(name), tensor.new_zeros(shape))

    def renew(self, weights: Tensor) -> None:
        """Draw anew the policy's head, and the `weights` that a flat mask marks."""
        learner = self.learner
        renewed = weights | learner.mask_of(learner.policy.head.parameters())
        fresh = learner.fresh_weights(self.get_name())
        learner.set_weights(torch.where(renewed, fresh, learner.weights()))

    def end_task(self) -> None:
        for name, tensor in self._kept_whole.items():
            self.copies.get_buffer(_flat_name(name))[self.learner.task] = tensor

    def last_visit(self, task: int) -> int | None:
        """Return the latest `fit` call on `task` that has ended. With cycles there are several."""
        ended, cycle = self.learner.task, self.learner.setting.nb_tasks or 1
        return None if task >= ended else task + (ended - 1 - task) // cycle * cycle

    def select_task(self, task: int) -> dict[str, Tensor]:
        if (visit := self.last_visit(task)) is None:
            return {}
        return {name: self.copies.get_buffer(_flat_name(name))[visit] for name in self._kept_whole}


def stages_of(layers: nn.Module, strategy: Strategy) -> list[tuple[nn.Linear, nn.Module]]:
    """Return each linear layer of the `layers` that `strategy` wraps, with what follows it."""
    if not isinstance(layers, Layers):
        raise UsageError(
            f"{strategy.get_name()} rebuilds layers that another strategy has wrapped."
        )
    if not len(layers):
        raise UsageError(
            f"{strategy.get_name()} needs hidden layers of the learner's own, and it has none with "
            "a `network` of yours or an empty `hidden`."
        )
    modules: list = list(layers)
    return list(zip(modules[::2], modules[1::2], strict=True))


def _flat_name(name: str) -> str:
    return name.replace(".", "/")
