"""BaseMethod's options, and what it adds to the agent: an output head that learns step by step."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, is_dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from sequoia.config.options import option, option_names
from sequoia.config.schedules import Schedule
from sequoia.core.batches import Observations
from sequoia.core.errors import UsageError
from sequoia.core.nested import map_leaves
from sequoia.envs import GymDataLoader
from sequoia.methods import options as shared
from sequoia.methods.agent import Agent
from sequoia.methods.footprint import Footprint, outputs_for, require_room
from sequoia.methods.loss import Loss
from sequoia.methods.networks.distributions import Branched, Categorical, Distribution, Gaussian
from sequoia.methods.networks.encoders import Encoder
from sequoia.methods.networks.heads import GaussianHead
from sequoia.methods.networks.layout import Inputs
from sequoia.methods.networks.model import Model, make_encoder
from sequoia.methods.networks.normalizers import RewardNormalizer
from sequoia.methods.networks.policy import Minibatch, Samples
from sequoia.methods.networks.users_network import training_mode
from sequoia.methods.ops.returns import clipped_rewards
from sequoia.methods.output_heads import ActorCriticHead, ForwardPass, PolicyHead
from sequoia.methods.output_heads.classification_head import ClassificationHead
from sequoia.methods.output_heads.output_head import OutputHead
from sequoia.methods.strategies.learner import Forgetful
from sequoia.methods.strategies.strategy import Strategy


@dataclass(frozen=True, kw_only=True)
class BaseHParams(shared.AgentOptions):
    """The options of BaseMethod. `lr` takes a schedule."""

    head: Literal["actor_critic", "policy"] = option(
        "actor_critic", "The output head: ActorCriticHead, or PolicyHead (REINFORCE)."
    )
    lr: Schedule = option("linear(0.003,0)", shared.LR_HELP, at_least=0, search=shared.LR_RANGE)
    gamma: float = option(0.99, "The discount.", at_least=0, at_most=1, search=[0.95, 0.98, 0.99])
    max_grad_norm: float = option(0.5, shared.GRAD_NORM_HELP, above=0)
    activation: shared.Activation | None = option(  # type: ignore[assignment]
        None, f"{shared.ACTIVATION_HELP} Unset: tanh, or for actor_critic in a Box, relu."
    )
    normalize_observations: bool = option(True, shared.NORMALIZE_HELP)
    normalize_rewards: bool = option(True, shared.SCALE_REWARDS_HELP)
    multihead: bool | None = option(  # type: ignore[assignment]
        None,
        "Give each task its own head, where training has labels. Unset: yes, unless a strategy "
        "guards earlier tasks and tests hide the label that would pick their heads.",
    )

    horizon: int = option(
        16, "actor_critic: steps of each environment between updates.", at_least=1
    )
    gae_lambda: float = option(
        0.95, "actor_critic: the decay of the advantage estimate.", at_least=0, at_most=1
    )
    vf_coef: float = option(0.5, "actor_critic: the weight of the value loss.", at_least=0)
    ent_coef: float = option(0.0, "actor_critic: the weight of the entropy bonus.", at_least=0)

    max_episode_window_length: int = option(
        1000, "policy: the steps kept of an episode. Older ones drop.", at_least=1
    )
    min_episodes_before_update: int = option(
        1, "policy: the episodes that every environment finishes between updates.", at_least=1
    )


_HEADS: dict[str, type[OutputHead]] = {"actor_critic": ActorCriticHead, "policy": PolicyHead}
_OVERSHOOT_WEIGHT = 5.0


class SharedEncoder(Model):
    """One body, whose features the output head reads for the policy and for any critic."""

    def __init__(self, actor: Encoder, head: OutputHead) -> None:
        super().__init__()
        self.actor, self.head = actor, head
        # Not as a submodule, or its weights would be saved twice.
        vars(self)["action_head"] = head.actor

    def outputs(self, inputs: Inputs, labels: Tensor | None) -> list[Tensor]:
        features, critic = self.actor(inputs, labels), getattr(self.head, "critic", None)
        values = [critic(features, labels)] if critic else []
        return [self.action_head(features, labels).packed(), *values]


class BaseAgent(Agent):
    hparams: BaseHParams
    model: SharedEncoder
    renamed: ClassVar = {"encoder.": "model.actor.", "head.": "model.head."}

    def count_heads(self, strategies: Sequence[Strategy]) -> int:
        setting, assumptions = self.setting, self.setting.assumptions
        if self.hparams.multihead is False or not assumptions.labels_in_training:
            return 1
        if assumptions.supervised:
            # A class has its own output already.
            return super().count_heads(strategies)
        guards = [strategy.get_name() for strategy in strategies if strategy.retains]
        if not guards or assumptions.labels_in_testing or not assumptions.fits_each_task:
            return setting.nb_tasks or 1
        if self.hparams.multihead:
            raise UsageError(
                f"With base.multihead, {guards[0]} would guard heads that no test uses, since "
                f"{setting.name} hides the labels that pick them. Leave base.multihead unset."
            )
        return 1

    def require_room(self) -> None:
        hparams, setting = self.hparams, self.setting
        outputs = outputs_for(setting.action_space, self.heads)
        footprint = Footprint.of_network(self.layout, hparams.hidden, outputs)
        # Each step keeps its graph until the update. The policy head's may wait for long episodes,
        # but how long is not known here.
        horizon = hparams.horizon if hparams.head == "actor_critic" else 1
        steps = min(horizon * setting.batch_size, max(setting.fit_steps))
        batches = {"base.horizon * batch_size": (steps, footprint.row_bytes)}
        require_room(footprint, {"base.hidden": hparams.hidden}, batches, setting.device)

    def build_model(self) -> SharedEncoder:
        hparams, setting, head_class = self.hparams, self.setting, _HEADS[self.hparams.head]
        head_class = ClassificationHead if setting.assumptions.supervised else head_class
        # With one gradient step for each rollout, tanh layers learn too slowly for Pendulum.
        activation = hparams.activation or ("relu" if self._is_continuous_critic else "tanh")
        encoder = make_encoder(self.layout, replace(hparams, activation=activation))
        for layer in list(encoder.layers)[::2] if activation == "relu" else ():
            # An observation that is normalised to zero must leave them alive.
            nn.init.constant_(layer.bias, 0.1)  # type: ignore[arg-type]
        names = set(option_names(head_class.HParams)) & set(option_names(type(hparams)))
        head = head_class(
            spaces.Box(-np.inf, np.inf, shape=(encoder.output_size,)),
            setting.action_space,
            setting.reward_space,
            head_class.HParams(**{name: getattr(hparams, name) for name in names}),
            nb_tasks=self.heads,
        )
        return SharedEncoder(encoder, head)

    def build_other_parts(self) -> list[Forgetful]:
        hparams = self.hparams
        # Centred, or the critic would spend most of its few updates on the level of the values.
        self.reward_normalizer = (
            RewardNormalizer(self.setting.batch_size, hparams.gamma, self._is_continuous_critic)
            if hparams.normalize_rewards and not self.setting.assumptions.supervised
            else None
        )
        if self.reward_normalizer and isinstance(self.model.head, ActorCriticHead):
            self.model.head.scale_rewards = self.reward_normalizer.over_time
        self.env_steps = nn.Buffer(torch.zeros((), dtype=torch.int64))
        self.env_steps_at_update = nn.Buffer(torch.zeros((), dtype=torch.int64))
        #: The tasks that the latest `fit` has met. Their heads act where labels are hidden.
        self.latest_tasks = nn.Buffer(torch.ones(self.heads, dtype=torch.bool))
        self._listed_tasks = torch.zeros(0)
        self._seen_since_update: list[Samples] = []
        most_steps = max(hparams.horizon, hparams.max_episode_window_length)
        self._overshoots: deque[Tensor] = deque(maxlen=most_steps)
        self._guards_bounds = isinstance(self.model.action_head, GaussianHead)
        self.register_load_state_dict_post_hook(BaseAgent._follow_state)
        #: `is_resumed`: whether the next `fit` goes on with one that a loaded state was saved in.
        self.is_in_fit = self.is_resumed = False
        return [self.reward_normalizer.moments] if self.reward_normalizer else []

    def useful_threads(self) -> int:
        # Without a CNN or a user's network the layers are so small that threads only lose time.
        return torch.get_num_threads() if self.layout.count > 1 else 1

    def begin_task(self) -> None:
        self.is_resumed = False
        # Steps that ended in no update belong to the schedule of the task before.
        if self.env_steps > self.env_steps_at_update:
            self._count_steps()
        super().begin_task()

    def begin_fit(self) -> None:
        self.is_in_fit = True
        if self.is_resumed:
            return
        self.model.head.clear_buffers()
        self._seen_since_update.clear()
        self._overshoots.clear()
        if self.reward_normalizer is not None:
            self.reward_normalizer.restart_episodes()

    def encode(self, x: Any, labels: Tensor | None = None, *, learn: bool = False) -> Tensor:
        """Turn observations into representations. With `learn`, the normaliser sees them."""
        return self.model.actor(self.normalized(self.layout(x), learn=learn), labels)

    def step(self, observations: Observations, env: GymDataLoader, is_first: bool) -> Loss:
        """Answer one batch. The loss has a graph when the head asks for an update."""
        head, labels = self.model.head, observations.task_labels
        if self.heads > 1:
            if is_first and not self.is_resumed:
                self.latest_tasks.zero_()
            self.latest_tasks[labels] = True
        self.is_resumed = False
        if len(self.strategies):
            self._seen_since_update.append(
                self.policy.completed(self.learner.samples_of(observations))
            )
        with training_mode():
            representations = self.encode(observations.x, labels, learn=True)
        actions = head(observations, representations)
        rewards = env.send(actions.y_pred)
        self.env_steps.add_(len(representations))
        if self._guards_bounds:
            self._overshoots.append(head.actor.overshoot(representations, labels))  # type: ignore[operator]

        if not self.setting.assumptions.supervised:
            rewards = replace(rewards, y=self._learned_from(rewards))
        with torch.no_grad():
            final = (
                self.encode(rewards.final_x, labels) if isinstance(head, ActorCriticHead) else None
            )
        forward_pass = ForwardPass(observations, representations, actions, final)
        return head.get_loss(forward_pass, actions=actions, rewards=rewards)

    def update(self, loss: Loss) -> dict[str, Any]:
        """Descend the head's loss, and return the line that it logs."""
        if self._overshoots:
            each_step = torch.cat(list(self._overshoots))
            # As the head's own loss is taken over its steps.
            is_summed = isinstance(self.model.head, PolicyHead)
            overshoot = each_step.sum() if is_summed else each_step.mean()
            loss += Loss(_OVERSHOOT_WEIGHT * overshoot, {"overshoot": overshoot.detach()})
            self._overshoots.clear()
        self._count_steps()
        lr, seen = self.schedules["lr"], self.learner.example
        if kept := self._seen_since_update:
            seen = Samples(**map_leaves(lambda *each: torch.cat(each), *map(vars, kept)))
        terms = {"total_loss": loss.loss, "lr": lr}
        terms |= self.strategies.descend(loss.loss, [lr], Minibatch(**vars(seen)))
        if kept:
            self.strategies.after_update(seen)
            kept.clear()
        for name, metric in loss.metrics.items():
            terms |= asdict(metric) if is_dataclass(metric) else {name: metric}  # type: ignore[arg-type]
        return self.log(**{k: v.item() if isinstance(v, Tensor) else v for k, v in terms.items()})

    @torch.no_grad()
    def test_actions(self, observations: Observations) -> Tensor:
        if self.heads == 1 or observations.task_labels is not None:
            return super().test_actions(observations)
        if not self.strategies.is_in_test:
            self.prepare_test(observations)
        representations, head = self.encode(observations.x), self.model.head
        each_task = self._listed_tasks.expand(-1, len(representations))
        labelled = (replace(observations, task_labels=labels) for labels in each_task)
        policy = consensus([head.policy(each, representations) for each in labelled])
        return head.actor.to_env(self.test_choice(policy, self.learner.samples_of(observations)))

    def prepare_test(self, first: Observations) -> None:
        if self.heads > 1:
            tasks = self.latest_tasks.nonzero()
            is_as_long = tasks.shape == self._listed_tasks.shape
            self._listed_tasks = self._listed_tasks.copy_(tasks) if is_as_long else tasks

    def get_extra_state(self) -> dict[str, Any]:
        return {"is_in_fit": self.is_in_fit, "episodes": self.model.head.open_episodes()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.is_resumed = self.is_in_fit = state["is_in_fit"]
        self._seen_since_update.clear()
        self._overshoots.clear()
        self.model.head.reopen_episodes(state["episodes"])

    def migrated(self, state: Mapping[str, Any]) -> dict[str, Any]:
        state = super().migrated(state)
        if "schedule_stretch" in state:
            start, span = state.pop("schedule_stretch").tolist()
            steps = int(state["env_steps_at_update"]) - start
            state |= {"schedules.lr": self.schedules["lr"]}
            state |= {"schedules._extra_state": [steps, span, steps]}
        return state

    @property
    def _is_continuous_critic(self) -> bool:
        is_box = isinstance(self.setting.action_space, spaces.Box)
        return is_box and self.hparams.head == "actor_critic"

    def _count_steps(self) -> None:
        steps = int(self.env_steps - self.env_steps_at_update)
        self.schedules.advance(steps, ticks=steps)
        self.env_steps_at_update.copy_(self.env_steps)

    def _follow_state(self, *_: Any) -> None:
        """Go on with an older run as it began: with tanh layers, and its mean unguarded."""
        if (units := self.model.head.action_units) is None:
            return
        self._guards_bounds = is_new = bool(units.is_rescaled)
        if self._is_continuous_critic and self.hparams.activation is None:
            layers = self.model.actor.layers
            for name, layer in layers.named_children():
                if isinstance(layer, nn.Tanh | nn.ReLU):
                    setattr(layers, name, nn.ReLU() if is_new else nn.Tanh())

    def _learned_from(self, rewards: Any) -> Tensor:
        values = clipped_rewards(rewards.y, self.hparams.clip_rewards)
        # That head has them scaled at its update.
        if self.reward_normalizer is None or isinstance(self.model.head, ActorCriticHead):
            return values
        return self.reward_normalizer(values, rewards.terminated | rewards.truncated)


def consensus(policies: Sequence[Any]) -> Distribution:
    """Average the logits, or the means and log-deviations, of distributions of one kind."""
    if isinstance(policies[0], Gaussian):
        return Gaussian(_mean(p.mean for p in policies), _mean(p.log_std for p in policies))
    if isinstance(policies[0], Branched):
        branches = zip(*(policy.branches for policy in policies), strict=True)
        return Branched([_mean(each.log_probs for each in branch) for branch in branches])
    return Categorical(_mean(policy.log_probs for policy in policies))


def _mean(tensors: Iterable[Tensor]) -> Tensor:
    return torch.stack(list(tensors)).mean(0)
