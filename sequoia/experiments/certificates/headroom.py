"""The headroom finding: whether the best shipped Method leaves a new one anything to win."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sequoia.config.values import means_unset
from sequoia.config.yaml_files import is_path
from sequoia.core.errors import UsageError
from sequoia.experiments.certificates.criteria import (
    FEWEST_SEEDS,
    ROUNDING,
    Figure,
    figure_of,
    final_score,
    options_of,
)
from sequoia.experiments.config_files import choose_method
from sequoia.experiments.grid.runs import GridRun
from sequoia.results.results import load_results
from sequoia.settings.benchmarks import Benchmark

HEADROOM = 0.15
#: The shipped strategies against forgetting. Those likeliest to end the search come first.
RETENTION = (
    *("packnet", "prognet", "hat", "clone", "agem", "replay", "clear"),
    *("progress_compress", "ewc", "si", "mas", "l2"),
)
#: One of each kind: isolation, rehearsal and anchors. The finding needs all of them that apply.
NEEDED = ("packnet", "clone", "ewc")


@dataclass(frozen=True)
class Candidate:
    """A Method that applies in the certificate's Setting."""

    method: str
    #: `tuned`, `untuned`, `overridden` or `none`.
    presets: str
    #: Empty if it is not to be tried.
    runs: list[GridRun]

    @property
    def is_needed(self) -> bool:
        return self.method.partition("+")[2] in NEEDED


def retention_methods(learner: str) -> list[str]:
    return [_spelt(f"{learner}+{strategy}") for strategy in RETENTION]


def _spelt(method: str) -> str:
    return method if is_path(method) or ":" in method else choose_method(method).name


def read_candidates(given: Sequence[str] | None, benchmark: Benchmark) -> list[str] | None:
    """Return the Methods as `retention_methods` would spell them. `none` stands for no Method."""
    if given is None:
        return None
    names = [str(each) for each in ([given] if isinstance(given, str | Path) else given)]
    names = [] if all(map(means_unset, names)) else names
    if names and benchmark.measures != "retention":
        raise UsageError(
            f"{benchmark.name} measures {benchmark.measures}, and headroom is a finding of the "
            "retention certificate. Leave out the candidates."
        )
    return list(map(_spelt, names))


def measured(candidate: Candidate, folders: Sequence[Path]) -> dict[str, Any]:
    """Return a candidate's final scores, and the most bytes that any of its seeds kept."""
    runs = list(map(load_results, folders))
    kept = [count for run in runs if (count := run.costs["state_bytes"]) is not None]
    return {
        "method": candidate.method,
        "presets": candidate.presets,
        **figure_of(list(map(final_score, runs))),
        "kept_bytes": max(kept, default=None),
        "options": options_of(runs[0]),
    }


def shortfall(scratch: Figure, tried: Figure) -> str | None:
    """Return why a candidate's scores rule out the finding, whatever the others score."""
    if scratch["mean"] - tried["mean"] < HEADROOM - ROUNDING:
        return "none"
    # A single seed has no interval, and the lack of seeds is told apart.
    return "overlap" if scratch["low"] is not None and scratch["low"] <= tried["high"] else None


def judge_headroom(
    certificate: Mapping[str, Any], candidates: Sequence[Candidate], tried: Sequence[Figure]
) -> dict[str, Any]:
    """Return the `headroom` of a certificate, whose `state` is `earned`, `none` or `undecided`."""
    scratch, seeds = certificate["figures"]["scratch"], len(certificate["seeds"])
    names = [each["method"] for each in tried]
    left = [each for each in candidates if each.method not in names]
    best = max(tried, key=lambda each: each["mean"], default=None)

    doubts = [f"that takes at least {FEWEST_SEEDS} seeds, and this has {seeds}"]
    doubts = doubts if seeds < FEWEST_SEEDS else []
    if best and not doubts and shortfall(scratch, best) == "none":
        state, opening = "none", "No headroom"
    else:
        doubts += [
            f"the intervals of scratch and {each['method']} overlap"
            for each in tried
            if shortfall(scratch, each) == "overlap"
        ]
        tuned = [each["method"] for each in tried if each["presets"] == "tuned"]
        needed = [each.method for each in candidates if each.is_needed]
        if lacking := [method for method in needed if method not in tuned]:
            doubts.append(f"it needs runs of {_listed(lacking)} with tuned presets")
        elif best is None:
            doubts.append("no Method was tried")
        state, opening = (
            ("undecided", "Headroom is not shown") if doubts else ("earned", "Headroom")
        )

    sentences = ["; ".join(doubts)] if doubts else []
    if best:
        gap = scratch["mean"] - best["mean"]
        digits = 4 if round(gap, 2) >= HEADROOM > gap + ROUNDING else 2
        sentences.append(
            f"{'The' if doubts else 'the'} best Method tried, {best['method']}, keeps "
            f"{bytes_text(best)} and ends at {best['mean']:.2f}, against {scratch['mean']:.2f} for "
            f"training each task from scratch. The gap is {gap:z.{digits}f}"
            + {"earned": ", with intervals apart", "none": f", and it needs {HEADROOM}"}.get(
                state, ""
            )
        )
        if left and state != "none":
            sentences.append(f"Not tried: {_listed([each.method for each in left])}")
    return {
        "state": state,
        "verdict": f"{opening} in {certificate['setting']}: {'. '.join(sentences)}.",
        "best": best and best["method"],
        "kept_bytes": best and best["kept_bytes"],
        "gap": best and scratch["mean"] - best["mean"],
        "tried": list(tried),
        "not_tried": [{"method": each.method, "reason": _why_not(each, names)} for each in left],
    }


def bytes_text(tried: Figure) -> str:
    count = tried["kept_bytes"]
    return "an unknown number of bytes" if count is None else f"{count:,} bytes"


def _why_not(candidate: Candidate, tried: Sequence[str]) -> str:
    if candidate.runs:
        return f"{tried[-1]} had ruled out the finding"
    return "it was left out" if candidate.presets == "tuned" else "it has no tuned preset here"


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
