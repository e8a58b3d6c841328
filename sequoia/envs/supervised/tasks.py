"""Cutting a data set into tasks, and putting their examples in order."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from sequoia.core.batches import Observations
from sequoia.core.errors import UsageError
from sequoia.core.memory import require_memory
from sequoia.core.seeding import derive_seed
from sequoia.envs.supervised.data import Labelled


@dataclass(frozen=True)
class Tasks:
    """Each task's classes. With `permutation_seed`, each but the first also permutes the inputs."""

    classes: list[list[int]]
    nb_classes: int
    permutation_seed: int | None = None
    #: Whether each task's classes go by their places in it, from 0.
    renumbers: bool = False

    @property
    def nb_actions(self) -> int:
        return len(self.classes[0]) if self.renumbers else self.nb_classes

    def described(self) -> list[dict[str, Any]]:
        if self.permutation_seed is None:
            return [{"classes": each} for each in self.classes]
        return [{"permutation": task} for task in range(len(self.classes))]

    def sizes(self, examples: Labelled, kind: str) -> list[int]:
        """Count each task's examples, and refuse a class that has none."""
        counts = examples.y.bincount(minlength=self.nb_classes).tolist()
        if empty := [each for task in self.classes for each in task if not counts[each]]:
            raise UsageError(
                f"The class {empty[0]} has no {kind} example. Number the classes from 0, or list "
                "those to use as class_order."
            )
        return [sum(counts[each] for each in task) for task in self.classes]

    def order(
        self, examples: Labelled, seed: int, epochs: int = 1, *, mixed: bool, blur: float = 0
    ) -> Tensor:
        """Return the example and the task at each step of a stream, as [steps, 2].

        An epoch covers one task, or if they are `mixed`, all. `blur` moves each example by a normal
        draw whose deviation is that share of the mean task.
        """
        generator, parts = torch.Generator().manual_seed(seed), []
        for task, classes in enumerate(self.classes):
            (rows,) = torch.isin(examples.y, torch.tensor(classes)).nonzero(as_tuple=True)
            parts.append(torch.stack([rows, torch.full_like(rows, task)], 1).int())
        passes = [part for part in ([torch.cat(parts)] if mixed else parts) for _ in range(epochs)]
        order = torch.cat([each[torch.randperm(len(each), generator=generator)] for each in passes])
        if not blur:
            return order
        shifts = torch.randn(len(order), generator=generator, dtype=torch.float64)
        places = torch.arange(len(order)) + shifts * blur * len(order) / len(parts)
        return order[places.argsort(stable=True)]


class OrderedExamples(nn.Module):
    """The examples of a stream or a test, on the device, as a Method is shown them."""

    def __init__(
        self, examples: Labelled, tasks: Tasks, order: Tensor, *, labels: bool, masks: bool
    ) -> None:
        super().__init__()
        self.shows_labels, self._shows_masks = labels, masks
        count, size = len(tasks.classes), examples.x[0].numel()
        #: For each task, what each class is called, and which of those names are in it.
        names = torch.arange(tasks.nb_classes).repeat(count, 1)
        allowed = torch.zeros(count, tasks.nb_actions, dtype=torch.bool)
        for task, classes in enumerate(tasks.classes):
            if tasks.renumbers:
                names[task, classes] = torch.arange(len(classes))
            allowed[task, names[task, classes]] = True
        permutations = None
        if (seed := tasks.permutation_seed) is not None:
            require_memory("nb_tasks", count, 16 * size, torch.device("cpu"))
            streams = (
                torch.Generator().manual_seed(derive_seed(seed, str(x))) for x in range(count)
            )
            permutations = torch.stack([torch.randperm(size, generator=each) for each in streams])
            permutations[0] = torch.arange(size)
        parts = {"x": examples.x, "y": examples.y, "order": order, "names": names.flatten()}
        for name, part in (parts | {"allowed": allowed, "permutations": permutations}).items():
            self.register_buffer(name, part, persistent=False)
        self._nb_classes = tasks.nb_classes

    def __len__(self) -> int:
        return len(self.get_buffer("order"))

    def observations(self, steps: Tensor) -> Observations:
        rows, tasks = self._at(steps)
        x = self.get_buffer("x").index_select(0, rows)
        if isinstance(self.permutations, Tensor):
            x = x.flatten(1).gather(1, self.permutations.index_select(0, tasks)).view_as(x)
        return Observations(
            x / 255 if x.dtype == torch.uint8 else x,
            tasks if self.shows_labels else None,
            torch.ones_like(steps, dtype=torch.bool),
            self.get_buffer("allowed").index_select(0, tasks) if self._shows_masks else None,
        )

    def answers(self, steps: Tensor) -> tuple[Tensor, Tensor]:
        """Return the true classes, and the tasks."""
        rows, tasks = self._at(steps)
        cells = tasks * self._nb_classes + self.get_buffer("y").index_select(0, rows)
        return self.get_buffer("names").index_select(0, cells), tasks

    def _at(self, steps: Tensor) -> tuple[Tensor, Tensor]:
        entries = self.get_buffer("order").index_select(0, steps)
        return entries[:, 0].long(), entries[:, 1].long()
