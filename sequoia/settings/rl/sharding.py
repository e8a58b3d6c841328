"""The Setting's side of a split environment: it grants steps to shards, and takes their scores."""

import pickle
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from sequoia.config.values import check_range, read_int
from sequoia.core.batches import Observations
from sequoia.core.errors import UsageError, shown
from sequoia.core.nested import map_leaves
from sequoia.core.seeding import derive_seed
from sequoia.envs.base import TaskClock
from sequoia.envs.budget import StepBudget
from sequoia.envs.scores import TrainingCurves
from sequoia.envs.shards import Grant, Receipt, Shard, seal_shard, sums_of
from sequoia.settings.loop import Phase
from sequoia.settings.plan import Plan
from sequoia.settings.rl.plan import curves_of, request_of

#: The batched steps that a shard may hold unsettled. With many more, shards could work far apart
#: on the task clock, and so train on several tasks at once.
MOST_UNSETTLED_STEPS = 512
LOST_STEPS_NOTE = (
    "{:,} of the training steps were granted to shards and lost with them, as when a runner dies. "
    "They count against the budget, and no curve holds them."
)


class Ledger:
    """Every grant is charged at once, and gets the next stretch of the one task clock."""

    def __init__(self, budget: StepBudget, clock: TaskClock, curves: TrainingCurves) -> None:
        self.budget, self._clock, self._curves = budget, clock, curves
        self.open: set[Grant] = set()
        self.lost_steps = 0
        self._latest: dict[int, Observations] = {}
        self._phase: Phase

    @property
    def open_steps(self) -> int:
        return sum(grant.steps for grant in self.open)

    @property
    def settled_steps(self) -> int:
        """The steps spent so far, less those that shards are still to account for."""
        return self.budget.total_spent - self.open_steps

    def enter(self, phase: Phase) -> None:
        self._phase, self._latest = phase, {}

    def grant(self, shard: int, steps: int) -> Grant:
        grant = Grant(shard, steps, self._phase.start + self.budget.spent, self._phase.end)
        self.budget.spend(steps)
        self._clock.advance(steps)
        self.open.add(grant)
        return grant

    def settle(self, receipt: Receipt) -> None:
        self.close(receipt.grant, receipt.steps)
        added, self._latest[receipt.grant.shard] = pickle.loads(receipt.sealed)
        for name, sums in sums_of(self._curves).items():
            sums.index_add_(0, *(torch.from_numpy(each).to(sums.device) for each in added[name]))

    def close(self, grant: Grant, steps_taken: int = 0) -> None:
        if grant not in self.open:
            raise UsageError(
                f"{shown(grant)} is not open: it was settled or written off, or its fit has ended."
            )
        self.open.remove(grant)
        self.lost_steps += grant.steps - steps_taken

    def close_all(self) -> None:
        self.lost_steps += self.open_steps
        self.open.clear()

    def restore(self, observations: Observations) -> None:
        """Take back what `observations` gave as a `fit` ended, until the next one begins."""
        self._latest = {0: observations}

    def observations(self, device: torch.device) -> Observations | None:
        """Return where the shards' rows were at their last receipts in this `fit`, if any."""
        parts = [each.to(device) for _, each in sorted(self._latest.items())]
        if not parts:
            return None
        if any(each.action_mask is None for each in parts):
            parts = [replace(each, action_mask=None) for each in parts]
        return Observations(**map_leaves(lambda *rows: torch.cat(rows), *map(vars, parts)))


class Shards(Sequence[Shard]):
    """What `train_env.split(count)` returns: the shards, and the way to pay for their steps."""

    def __init__(self, plan: Plan, ledger: Ledger, count: int) -> None:
        self._ledger = ledger
        self._fewest_rows, larger = divmod(plan.batch_size, count)
        self._shards = [
            _shard_of(plan, index, self._fewest_rows + (index < larger), count)
            for index in range(count)
        ]
        self._are_even = not larger

    def __len__(self) -> int:
        return len(self._shards)

    def __getitem__(self, index: Any) -> Any:
        return self._shards[index]

    def __reduce__(self) -> Any:
        raise UsageError("Shards stay with the Setting. Send one of them, as in `shards[0]`.")

    @property
    def open_steps(self) -> int:
        """The steps of the grants that have been neither settled nor written off."""
        return self._ledger.open_steps

    @property
    def lost_steps(self) -> int:
        """The steps of this run that were paid for, and that no receipt accounts for."""
        return self._ledger.lost_steps

    def grant(self, index: int, batches: int) -> Grant | None:
        """Pay for `batches` batched steps of shard `index`, or for fewer as the budget ends.

        Return None once nothing is left for that shard.
        """
        index, batches = read_int("index", index), read_int("batches", batches)
        check_range("index", index, at_least=0, at_most=len(self) - 1)
        check_range("batches", batches, at_least=1)
        rows, left = self[index].num_envs, self._ledger.budget.left or 0
        held = sum(each.steps for each in self._ledger.open if each.shard == index) // rows
        if held + batches > MOST_UNSETTLED_STEPS:
            raise UsageError(
                f"Shard {index} would hold {held + batches:,} batched steps unsettled, and the "
                f"most is {MOST_UNSETTLED_STEPS}. Give smaller grants, and settle them in turn."
            )
        for count in range(min(batches, left // rows), 0, -1):
            if self._can_be_spent(left - count * rows):
                return self._ledger.grant(index, count * rows)
        return None

    def settle(self, receipt: Receipt) -> None:
        """Hand in the `receipt` for a grant, with the scores of the episodes that ended in it."""
        if not isinstance(receipt, Receipt):
            raise UsageError(f"settle takes a shard's Receipt, not {shown(receipt)}.")
        self._ledger.settle(receipt)

    def write_off(self, grant: Grant) -> None:
        """Give up a `grant` whose shard was lost. Its steps stay spent, as the Results say."""
        self._ledger.close(grant)

    def _can_be_spent(self, steps: int) -> bool:
        """Tell whether batched steps of these shards, which differ by a row, can add up to this."""
        batches, odd_rows = divmod(steps, self._fewest_rows)
        return odd_rows <= (0 if self._are_even else batches)


def read_shard_count(given: object, batch_size: int, earlier: Shards | None) -> int:
    """Check the argument of `split`, which must agree with any `earlier` call's."""
    count = read_int("The number of shards", given)
    if not 1 <= count <= batch_size:
        raise UsageError(
            f"A batch_size of {batch_size:,} splits into 1 to {batch_size:,} shards, not {count:,}."
        )
    if earlier is not None and count != len(earlier):
        raise UsageError(f"The environment has {len(earlier)} shards already, and not {count}.")
    return count


def _shard_of(plan: Plan, index: int, rows: int, count: int) -> Shard:
    clock = TaskClock()
    training = request_of(plan, "train", clock)
    request = replace(
        training,
        num_envs=rows,
        seed=derive_seed(training.seed, f"shard/{index}"),
        advances_clock=True,
        scores=curves_of(plan, clock),
        # Left to choose, each shard would take the whole machine for its own.
        num_workers=min((training.num_workers or 0) // count, rows),
    )
    return seal_shard(index, plan.setting.family, request)
