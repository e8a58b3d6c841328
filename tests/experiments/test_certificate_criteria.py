"""Certificates of Results that are worked by hand."""

from dataclasses import replace

import pytest

from sequoia.core.errors import UsageError
from sequoia.experiments import certificate_text
from sequoia.experiments.certificates import make_certificate
from sequoia.results.records import TrainingCurve
from sequoia.settings.benchmarks import Benchmark
from tests.results import by_hand

TASKS = 4


def benchmark(measures):
    scores = {"random_score": 10, "solved_score": 110}
    return Benchmark(
        name="b", dataset="CartPole-v1", tasks=[{}] * TASKS, measures=measures, **scores
    )


def run(seed, rows, curve=0.5):
    """`rows` and `curve` are normalised."""
    ends = {"random_scores": [10] * TASKS, "solved_scores": [110] * TASKS, "reference_auc": None}
    points = ([], [], []) if curve is None else ([50], [10 + 100 * curve], [1])
    setting = {"name": "incremental_rl", "seed": seed, "train_steps_per_task": 100}
    setting["batch_size"] = 10
    return by_hand.many(
        TASKS,
        config={"setting": setting, "method": {"name": "ppo"}},
        test_returns=[[[10 + 100 * score] for score in row] for row in [[0] * TASKS, *rows]],
        training_curves=[
            TrainingCurve([100 * task + step for step in points[0]], *points[1:])
            for task in range(TASKS)
        ],
        benchmark=by_hand.benchmark(**ends),
    )


def forgetful(diagonal):
    return [[score * (i == j) for j in range(TASKS)] for i, score in enumerate(diagonal)]


def certificate(measures, scratch, tuned, joint=None, seeds=5, spread=0.0):
    """Seed s adds (s - 2) * spread to each just-trained score."""

    def runs(diagonal):
        moved = [[each + (seed - 2) * spread for each in diagonal] for seed in range(seeds)]
        return [run(seed, forgetful(each), curve=seed / 10) for seed, each in enumerate(moved)]

    given = {"scratch": runs(scratch), "fine_tuning": runs(tuned)}
    if joint is not None:
        given["joint"] = [run(seed, [[joint] * TASKS]) for seed in range(seeds)]
    return make_certificate(benchmark(measures), given)


def test_every_figure_of_a_retention_certificate():
    made = certificate("retention", [1, 0.9, 0.8, 0.7], [1, 1, 1, 0.8], joint=0.9, spread=0.04)
    means = {name: figure["mean"] for name, figure in made["figures"].items()}
    assert means == pytest.approx(
        {"scratch": 0.85, "fine_tuning": 0.2, "joint": 0.9, "gap": 0.7}
        | {"scratch_later": 0.75, "fine_tuning_later": 0.9}
    )
    assert made["figures"]["gap"]["seeds"] == pytest.approx([0.72, 0.71, 0.7, 0.69, 0.68])
    assert made["reference_auc"] == pytest.approx([0.2] * TASKS)
    assert (made["earned"], made["seeds"]) == (True, [0, 1, 2, 3, 4])
    assert [each["met"] for each in made["criteria"]] == [True, True, True, False]
    assert "retention certificate: EARNED" in certificate_text(made)
    assert "0.72  0.71  0.70  0.69  0.68" in certificate_text(made)


@pytest.mark.parametrize(
    ("scratch", "last", "joint", "seeds", "fault"),
    [
        (0.8, 2.0, 0.8, 5, None),
        (0.799, 1, 1, 5, "scratch reaches 0.7990 (it needs 0.8)"),
        (1, 1, 0.79, 5, "joint training reaches 0.79"),
        (1, 2.04, 0.8, 5, "leads fine-tuning by 0.29"),
        (1, 1, 1, 4, "at least 5 seeds, and this has 4"),
        (1, 1, 1, 1, "at least 5 seeds, and this has 1"),
    ],
)
def test_each_mark_of_retention_decides(scratch, last, joint, seeds, fault):
    made = certificate("retention", [scratch] * 4, [1, 1, 1, last], joint, seeds)
    assert made["earned"] == (fault is None) == ("NOT EARNED" not in certificate_text(made))
    assert (fault or "Earns") in made["verdict"]


@pytest.mark.parametrize(
    ("tuned", "spread", "finding"),
    [
        ([1, 1, 0.5, 0.5], 0.02, "with intervals apart"),
        ([1, 1, 0.5, 0.5], 0.1, "not apart"),
        ([0, 0, 0.7, 0.7], 0.0, "no better"),
    ],
)
def test_plasticity_needs_intervals_apart_on_the_second_half(tuned, spread, finding):
    made = certificate("plasticity", [0.7] * 4, tuned, spread=spread)
    assert made["earned"] == (finding == "with intervals apart")
    assert finding in made["verdict"]


def test_one_unknown_area_leaves_no_reference():
    runs = [run(0, forgetful([1] * 4)), run(1, forgetful([1] * 4), curve=None)]
    made = make_certificate(benchmark("plasticity"), {"scratch": runs, "fine_tuning": runs})
    assert made["reference_auc"] is None


@pytest.mark.parametrize("role", ["scratch", "fine_tuning", "joint"])
def test_raw_scores_are_not_held_against_the_normalised_marks(role):
    whole = run(0, forgetful([1] * TASKS))
    raw = replace(whole, benchmark=by_hand.benchmark(random_scores=None, solved_scores=None))
    runs = {name: [whole, whole] for name in ("scratch", "fine_tuning", "joint")}
    with pytest.raises(UsageError, match=f"a {role} run has raw scores"):
        make_certificate(benchmark("retention"), runs | {role: [whole, raw]})


def test_a_damaged_certificate_says_so():
    assert "damaged" in certificate_text({"earned": True})
