"""An environment as a dataset of observations, with a limit on its steps."""

from collections.abc import Iterator
from typing import Any

from torch.utils.data import IterableDataset

from sequoia.core.capture import charge
from sequoia.core.errors import UsageError
from sequoia.core.objects import Observations, Rewards
from sequoia.envs.actions import ActionGuard
from sequoia.envs.batched import BatchedEnv, Step
from sequoia.envs.budget import StepBudget

#: What a dataset and its loader say of their environment. None of it tells the task.
DESCRIPTIONS = (
    "num_envs",
    "device",
    "is_native",
    "observation_space",
    "action_space",
    "reward_space",
    "single_observation_space",
    "single_action_space",
    "single_reward_space",
)


class EnvDataset(IterableDataset[Observations]):
    """Iteration yields observations, and `send` answers each with actions.

    A batched step counts once for each environment, whether it comes by `send`, by `step` or from
    a captured function.
    """

    num_envs: int

    def __init__(self, env: BatchedEnv, max_steps: int | StepBudget | None = None) -> None:
        self._env = env
        self._budget = (
            max_steps if isinstance(max_steps, StepBudget) else StepBudget("step", max_steps)
        )
        self._guard = ActionGuard(env.single_action_space, env.num_envs, env.device)
        for name in DESCRIPTIONS:
            setattr(self, name, getattr(env, name))
        env.reset()

    @property
    def batch_size(self) -> int:
        return self.num_envs

    @property
    def steps_left(self) -> int | None:
        """The transitions that may still be taken; None with no limit."""
        return self._budget.left

    def __iter__(self) -> Iterator[Observations]:
        self._refuse_if_used_up()
        while self._budget.allows(self.num_envs):
            spent = self._budget.total_spent
            yield self.observe()
            if self._budget.total_spent == spent:
                raise UsageError("Call `send(actions)` before asking for the next observations.")

    def observe(self) -> Observations:
        """Return the observations that the next actions answer. It takes no step."""
        return self._env.observe()

    def send(self, actions: Any) -> Rewards:
        """Take a step, and return its rewards."""
        return self.step(actions)[1]

    def step(self, actions: Any) -> Step:
        """Take a step, and return observations, rewards, terminated, truncated and info."""
        admitted = self._guard.admit(actions)
        charge(self._budget.spend, self.num_envs)
        return self._env.step(admitted)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, dict[str, Any]]:
        """Begin a new episode in every environment. It takes no step."""
        if options:
            raise UsageError(f"Native environments take no reset options, and got {options}.")
        self._refuse_if_used_up()
        return self._env.reset(seed=seed)

    def raise_if_faulty(self) -> None:
        """Raise the errors that could not be raised without waiting for the device."""
        self._guard.raise_if_faulty()
        self._env.raise_if_faulty()

    def _refuse_if_used_up(self) -> None:
        if self._budget.spent:
            self._budget.require(self.num_envs)
