"""The Lightning baseline as a Method."""

import warnings
from typing import TYPE_CHECKING, Any

from sequoia.envs import GymDataLoader
from sequoia.methods.base.agent import BaseAgent, BaseHParams
from sequoia.methods.learner_method import LearnerMethod
from sequoia.methods.registry import register_method
from sequoia.settings import Setting, SettingView

if TYPE_CHECKING:
    from sequoia.methods.base.model import BaseModel


@register_method(name="base")
class BaseMethod(LearnerMethod, target_setting=Setting):
    """A shared encoder and an output head for each task, trained by Lightning."""

    HParams = BaseHParams
    Agent = BaseAgent
    hparams: BaseHParams
    agent: BaseAgent
    model: "BaseModel"
    preferred_batch_size = 32

    def configure(self, setting: SettingView) -> None:
        super().configure(setting)
        # Lightning takes seconds to import, which other Methods should not pay.
        from sequoia.methods.base.model import BaseModel

        self.model = BaseModel(self.agent)

    def trainer_options(self) -> dict[str, Any]:
        """Return keywords for each `fit`'s Trainer. Override it to add loggers or callbacks."""
        return {}

    def _train(self, env: GymDataLoader) -> None:
        from sequoia.methods.base.model import train

        agent = self.agent
        # A resumed fit goes on from an update.
        last_update = None if agent.is_resumed else int(agent.env_steps_at_update)
        train(self.model, env, self.trainer_options())
        if int(agent.env_steps_at_update) == last_update:
            warnings.warn(
                "base made no update in this fit, since too few episodes ended. "
                "Give it more steps, or a smaller batch_size.",
                stacklevel=2,
            )
