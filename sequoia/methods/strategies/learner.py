"""What a strategy sees of its learner."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.func import functional_call

from sequoia.core.batches import Batch, Observations
from sequoia.core.errors import UsageError
from sequoia.core.seeding import RandomStream, derive_seed, seeded_globals
from sequoia.methods.networks.distributions import Distribution
from sequoia.methods.networks.layout import InputLayout
from sequoia.methods.networks.model import Model
from sequoia.methods.networks.policy import Minibatch, Policy, Samples
from sequoia.methods.networks.q_network import QNetwork
from sequoia.methods.networks.tracing import HiddenLayer, hidden_layers
from sequoia.methods.optimizers import Optimizer, flat, gradient_of, trained
from sequoia.settings import SettingView


class Forgetful(Protocol):
    def forget(self) -> None:
        """Become, in place, what a new learner would have."""


@dataclass(eq=False, kw_only=True)
class Learner:
    """A flat vector here has an entry for each trained weight, the critic's included."""

    setting: SettingView
    layout: InputLayout
    policy: Policy
    model: Model
    optimizer: Optimizer
    #: What else it has learned: running statistics, target networks, a temperature, models.
    statistics: Sequence[Forgetful]
    #: Builds the trained networks anew, from torch's global generator.
    build: Callable[[], nn.Module]
    #: One row of an off-policy learner's experience, and the steps that such a row holds.
    experience: Batch | None = None
    steps_in_a_row: int = 1
    #: A replay learner's own loss on rows of experience, the actor's and the critics' together.
    loss_on: Callable[[Any], Tensor] | None = None
    #: APPO's distribution and values for some rows.
    evaluate: Callable[[Samples], tuple[Distribution, Tensor]] | None = None
    #: Draws so many rows, from a stream, of the data that its minibatches come from.
    draw_samples: Callable[[int, RandomStream], Samples] | None = None
    #: During a gradient step, its rows, and the learner's own loss on them with its graph.
    minibatch: Minibatch | None = None
    loss: Tensor | None = None
    #: The policy's part of that loss, or the whole where it has none; and the learning rate.
    policy_loss: Tensor = field(init=False)
    lr: Tensor = field(init=False)
    #: In `after_step`: the flat gradient that the optimiser took, clipped, and the weights before.
    step_gradient: Tensor = field(init=False)
    weights_before_step: Tensor = field(init=False)
    #: Takes named terms for the log, each one number. A line holds their means since the last.
    log: Callable[..., None] = field(init=False)
    #: The announced tasks that have ended, and the steps trained on in all and in this task.
    task: int = 0
    steps: int = 0
    task_steps: int = 0
    #: The steps at the start of this task that come before any update.
    idle_steps: int = 0

    @property
    def device(self) -> torch.device:
        return self.setting.device

    @property
    def task_budget(self) -> int:
        """The steps granted to the present `fit` call."""
        return self.setting.fit_steps[min(self.task, len(self.setting.fit_steps) - 1)]

    @property
    def task_progress(self) -> float:
        """The share of the present `fit` call's training that is done, from 0 to 1."""
        return max(0, self.task_steps - self.idle_steps) / max(
            1, self.task_budget - self.idle_steps
        )

    @property
    def learns_action_values(self) -> bool:
        """Whether the policy's `logits` are action values, as those of `dqn` and `pqn` are."""
        return isinstance(self.model, QNetwork)

    @property
    def example(self) -> Samples:
        """One row, which shows the shapes of all samples."""
        return self.policy.with_carry(
            self.policy.completed(Samples(self.layout.example(self.device)))
        )

    def samples_of(self, observations: Observations) -> Samples:
        """Return observations as the policy takes them."""
        return Samples(
            self.layout(observations.x), observations.task_labels, observations.action_mask
        )

    def weights(self) -> Tensor:
        """Return a flat copy of the weights, which gradients flow through."""
        return flat(self.optimizer.weights)

    @torch.no_grad()
    def set_weights(self, flat: Tensor) -> None:
        """Copy `flat`, a flat vector, into the weights."""
        self.optimizer.link()
        self.optimizer.flat.copy_(flat)

    def undo_step(self, share: Tensor) -> None:
        """In `after_step`, take back a `share` of each weight's step: a flat mask, or from 0 to 1.

        A gradient of zero would not hold a weight, which momentum and weight decay still move.
        """
        before, weights = self.weights_before_step, self.weights()
        self.set_weights(torch.where(share == 1, before, weights + share * (before - weights)))

    def policy_tensors(self, flat: Tensor) -> dict[str, Tensor]:
        """Return the policy's parts of `flat`, a flat vector, by their names in `policy`."""
        parts = self.split(flat)
        return {name: parts[each] for name, each in self.policy.named_parameters() if each in parts}

    def policy_at(self, flat: Tensor, samples: Samples) -> Distribution:
        """Return what the policy would give for `samples` if it had the weights `flat`."""
        return functional_call(self.policy, self.policy_tensors(flat), (samples,))

    def fresh_weights(self, purpose: str) -> Tensor:
        """Draw flat weights as for a new learner. They differ by `purpose` and by step."""
        seed = derive_seed(self.setting.seed, f"{purpose}/{self.task}/{self.steps}")
        with seeded_globals(seed, self.device):
            return flat(trained(self.build().parameters())).detach().to(self.device)

    def split(self, flat: Tensor) -> dict[Tensor, Tensor]:
        """Return a dict from each parameter to its part of `flat`, as a view in its shape."""
        return self.optimizer.split(flat)

    def flatten(self, parts: Mapping[Tensor, Tensor]) -> Tensor:
        """Undo `split`, with zeros for the parameters that `parts` leaves out."""
        return torch.cat(
            [
                (parts[weight] if weight in parts else torch.zeros_like(weight)).flatten()
                for weight in self.optimizer.weights
            ]
        )

    def gradient(self, loss: Tensor) -> Tensor:
        """Return the flat gradient of `loss`, a scalar of the strategy's own."""
        return flat(gradient_of(loss, self.optimizer.weights))

    def hidden_layers(self, samples: Samples, *, of_policy: bool = False) -> list[HiddenLayer]:
        """Return the hidden layers that `samples` pass, or with `of_policy` the policy's alone."""
        seen = self.policy.completed(samples)
        if of_policy:
            return hidden_layers(self.policy, lambda: [self.policy(seen).packed()])
        inputs = self.policy.inputs_of(seen)
        return hidden_layers(self.model, lambda: self.model.outputs(inputs, seen.labels))

    def require_hidden_layers(self, strategy: Any) -> list[HiddenLayer]:
        """Return all hidden layers, or refuse a network in which `strategy` would find none."""
        rows = self.example.rows(torch.zeros(2, dtype=torch.int64, device=self.device))
        if layers := self.hidden_layers(rows):
            return layers
        raise UsageError(
            f"{strategy.get_name()} finds no units in this network. It needs a trained nn.Linear "
            "whose activated outputs go to other linear layers alone, or to the heads."
        )

    def shared_weights(self) -> Tensor:
        """Return a flat vector that is 1 for the policy's weights that all tasks use."""
        # A later task's own head has nothing to keep, and must be free to learn.
        shared = self.policy if self.policy.head.heads == 1 else self.policy.encoder
        return self.mask_of(shared.parameters()).float()

    def mask_of(self, parameters: Iterable[Tensor]) -> Tensor:
        """Return a flat vector that is true for the weights of `parameters`."""
        return self.flatten({each: torch.ones_like(each) for each in parameters}).bool()
