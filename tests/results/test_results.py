import io

import pytest

from sequoia.results.plots import plasticity, task_scores
from sequoia.results.results import PLOT_NAMES
from sequoia.results.summary import title_of
from sequoia.settings import ContinualRLSetting
from tests.helpers import Scripted, small
from tests.results.by_hand import SCORES, benchmark, drawn, hidden, many, worked


def words_of(results):
    return [line.split() for line in results.summary().splitlines()]


def shaded(axes):
    return [(patch.get_x(), patch.get_x() + patch.get_width()) for patch in axes.patches]


def test_a_run_that_never_trains_has_reasons_for_its_missing_metrics():
    results = small(ContinualRLSetting).apply(Scripted())
    assert [name for name, value in results.metrics.items() if value is not None] == [
        "final_performance"
    ]
    assert "does not test between tasks" in results.undefined_metrics["forgetting"]
    assert "no training episode lay within task 0" in results.summary()


def test_the_summary_has_raw_scores_and_says_what_the_metrics_are_in():
    plain, normalised = worked(dormant_shares=[0, 0, 0.125]), worked(benchmark=benchmark())
    for results in (plain, normalised):
        assert ["after", "task", "2", "4.0", "23.0", "30.0", "19.0"] in words_of(results)
    assert "not normalised" in plain.summary()
    assert ["final_performance", "19.0"] in words_of(plain)
    assert ["dormant_share", "0.125"] in words_of(plain)
    assert "Metrics, normalised" in normalised.summary()
    assert ["final_performance", "0.850"] in words_of(normalised)
    assert "from the eval_every grid" in hidden({100: SCORES[1], 200: SCORES[2]}).summary()
    assert "from the eval_every grid" not in plain.summary()


def test_the_title_says_what_sets_a_run_apart():
    assert title_of(worked()) == "ppo+ewc on incremental_rl, Toy-v0, seed 0"
    assert title_of(worked(benchmark=benchmark())) == "ppo+ewc on incremental_rl, toy-v1, seed 0"
    record = benchmark(modified=["nb_tasks", "max_episode_steps"], presets="untuned")
    assert title_of(worked(benchmark=record)).endswith(
        "toy-v1, seed 0 (modified: nb_tasks, max_episode_steps; untuned presets)"
    )


def test_the_summary_spells_out_control_codes():
    text = worked(environment="Toy\x1b[2J", notes=["a\x1b]0;b"]).summary()
    assert "\x1b" not in text
    assert r"Toy\x1b[2J" in text


def test_small_scores_keep_their_digits():
    assert " 0.0125" in worked(test_returns=[[[0.0125]] * 3] * 4).summary()


@pytest.mark.parametrize("count", [1, 12])
def test_a_users_text_stays_text(count):
    text = r"[bold]$\x$:smile:"
    results = many(count, notes=[text])
    results.config["method"]["name"] = text
    assert results.summary().startswith(text)
    assert f"Note: {text}" in results.summary()
    assert f"task {count - 1}" in results.summary()
    for figure in results.make_plots().values():
        assert figure.get_suptitle().startswith(text)
        figure.savefig(io.BytesIO(), dpi=30)


def test_the_plots_show_the_scores():
    plots = worked(benchmark=benchmark(), dormant_shares=[0.0, 0.5, 0.25]).make_plots()
    assert (*plots, "held_out", "diagnostics") == PLOT_NAMES
    assert plots["task_matrix"].axes[0].images[0].get_array().tolist() == SCORES
    assert plots["learning_curves"].axes[0].lines[0].get_xydata().tolist() == [[10, 2], [20, 6]]
    first = plots["task_scores"].axes[0].lines[0]
    assert first.get_xydata().tolist() == [[0, 0.125], [100, 1.25], [200, 0.75], [300, 0.5]]
    areas, shares = plots["plasticity"].axes
    assert list(areas.lines[0].get_ydata()) == pytest.approx([0.7, 0.15, 0.75])
    assert list(areas.lines[1].get_ydata()) == [0.5, 0.25, 0.0]
    assert list(shares.lines[0].get_ydata()) == [0.0, 0.5, 0.25]


def test_task_scores_merge_the_periodic_tests_with_those_after_each_fit():
    results = worked(periodic_steps=[150, 300], periodic_scores=[[7, 8, 9], [99, 99, 99]])
    line = task_scores(results).axes[1].lines[0]
    assert line.get_xydata().tolist() == [[0, 2], [100, 4], [150, 8], [200, 20], [300, 23]]


@pytest.mark.parametrize(
    ("results", "periods"),
    [
        (hidden(task_starts=[0, 30, 250]), [[(0, 30)], [(30, 250)], [(250, 300)]]),
        (hidden(task_change="smooth"), [[(0, 50)], [(50, 150)], [(150, 300)]]),
        (drawn(), [[], [], []]),
    ],
)
def test_each_panel_shades_its_tasks_period(results, periods):
    panels = task_scores(results).axes
    assert [shaded(axes) for axes in panels] == periods
    assert panels[2].lines[0].get_xydata().tolist() == [[0, 3], [300, 30]]


def test_a_long_sequence_says_that_it_is_thinned():
    figure = task_scores(many(101))
    assert [axes.texts[0].get_text() for axes in figure.axes[::25]] == [
        "task 0",
        "task 50",
        "task 100",
    ]
    assert "one task in 2" in figure.get_supxlabel()


def test_plasticity_is_plotted_only_across_positions():
    assert plasticity(many(1, dormant_shares=[0.5])) is None
    assert plasticity(drawn(dormant_shares=[0.5])) is None
    assert len(plasticity(hidden(dormant_shares=[0.5])).axes) == 1
