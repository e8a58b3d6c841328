"""The parts of Results that have fields of their own."""

from dataclasses import dataclass
from statistics import fmean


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
    #: The Method's presets: `tuned` on this benchmark, `untuned`, `overridden` or `none`.
    presets: str
