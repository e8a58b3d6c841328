"""The loop of every learner that trains from replay."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import torch
from gymnasium import Space, spaces
from torch import Tensor

from sequoia.core.batches import Observations, Rewards
from sequoia.core.errors import UsageError
from sequoia.envs import GymDataLoader
from sequoia.methods.learner_method import LearnerMethod
from sequoia.methods.off_policy import replay_files
from sequoia.methods.off_policy.agent import OffPolicyAgent
from sequoia.methods.off_policy.hparams import USUAL_WARMUP_STEPS, OffPolicyHParams
from sequoia.methods.off_policy.replay import Transitions
from sequoia.methods.stepper import Capture, Rounds, Stepper
from sequoia.methods.strategies.strategy import Strategy
from sequoia.settings import SettingView


class Collector(Stepper):
    """`run` takes `horizon` steps in every environment, and adds them to the agent's replay."""

    def __init__(
        self, agent: OffPolicyAgent, env: GymDataLoader, horizon: int, capture: Capture
    ) -> None:
        super().__init__(env, agent.policy.head, horizon, capture)
        self.agent = agent
        step = agent.example.map(lambda row: row.expand(env.num_envs, *row.shape[1:]))
        self.steps: Transitions = self.over_time(step)

    def run(self) -> None:
        self.collect()
        self.agent.replay.add(self.steps)

    @torch.no_grad()
    def act(self, observations: Observations) -> Tensor:
        agent = self.agent
        seen = agent.policy.completed(agent.strategies.learner.samples_of(observations))
        assert seen.labels is not None
        assert observations.done is not None
        if agent.policy.normalizer is not None:
            agent.policy.normalizer.update(seen.inputs[0])
        # A Setting's reset between two tasks does not show in `done`.
        first = observations.done | agent.is_starting
        agent.is_starting.fill_(False)
        actions, carries = agent.explore(seen, first)
        steps = self.steps
        self.store(
            (steps.inputs, steps.labels, steps.masks, steps.carries, steps.first, steps.actions),
            (seen.inputs, seen.labels, seen.masks, carries, first, actions),
        )
        return agent.policy.head.to_env(actions)

    @torch.no_grad()
    def record(self, rewards: Rewards) -> None:
        assert rewards.terminated is not None
        assert rewards.truncated is not None
        agent, ended = self.agent, rewards.terminated | rewards.truncated
        step = self.steps.rows(self.position).flat()
        next_masks = None if step.masks is None else self.masks_after(step.masks, rewards)
        next_inputs, steps = agent.layout(rewards.final_x), self.steps
        self.store(
            (steps.rewards, steps.terminated, steps.next_inputs, steps.next_masks),
            (rewards.y, rewards.terminated, next_inputs, next_masks),
        )
        step = replace(step, rewards=rewards.y, next_inputs=next_inputs)
        agent.episodes.step(agent.stream_rewards(step), step.first, ended)


# The strategies hear of new steps this often, or 16 times in a shorter task.
_STEPS_BETWEEN_HEARINGS = 256


class OffPolicyMethod(LearnerMethod):
    """Collects `horizon` steps from every environment, then makes the updates that they earn."""

    Agent: ClassVar[type[OffPolicyAgent]]
    hparams: OffPolicyHParams
    agent: OffPolicyAgent
    experience = "transitions"
    usual_warmup_steps: ClassVar[int] = USUAL_WARMUP_STEPS

    def __init__(
        self, hparams: Any = None, *, strategies: Iterable[Strategy] = (), **options: Any
    ) -> None:
        """Take the options as keywords (`options`), as one `hparams`, or both; and `strategies`."""
        super().__init__(hparams, strategies=strategies, **options)
        self.preferred_batch_size = self.hparams.envs

    def adopt_presets(self, presets: Mapping[str, Mapping[str, Any]]) -> str | None:
        found = super().adopt_presets(presets)
        self.preferred_batch_size = self.hparams.envs
        return found

    def _update_rate(self, action_space: Space) -> float:
        return self._options_for(action_space).updates_per_step

    def _options_for(self, action_space: Space) -> Any:
        return self.hparams.for_actions(not isinstance(action_space, spaces.Box))

    def configure(self, setting: SettingView) -> None:
        hparams, name = self._options_for(setting.action_space), self.get_name()
        self._round_steps = hparams.horizon * setting.batch_size
        if hparams.capacity < max(self._round_steps, 2 * self.Agent.fewest_steps):
            raise UsageError(
                f"{name}.capacity of {hparams.capacity:,} is too small. A round of steps alone has "
                f"{self._round_steps:,} ({name}.horizon * batch_size)."
            )
        self._plan_updates(setting)
        super().configure(setting)
        agent = self.agent
        self._rounds = Rounds(partial(Collector, agent), hparams.horizon, agent.capturer)
        self._update = agent.capture_update(agent.update, self._repeat)

    def _train(self, env: GymDataLoader) -> None:
        agent, counts, log_every = self.agent, self.agent.counts, self.hparams.log_every
        if self.hparams.load_replay and not counts.steps:
            replay_files.load(agent, Path(self.hparams.load_replay))
        learner = agent.learner
        starts_empty = self.hparams.clear_replay if learner.task else not self.hparams.load_replay
        learner.idle_steps = self._learning_starts if starts_empty else 0
        while env.steps_left:
            before = counts.steps
            self._collect(self._rounds.next(env))
            self._learn(is_last := not env.steps_left)
            if is_last or self._is_time_to_tell():
                agent.tell_strategies(is_last)
            if is_last or counts.steps // log_every > before // log_every:
                agent.log(updates=counts.updates, **agent.take_terms())
            agent.setting.checkpoint()
        if not counts.updates:
            raise UsageError(
                f"{self.get_name()} made no update: the loaded replay and the steps taken are "
                f"fewer than it starts with ({self._learning_starts:,})."
            )

    def save_replay(self, path: str | os.PathLike[str]) -> None:
        """Write the replay to the file at `path`, for the option `load_replay`."""
        if not hasattr(self, "agent"):
            raise UsageError("There is no replay yet. Apply a Setting to the Method first.")
        replay_files.save(self.agent, Path(path))

    def _collect(self, collector: Collector) -> None:
        agent, counts = self.agent, self.agent.counts
        steps = collector.horizon * collector.env.num_envs
        agent.schedules.advance(steps)
        agent.is_warming_up.fill_(counts.in_replay < self._warmup_steps)
        collector.run()
        counts.steps += steps
        counts.unheard += steps
        counts.in_replay += steps
        earning = min(steps, max(0, counts.in_replay - self._learning_starts))
        counts.owed_updates += earning * self._updates_per_step

    def _learn(self, is_last: bool) -> None:
        agent, counts = self.agent, self.agent.counts
        # The slack keeps a sum such as ten times 0.1 from falling short.
        owed = math.floor(counts.owed_updates + 1e-6)
        rounds, rest = divmod(owed, self._repeat)
        rest = rest if is_last else 0
        if rounds or rest:
            agent.before_updates()
        for _ in range(rounds):
            self._update()
        for _ in range(rest):
            agent.update()
        counts.updates += rounds * self._repeat + rest
        counts.owed_updates -= rounds * self._repeat + rest

    def _plan_updates(self, setting: SettingView) -> None:
        hparams, name = self.hparams, self.get_name()
        span = min(setting.fit_steps) if hparams.clear_replay else setting.fit_steps[0]
        usual = min(self.usual_warmup_steps, span // 10)
        self._warmup_steps = usual if hparams.warmup_steps is None else hparams.warmup_steps
        starts = hparams.learning_starts
        starts = self._warmup_steps if starts is None else starts
        self._learning_starts = max(starts, self.Agent.fewest_steps)
        self._updates_per_step = self._update_rate(setting.action_space)
        self._repeat = max(1, math.floor(self._round_steps * self._updates_per_step + 1e-6))
        is_refilled = hparams.clear_replay and len(setting.fit_steps) > 1
        idle = 0 if hparams.load_replay and not is_refilled else self._learning_starts
        if (span - idle) * self._updates_per_step < 1:
            raise UsageError(
                f"{name} would make no update in {span:,} steps: it starts after "
                f"{self._learning_starts:,} ({name}.learning_starts, or else {name}.warmup_steps), "
                f"and {name}.updates_per_step is {self._updates_per_step:g}."
            )

    def _is_time_to_tell(self) -> bool:
        agent = self.agent
        usual = min(_STEPS_BETWEEN_HEARINGS, agent.strategies.learner.task_budget // 16)
        # In time, before another round could write over them.
        return agent.counts.unheard >= min(usual, agent.replay.capacity - self._round_steps + 1)
