"""The scores that environments keep, in buffers whose size does not grow with the budget."""

import math

import torch
from torch import Tensor, nn

from sequoia.envs.base import Scores, TaskClock
from sequoia.envs.tasks import TaskSchedule

_CURVE_POINTS_PER_STAGE = 25
_FEWEST_CURVE_POINTS, _MOST_CURVE_POINTS = 100, 1000
_FLOAT32 = torch.finfo(torch.float32)


class TrainingCurves(Scores):
    """Sums finished episodes by task, and by the stretch of the schedule that they end in.

    Where tasks are `stepwise`, an episode that spans a switch counts for neither task. A given
    `stretch` divides the schedule's length.
    """

    def __init__(
        self,
        schedule: TaskSchedule,
        clock: TaskClock,
        *,
        stepwise: bool,
        stretch: int | None = None,
    ) -> None:
        super().__init__()
        self.clock, self.stepwise, self._repeats = clock, stepwise, schedule.cycles > 1
        self.starts = nn.Buffer(torch.tensor(schedule.starts), persistent=False)
        self.nb_tasks, self.total_steps = len(schedule.tasks), schedule.total_steps
        points = max(_CURVE_POINTS_PER_STAGE * len(schedule.starts), _FEWEST_CURVE_POINTS)
        points = self.total_steps // stretch if stretch else min(points, _MOST_CURVE_POINTS)
        # A tensor, so that runs with other budgets can share compiled code.
        length = torch.tensor([math.ceil(self.total_steps / points)])
        self.stretch = nn.Buffer(length, persistent=False)
        self.return_sums = nn.Buffer(torch.zeros(points * self.nb_tasks, dtype=torch.float64))
        # A GPU adds whole numbers by sorting them, in several kernels that cannot be compiled.
        self.episodes = nn.Buffer(torch.zeros(points * self.nb_tasks, dtype=torch.float64))

    def record(self, labels: Tensor, returns: Tensor, lengths: Tensor, ended: Tensor) -> None:
        if self.stepwise:
            first_steps = self.clock.steps - (lengths - 1) * len(lengths)
            stages = self.clock.stage(self.starts) if self._repeats else labels
            ended = ended & (first_steps >= self.starts.index_select(0, stages))
        cells = self.clock.steps // self.stretch * self.nb_tasks + labels
        # A GPU adds in no fixed order. Sums of float32 values have room to be exact in float64,
        # so the order does not show. A return that float32 cannot hold is added as it is.
        size = returns.abs()
        fits = (size >= _FLOAT32.smallest_normal) & (size <= _FLOAT32.max)
        finished = torch.where(ended, torch.where(fits, returns.float().double(), returns), 0)
        self.return_sums.index_add_(0, cells, finished.sum_to_size(cells.shape))
        self.episodes.index_add_(0, cells, ended.double().sum_to_size(cells.shape))

    def of_task(self, task: int) -> tuple[list[int], list[float], list[int]]:
        """Return the last step, mean return and episode count of each stretch with an episode."""
        sums = self.return_sums[task :: self.nb_tasks].cpu()
        episodes = self.episodes[task :: self.nb_tasks].cpu().long()
        (kept,) = episodes.nonzero(as_tuple=True)
        steps = ((kept + 1) * int(self.stretch)).clamp(max=self.total_steps)
        return steps.tolist(), (sums[kept] / episodes[kept]).tolist(), episodes[kept].tolist()


class FirstEpisodes(Scores):
    """Keeps each row's first episode alone, so that short episodes weigh no more than long."""

    def __init__(self, rows: int) -> None:
        super().__init__()
        self.returns = nn.Buffer(torch.zeros(rows, dtype=torch.float64))
        self.lengths = nn.Buffer(torch.zeros(rows, dtype=torch.int64))

    def record(self, labels: Tensor, returns: Tensor, lengths: Tensor, ended: Tensor) -> None:
        first = ended & (self.lengths == 0)
        self.returns.copy_(torch.where(first, returns, self.returns))
        self.lengths.copy_(torch.where(first, lengths, self.lengths))

    def are_complete(self) -> bool:
        return bool((self.lengths > 0).all())
