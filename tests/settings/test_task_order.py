"""`task_order` moves the tasks, and all that belongs to a task moves with it."""

import json
from collections import Counter
from dataclasses import replace
from itertools import groupby

import pytest
from PIL import ImageDraw

from sequoia import UsageError
from sequoia.cli.main import main
from sequoia.experiments import build_leaderboard, evaluate_run, make_gifs, run_in_folder
from sequoia.experiments.loggers import LoggerMonitor
from sequoia.methods import RandomMethod
from sequoia.reports.page import MeanMatrix
from sequoia.results import Results, continual_world_metrics
from sequoia.settings import Benchmark, ContinualRLSetting, IncrementalRLSetting
from sequoia.settings.benchmarks import read_benchmark
from sequoia.settings.monitor import Monitor
from sequoia.settings.orders import order_of
from sequoia.settings.plan import plan_run
from sequoia.settings.rl.tree import SETTINGS
from tests.probes import Constant
from tests.reports.made_runs import store, store_failure
from tests.settings.levels import (
    EVERYWHERE,
    NATIVE,
    Negated,
    NegatedConstant,
    Spy,
    levels,
    setting_of,
)

ORDER = [2, 0, 1]


def benchmark():
    """The returns are 3, 6 and 12, which these constants make 0.25, 0.5 and 0.75."""
    plain = Benchmark(
        name="levels-v1",
        dataset=NATIVE,
        tasks=levels(1, 2, 4),
        train_steps_per_task=24,
        random_score=[2, 1, 0],
        solved_score=[6, 11, 16],
    )
    certificate = {"fingerprint": plain.fingerprint, "reference_auc": [0.0, 0.6, 0.5]}
    return replace(plain, certificate=certificate)


def in_turn(seen):
    return [each for each, _ in groupby(seen)]


@pytest.mark.parametrize(("name", "dataset"), EVERYWHERE)
def test_each_setting_trains_and_reports_in_the_order(name, dataset):
    setting = setting_of(SETTINGS[name], dataset=dataset, task_order=ORDER)
    results, assumptions = setting.apply(spy := Spy()), setting.assumptions
    assert (results.task_order, results.tasks) == (ORDER, levels(4, 1, 2))
    assert results.objective_matrix[-1] == [12, 3, 6]
    labels = [0, 1, 2] if assumptions.labels_in_training else [None] * 3
    expected = list(zip([4, 1, 2], labels, strict=True))
    if assumptions.task_change == "stepwise":
        assert in_turn(spy.seen["train"]) == expected
        assert [curve.mean_return for curve in results.training_curves] == [12, 3, 6]
    elif assumptions.task_change == "drawn":
        assert {*spy.seen["train"]} == {*expected}
    else:
        assert [spy.seen["train"][step][0] for step in (0, 12, 24, 36, 48)] == [4, 2.5, 1, 1.5, 2]
    if assumptions.labels_in_testing:
        assert {*spy.seen["test"]} == {*expected}


@pytest.mark.slow
def test_every_cycle_has_the_order():
    results = setting_of(task_order=ORDER, cycles=2).apply(spy := Spy())
    assert in_turn(spy.seen["train"]) == [(4, 0), (1, 1), (2, 2)] * 2
    assert spy.switches == [0, 1, 2] * 2
    assert "after task 2, cycle 1" in results.summary()


@pytest.mark.slow
def test_a_task_keeps_its_steps():
    schedule = dict(zip([0, 6, 18], levels(1, 2, 4), strict=True))
    setting = setting_of(train_task_schedule=schedule, train_steps_per_task=12, task_order=ORDER)
    results = setting.apply(spy := Spy())
    assert (spy.view.fit_steps, results.task_starts) == ((18, 6, 12), [0, 18, 24])


@pytest.mark.parametrize(
    ("plain", "negated"), [(NATIVE, Negated(max_episode_steps=5)), (Constant, NegatedConstant)]
)
@pytest.mark.slow
def test_a_listed_environment_moves_with_its_task(plain, negated):
    options = {"dataset": [plain, negated, plain], "train_task_schedule": levels(1, 1, 4)}
    options["train_task_schedule"][1] = {}
    listed, moved = setting_of(**options), setting_of(**options, task_order=[1, 2, 0])
    results = moved.apply(spy := Spy())
    assert in_turn(spy.seen["train"]) == [(-1, 0), (4, 1), (1, 2)]
    assert results.objective_matrix[-1] == [-3, 12, 3]
    assert results.environment == listed.family.name


def test_shuffled_seeds_have_the_same_tasks_and_their_constants():
    published, orders = read_benchmark("cartpole-physics-v1"), set()
    for seed in range(6):
        setting = IncrementalRLSetting(benchmark=published, task_order="shuffled", seed=seed)
        assert sorted(setting.order) == list(range(8))
        assert setting.schedule.tasks == tuple(published.tasks[task] for task in setting.order)
        record = plan_run(setting, Spy()).benchmark.in_order(setting.order)
        assert record.random_scores == [published.random_score[task] for task in setting.order]
        orders.add(tuple(setting.order))
    assert len(orders) == 6


def test_a_seeds_order_never_changes():
    """Stored runs are resumed and retested by their seed alone."""
    orders = [IncrementalRLSetting(task_order="shuffled", seed=seed).order for seed in range(3)]
    assert orders == [[1, 4, 0, 2, 3], [2, 0, 4, 1, 3], [0, 4, 2, 3, 1]]


def test_every_order_is_as_likely():
    counts = Counter(tuple(order_of("shuffled", 3, seed)) for seed in range(6000))
    # The standard deviation is 29.
    assert list(counts.values()) == pytest.approx([1000] * 6, abs=100)


def test_shuffling_keeps_the_tasks_that_a_seed_samples():
    listed = IncrementalRLSetting(seed=3)
    shuffled = replace(listed, task_order="Shuffled")
    assert shuffled.schedule.tasks != listed.schedule.tasks
    assert shuffled.listed_tasks == list(listed.schedule.tasks)


def test_constants_and_references_follow_their_tasks():
    results = setting_of(benchmark=benchmark(), task_order=ORDER).apply(Spy())
    assert results.benchmark.modified == ["task_order"]
    assert results.normalized_matrix[-1] == results.learning_curve_areas == [0.75, 0.25, 0.5]
    # By number, (area - reference) / (1 - reference) is 0.25, -0.25 and 0.5.
    assert results.metrics["forward_transfer"] == pytest.approx(0.5 / 3)


@pytest.mark.slow
def test_continual_worlds_reference_is_found_by_task():
    options = {"benchmark": benchmark(), "eval_every": 4}
    results = setting_of(**options, task_order=ORDER).apply(Spy())
    reference = setting_of(**options, task_order=[1, 2, 0]).apply(Spy())
    method = reference.config["method"] | {"strategies": {"reset": {}}}
    reference = replace(reference, config=reference.config | {"method": method})
    assert continual_world_metrics(results, reference).forward_transfer_by_task == [0, 0, 0]


@pytest.mark.slow
def test_the_listed_order_is_no_change():
    options = {"benchmark": benchmark()}
    listed = setting_of(**options, task_order=range(3)).apply(Spy())
    assert listed == setting_of(**options).apply(Spy())
    assert (listed.task_order, listed.benchmark.modified) == ([0, 1, 2], [])


def test_shuffled_seeds_make_one_row_matched_by_task(tmp_path):
    options = {"benchmark": benchmark(), "task_order": "shuffled"}
    *runs, failed = [setting_of(**options, seed=seed).apply(Spy()) for seed in range(4)]
    assert len({tuple(run.task_order) for run in runs}) > 1
    store(tmp_path, *runs, setting_of(benchmark=benchmark()).apply(Spy()))
    as_planned = plan_run(setting_of(**options), Spy()).benchmark
    store_failure(tmp_path / "failed", replace(failed, benchmark=as_planned), "broken")

    leaderboard = build_leaderboard(tmp_path)
    _, shuffled = leaderboard.boards
    (row,) = shuffled.rows
    assert shuffled.title.endswith("levels-v1, modified: task_order=shuffled")
    assert (row.seeds, row.failed_seeds) == ([0, 1, 2], {3: "broken"})
    for metric in ("final_performance", "online_performance", "learning_curve_area"):
        assert [run.by_task[metric] for run in row.runs] == [[0.25, 0.5, 0.75]] * 3
    mean = MeanMatrix(row)
    assert (mean.tasks, mean.names) == ([0, 1, 2], ["untrained", "just trained", "final"])
    assert mean.scores.tolist() == [[0.25, 0.5, 0.75]] * 3
    assert "Each seed has its own order" in leaderboard.summary()


@pytest.mark.slow
def test_tables_plots_and_logs_name_tasks_by_number():
    class Logger:
        def __getattr__(self, name):
            return lambda *arguments, **named: logged.append(arguments[0])

    class Stages(Monitor):
        def on_stage(self, description):
            logged.append(description)

    logged = []
    results = setting_of(task_order=ORDER).apply(
        Spy(), monitors=[LoggerMonitor(Logger()), Stages()]
    )
    assert {"test/mean": 7, "test/task_0": 3, "test/task_1": 6, "test/task_2": 12} in logged
    assert [each[-1] for each in logged if str(each).startswith("Training")] == ["2", "0", "1"]
    lines = [line.split() for line in results.summary().splitlines()]
    assert lines[2][-7:] == ["task", "2", "task", "0", "task", "1", "mean"]
    assert [line[2] for line in lines if line[:1] == ["after"]] == ["2", "0", "1"]
    plots = results.make_plots()
    assert [each.get_text() for each in plots["task_matrix"].axes[0].get_xticklabels()] == [*"201"]
    panel = plots["task_scores"].axes[0]
    assert (panel.texts[0].get_text(), {*panel.lines[0].get_ydata()}) == ("task 2", {12})


@pytest.mark.usefixtures("no_plots")
@pytest.mark.slow
def test_a_shuffled_run_is_resumed_and_retested(tmp_path):
    class Stopping(Monitor):
        def on_steps(self, steps, seconds):
            if steps > 30:
                raise KeyboardInterrupt

    setting = setting_of(task_order="shuffled", seed=1)
    assert setting.order != [0, 1, 2]
    with pytest.raises(KeyboardInterrupt):
        run_in_folder(setting, Spy(), tmp_path, monitors=[Stopping()])
    with pytest.raises(UsageError, match="--task_order shuffled"):
        run_in_folder(replace(setting, task_order=None), Spy(), tmp_path)
    results = run_in_folder(setting, spy := Spy(), tmp_path)
    assert spy.switches == [1, 2]
    assert results == setting.apply(Spy())
    again = evaluate_run(tmp_path, setting=setting, method=Spy(), seed=5)
    assert (again.task_order, again.scores) == (setting.order, results.objective_matrix[-1])


@pytest.mark.usefixtures("no_plots")
@pytest.mark.slow
def test_the_command_line_from_a_run_to_its_gif(tmp_path, capsys, monkeypatch):
    flags = "--setting incremental_rl --method random --benchmark cartpole-physics-v1 --nb_tasks 3"
    flags += " --train_steps_per_task 64 --batch_size 4 --max_episode_steps 4 --task_order 2 0 1"
    assert main([*flags.split(), "--output", str(tmp_path)]) == 0
    assert "--task_order '[2,0,1]'" in build_leaderboard(tmp_path).boards[0].rows[0].command
    capsys.readouterr()
    assert main(["evaluate", str(tmp_path)]) == 0
    assert [line.split()[1] for line in capsys.readouterr().out.splitlines()[1:4]] == [*"201"]

    filmed, written = [], []
    monkeypatch.setattr(
        ImageDraw.ImageDraw, "text", lambda _, at, text, *a, **k: written.append(text)
    )
    monkeypatch.setattr("sequoia.experiments.gifs.step_seconds", lambda _, x: filmed.append(x) or 1)
    (path,) = make_gifs(tmp_path, tasks=[1])
    assert (path.name, written[0], filmed[0]["length"]) == ("task_1.gif", "task 1", 1.0)


@pytest.mark.slow
def test_a_note_says_how_it_counts_the_tasks():
    def endless(length=3):
        return Constant(length=length)

    schedule = [{"length": 3}, {"length": 4}, {"length": 0}]
    setting = setting_of(dataset=endless, train_task_schedule=schedule, task_order=ORDER)

    class Stopping(Monitor):
        def on_start(self, train_steps):
            raise KeyboardInterrupt

    warning = pytest.warns(UserWarning, match="in the order of training: .*in task 0, has no")
    with warning, pytest.raises(KeyboardInterrupt):
        setting.apply(RandomMethod(), monitors=[Stopping()])


@pytest.mark.parametrize(
    ("order", "message"),
    [
        ([0, 1], "each of the 3 tasks once"),
        ([0, 1, 1], "each of the 3 tasks once"),
        ([1, 2, 3], "from 0 to 2"),
        ([-1, 0, 1], "from 0 to 2"),
        ([0, 1.5, 2], "a list of task numbers"),
        ("random", "or shuffled, not 'random'"),
        (True, "a list of task numbers"),
    ],
)
def test_a_wrong_order_is_refused(order, message):
    with pytest.raises(UsageError, match=message):
        setting_of(ContinualRLSetting, task_order=order)


@pytest.mark.parametrize(
    ("given", "stored"),
    [(ORDER, [0, 1, 2]), (ORDER, []), ("shuffled", []), ("shuffled", [0, 0, 1])],
)
@pytest.mark.slow
def test_a_file_with_another_order_is_damaged(given, stored):
    content = json.loads(json.dumps(setting_of(task_order=given).apply(Spy()).to_json()))
    with pytest.raises(UsageError, match="damaged: task_order"):
        Results.from_json(content | {"task_order": stored})
