"""Everything that PPO carries from one rollout to the next."""

from typing import Any

from torch import nn

from sequoia.core.seeding import RandomStream, derive_seed, seeded_globals
from sequoia.methods.models.actor_critic import ActorCritic
from sequoia.methods.models.encoders import InputLayout, Inputs
from sequoia.methods.models.normalizers import ObservationNormalizer, RewardNormalizer, normalized
from sequoia.methods.optimizer import Optimizer
from sequoia.methods.ppo.hparams import PPOHParams
from sequoia.methods.schedule_buffers import ScheduleBuffers
from sequoia.settings import SettingView


class Agent(nn.Module):
    """The networks, optimiser, normalisers, schedule buffers and random streams."""

    def __init__(self, hparams: PPOHParams, setting: SettingView) -> None:
        super().__init__()
        self.layout = InputLayout(setting.observation_space.x)
        heads = (setting.nb_tasks or 1) if hparams.multihead else 1
        with seeded_globals(derive_seed(setting.seed, "weights"), setting.device):
            self.model = ActorCritic(self.layout, setting.action_space, hparams.hidden, heads)
        self.optimizer = Optimizer(self.model.parameters(), hparams.max_grad_norm)
        self.schedules = ScheduleBuffers(
            {"lr": hparams.lr, "ent_coef": hparams.ent_coef, "clip": hparams.clip}
        )
        self.observation_normalizer = (
            ObservationNormalizer(self.layout.vector_size)
            if hparams.normalize_observations
            else None
        )
        self.reward_normalizer = (
            RewardNormalizer(setting.batch_size, hparams.gamma)
            if hparams.normalize_rewards
            else None
        )
        self.random = RandomStream(derive_seed(setting.seed, "training"), setting.device)
        self.test_random = RandomStream(derive_seed(setting.seed, "testing"), setting.device)
        self.to(setting.device)

    def encode(self, x: Any, *, learn: bool = False) -> Inputs:
        """Turn observations into the networks' inputs. With `learn`, the normaliser sees them."""
        return normalized(self.layout(x), self.observation_normalizer, learn)
