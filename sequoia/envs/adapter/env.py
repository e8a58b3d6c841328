"""Gymnasium copies on the host, as a Setting's environment."""

import copy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from sequoia.core.capture import CaptureError, is_recording
from sequoia.core.objects import Actions, Observations, Rewards
from sequoia.core.seeding import derive_seed
from sequoia.envs.adapter.copies import CopyRecipe
from sequoia.envs.family import EnvFamily, EnvRequest
from sequoia.envs.scored import ScoredEnv, Step
from sequoia.envs.spaces import observation_space_of
from sequoia.envs.vector import make_batched_env
from sequoia.envs.wrappers import AddDoneToObservation, ConvertToFromTensors, TypedObjectsWrapper


class GymnasiumEnv(ScoredEnv):
    """The public wrappers in their usual order, with scores and a clock kept on the host."""

    is_native = False

    def __init__(self, family: EnvFamily, recipe: CopyRecipe, request: EnvRequest) -> None:
        nb_labels = len(request.schedule.tasks) if request.shows_labels else None
        super().__init__(
            observation_space_of(copy.deepcopy(family.observation_space), nb_labels),
            copy.deepcopy(family.action_space),
            num_envs=request.num_envs,
            seed=request.seed,
            device=request.device,
            clock=request.clock if request.advances_clock else None,
            scores=request.scores,
        )
        self._request, self._name = request, family.name
        self._copies = make_batched_env(
            recipe,
            request.num_envs,
            num_workers=request.num_workers,
            timeout=request.timeout,
            name=family.name,
        )
        self.render_fps = self._copies.metadata.get("render_fps")
        tensors = ConvertToFromTensors(
            AddDoneToObservation(self._copies), reward_dtype=torch.float64
        )
        self._stack = TypedObjectsWrapper(tensors, Observations, Actions, Rewards)
        self._switches_envs = isinstance(recipe.dataset, tuple) and recipe.task_change == "stepwise"
        self._first_seed: int | None = request.seed
        self._clock_in_copies = -1
        self._latest: Observations

    def reset(self, *, seed: int | None = None) -> tuple[Observations, dict[str, Any]]:
        self._refuse_capture()
        self._send_clock()
        seed = self._first_seed if seed is None else self._seed_for_reset(seed)
        self._first_seed = None
        self._latest, _ = self._stack.reset(seed=seed)
        self._forget_episodes(torch.ones(self.num_envs, dtype=torch.bool))
        return self.observe(), {}

    def observe(self) -> Observations:
        self._refuse_capture()
        shown = (
            self._latest if self._request.shows_labels else replace(self._latest, task_labels=None)
        )
        return shown.map(lambda values: values.to(self.device, copy=True))

    def step(self, actions: Tensor) -> Step:
        self._refuse_capture()
        if self.clock is None and int(self._request.clock.steps) != self._clock_in_copies:
            self._send_clock()
        labels = self._latest.task_labels
        if labels is None:
            labels = torch.tensor([self._request.schedule.task_at(int(self._request.clock.steps))])
        self._latest, rewards, terminated, truncated, _ = self._stack.step(actions)
        if self._switch_cuts_episodes():
            self._count_step(labels, rewards.y, terminated)
            self._forget_episodes(truncated)
        else:
            self._count_step(labels, rewards.y, terminated | truncated)
        # Scores keep the environment's precision; Methods get float32, as from a native one.
        rewards = replace(rewards, y=rewards.y.float()).to(self.device)
        return self.observe(), rewards, rewards.terminated, rewards.truncated, {}

    def assign_tasks(self, labels: Tensor) -> None:
        starts = self._request.schedule.starts
        self._copies.set_attr("task_clock", [(starts[label], 0, None) for label in labels.tolist()])

    def restart(self, steps: int) -> None:
        # A new seed, or the run would see its first episodes again.
        self.reset(seed=derive_seed(steps, "resume"))
        # As after any other episode's end, so that no Method joins two episodes.
        self._latest = replace(self._latest, done=torch.ones(self.num_envs, dtype=torch.bool))

    def frames(self) -> list[Any]:
        """Return what each row renders, or else the reason why it cannot."""
        return list(self._copies.call("frame"))

    def close(self) -> None:
        self._copies.close()

    def _switch_cuts_episodes(self) -> bool:
        """Tell whether this step leads into another environment, and so truncates all rows."""
        if self.clock is None or not self._switches_envs:
            return False
        now, task_at = int(self.clock.steps), self._request.schedule.task_at
        return task_at(now) != task_at(min(now + self.num_envs, int(self.clock.last_step)))

    def _send_clock(self) -> None:
        """Set the copies' clocks. From there on, those of a training environment keep pace."""
        clock = self._request.clock
        self._clock_in_copies = int(clock.steps)
        if self._request.task_change in ("smooth", "stepwise"):
            stride = self.num_envs if self._request.advances_clock else 0
            setting = (self._clock_in_copies, stride, int(clock.last_step))
            self._copies.set_attr("task_clock", [setting] * self.num_envs)

    def _refuse_capture(self) -> None:
        if is_recording():
            raise CaptureError(
                f"it uses {self._name}, which runs on the host. Where `env.is_native` is false, "
                "step outside the captured function, and copy the observations into a buffer"
            )
