"""The LightningModule: a shared encoder, the output heads, and how they learn from a step."""

from dataclasses import asdict, is_dataclass, replace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from pytorch_lightning import LightningModule
from torch import Tensor, nn

from sequoia.core.loss import Loss
from sequoia.core.objects import Observations
from sequoia.core.options import option_names
from sequoia.core.seeding import derive_seed, seeded_globals
from sequoia.methods.base.consensus import consensus
from sequoia.methods.base.hparams import BaseHParams
from sequoia.methods.models.distributions import Distribution
from sequoia.methods.models.encoders import Encoder, InputLayout
from sequoia.methods.models.normalizers import ObservationNormalizer, RewardNormalizer, normalized
from sequoia.methods.optimizer import Optimizer
from sequoia.methods.output_heads import ActorCriticHead, ForwardPass, PolicyHead
from sequoia.methods.output_heads.output_head import OutputHead, PortableStream
from sequoia.settings import SettingView

_HEADS: dict[str, type[OutputHead]] = {"actor_critic": ActorCriticHead, "policy": PolicyHead}


class BaseModel(LightningModule):
    """Each training batch is one step of the GymDataLoader, which `training_step` answers."""

    def __init__(self, options: BaseHParams, setting: SettingView) -> None:
        super().__init__()
        # Most steps end in no update, and the head says which do.
        self.automatic_optimization = False
        self.options, self._setting = options, setting
        self.layout = InputLayout(setting.observation_space.x)
        with seeded_globals(derive_seed(setting.seed, "weights"), setting.device):
            self.encoder = Encoder(self.layout, options.hidden)
            self.head = _make_head(self.encoder.output_size, options, setting)
        # It belongs to the module, so it outlives each task's Trainer.
        self.optimizer = Optimizer(self.parameters(), options.max_grad_norm)
        self.observation_normalizer = (
            ObservationNormalizer(self.layout.vector_size)
            if options.normalize_observations
            else None
        )
        self.reward_normalizer = (
            RewardNormalizer(setting.batch_size, options.gamma)
            if options.normalize_rewards
            else None
        )
        self.test_random = PortableStream(derive_seed(setting.seed, "testing"))
        self.env_steps = nn.Buffer(torch.zeros((), dtype=torch.int64))
        self.env_steps_at_update = nn.Buffer(torch.zeros((), dtype=torch.int64))
        #: The tasks that the latest `fit` has met. Their heads act where labels are hidden.
        self.latest_tasks = nn.Buffer(torch.ones(self.head.nb_tasks, dtype=torch.bool))
        self.to(setting.device)

    @torch.no_grad()
    def forward(self, observations: Observations) -> Tensor:
        """Return test actions. It changes nothing that training uses."""
        policy = self._test_policy(observations, self.encode(observations.x))
        actions = policy.mode() if self.options.deterministic else policy.sample(self.test_random)
        return self.head.actor.to_env(actions)

    def encode(self, x: Any, *, learn: bool = False) -> Tensor:
        """Turn observations into representations. With `learn`, the normaliser sees them."""
        return self.encoder(normalized(self.layout(x), self.observation_normalizer, learn))

    def configure_optimizers(self) -> None:
        """Give Lightning none: it would build a new one for each task."""

    def transfer_batch_to_device(self, batch: Any, *_: Any, **__: Any) -> Any:
        """Leave the batch alone: the Setting made it on this device."""
        return batch

    def on_train_start(self) -> None:
        self.head.clear_buffers()
        if self.reward_normalizer is not None:
            self.reward_normalizer.restart_episodes()

    def training_step(self, observations: Observations, batch_idx: int) -> None:
        if self.head.nb_tasks > 1:
            if batch_idx == 0:
                self.latest_tasks.zero_()
            self.latest_tasks[observations.task_labels] = True

        representations = self.encode(observations.x, learn=True)
        actions = self.head(observations, representations)
        rewards = self.trainer.train_dataloader.send(actions.y_pred)  # type: ignore[union-attr]
        self.env_steps.add_(len(representations))

        if self.reward_normalizer is not None:
            ended = rewards.terminated | rewards.truncated
            rewards = replace(rewards, y=self.reward_normalizer(rewards.y, ended))
        with torch.no_grad():
            final = self.encode(rewards.final_x) if isinstance(self.head, ActorCriticHead) else None
        forward_pass = ForwardPass(observations, representations, actions, final)
        self._update(self.head.get_loss(forward_pass, actions=actions, rewards=rewards))

    def on_train_epoch_end(self) -> None:
        self._update(self.head.finish())

    def _update(self, loss: Loss) -> None:
        if not loss.requires_grad:
            return
        steps = int(self.env_steps)
        # As of the update before, or a curve that ends at 0 would void the last steps.
        progress = int(self.env_steps_at_update) / self._setting.train_steps
        self.env_steps_at_update.fill_(steps)
        lr = self.options.lr.value(progress=progress, steps=steps)
        grad_norm = self.optimizer.step(loss.loss, torch.tensor(lr))
        terms = {"total_loss": loss.loss.item(), "grad_norm": grad_norm.item(), "lr": lr}
        for name, metric in loss.metrics.items():
            terms |= asdict(metric) if is_dataclass(metric) else {name: metric.item()}  # type: ignore[arg-type]
        self._setting.log(**terms)
        for logger in self.loggers:
            logger.log_metrics(terms, step=steps)

    def _test_policy(self, observations: Observations, representations: Tensor) -> Distribution:
        if self.head.nb_tasks == 1 or observations.task_labels is not None:
            return self.head.policy(observations, representations)
        each_task = self.latest_tasks.nonzero().expand(-1, len(representations))
        return consensus(
            [
                self.head.policy(replace(observations, task_labels=labels), representations)
                for labels in each_task
            ]
        )


def _make_head(inputs: int, options: BaseHParams, setting: SettingView) -> OutputHead:
    head_class = _HEADS[options.head]
    names = set(option_names(head_class.HParams)) & set(option_names(type(options)))
    has_labels = options.multihead and setting.assumptions.labels_in_training
    return head_class(
        spaces.Box(-np.inf, np.inf, shape=(inputs,)),
        setting.action_space,
        setting.reward_space,
        head_class.HParams(**{name: getattr(options, name) for name in names}),
        nb_tasks=(setting.nb_tasks or 1) if has_labels else 1,
    )
