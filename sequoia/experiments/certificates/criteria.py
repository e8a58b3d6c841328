"""Judging runs by the criteria of the retention and plasticity certificates."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from sequoia.core.errors import UsageError
from sequoia.results import Results
from sequoia.results.results import FORMAT_VERSION
from sequoia.results.statistics import mean_interval
from sequoia.settings.benchmarks import Benchmark

FEWEST_SEEDS = 5
LEARNED = 0.8
FORGOTTEN = 0.3
#: Rounding must not decide a score that lies on a mark.
ROUNDING = 1e-9

Figure = dict[str, Any]


def make_certificate(benchmark: Benchmark, runs: Mapping[str, Sequence[Results]]) -> dict[str, Any]:
    """Judge the runs of `fine_tuning`, `scratch` and, for retention, `joint`, seed by seed."""
    for role, each in runs.items():
        if not all(run.is_normalized for run in each):
            raise UsageError(
                f"A certificate is in normalised score, and a {role} run has raw scores: it did "
                f"not keep the environments, tasks, episode limit and score of {benchmark.name}."
            )
    tuned, scratch = runs["fine_tuning"], runs["scratch"]
    later = len(benchmark.tasks) // 2
    scores = {
        "scratch": [fmean(_just_trained(run)) for run in scratch],
        "fine_tuning": list(map(final_score, tuned)),
        "scratch_later": [fmean(_just_trained(run)[later:]) for run in scratch],
        "fine_tuning_later": [fmean(_just_trained(run)[later:]) for run in tuned],
    }
    if benchmark.measures == "retention":
        scores["joint"] = list(map(final_score, runs["joint"]))
        pairs = zip(scores["joint"], scores["fine_tuning"], strict=True)
        scores["gap"] = [joint - fine_tuning for joint, fine_tuning in pairs]
    figures = {name: figure_of(values) for name, values in scores.items()}
    criteria = _retention(figures, benchmark) if benchmark.measures == "retention" else []
    criteria.append(_plasticity(figures, is_required=benchmark.measures == "plasticity"))

    seeds = [run.config["setting"]["seed"] for run in tuned]
    required = [each for each in criteria if each["required"]]
    earned = len(seeds) >= FEWEST_SEEDS and all(each["met"] for each in required)
    setting = tuned[0].config["setting"]["name"]
    return {
        "format_version": FORMAT_VERSION,
        "benchmark": benchmark.name,
        "fingerprint": benchmark.fingerprint,
        "measures": benchmark.measures,
        "setting": setting,
        "learner": tuned[0].config["method"]["name"],
        "published": _published(benchmark),
        "seeds": seeds,
        "earned": earned,
        "verdict": _verdict(
            f"the {benchmark.measures} certificate in {setting}", required, len(seeds)
        ),
        "criteria": criteria,
        "figures": figures,
        "later_tasks": list(range(later, len(benchmark.tasks))),
        "reference_auc": _reference_areas(scratch),
        "batch_size": scratch[0].config["setting"]["batch_size"],
        "options": {role: options_of(each[0]) for role, each in runs.items()},
        "versions": tuned[0].versions,
        "hardware": tuned[0].hardware,
    }


def final_score(run: Results) -> float:
    """Return the mean normalised score over the tasks, at the end."""
    return fmean(run.normalized_matrix[-1])


def _just_trained(run: Results) -> list[float]:
    """Return each task's score after its first visit."""
    return [row[task] for task, row in enumerate(run.normalized_matrix[: len(run.tasks)])]


def figure_of(values: list[float]) -> Figure:
    """Return the mean of one score for each seed, with its interval."""
    interval = mean_interval(values)
    return {"mean": interval.estimate, "low": interval.low, "high": interval.high, "seeds": values}


def _published(benchmark: Benchmark) -> dict[str, Any] | None:
    """Return the published scores, with their mean in normalised score."""
    scores, lows, highs = benchmark.published_score, benchmark.random_score, benchmark.solved_score
    if not (scores and lows and highs):
        return None
    ends = zip(scores, lows, highs, strict=True)
    mean = fmean((score - low) / (high - low) for score, low, high in ends)
    return {"scores": list(scores), "mean": mean, "source": benchmark.published_in}


def _retention(figures: Mapping[str, Figure], benchmark: Benchmark) -> list[dict[str, Any]]:
    def at_least(name: str, mark: float, claim: str, of: str = "") -> dict[str, Any]:
        mean = figures[name]["mean"]
        met = mean >= mark - ROUNDING
        digits = 2 if met or round(mean, 2) < round(mark, 2) else 4
        needed = f"{of} {mark:.{digits}f}" if of else mark
        finding = claim.format(f"{mean:.{digits}f}") + ("" if met else f" (it needs {needed})")
        return {
            "name": name,
            "rule": claim.format(f"at least {needed}"),
            "required": True,
            "met": met,
            "finding": finding,
        }

    published = _published(benchmark)
    mark, of = (published["mean"], "the published") if published else (LEARNED, "")
    # One network for all tasks need not beat what published agents reach with one for each.
    joint_mark, joint_of = (mark, of) if mark < LEARNED else (LEARNED, "")
    return [
        at_least("scratch", mark, "training from scratch reaches {}", of),
        at_least("joint", joint_mark, "joint training reaches {}", joint_of),
        at_least("gap", FORGOTTEN, "joint training leads fine-tuning by {}"),
    ]


def _plasticity(figures: Mapping[str, Figure], *, is_required: bool) -> dict[str, Any]:
    fresh, tuned = figures["scratch_later"], figures["fine_tuning_later"]
    met = fresh["low"] is not None and fresh["low"] > tuned["high"]
    if fresh["mean"] <= tuned["mean"]:
        comparison = "which is no better"
    else:
        comparison = "with intervals apart" if met else "but the intervals are not apart"
    return {
        "name": "plasticity",
        "rule": "on the later tasks, scratch beats fine-tuning with intervals apart",
        "required": is_required,
        "met": met,
        "finding": f"on the later tasks a fresh learner scores {fresh['mean']:.2f} against "
        f"fine-tuning's {tuned['mean']:.2f}, {comparison}",
    }


def _verdict(certificate: str, required: list[dict[str, Any]], seeds: int) -> str:
    faults = [each["finding"] for each in required if not each["met"]]
    if seeds < FEWEST_SEEDS:
        faults.insert(0, f"that takes at least {FEWEST_SEEDS} seeds, and this has {seeds}")
    if faults:
        return f"Does not earn {certificate}: {'; '.join(faults)}."
    return f"Earns {certificate}: {'; '.join(each['finding'] for each in required)}."


def _reference_areas(scratch: Sequence[Results]) -> list[float] | None:
    first_visits = (run.learning_curve_areas[: len(run.tasks)] for run in scratch)
    by_task: list[Any] = list(zip(*first_visits, strict=True))
    return None if any(None in areas for areas in by_task) else [fmean(each) for each in by_task]


def options_of(run: Results) -> dict[str, Any]:
    """Return what a certificate keeps of a run's configuration."""
    # The path of a user's file is no part of what was measured.
    setting = {k: v for k, v in run.config["setting"].items() if k not in ("seed", "benchmark")}
    return {"setting": setting, "method": run.config["method"], "backend": run.backend}
