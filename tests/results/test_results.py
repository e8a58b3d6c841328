import dataclasses
import io
import json

import pytest

from sequoia import UsageError
from sequoia.methods import RandomMethod
from sequoia.results import Results, TrainingCurve
from sequoia.settings import ContinualRLSetting
from tests.helpers import Scripted, small


@pytest.fixture(scope="module")
def worked():
    scores = [[1, 2, 3], [10, 4, 3], [6, 20, 9], [4, 23, 30]]
    return dataclasses.replace(
        small(nb_tasks=3).apply(RandomMethod()),
        test_returns=[[[score - 1, score + 1] for score in row] for row in scores],
        training_curves=[
            TrainingCurve([10, 20], [2.0, 6.0], [3, 1]),
            TrainingCurve([80], [5.0], [100]),
            TrainingCurve([150], [10.0], [1]),
        ],
    )


def test_metrics_worked_by_hand(worked):
    assert worked.initial_scores == [1, 2, 3]
    assert worked.objective_matrix == [[10, 4, 3], [6, 20, 9], [4, 23, 30]]
    assert worked.objective == 19
    assert worked.metrics == {
        "final_performance": 19,
        "online_performance": (3 + 5 + 10) / 3,
        "forgetting": (6 - 3 + 0) / 3,
        "backward_transfer": (-6 + 3) / 2,
        "zero_shot_forward_transfer": (2 + 6) / 2,
    }


def test_undefined_metrics_are_none_with_a_reason():
    results = small(ContinualRLSetting).apply(Scripted())
    assert [name for name, value in results.metrics.items() if value is not None] == [
        "final_performance"
    ]
    assert results.undefined_metrics["forgetting"] == "this Setting does not test between tasks"
    assert "no training episode lay within task 0" in results.summary()
    assert small(nb_tasks=1).apply(Scripted()).metrics["forgetting"] is None


def test_json_reads_back(worked):
    content = json.loads(json.dumps(worked.to_json(), allow_nan=False))
    assert Results.from_json(content) == worked
    with pytest.raises(UsageError, match="format_version 2"):
        Results.from_json(content | {"format_version": 2})
    with pytest.raises(UsageError, match="incomplete"):
        Results.from_json({"format_version": 1})


def test_the_summary_and_plots_show_the_scores(worked):
    rows = [line.split() for line in worked.summary().splitlines()]
    assert ["after", "task", "2", "4.0", "23.0", "30.0", "19.0"] in rows
    plots = worked.make_plots()
    matrix = plots["task_matrix"].axes[0].images[0].get_array()
    assert matrix.tolist() == [worked.initial_scores, *worked.objective_matrix]
    assert plots["learning_curves"].axes[0].lines[0].get_xydata().tolist() == [[10, 2], [20, 6]]


def test_small_scores_keep_their_digits(worked):
    assert " 0.0125" in dataclasses.replace(worked, test_returns=[[[0.0125]] * 3] * 4).summary()


@pytest.mark.parametrize("nb_tasks", [1, 12])
def test_a_users_name_stays_text(nb_tasks):
    name = r"[bold]$\x$:smile:"
    results = small(nb_tasks=nb_tasks).apply(type(name, (Scripted,), {})())
    assert results.summary().startswith(name)
    assert f"task {nb_tasks - 1}" in results.summary()
    for figure in results.make_plots().values():
        figure.savefig(io.BytesIO())
