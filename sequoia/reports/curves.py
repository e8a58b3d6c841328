"""A run's scores through training, as arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sequoia.results import Results
from sequoia.results.measures import Scale, scores_by_step
from sequoia.results.records import training_periods


@dataclass(frozen=True, eq=False)
class Tests:
    """Mean test scores by step and task. NaN is untested."""

    steps: np.ndarray
    raw: np.ndarray
    scale: Scale
    episodes: int

    @property
    def scores(self) -> np.ndarray:
        """`raw`, on the scale of the metrics."""
        return self.scale.table(self.raw)


@dataclass(frozen=True, eq=False)
class Curves:
    """Tasks are in the order of training, and `order` has their numbers."""

    order: list[int]
    tests: Tests
    held_out: Tests
    #: For each task, the steps, the raw scores and the episodes of its training curve.
    training: list[np.ndarray]
    #: The steps between which each stage trained; None where tasks are drawn.
    periods: list[tuple[float, float]] | None

    def points(self) -> list[np.ndarray]:
        """Return the kind, task, step, score, raw score and episodes of every known point."""
        parts: list[tuple[Any, ...]] = []
        for place, (steps, raw, episodes) in enumerate(self.training):
            scores = self.tests.scale.of_task(place, raw)
            parts.append(("train", self.order[place], steps, scores, raw, episodes))
        for kind, tests in (("test", self.tests), ("held_out", self.held_out)):
            numbers = np.array(self.order if kind == "test" else range(tests.raw.shape[1]))
            at, task = known = np.nonzero(~np.isnan(tests.raw))
            figures = tests.scores[known], tests.raw[known], tests.episodes
            parts.append((kind, numbers[task], tests.steps[at], *figures))
        columns = zip(*(np.broadcast_arrays(*part) for part in parts), strict=True)
        kinds = (object, int, int, float, float, int)
        return [np.concatenate(each).astype(x) for each, x in zip(columns, kinds, strict=True)]


def curves_of(results: Results) -> Curves:
    def tests(*, held_out: bool) -> Tests:
        found = scores_by_step(results, held_out=held_out)
        raw = np.array(list(found.values()), dtype=float, ndmin=2)
        episodes = len(results.test_returns[0][0])
        return Tests(np.array(list(found)), raw, Scale(results, held_out=held_out), episodes)

    return Curves(
        order=results.task_order,
        tests=tests(held_out=False),
        held_out=tests(held_out=True),
        training=[np.array([c.steps, c.mean_returns, c.episodes]) for c in results.training_curves],
        periods=training_periods(results),
    )
