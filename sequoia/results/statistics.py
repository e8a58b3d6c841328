"""Statistics across runs. Each value is one run's score, so whole runs are resampled.

Every result is the same each time, whatever the order of the runs.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from functools import cache, lru_cache
from statistics import NormalDist, fmean

import numpy as np

from sequoia.core.errors import UsageError

CONFIDENCE = 0.95
RESAMPLES = 10_000
_MOST_DRAWS_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class Interval:
    """An estimate with its 95% interval. The ends are None with fewer than two runs."""

    estimate: float
    low: float | None
    high: float | None

    def __neg__(self) -> "Interval":
        if self.low is None or self.high is None:
            return Interval(-self.estimate, None, None)
        return Interval(-self.estimate, -self.high, -self.low)


def mean_interval(values: Sequence[float]) -> Interval:
    """The mean, with a 95% expanded percentile bootstrap interval.

    Args:
        values: One finite score for each run.
    """
    return _trimmed_mean_interval(_ordered(values), trimmed=0)


def iqm_interval(values: Sequence[float]) -> Interval:
    """The interquartile mean, with an interval as that of `mean_interval`.

    Args:
        values: One finite score for each run. The lowest and the highest quarter of them, rounded
            down, are left out.
    """
    return _trimmed_mean_interval(_ordered(values), trimmed=len(values) // 4)


def probability_of_improvement(a: Sequence[float], b: Sequence[float]) -> float:
    """The share of the pairs of runs in which the one from `a` scores higher. Ties count half.

    Args:
        a: One finite score for each run of one Method.
        b: The same for the other, with any number of runs.
    """
    ours, theirs = _ordered(a), _ordered(b)
    half_wins = theirs.searchsorted(ours, "left") + theirs.searchsorted(ours, "right")
    return int(half_wins.sum()) / (2 * len(ours) * len(theirs))


def iqm_over_tasks(scores: Sequence[Sequence[float]]) -> float:
    """rliable's interquartile mean, of all the scores of a table by run and task."""
    ordered = _ordered(np.ravel(scores).tolist())
    trimmed = len(ordered) // 4
    return fmean(ordered[trimmed : len(ordered) - trimmed])


def improvement_over_tasks(a: Sequence[Sequence[float]], b: Sequence[Sequence[float]]) -> float:
    """rliable's probability of improvement between two such tables: the mean of each task's."""
    tasks = zip(zip(*a, strict=True), zip(*b, strict=True), strict=True)
    return fmean(probability_of_improvement(ours, theirs) for ours, theirs in tasks)


def expanded_tail(runs: int) -> float:
    """The share of the resamples left out at each end of an interval.

    A few runs resample too narrowly, so 2.5% would undercover. This tail gives normal scores
    the width of Student's interval: Hesterberg's expanded percentile interval.
    """
    return NormalDist().cdf(-math.sqrt(runs / (runs - 1)) * student_quantile(runs - 1))


@cache
def student_quantile(degrees: int) -> float:
    """The t for which Student's distribution has 95% of its mass between -t and t."""
    # Every run imports this module, and SciPy is slow to load.
    from scipy.special import stdtrit

    return float(stdtrit(degrees, (1 + CONFIDENCE) / 2))


def _trimmed_mean_interval(ordered: np.ndarray, trimmed: int) -> Interval:
    runs = len(ordered)
    kept = slice(trimmed, runs - trimmed)
    # Rounding can take the mean of equal scores just outside them.
    estimate = float(np.clip(fmean(ordered[kept]), ordered[0], ordered[-1]))
    if runs < 2:
        return Interval(estimate, None, None)

    means = []
    for drawn in _resamples(runs, np.random.default_rng(0)):
        if trimmed:
            drawn.sort(axis=1)
        means.append(ordered[drawn[:, kept]].mean(axis=1))
    low, high = _tails(np.concatenate(means), runs)
    return Interval(
        estimate,
        float(np.clip(low, ordered[0], estimate)),
        float(np.clip(high, estimate, ordered[-1])),
    )


def mean_band(table: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the `mean_interval` of each column of [runs, points], as means, lows and highs."""
    runs, ordered = len(table), np.sort(table, axis=0)
    means = ordered.mean(0)
    if runs < 2:
        return means, means, means
    low, high = _tails(ordered.T @ _shares_in_resamples(runs).T, runs)
    return means, np.minimum(low, means), np.maximum(high, means)


def stratified_mean_interval(strata: Sequence[Sequence[float]]) -> Interval:
    """The mean of several groups' means. Its interval resamples the runs within each group."""
    ordered, generator = list(map(_ordered, strata)), np.random.default_rng(0)
    estimate, fewest = fmean(map(fmean, ordered)), min(map(len, ordered))
    if fewest < 2:
        return Interval(estimate, None, None)
    means = [
        np.concatenate([each[drawn].mean(axis=1) for drawn in _resamples(len(each), generator)])
        for each in ordered
    ]
    low, high = _tails(np.mean(means, axis=0), fewest)
    return Interval(estimate, float(min(low, estimate)), float(max(high, estimate)))


def _resamples(runs: int, generator: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield the runs that each resample draws, as [some resamples, runs]."""
    at_once = max(1, _MOST_DRAWS_AT_ONCE // runs)
    for start in range(0, RESAMPLES, at_once):
        yield generator.integers(runs, size=(min(at_once, RESAMPLES - start), runs))


@lru_cache(maxsize=2)
def _shares_in_resamples(runs: int) -> np.ndarray:
    drawn = np.concatenate(list(_resamples(runs, np.random.default_rng(0))))
    cells = drawn + runs * np.arange(RESAMPLES)[:, None]
    return np.bincount(cells.ravel(), minlength=drawn.size).reshape(drawn.shape) / runs


def _tails(means: np.ndarray, runs: int) -> np.ndarray:
    tail = expanded_tail(runs)
    return np.quantile(means, [tail, 1 - tail], axis=-1)


def _ordered(values: Sequence[float]) -> np.ndarray:
    ordered = np.sort(np.asarray(values, dtype=np.float64))
    if ordered.ndim != 1 or not ordered.size or not np.isfinite(ordered).all():
        raise UsageError("Statistics need one finite score for each run, and at least one run.")
    return ordered


def rank_ranges(
    scores: Sequence[Sequence[float]], means: Sequence[Interval], groups: Sequence[object] = ()
) -> list[tuple[int, int]]:
    """Return the best and the worst rank that each row may have, given its runs and their mean.

    A row is ahead of another if their intervals are apart and the gap passes Welch's test, at the
    smaller row's degrees of freedom. The test matters with few seeds: an interval never reaches
    beyond the scores, so equal Methods on two seeds each would be apart a third of the time.
    Rows in different `groups` are never apart.
    """
    return stratified_rank_ranges([[each] for each in scores], means, groups)


def stratified_rank_ranges(
    scores: Sequence[Sequence[Sequence[float]]],
    means: Sequence[Interval],
    groups: Sequence[object] = (),
) -> list[tuple[int, int]]:
    """The same for means over several groups of runs, with scores by row, group and run."""
    if not scores:
        return []
    fewest = np.array([min(map(len, strata)) for strata in scores])
    variances = np.array(
        [
            sum(np.var(runs, ddof=1) / len(runs) for runs in strata) / len(strata) ** 2
            if count > 1
            else math.nan
            for strata, count in zip(scores, fewest, strict=True)
        ]
    )
    estimates, lows, highs = np.array([astuple(each) for each in means], dtype=float).T
    quantiles = np.array([student_quantile(count - 1) if count > 1 else 0 for count in fewest])
    margins = np.maximum.outer(quantiles, quantiles) * np.add.outer(variances, variances) ** 0.5
    is_ahead = np.greater.outer(lows, highs) & (np.subtract.outer(estimates, estimates) > margins)
    if groups:
        kinds = [groups.index(each) for each in groups]
        is_ahead &= np.equal.outer(kinds, kinds)
    best, worst = 1 + is_ahead.sum(0), len(scores) - is_ahead.sum(1)
    return list(zip(best.tolist(), worst.tolist(), strict=True))
