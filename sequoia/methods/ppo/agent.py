"""Everything that PPO carries from one rollout to the next."""

import math

from torch import Tensor, nn

from sequoia.core.seeding import RandomStream, derive_seed, seeded_globals
from sequoia.methods.models.actor_critic import ActorCritic
from sequoia.methods.models.normalizers import ObservationNormalizer, RewardNormalizer
from sequoia.methods.optimizer import Optimizer
from sequoia.methods.ppo.hparams import PPOHParams
from sequoia.methods.schedule_buffers import ScheduleBuffers
from sequoia.settings import SettingView


class Agent(nn.Module):
    """The networks, optimiser, normalisers, schedule buffers and random streams."""

    def __init__(self, hparams: PPOHParams, setting: SettingView) -> None:
        super().__init__()
        self.inputs = math.prod(setting.observation_space.x.shape)
        heads = (setting.nb_tasks or 1) if hparams.multihead else 1
        with seeded_globals(derive_seed(setting.seed, "weights"), setting.device):
            self.model = ActorCritic(self.inputs, setting.action_space, hparams.hidden, heads)
        self.optimizer = Optimizer(self.model.parameters(), hparams.max_grad_norm)
        self.schedules = ScheduleBuffers(
            {"lr": hparams.lr, "ent_coef": hparams.ent_coef, "clip": hparams.clip}
        )
        self.observation_normalizer = (
            ObservationNormalizer(self.inputs) if hparams.normalize_observations else None
        )
        self.reward_normalizer = (
            RewardNormalizer(setting.batch_size, hparams.gamma)
            if hparams.normalize_rewards
            else None
        )
        self.random = RandomStream(derive_seed(setting.seed, "training"), setting.device)
        self.test_random = RandomStream(derive_seed(setting.seed, "testing"), setting.device)
        self.to(setting.device)

    def encode(self, x: Tensor, *, learn: bool = False) -> Tensor:
        """Turn observations into the networks' inputs. With `learn`, the normaliser sees them."""
        x = x.flatten(1)
        if self.observation_normalizer is None:
            return x
        if learn:
            self.observation_normalizer.update(x)
        return self.observation_normalizer(x)
