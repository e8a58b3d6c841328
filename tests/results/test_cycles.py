"""The metrics, tables and plots of a run with cycles, against numbers worked by hand."""

import pytest

from sequoia import UsageError
from sequoia.results import Results
from sequoia.results.records import TrainingCurve
from tests.results.by_hand import benchmark, episodes, worked

# Untrained, then after tasks 0, 1, 0 and 1.
SCORES = [[1, 2], [10, 5], [4, 20], [16, 12], [13, 30]]
CURVES = [
    TrainingCurve([50, 100, 300], [2.0, 6.0, 12.0], [1, 1, 2]),
    TrainingCurve([150, 350], [8.0, 24.0], [1, 1]),
]


def twice(cycles=2, **changes):
    config = worked().config
    config["setting"]["cycles"] = cycles
    stored = {"config": config, "test_returns": episodes(SCORES), "training_curves": CURVES}
    return worked(**stored | {"tasks": [{}, {}], "task_starts": [0, 100, 200, 300]} | changes)


def test_forgetting_is_since_the_last_visit_and_transfer_is_before_the_first():
    metrics = twice().metrics
    assert metrics["final_performance"] == 21.5
    assert metrics["forgetting"] == (16 - 13) / 2
    assert metrics["backward_transfer"] == 13 - 16
    assert metrics["zero_shot_forward_transfer"] == 5 - 2
    assert metrics["online_performance"] == (8 + 16) / 2


def test_the_tables_have_a_row_for_each_stage():
    assert twice().isolated_forgetting == [[None, None], [6, None], [None, 8], [3, None]]
    assert twice().zero_shot_transfer == [[None, 3], *[[None, None]] * 3]


def test_each_visit_has_its_own_area_and_only_the_first_is_compared_with_scratch():
    record = benchmark(random_scores=[0, 0], solved_scores=[16, 32], reference_auc=[0, 0.5])
    results = twice(benchmark=record)
    assert results.learning_curve_areas == [0.25, 0.25, 0.75, 0.75]
    assert results.metrics["learning_curve_area"] == 0.5
    assert results.metrics["forward_transfer"] == (0.25 - 0.5) / 2


def test_a_visit_with_no_episode_borrows_none_from_another():
    results = twice(training_curves=[TrainingCurve([300], [12.0], [2]), CURVES[1]])
    assert results.learning_curve_areas == [None, 8, 12, 24]
    assert results.undefined_metrics["learning_curve_area"].endswith("task 0, cycle 0")


def test_hidden_boundaries_give_the_same_metrics_from_the_grid():
    grid = {"periodic_steps": [100, 200, 300], "periodic_scores": SCORES[1:4]}
    results = twice(test_returns=episodes([SCORES[0], SCORES[-1]]), **grid)
    assert results.metrics == twice().metrics


def test_the_summary_and_plots_show_every_visit():
    results = twice()
    assert "after task 0, cycle 1     16.0     12.0" in results.summary()
    plots = results.make_plots()
    outlined = [patch.get_xy() for patch in plots["task_matrix"].axes[0].patches]
    assert outlined == [(-0.5, 0.5), (0.5, 1.5), (-0.5, 2.5), (0.5, 3.5)]
    shaded = [[patch.get_x() for patch in axes.patches] for axes in plots["task_scores"].axes]
    assert shaded == [[0, 200], [100, 300]]
    curves = plots["learning_curves"].axes[0]
    assert [list(line.get_xdata()) for line in curves.lines[:4]] == [[50, 100], [150], [300], [350]]
    assert curves.get_xlim() == (0, 400)


@pytest.mark.parametrize("cycles", [None, 3, 0, "2", 10**9])
def test_a_damaged_count_of_cycles_is_refused(cycles):
    content = twice().to_json()
    assert Results.from_json(content) == twice()
    content["config"]["setting"]["cycles"] = cycles
    with pytest.raises(UsageError, match="damaged"):
        Results.from_json(content)
