"""Results with small numbers, whose metrics can be worked by hand."""

from sequoia.results import Results
from sequoia.results.records import BenchmarkRecord, TrainingCurve

SCORES = [[1, 2, 3], [10, 4, 3], [6, 20, 9], [4, 23, 30]]


def episodes(rows):
    return [[[score - 1, score + 1] for score in row] for row in rows]


def benchmark(**changes):
    stored = {"name": "toy-v1", "fingerprint": "f", "modified": [], "presets": "tuned"}
    stored |= {"random_scores": [0, 2, -10], "solved_scores": [8, 22, 30]}
    return BenchmarkRecord(**stored | {"reference_auc": [0.5, 0.25, 0.0]} | changes)


def worked(**changes):
    """Three tasks of 100 steps, with a `fit` call for each."""
    setting = {"name": "incremental_rl", "seed": 0, "train_steps_per_task": 100, "device": "cpu"}
    stored = {
        "config": {"setting": setting, "method": {"name": "ppo+ewc"}},
        "environment": "Toy-v0",
        "test_returns": episodes(SCORES),
        "training_curves": [
            TrainingCurve([10, 20], [2.0, 6.0], [3, 1]),
            TrainingCurve([180], [5.0], [100]),
            TrainingCurve([250, 300], [10.0, 30.0], [3, 1]),
        ],
        "tasks": [{}, {}, {}],
        "task_starts": [0, 100, 200],
        "env_steps": {"train": 300, "valid": 0, "test": 24},
        "backend": "eager",
        "versions": {},
        "hardware": {},
        "wall_seconds": 1.0,
        "capture_seconds": 0.0,
    }
    return Results(**stored | changes)


def hidden(grid=None, **changes):
    """The same tasks in one `fit` call, with `grid` mapping steps to periodic scores."""
    return worked(
        test_returns=episodes([SCORES[0], SCORES[-1]]),
        periodic_steps=list(grid or {}),
        periodic_scores=list((grid or {}).values()),
        **changes,
    )


def drawn(grid=None, **changes):
    return hidden(grid, task_change="drawn", task_starts=None, **changes)


def many(count, **changes):
    """Task j scores 1 just after it trains, and else 0."""
    rows = [[float(task == fit) for task in range(count)] for fit in range(-1, count)]
    stored = {
        "test_returns": [[[score] for score in row] for row in rows],
        "training_curves": [TrainingCurve([100 * j + 50], [0.5], [1]) for j in range(count)],
        "tasks": [{}] * count,
        "task_starts": [100 * task for task in range(count)],
    }
    return worked(**stored | changes)
