"""PQN's rollout, returns and gradient step."""

import torch
from torch import Tensor

from sequoia.capture import in_any_run
from sequoia.core.batches import Rewards
from sequoia.envs import GymDataLoader
from sequoia.methods.networks.users_network import training_mode
from sequoia.methods.on_policy.iteration import OnPolicyIteration
from sequoia.methods.on_policy.rollout import Rollout
from sequoia.methods.ops.losses import value_loss
from sequoia.methods.ops.returns import q_lambda_returns
from sequoia.methods.ops.temporal import best_values
from sequoia.methods.pqn.agent import PQNAgent
from sequoia.methods.stepper import Capture


class ValuedRollout(Rollout):
    """`next_values` has the best action value after each step that did not terminate."""

    agent: PQNAgent

    def __init__(self, agent: PQNAgent, env: GymDataLoader, horizon: int, capture: Capture) -> None:
        super().__init__(agent, env, horizon, capture)
        masks = self.decisions.masks
        self.next_masks = None if masks is None else torch.zeros_like(masks)
        self.next_values = torch.zeros_like(self.outcomes.rewards)
        self._time = torch.zeros_like(self.position)
        self._value_step = capture(self._value_what_followed)

    def run(self) -> None:
        self.collect()
        # Acting has valued most next observations. To value them all again would slow training
        # by a tenth, so only the last step and those with a truncation pass the network again.
        self.next_values[:-1] = self.decisions.estimates[1:]
        has_truncation = in_any_run(self.outcomes.truncated[:-1].any(1))
        for time, is_needed in enumerate([*has_truncation, True]):
            if is_needed:
                self._time.fill_(time)
                self._value_step()

    def record(self, rewards: Rewards) -> None:
        super().record(rewards)
        if self.decisions.masks is not None:
            masks = self.decisions.masks.index_select(0, self.position)[0]
            self.store(self.next_masks, self.masks_after(masks, rewards))

    @torch.no_grad()
    def _value_what_followed(self) -> None:
        def now(values: Tensor) -> Tensor:
            return values.index_select(0, self._time)[0]

        model, kept = self.agent.model, (self.decisions.labels, self.next_masks)
        labels, masks = (None if each is None else now(each) for each in kept)
        table = model(tuple(map(now, self.outcomes.next_inputs)), labels)
        values = best_values(table, masks, model.action_head.sizes)
        # In a group, it may be another run that needs this step.
        is_needed = now(self.outcomes.truncated).any() | (self._time == self.horizon - 1)
        values = torch.where(is_needed, values, now(self.next_values))
        self.next_values.index_copy_(0, self._time, values[None])


class Iteration(OnPolicyIteration):
    Rollout = ValuedRollout
    logged = ("q_loss", "q_value", "lr", "epsilon", "grad_norm")
    rollout: ValuedRollout

    @torch.no_grad()
    def prepare_update(self) -> None:
        outcomes, hparams = self.rollout.outcomes, self.hparams
        returns = q_lambda_returns(
            self.rollout.learned_rewards(),
            self.rollout.next_values,
            outcomes.terminated,
            outcomes.truncated,
            gamma=hparams.gamma,
            q_lambda=hparams.q_lambda,
        )
        self.returns.copy_(returns.flatten())
        self.shuffle()

    @training_mode()
    def train_minibatch(self) -> None:
        model, schedules = self.agent.model, self.agent.schedules
        rows, batch = self.next_minibatch()
        returns = self.returns.index_select(0, rows)
        if batch.carries:
            table = model.action_head.logits(self.unrolled(batch)[0], batch.labels)
        else:
            table = model(batch.inputs, batch.labels)
        values = model.value_of(table, batch.actions)
        loss = value_loss(values, returns)
        step_terms = self.descend(loss, batch, returns=returns)
        self.note([loss, values.mean(), schedules["lr"], schedules["epsilon"], *step_terms])
