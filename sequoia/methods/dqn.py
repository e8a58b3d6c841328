"""Deep Q-learning: its network, exploration and update, and its options."""

from dataclasses import dataclass

import torch
from gymnasium import spaces
from torch import Tensor

from sequoia.config.options import option
from sequoia.config.schedules import Schedule
from sequoia.methods.networks.distributions import Distribution
from sequoia.methods.networks.model import make_encoder
from sequoia.methods.networks.policy import Samples
from sequoia.methods.networks.q_network import QNetwork
from sequoia.methods.networks.users_network import training_mode
from sequoia.methods.off_policy import hparams as shared
from sequoia.methods.off_policy.agent import OffPolicyAgent, Target
from sequoia.methods.off_policy.method import OffPolicyMethod
from sequoia.methods.off_policy.replay import Transitions
from sequoia.methods.ops.losses import value_loss
from sequoia.methods.ops.temporal import double_q_values, n_step_sums
from sequoia.methods.options import EPSILON_HELP, LR_HELP, LR_RANGE, NORMALIZE_HELP
from sequoia.methods.registry import register_method
from sequoia.methods.strategies.learner import Forgetful
from sequoia.settings import RLSetting


class DQNAgent(OffPolicyAgent):
    model: QNetwork

    @property
    def term_names(self) -> tuple[str, ...]:
        return "q_loss", "q_value"

    @property
    def window(self) -> int:
        return self.hparams.n_step

    def scheduled(self) -> dict[str, Schedule]:
        return super().scheduled() | {"epsilon": self.hparams.epsilon}

    def build_model(self) -> QNetwork:
        encoder = make_encoder(self.layout, self.hparams)
        return QNetwork(encoder, self.setting.action_space, self.heads)

    def build_other_parts(self) -> list[Forgetful]:
        self.target = Target(self.model, self.hparams.tau, self.hparams.target_interval)
        return [*super().build_other_parts(), self.target]

    def explore(self, seen: Samples, first: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        epsilon = torch.where(self.is_warming_up, 1, self.schedules["epsilon"])
        return self.model.epsilon_greedy(self.policy(seen), seen.masks, epsilon, self.random), ()

    def test_choice(self, policy: Distribution, seen: Samples) -> Tensor:
        if self.hparams.deterministic:
            return policy.mode()
        epsilon = self.schedules["epsilon"]
        return self.model.epsilon_greedy(policy, seen.masks, epsilon, self.test_random)

    @training_mode()
    def update(self) -> None:
        loss, values = self._loss_and_values(windows := self.draw())
        self.descend(loss, windows[:, 0], [loss, values.mean()])
        self.target.follow()

    def loss_on(self, windows: Transitions) -> Tensor:
        return self._loss_and_values(windows)[0]

    def _loss_and_values(self, windows: Transitions) -> tuple[Tensor, Tensor]:
        start, head = windows[:, 0], self.model.action_head
        valid = torch.ones_like(windows.first) if windows.valid is None else windows.valid
        with torch.no_grad():
            sums, discounts = n_step_sums(
                self.rewards_of(windows), windows.terminated, valid, self.hparams.gamma
            )
            rows = torch.arange(len(valid), device=valid.device)
            last = windows.flat().rows(rows * self.window + valid.sum(1) - 1)
            assert last.next_masks is not None
            inputs = self.normalized(last.next_inputs)
            judged = self.target.network(inputs, last.labels)
            choosing = self.model(inputs, last.labels) if self.hparams.double else judged
            next_values = double_q_values(choosing, judged, last.next_masks, head.sizes)
        table = self.model(self.normalized(start.inputs), start.labels)
        values = self.model.value_of(table, start.actions)
        # Not Huber's loss, under which rare terminations hardly count and values drift upwards.
        return value_loss(values, sums + discounts * next_values), values


@dataclass(frozen=True, kw_only=True)
class DQNHParams(shared.OffPolicyHParams):
    """The options of DQN. `lr` and `epsilon` take a schedule."""

    lr: Schedule = option("linear(0.001,0)", LR_HELP, at_least=0, search=LR_RANGE)
    batch: int = option(64, shared.BATCH_HELP, at_least=1, at_most=2**24)
    updates_per_step: float = option(0.25, shared.UPDATES_HELP, above=0, at_most=1000)
    horizon: int = option(4, shared.HORIZON_HELP, at_least=1, at_most=10**6)
    envs: int = option(8, shared.ENVS_HELP, at_least=1)
    tau: float = option(1.0, shared.TAU_HELP, above=0, at_most=1)
    target_interval: int = option(100, shared.INTERVAL_HELP, at_least=1, search=[25, 100, 400])
    normalize_observations: bool = option(True, NORMALIZE_HELP)
    epsilon: Schedule = option("[[0,1],[15000,0.05]]", EPSILON_HELP, at_least=0, at_most=1)
    n_step: int = option(
        5, "Rewards summed before the bootstrap.", at_least=1, at_most=1000, search=[1, 3, 5, 10]
    )
    double: bool = option(True, "Let the online network choose the action that is bootstrapped.")


@register_method(name="dqn")
class DQN(OffPolicyMethod, target_setting=RLSetting):
    """Double deep Q-learning with n-step returns."""

    HParams = DQNHParams
    Agent = DQNAgent
    preferred_batch_size = DQNHParams.envs
    supported_action_spaces = (spaces.Discrete, spaces.MultiDiscrete)
