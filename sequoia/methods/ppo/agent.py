"""PPO's options, and what it adds to the agent."""

from dataclasses import dataclass

from torch import Tensor

from sequoia.config.options import Range, option
from sequoia.config.schedules import Schedule
from sequoia.methods import options as shared
from sequoia.methods.footprint import Footprint, outputs_for
from sequoia.methods.networks.heads import saved_units_of
from sequoia.methods.networks.layout import Inputs
from sequoia.methods.networks.model import ActorCritic
from sequoia.methods.on_policy import agent as on_policy
from sequoia.methods.strategies.learner import Forgetful


@dataclass(frozen=True, kw_only=True)
class PPOHParams(shared.AgentOptions):
    """The options of PPO. `lr`, `ent_coef` and `clip` take a schedule."""

    horizon: int = option(32, on_policy.HORIZON_HELP, at_least=1, at_most=10**6)
    epochs: int = option(4, on_policy.EPOCHS_HELP, at_least=1, at_most=1000, search=[2, 4, 8])
    minibatches: int = option(4, on_policy.MINIBATCHES_HELP, at_least=1, search=[2, 4, 8])
    lr: Schedule = option("linear(0.003,0)", shared.LR_HELP, at_least=0, search=shared.LR_RANGE)
    ent_coef: Schedule = option(
        0.0, "The weight of the entropy bonus.", at_least=0, search=[0, 0.001, 0.01]
    )
    clip: Schedule = option(0.2, "How far a probability ratio may move from 1.", at_least=0)
    vf_coef: float = option(0.5, "The weight of the value loss.", at_least=0)
    gae_lambda: float = option(
        0.95, "The decay of the advantage estimate.", at_least=0, at_most=1, search=Range(0.8, 1)
    )
    value_lambda: float | None = option(
        None,
        "The same for the critic's targets: 1 gives Monte Carlo returns. Unset: gae_lambda.",
        at_least=0,
        at_most=1,
    )
    reward_scale: float = option(1.0, on_policy.REWARD_SCALE_HELP, above=0)
    max_grad_norm: float = option(0.5, shared.GRAD_NORM_HELP, above=0)
    normalize_rewards: bool = option(True, shared.SCALE_REWARDS_HELP)
    memory: int = option(0, shared.MEMORY_HELP, at_least=0, at_most=4096)
    sequence_length: int = option(16, on_policy.SEQUENCE_HELP, at_least=1, at_most=1024)


class PPOAgent(on_policy.OnPolicyAgent):
    hparams: PPOHParams
    model: ActorCritic

    def scheduled(self) -> dict[str, Schedule]:
        return super().scheduled() | {"ent_coef": self.hparams.ent_coef, "clip": self.hparams.clip}

    def build_model(self) -> ActorCritic:
        return ActorCritic(self.layout, self.setting.action_space, self.hparams, self.heads)

    def build_other_parts(self) -> list[Forgetful]:
        self.action_units = saved_units_of(self.model.action_head)
        return super().build_other_parts()

    def choose(
        self, inputs: Inputs, labels: Tensor | None, masks: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return sampled actions, and their log-probabilities."""
        policy = self.model.policy(inputs, labels, masks)
        actions = policy.sample(self.random)
        return actions, policy.log_prob(actions)

    def require_room(self) -> None:
        hparams, setting, layout = self.hparams, self.setting, self.layout
        outputs = outputs_for(setting.action_space, self.heads)
        actor = Footprint.of_network(layout, hparams.hidden, outputs, hparams.memory)
        critic = Footprint.of_network(layout, hparams.hidden, self.heads, hparams.memory)
        # The critic reads a whole rollout at once, where a gradient step reads a minibatch.
        passes = max(critic.row_bytes // 2, (actor + critic).row_bytes // hparams.minibatches)
        self.require_room_for(actor + critic, passes)
