"""The Results of applying a Method to a Setting, and their JSON form."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, fields
from statistics import fmean
from typing import TYPE_CHECKING, Any

from sequoia.core.errors import UsageError, shown
from sequoia.results import metrics
from sequoia.results.summary import summary_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT_VERSION = 1


@dataclass(frozen=True)
class TrainingCurve:
    """One task's training episodes, averaged over the stretches of steps that they ended in."""

    steps: list[int]
    mean_returns: list[float]
    episodes: list[int]

    @property
    def mean_return(self) -> float | None:
        """The mean over all of the task's training episodes; None if it had none."""
        return fmean(self.mean_returns, self.episodes) if self.episodes else None


@dataclass(frozen=True, kw_only=True)
class BenchmarkRecord:
    """What a run keeps of its benchmark, so that its metrics need nothing else."""

    name: str
    #: A digest of the tasks, budget and constants, which tells two benchmarks of one name apart.
    fingerprint: str
    #: The options that the run overrode. A run with any is not comparable with the others.
    modified: list[str]
    #: Each task's scores that normalise to 0 and to 1; None where the constants do not hold.
    random_scores: list[float] | None
    solved_scores: list[float] | None
    #: Each task's normalised learning-curve area for PPO from scratch, from the certificate.
    reference_auc: list[float] | None
    #: Whether the Method's presets were `tuned` on this benchmark, or are `untuned`, or `none`.
    presets: str


@dataclass(frozen=True, kw_only=True)
class Results:
    """The raw scores of a run. Every other figure is computed from them.

    Two Results are equal when they differ only in their times and logs.
    """

    config: dict[str, Any]
    #: The name of the environment, or of each task's.
    environment: str
    #: Each test episode's return, by evaluation, task and episode. Evaluation 0 is untrained.
    test_returns: list[list[list[float]]] = field(repr=False)
    training_curves: list[TrainingCurve] = field(repr=False)
    #: Each task's attributes.
    tasks: list[Any] = field(repr=False)
    #: The step at which each task starts; None where tasks are drawn for each episode.
    task_starts: list[int] | None
    #: `smooth`, `stepwise` or `drawn`.
    task_change: str = "stepwise"
    benchmark: BenchmarkRecord | None = None
    #: The steps of the `eval_every` grid, and each task's mean test return at each.
    periodic_steps: list[int] = field(default_factory=list, repr=False)
    periodic_scores: list[list[float]] = field(default_factory=list, repr=False)
    #: The share of the policy's hidden units that were dormant after each `fit` call.
    dormant_shares: list[float] | None = field(default=None, repr=False)
    #: What a reader of the scores should know, such as episodes that a resume cut short.
    notes: list[str] = field(default_factory=list)
    env_steps: dict[str, int]
    backend: str
    versions: dict[str, str]
    hardware: dict[str, Any]
    wall_seconds: float = field(compare=False)
    #: The part of `wall_seconds` spent compiling, capturing and checking the captures.
    capture_seconds: float = field(compare=False)
    #: The lines of train_log.jsonl. They are no part of the JSON form.
    train_log: list[dict[str, Any]] = field(default_factory=list, compare=False, repr=False)

    @property
    def objective_matrix(self) -> list[list[float]]:
        """Mean test returns: a row for each `fit` call, a column for each task."""
        return [[fmean(task) for task in evaluation] for evaluation in self.test_returns[1:]]

    @property
    def initial_scores(self) -> list[float]:
        """Each task's mean test return before any training."""
        return [fmean(task) for task in self.test_returns[0]]

    @property
    def objective(self) -> float:
        """The unweighted mean over tasks of the final test returns."""
        return metrics.final_performance(self.objective_matrix)

    @property
    def metrics(self) -> dict[str, float | None]:
        """Each metric; None for one that this run cannot define."""
        return {
            name: None if isinstance(value, metrics.Undefined) else value
            for name, value in self._measure().items()
        }

    @property
    def undefined_metrics(self) -> dict[str, str]:
        """The reason for each metric that is None."""
        return {
            name: value.reason
            for name, value in self._measure().items()
            if isinstance(value, metrics.Undefined)
        }

    def summary(self) -> str:
        """Return the task matrix and the metrics as a text table."""
        return summary_text(self)

    def make_plots(self) -> dict[str, Figure]:
        """Return the figures `learning_curves` and `task_matrix`."""
        from sequoia.results import plots

        return {
            "learning_curves": plots.learning_curves(self),
            "task_matrix": plots.task_matrix(self),
        }

    def to_json(self) -> dict[str, Any]:
        """Return the content of results.json."""
        derived = (
            "objective",
            "objective_matrix",
            "initial_scores",
            "metrics",
            "undefined_metrics",
        )
        return {
            "format_version": FORMAT_VERSION,
            **{name: getattr(self, name) for name in (*derived, *_stored_fields())},
            "training_curves": [asdict(curve) for curve in self.training_curves],
            "benchmark": self.benchmark and asdict(self.benchmark),
        }

    @classmethod
    def from_json(cls, content: Any) -> Results:
        """Rebuild Results from the content of results.json."""
        version = content.get("format_version") if isinstance(content, dict) else None
        if version != FORMAT_VERSION:
            raise UsageError(
                f"These results have format_version {shown(version)}, "
                f"and this version of Sequoia reads {FORMAT_VERSION}."
            )
        try:
            stored = {name: content[name] for name in _stored_fields()}
            stored["training_curves"] = [TrainingCurve(**c) for c in stored["training_curves"]]
            stored["benchmark"] = stored["benchmark"] and BenchmarkRecord(**stored["benchmark"])
        except (KeyError, TypeError) as error:
            raise UsageError(f"These results are incomplete: {error!r}.") from None
        return cls(**stored)

    def _measure(self) -> dict[str, Any]:
        matrix = self.objective_matrix
        online = [curve.mean_return for curve in self.training_curves]
        return {
            "final_performance": metrics.final_performance(matrix),
            "online_performance": metrics.online_performance(online),
            "forgetting": metrics.forgetting(matrix),
            "backward_transfer": metrics.backward_transfer(matrix),
            "zero_shot_forward_transfer": metrics.zero_shot_forward_transfer(
                matrix, self.initial_scores
            ),
        }


def _stored_fields() -> list[str]:
    return [each.name for each in fields(Results) if each.name != "train_log"]
