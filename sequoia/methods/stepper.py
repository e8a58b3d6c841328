"""Taking steps under capture, whether the environment runs on the device or on the host."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from sequoia.capture import Capturer, is_free_to_read
from sequoia.core.batches import Batch, Observations, Rewards
from sequoia.core.nested import map_leaves
from sequoia.envs import GymDataLoader
from sequoia.methods.networks.heads import ActionHead, DiscreteHead

Capture = Callable[..., Callable[..., Any]]
Round = TypeVar("Round")


class Rounds(Generic[Round]):
    """Cuts a budget into rounds of `horizon` steps, which `make(env, steps, capturer)` takes."""

    def __init__(self, make: Callable[..., Round], horizon: int, capturer: Capturer) -> None:
        self._make, self._horizon, self._capturer = make, horizon, capturer
        self._env: GymDataLoader | None = None
        self.whole: Round

    def next(self, env: GymDataLoader) -> Round:
        if (left := env.steps_left // env.num_envs) < self._horizon:
            # A remainder runs once, which would not repay a capture.
            return self._make(env, left, Capturer("eager", env.device))
        return self.whole_on(env)

    def whole_on(self, env: GymDataLoader) -> Round:
        if env is not self._env:
            self.whole, self._env = self._make(env, self._horizon, self._capturer), env
        return self.whole


class Stepper:
    """`collect()` takes `horizon` steps, or as many as given. Each calls `act`, then `record`."""

    def __init__(
        self, env: GymDataLoader, head: ActionHead, horizon: int, capture: Capture
    ) -> None:
        self.env, self.horizon, self._head = env, horizon, head
        # A tensor, so that one captured step serves every position.
        self.position = torch.zeros(1, dtype=torch.int64, device=env.device)
        #: On the host, the observations that the next actions answer. Natively, only an example.
        self.seen = self._observe()
        if env.is_native:
            self.collect = capture(self._native_step, repeat=horizon)
        else:
            # The environment runs on the host, between two captures that read these copies.
            numbers = torch.zeros(env.num_envs, device=env.device)
            final_x = map_leaves(torch.clone, self.seen.x)
            self._rewards = Rewards(numbers, numbers.bool(), numbers.bool(), final_x)
            self._captured_act = capture(self._act_on_copy)
            self._captured_record = capture(self._record_copy)
            self.collect = self._collect_on_host

    def act(self, observations: Observations) -> Tensor:
        """Return the environment's actions."""
        raise NotImplementedError

    def record(self, rewards: Rewards) -> None:
        raise NotImplementedError

    def store(self, buffers: Any, step: Any) -> None:
        """Write nested tensors at the present position of buffers that `over_time` made."""
        position = self.position
        at = position.item() if is_free_to_read(position) else None

        def store(buffer: Any, values: Tensor) -> None:
            # An assignment is the quicker, but would cast or broadcast what does not fit.
            if at is None or values.dtype != buffer.dtype or values.shape != buffer.shape[1:]:
                buffer.index_copy_(0, position, values[None])
            else:
                buffer[at] = values

        map_leaves(store, buffers, step)

    def over_time(self, step: Batch) -> Any:
        """Return buffers of shape [horizon, environments, ...] for steps like this one."""
        return step.map(lambda values: values.new_zeros((self.horizon, *values.shape)))

    def masks_after(self, masks: Tensor, rewards: Rewards) -> Tensor:
        """In `record`, return the legal actions at `final_x`, given those before the step."""
        if self.seen.action_mask is None:
            return masks
        following = (self.env.observe() if self.env.is_native else self.seen).action_mask
        assert following is not None
        assert rewards.terminated is not None
        assert rewards.truncated is not None
        # After an episode's end the mask is the next episode's, so the last one stands in.
        return torch.where((rewards.terminated | rewards.truncated)[:, None], masks, following)

    def _observe(self) -> Observations:
        seen, head = self.env.observe(), self._head
        if self.env.is_native or seen.action_mask is not None or not isinstance(head, DiscreteHead):
            return seen
        # A mask may first come in a later step or task, and the buffers need room for it.
        shape = (self.env.num_envs, sum(head.sizes))
        return replace(
            seen, action_mask=torch.ones(shape, dtype=torch.bool, device=self.env.device)
        )

    def _native_step(self) -> None:
        self._finish_step(self.env.send(self.act(self.env.observe())))

    def _collect_on_host(self, steps: int | None = None) -> None:
        map_leaves(Tensor.copy_, vars(self.seen), vars(self._observe()))
        for _ in range(steps or self.horizon):
            map_leaves(Tensor.copy_, vars(self._rewards), vars(self.env.send(self._captured_act())))
            map_leaves(Tensor.copy_, vars(self.seen), vars(self._observe()))
            self._captured_record()

    def _act_on_copy(self) -> Tensor:
        return self.act(self.seen)

    def _record_copy(self) -> None:
        self._finish_step(self._rewards)

    def _finish_step(self, rewards: Rewards) -> None:
        self.record(rewards)
        self.position.copy_((self.position + 1) % self.horizon)
