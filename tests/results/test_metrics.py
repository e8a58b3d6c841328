import random

import pytest

from sequoia.results import metrics
from sequoia.results.records import TrainingCurve
from tests.results.by_hand import SCORES, benchmark, drawn, hidden, many, worked

FROM_TASK_ROWS = ("forgetting", "backward_transfer", "zero_shot_forward_transfer")
WRONG = [99, 99, 99]


def test_raw_metrics():
    results = worked(dormant_shares=[0.0, 0.5, 0.25])
    assert not results.is_normalized
    assert results.initial_scores == [1, 2, 3]
    assert results.objective_matrix == results.normalized_matrix == SCORES[1:]
    assert results.learning_curve_areas == pytest.approx([0.1 * 2 + 0.9 * 6, 5, 20])
    assert results.metrics == {
        "final_performance": 19,
        "online_performance": (3 + 5 + 15) / 3,
        "forgetting": (6 - 3 + 0) / 3,
        "backward_transfer": (-6 + 3) / 2,
        "zero_shot_forward_transfer": (2 + 6) / 2,
        "forward_transfer": None,
        "learning_curve_area": pytest.approx((5.6 + 5 + 20) / 3),
        "dormant_share": 0.25,
        "cl_score": None,
    }
    assert results.undefined_metrics.keys() == {"forward_transfer", "cl_score"}


def test_normalised_metrics_are_unclipped_and_leave_the_objective_raw():
    results = worked(benchmark=benchmark(), dormant_shares=[0.5, 0.5, 0.0])
    assert results.is_normalized
    assert (results.objective, results.initial_scores) == (19, [1, 2, 3])
    assert results.objective_matrix == SCORES[1:]
    assert results.normalized_matrix == [[1.25, 0.1, 0.325], [0.75, 0.9, 0.475], [0.5, 1.05, 1]]
    assert results.learning_curve_areas == pytest.approx([0.7, 0.15, 0.75])
    assert results.metrics == pytest.approx(
        {
            "final_performance": 0.85,
            "online_performance": (0.375 + 0.15 + 0.625) / 3,
            "forgetting": (0.75 - 0.15 + 0) / 3,
            "backward_transfer": (-0.75 + 0.15) / 2,
            "zero_shot_forward_transfer": (0.1 + 0.15) / 2,
            "forward_transfer": (0.2 / 0.5 - 0.1 / 0.75 + 0.75) / 3,
            "learning_curve_area": 1.6 / 3,
            "dormant_share": 0.0,
            "cl_score": 0.115 + 0.34 + 0.3,
        }
    )


def test_coras_tables():
    results = worked()
    assert results.isolated_forgetting == [[None] * 3, [4, None, None], [2, -3, None]]
    assert results.zero_shot_transfer == [[None, 2, 0], [None, None, 6], [None] * 3]
    normalised = worked(benchmark=benchmark()).to_json()
    assert normalised["isolated_forgetting"][2][:2] == pytest.approx([0.25, -0.15])
    assert normalised["zero_shot_transfer"][0][1:] == pytest.approx([0.1, 0])


@pytest.mark.parametrize(
    ("task_change", "grid"),
    [
        ("stepwise", {50: WRONG, 100: SCORES[1], 150: WRONG, 200: SCORES[2], 300: WRONG}),
        ("stepwise", {80: SCORES[1], 160: SCORES[2], 240: WRONG}),
        ("stepwise", {100: SCORES[1], 101: SCORES[2]}),
        # Keys at 0, 100 and 200 are the nearest until 50, 150 and the end.
        ("smooth", {25: WRONG, 50: SCORES[1], 100: WRONG, 150: SCORES[2], 200: WRONG}),
    ],
)
@pytest.mark.parametrize("record", [None, benchmark()])
def test_hidden_boundaries_take_each_tasks_last_periodic_test(task_change, grid, record):
    results = hidden(grid, task_change=task_change, benchmark=record)
    announced = worked(benchmark=record)
    for name in FROM_TASK_ROWS:
        assert results.metrics[name] == announced.metrics[name]
    assert results.isolated_forgetting == announced.isolated_forgetting
    assert results.zero_shot_transfer == announced.zero_shot_transfer


def test_announced_boundaries_ignore_the_grid():
    assert worked(periodic_steps=[100, 200], periodic_scores=[WRONG] * 2).metrics["forgetting"] == 1


@pytest.mark.parametrize(
    ("results", "reason"),
    [
        (hidden(), "without eval_every"),
        (hidden({101: WRONG, 202: WRONG}), "within task 0"),
        (hidden({100: WRONG, 201: WRONG}), "within task 1"),
        (hidden({100: WRONG, 200: WRONG}, task_change="smooth"), "within task 0"),
        (drawn({100: WRONG, 200: WRONG}), "drawn"),
        (many(1), "only one task"),
    ],
)
def test_forgetting_needs_a_test_after_each_task(results, reason):
    for name in FROM_TASK_ROWS:
        assert results.metrics[name] is None
        assert reason in results.undefined_metrics[name]
    assert results.isolated_forgetting is results.zero_shot_transfer is None


@pytest.mark.parametrize(
    ("steps", "area"),
    [
        ([110, 150, 200], 0.1 * 1 + 0.4 * 2 + 0.5 * 4),
        ([160, 170, 180], 0.6 * 1 + 0.1 * 2 + 0.3 * 4),
        ([100, 190, 210], 0.9 * 2 + 0.1 * 4),
        ([50, 300, 400], 2),
        ([50, 60, 100], None),
    ],
)
def test_an_area_is_a_mean_over_steps(steps, area):
    assert metrics.curve_area(steps, [1, 2, 4], 100, 200) == pytest.approx(area)


def test_areas_match_a_sum_over_every_step():
    draw = random.Random(0)
    for _ in range(50):
        steps = [*sorted(draw.sample(range(1, 60), 6)), draw.randrange(60, 120)]
        scores = {step: draw.random() for step in steps}
        heights = [
            scores[min((step for step in steps if step >= now), default=steps[-1])]
            for now in range(21, 91)
        ]
        assert metrics.curve_area(steps, list(scores.values()), 20, 90) == pytest.approx(
            sum(heights) / 70
        )


def test_areas_under_drift_span_the_stretch_nearest_each_key():
    curves = [
        TrainingCurve([50, 110], [1.0, 2.0], [1, 3]),
        TrainingCurve([110, 200], [6.0, 8.0], [1, 1]),
        TrainingCurve([300], [11.0], [1]),
    ]
    results = hidden(task_change="smooth", training_curves=curves)
    assert results.learning_curve_areas == pytest.approx([1, 0.6 * 3 + 0.4 * 8, (8 + 2 * 11) / 3])


def test_drawn_tasks_have_no_position():
    assert drawn().learning_curve_areas == [None] * 3
    assert "drawn" in drawn().undefined_metrics["learning_curve_area"]


def test_a_task_without_an_episode_is_not_scored_as_zero():
    first, _, last = worked().training_curves
    curves = [first, TrainingCurve([], [], []), last]
    results = worked(benchmark=benchmark(), training_curves=curves)
    assert results.learning_curve_areas == pytest.approx([0.7, None, 0.75])
    for name in ("online_performance", "forward_transfer", "learning_curve_area", "cl_score"):
        assert results.undefined_metrics[name] == "no training episode lay within task 1"


@pytest.mark.parametrize(
    ("results", "reason"),
    [
        (worked(), "reference"),
        (worked(benchmark=benchmark(reference_auc=None)), "reference"),
        (worked(benchmark=benchmark(modified=["nb_tasks"], reference_auc=[0.5])), "modified"),
        (worked(benchmark=benchmark(reference_auc=[0.5, 0.96, 0.5])), "task 1, 0.960, is too near"),
        (worked(benchmark=benchmark(reference_auc=[1.2, 0.5, 0.5])), "task 0"),
        (worked(benchmark=benchmark(random_scores=None, solved_scores=None)), "normalised"),
        (hidden(benchmark=benchmark(), task_change="smooth"), "one at a time"),
        (drawn(benchmark=benchmark()), "one at a time"),
    ],
)
def test_forward_transfer_needs_a_reference_that_holds(results, reason):
    assert results.metrics["forward_transfer"] is None
    assert reason in results.undefined_metrics["forward_transfer"]


@pytest.mark.parametrize(("hours", "runtime"), [(0, 1), (1.5, 1), (6.75, 0.5), (12, 0), (40, 0)])
def test_cl_score_falls_with_time_and_the_results_stay_equal(hours, runtime):
    quick = worked(benchmark=benchmark())
    results = worked(benchmark=benchmark(), wall_seconds=hours * 3600)
    assert results.metrics["cl_score"] == pytest.approx(0.115 + 0.34 + 0.3 * runtime)
    assert (results.metrics == quick.metrics) == (runtime == 1)
    assert results == quick


def test_changing_a_returned_figure_changes_no_other():
    results = worked()
    results.objective_matrix[-1][0] = results.normalized_matrix[-1][0] = 1000
    results.initial_scores[1] = results.learning_curve_areas[0] = 1000
    results.metrics.clear()
    assert results.to_json() == worked().to_json()
