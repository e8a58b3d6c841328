"""The loop of rollouts and updates."""

from functools import partial
from typing import ClassVar

from sequoia.core.errors import UsageError
from sequoia.envs import GymDataLoader
from sequoia.methods.learner_method import LearnerMethod
from sequoia.methods.on_policy.iteration import OnPolicyIteration
from sequoia.methods.stepper import Rounds
from sequoia.settings import SettingView


class OnPolicyMethod(LearnerMethod):
    """Collects `horizon` steps from every environment, trains on them, and drops them."""

    _Iteration: ClassVar[type[OnPolicyIteration]]
    _trains_together = True

    def configure(self, setting: SettingView) -> None:
        hparams, name = self.hparams, self.get_name()
        if hparams.minibatches > (steps := hparams.horizon * setting.batch_size):
            raise UsageError(
                f"{name}.minibatches is {hparams.minibatches:,}, but a rollout has only "
                f"{steps:,} steps ({name}.horizon * batch_size)."
            )
        super().configure(setting)
        make = partial(self._Iteration, self.agent)
        self._rounds = Rounds(make, hparams.horizon, self.agent.capturer)

    def _train(self, env: GymDataLoader) -> None:
        while env.steps_left:
            iteration = self._rounds.next(env)
            self.agent.schedules.advance(iteration.samples)
            self.agent.log(**iteration.run())
            self.agent.setting.checkpoint()
