"""What a sweep found."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sequoia.experiments.sweep.trials import Trial


def best_of(trials: list[Trial]) -> Trial | None:
    """Return the trial with the highest score. The earliest wins a tie, so the presets do."""
    finished = [each for each in trials if each.score is not None]
    return max(finished, key=lambda each: each.score or 0.0, default=None)


@dataclass(frozen=True)
class SweepResults:
    """Every trial, the best of them, and the YAML file with its options."""

    trials: list[Trial]
    best: Trial
    best_file: Path
    seeds: list[int]

    def summary(self) -> str:
        """Return the trials as a text table, best first."""
        ordered = sorted(self.trials, key=lambda each: (each.score is None, -(each.score or 0.0)))
        rows = [["Trial", "Score", "By seed", *self.best.options], *map(_cells, ordered)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(
            [
                *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows),
                "",
                *(f"Trial {each.number}: {each.error}" for each in self.trials if each.error),
                f"The score is the mean final performance over seeds {_plain(self.seeds)}. "
                "Trial 0 has the presets and defaults.",
                f"The best is trial {self.best.number}: --method {self.best_file}",
                "It was picked by this score, which flatters it. Report it on other seeds.",
            ]
        )


def _cells(trial: Trial) -> list[str]:
    score = trial.state if trial.score is None else f"{trial.score:.3f}"
    by_seed = " ".join(f"{each:.3f}" for each in trial.scores)
    return [str(trial.number), score, by_seed, *map(_plain, trial.options.values())]


def _plain(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_plain, value))
    return value if isinstance(value, str) else json.dumps(value)
