"""PQN's options, and what it adds to the agent."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from torch import Tensor

from sequoia.config.options import Range, option
from sequoia.config.schedules import Schedule
from sequoia.methods import options as shared
from sequoia.methods.footprint import Footprint, outputs_for
from sequoia.methods.networks.distributions import Distribution
from sequoia.methods.networks.layout import Inputs
from sequoia.methods.networks.model import make_encoder
from sequoia.methods.networks.policy import Samples
from sequoia.methods.networks.q_network import QNetwork
from sequoia.methods.on_policy import agent as on_policy
from sequoia.methods.ops.temporal import best_values
from sequoia.methods.schedules import Shortened


@dataclass(frozen=True, kw_only=True)
class PQNHParams(shared.AgentOptions):
    """The options of PQN, by default those published for CartPole.

    `lr` and `epsilon` take a schedule.
    """

    horizon: int = option(64, on_policy.HORIZON_HELP, at_least=1, at_most=10**6)
    epochs: int = option(4, on_policy.EPOCHS_HELP, at_least=1, at_most=1000, search=[1, 2, 4])
    minibatches: int = option(16, on_policy.MINIBATCHES_HELP, at_least=1, search=[4, 16, 32])
    lr: Schedule = option(
        "linear(0.0001,0)", shared.LR_HELP, at_least=0, search=Range(3e-5, 0.003, log=True)
    )
    epsilon: Schedule = option("linear(1,0.2)", shared.EPSILON_HELP, at_least=0, at_most=1)
    exploration_fraction: float = option(
        0.2,
        "The share of the updates that a linear or cosine epsilon takes to reach its end.",
        above=0,
        at_most=1,
        search=[0.1, 0.2, 0.5],
    )
    q_lambda: float = option(
        0.95, "The decay of the return's trace.", at_least=0, at_most=1, search=Range(0.3, 1)
    )
    reward_scale: float = option(0.1, on_policy.REWARD_SCALE_HELP, above=0)
    normalize_rewards: bool = option(False, shared.SCALE_REWARDS_HELP)
    max_grad_norm: float = option(10.0, shared.GRAD_NORM_HELP, above=0)
    hidden: tuple[int, ...] = option((256, 256), shared.HIDDEN_HELP, at_least=1, at_most=2**16)
    activation: shared.Activation = option("relu", shared.ACTIVATION_HELP)
    norm: Literal["none", "layer"] = option("layer", shared.NORM_HELP)
    optimizer: Callable[..., Any] | str = option("radam", shared.OPTIMIZER_HELP)
    eps: float | None = option(None, "Added to the divisor of a step. Unset: 1e-8.", above=0)
    memory: int = option(0, shared.MEMORY_HELP, at_least=0, at_most=4096)
    sequence_length: int = option(16, on_policy.SEQUENCE_HELP, at_least=1, at_most=1024)


class PQNAgent(on_policy.OnPolicyAgent):
    hparams: PQNHParams
    model: QNetwork

    def scheduled(self) -> dict[str, Schedule]:
        epsilon, share = self.hparams.epsilon, self.hparams.exploration_fraction
        return super().scheduled() | {"epsilon": Shortened(**vars(epsilon), share=share)}

    def build_model(self) -> QNetwork:
        encoder = make_encoder(self.layout, self.hparams)
        return QNetwork(encoder, self.setting.action_space, self.heads, gain=1.0)

    def choose(
        self, inputs: Inputs, labels: Tensor | None, masks: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return epsilon-greedy actions, and the value of each row's best legal one."""
        table, head = self.model(inputs, labels), self.model.action_head
        policy, epsilon = head.choice(table, masks), self.schedules["epsilon"]
        actions = self.model.epsilon_greedy(policy, masks, epsilon, self.random)
        return actions, best_values(table, masks, head.sizes)

    def test_choice(self, policy: Distribution, seen: Samples) -> Tensor:
        if self.hparams.deterministic:
            return policy.mode()
        epsilon = self.schedules["epsilon"]
        return self.model.epsilon_greedy(policy, seen.masks, epsilon, self.test_random)

    def require_room(self) -> None:
        hparams, outputs = self.hparams, outputs_for(self.setting.action_space, self.heads)
        network = Footprint.of_network(self.layout, hparams.hidden, outputs, hparams.memory)
        self.require_room_for(network, network.row_bytes // hparams.minibatches)
