"""`test_tasks` are tested, and nothing that is trained knows of them."""

import csv
import json
import sys
from dataclasses import replace

import pytest
from gymnasium import spaces

from sequoia import UsageError
from sequoia.cli.main import main
from sequoia.core.errors import NotApplicable
from sequoia.experiments import build_leaderboard, evaluate_run, make_gifs, run_in_folder
from sequoia.experiments.config_files import choose_method
from sequoia.experiments.loggers import LoggerMonitor
from sequoia.reports.figure import draw
from sequoia.results import Results
from sequoia.settings import (
    Benchmark,
    ContinualRLSetting,
    IncrementalRLSetting,
    MultiTaskRLSetting,
    TaskIncrementalRLSetting,
)
from sequoia.settings.benchmarks import read_benchmark
from sequoia.settings.monitor import Monitor
from sequoia.settings.rl.fingerprints import fingerprints_of
from sequoia.settings.rl.tree import SETTINGS
from tests.helpers import assert_same_state, on_gpu, small, without_times
from tests.probes import Constant
from tests.reports.made_runs import store
from tests.settings.levels import (
    EVERYWHERE,
    NATIVE,
    Negated,
    NegatedConstant,
    Spy,
    levels,
    setting_of,
    slow,
)

HELD_OUT = levels(7, 9)
#: Its held-out returns, 21 and 27, come to 0.5 and 1 on its scale.
BENCHMARK = {
    "name": "levels-v1",
    "dataset": NATIVE,
    "tasks": levels(1, 2, 4),
    "test_tasks": HELD_OUT,
    "train_steps_per_task": 24,
    "random_score": 0,
    "solved_score": 12,
    "test_random_score": [1, 7],
    "test_solved_score": [41, 27],
}
NORMALIZING = {"ppo.normalize_observations": True, "ppo.normalize_rewards": True}
NORMALIZING |= {"ppo.horizon": 8, "ppo.epochs": 1}


@pytest.mark.parametrize(("name", "dataset"), EVERYWHERE)
def test_they_are_tested_and_never_trained_or_validated(name, dataset):
    plain = setting_of(SETTINGS[name], dataset=dataset, eval_every=36)
    before, results = (
        plain.apply(blind := Spy()),
        replace(plain, test_tasks=HELD_OUT).apply(spy := Spy()),
    )
    for where in ("train", "valid"):
        assert spy.seen[where] == blind.seen[where] != []
        assert max(level for level, _ in spy.seen[where]) <= 4
    assert {level for level, _ in spy.seen["test"]} == {1, 2, 4, 7, 9}
    assert repr(spy.view) == repr(blind.view)
    assert results.held_out_scores == [[21, 27]] * len(results.test_returns)
    assert results.periodic_held_out_scores == [[21, 27]] * 2
    assert results.metrics == before.metrics | {"generalization": 24}
    assert (before.held_out_scores, "generalization" in before.metrics) == ([], False)
    if not plain.assumptions.labels_in_testing:
        assert {label for _, label in spy.seen["test"]} == {None}


@pytest.mark.parametrize(
    ("setting", "method", "options", "backend", "device"),
    [
        ("task_incremental_rl", "ppo", NORMALIZING, "eager", "cpu"),
        slow("incremental_rl", "random", {}, "recorded", "cpu"),
        slow("task_incremental_rl", "ppo+packnet", NORMALIZING, "recorded", "cpu"),
        slow("multi_task_rl", "ppo", NORMALIZING, "recorded", "cpu"),
        slow("continual_rl", "ppo", NORMALIZING | {"ppo.memory": 8}, "eager", "cpu"),
        slow("incremental_rl", "ppo+clone", NORMALIZING, "eager", "cpu"),
        slow("task_incremental_rl", "base", {}, "eager", "cpu"),
        slow("incremental_rl", "dqn", {"dqn.learning_starts": 16}, "eager", "cpu"),
        on_gpu("task_incremental_rl", "ppo", NORMALIZING, "graph", "cuda"),
    ],
)
def test_they_change_no_trained_weight(setting, method, options, backend, device):
    schedule = [{"length": 0.4}, {"length": 0.8}]
    plain = small(SETTINGS[setting], train_task_schedule=schedule, eval_every=40)
    plain = replace(plain, backend=backend, device=device)
    holding = replace(plain, test_tasks=[{"gravity": 99, "force_mag": 0.1}, {"length": 3}])
    methods = [choose_method(method).build(options) for _ in range(3)]
    before, results = plain.apply(methods[0]), holding.apply(methods[1])
    assert_same_state(methods[0].state_dict(), methods[1].state_dict())
    assert results.train_log or method == "random"
    assert without_times(results.train_log) == without_times(before.train_log)
    for name in ("test_returns", "periodic_scores", "training_curves", "backend"):
        assert getattr(results, name) == getattr(before, name)
    assert len({each for task in results.held_out_returns[-1] for each in task}) > 1
    if backend == "recorded":
        eager = replace(holding, backend="eager").apply(methods[2])
        assert results.held_out_returns == eager.held_out_returns


@pytest.mark.parametrize("backend", ["eager", slow("recorded")])
def test_they_borrow_the_label_of_the_latest_task(backend):
    class PaidByLabel(type(NATIVE)):
        def step(self, state, action, task):
            state, _, ended = super().step(state, action, task)
            return state, action.float(), ended

    class Echo(Spy):
        captures_get_actions = True

        def get_actions(self, observations, action_space):
            return observations.task_labels

    options = {"dataset": PaidByLabel(max_episode_steps=5), "train_task_schedule": levels(1, 2)}
    options |= {"test_tasks": levels(7), "backend": backend}
    results = setting_of(TaskIncrementalRLSetting, cycles=2, **options).apply(Echo())
    assert results.held_out_scores == [[0], [0], [3], [0], [3]]
    assert results.notes[-1].endswith("showed that of the latest task.")
    results = setting_of(MultiTaskRLSetting, **options).apply(Echo())
    assert results.held_out_returns[-1] == [[0, 3]]


@pytest.mark.slow
def test_shards_never_play_them():
    class Splitting(Spy):
        def fit(self, train_env, valid_env):
            shards = train_env.split(2)
            for index, shard in enumerate(shards):
                (env := shard.open()).redeem(shards.grant(index, 12))
                for observations in env:
                    self.note("train", observations)
                    env.send([0])
                shards.settle(env.receipt())

    results = setting_of(test_tasks=HELD_OUT, task_order=[2, 0, 1]).apply(spy := Splitting())
    assert list(dict.fromkeys(spy.seen["train"])) == [(4, 0), (1, 1), (2, 2)]
    assert results.held_out_scores[-1] == [21, 27]


@pytest.mark.parametrize(
    ("plain", "negated"), [(NATIVE, Negated(max_episode_steps=5)), (Constant, NegatedConstant)]
)
@pytest.mark.slow
def test_one_may_name_its_own_environment(plain, negated):
    held_out = [{"dataset": negated}, {"dataset": plain, "level": 7}]
    for dataset in (plain, [plain] * 3):
        options = {"train_task_schedule": levels(1, 2, 4), "test_tasks": held_out}
        results = setting_of(dataset=dataset, **options).apply(spy := Spy())
        assert results.held_out_scores[-1] == [-3, 21]
        assert {level for level, _ in spy.seen["train"] + spy.seen["valid"]} == {1, 2, 4}


@pytest.mark.slow
def test_a_game_is_padded_to_the_channels_of_the_trained_ones():
    games = {"dataset": ["MinAtarBreakout-v1", "MinAtarFreeway-v1"], "max_episode_steps": 3}
    results = small(**games, test_tasks=["MinAtarAsterix-v1"], train_steps_per_task=4).apply(
        choose_method("random").build({})
    )
    assert results.test_tasks[0]["dataset"] == "MinAtarAsterix-v1"
    assert len(results.held_out_scores) == 3
    with pytest.raises(UsageError, match="test_tasks need observations in"):
        small(dataset="MinAtarBreakout-v1", test_tasks=["MinAtarFreeway-v1"])


@pytest.mark.slow
def test_partial_tests_leave_them_out():
    results = setting_of(test_tasks=HELD_OUT, full_test_every=2).apply(Spy())
    assert results.held_out_scores == [[21, 27], [None, None], [21, 27], [21, 27]]
    assert Results.from_json(json.loads(json.dumps(results.to_json()))) == results
    (curve, *_) = results.make_plots()["held_out"].axes[0].lines
    assert curve.get_xydata().tolist() == [[0, 21], [48, 21], [72, 21]]


def test_generalization_is_the_last_rows_mean_on_the_benchmarks_scale():
    results = setting_of(benchmark=Benchmark(**BENCHMARK), task_order=[2, 0, 1]).apply(Spy())
    assert (results.held_out_scores[-1], results.metrics["generalization"]) == ([21, 27], 0.75)
    better = replace(results, held_out_returns=[*results.held_out_returns[:-1], [[41], [47]]])
    assert better.metrics["generalization"] == 1.5
    assert "held out 1" in results.summary()


@pytest.mark.slow
def test_other_held_out_tasks_modify_a_benchmark_and_are_raw():
    benchmark = Benchmark(**BENCHMARK)
    own = setting_of(benchmark=benchmark, test_tasks=levels(9, 7)).apply(Spy())
    assert (own.benchmark.modified, own.is_normalized) == (["test_tasks"], True)
    assert own.metrics["generalization"] == 24
    assert "24.0  (a raw return: the held-out tasks have no constants)" in own.summary()
    none = setting_of(benchmark=benchmark, test_tasks="[]").apply(Spy())
    assert (none.benchmark.modified, none.held_out_scores) == (["test_tasks"], [])


@pytest.mark.parametrize(
    ("changes", "scores"),
    [
        ({}, ([0, 0], [12, 12])),
        ({"test_random_score": [1, 2]}, ([1, 2], [12, 12])),
        ({"random_score": [0, 1, 2]}, None),
        ({"test_tasks": [Negated(max_episode_steps=5)]}, None),
    ],
)
def test_they_share_only_a_constant_that_all_trained_tasks_have(changes, scores):
    unset = {"test_random_score": None, "test_solved_score": None}
    assert Benchmark(**BENCHMARK | unset | changes).test_scores == scores


def test_the_fingerprint_covers_them():
    changes = [
        {},
        {"test_tasks": levels(7, 8)},
        {"test_random_score": 0},
        {"test_solved_score": 50},
    ]
    assert len({Benchmark(**BENCHMARK | each).fingerprint for each in changes}) == len(changes)


@pytest.mark.slow
def test_an_edit_to_a_held_out_environment_is_noticed(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    found = []
    for level in (5, 60):
        source = f"from tests.probes import Constant\ndef make(): return Constant({level})"
        (tmp_path / "held_out_env.py").write_text(source)
        found.append(
            fingerprints_of(setting_of(dataset=Constant, test_tasks=["held_out_env:make"]))
        )
        del sys.modules["held_out_env"]
    assert found[0].edited(found[1], "environment") or found[0].other_inputs(found[1])


@pytest.mark.slow
def test_grid_100_v2_is_v1_and_twenty_other_maps():
    first, second = map(read_benchmark, ["grid-100-v1", "grid-100-v2"])
    for name in ("tasks", "random_score", "solved_score", "train_steps_per_task"):
        assert getattr(first, name) == getattr(second, name)
    maps = {tuple(task["cells"]) for task in (*second.tasks, *second.test_tasks)}
    assert (len(second.test_tasks), len(maps), first.test_tasks) == (20, 120, None)
    assert second.test_scores[1] == [1] * 20


@pytest.mark.slow
def test_a_random_policy_generalizes_to_zero_on_grid_100_v2():
    options = {"nb_tasks": 1, "train_steps_per_task": 64, "test_episodes_per_task": 2000}
    setting = IncrementalRLSetting(benchmark="grid-100-v2", backend="eager", **options)
    results = setting.apply(choose_method("random").build({}))
    # A success rate of 0.3 over 2,000 episodes has a standard error of 0.01.
    assert results.held_out_scores[-1] == pytest.approx(setting.benchmark.test_scores[0], abs=0.035)
    assert abs(results.metrics["generalization"]) < 0.005


@pytest.mark.usefixtures("no_plots")
def test_a_resumed_run_keeps_and_logs_them(tmp_path):
    class Stopping(Monitor):
        def on_steps(self, steps, seconds):
            if steps > 50:
                raise KeyboardInterrupt

    class Logger:
        def __getattr__(self, name):
            return lambda terms, step=None: logged.append((step, terms))

    logged, setting = [], setting_of(test_tasks=HELD_OUT, full_test_every=2, eval_every=36)
    with pytest.raises(KeyboardInterrupt):
        run_in_folder(setting, Spy(), tmp_path, monitors=[Stopping()])
    with pytest.raises(UsageError, match="test_tasks"):
        run_in_folder(replace(setting, test_tasks=levels(7, 8)), Spy(), tmp_path)
    results = run_in_folder(setting, spy := Spy(), tmp_path, monitors=[LoggerMonitor(Logger())])
    assert (spy.switches, results) == ([2], setting.apply(Spy()))
    terms = {"held_out/mean": 24, "held_out/task_0": 21, "held_out/task_1": 27}
    assert [step for step, each in logged if each == terms] == [0, 36, 48, 72]
    again = evaluate_run(tmp_path, setting=setting, method=Spy())
    assert again.held_out_returns == results.held_out_returns[-1]


@pytest.mark.usefixtures("no_plots")
@pytest.mark.slow
def test_the_command_line_from_a_file_to_a_gif(tmp_path, capsys):
    (file := tmp_path / "poles.yaml").write_text(
        "benchmark: poles-v1\ndataset: CartPole-v1\nmax_episode_steps: 30\n"
        "tasks: [{}, {length: 1}]\ntest_tasks: [{length: 0.1}]\ntrain_steps_per_task: 16\n"
    )
    flags = f"--setting task_incremental_rl --method random --benchmark {file} --batch_size 4"
    assert main([*flags.split(), "--output", str(tmp_path / "run")]) == 0
    own = ["--test_tasks", "[{length:", "0.1},", "{gravity: 3}]", "--output", str(tmp_path / "own")]
    assert main([*flags.split(), *own]) == 0
    commands = [board.rows[0].command for board in build_leaderboard(tmp_path).boards]
    assert ["--test_tasks" in each for each in commands] == [False, True]
    capsys.readouterr()
    assert main(["evaluate", str(tmp_path / "run")]) == 0
    (line,) = [each for each in capsys.readouterr().out.splitlines() if "held out 0" in each]
    assert line.split()[-1] == line.split()[-2]
    assert [path.name for path in make_gifs(tmp_path / "own")] == [
        "tasks.gif",
        "held_out_tasks.gif",
    ]


def test_boards_show_it_and_rank_by_it(tmp_path):
    setting = setting_of(benchmark=Benchmark(**BENCHMARK))
    plain = setting.apply(Spy())
    other = replace(
        plain,
        config=plain.config | {"method": plain.config["method"] | {"name": "other"}},
        held_out_returns=[[[41.0] * 20, [27.0] * 20]] * 4,
    )
    leaderboard = build_leaderboard(
        store(tmp_path / "runs", plain, other), rank_by="generalization"
    )
    rows = leaderboard.boards[0].rows
    assert [(row.method, row.task_scores) for row in rows] == [
        ("other", [[1, 1]]),
        ("Spy", [[0.5, 1]]),
    ]
    assert "Generalization is the final score on 2 held-out tasks." in leaderboard.summary()

    build_leaderboard(tmp_path / "runs").write(tmp_path / "board")
    text = {each.suffix: each.read_text() for each in (tmp_path / "board").glob("*.[hmtcj]*")}
    for suffix in (".html", ".md", ".tex"):
        assert "0.750" in text[suffix]
    lines = csv.DictReader(text[".csv"].splitlines())
    assert {x["method"]: x["generalization"] for x in lines} == {"other": "1.0", "Spy": "0.75"}
    rows = json.loads(text[".json"])["boards"][0]["rows"]
    assert [row["metrics"]["generalization"]["estimate"] for row in rows] == [0.75, 1]


@pytest.mark.slow
def test_a_board_says_when_it_is_raw_or_absent(tmp_path):
    setting = setting_of(benchmark=Benchmark(**BENCHMARK), test_tasks=levels(8))
    leaderboard = build_leaderboard(store(tmp_path, setting.apply(Spy())), rank_by="generalization")
    assert (
        "1 held-out task, as a raw return. The other scores are normalised" in leaderboard.summary()
    )
    assert draw(leaderboard).axes[0].get_xlabel() == "mean generalization (raw return)"
    with pytest.raises(UsageError, match="has no generalization: it has no test_tasks"):
        build_leaderboard(store(tmp_path, setting_of().apply(Spy())), rank_by="generalization")


@pytest.mark.parametrize(
    "damage",
    [
        {"held_out_returns": []},
        {"held_out_returns": [[[21.0] * 2]] * 4},
        {"test_tasks": levels(7, 8)},
        {"periodic_held_out_scores": []},
    ],
)
@pytest.mark.slow
def test_a_file_that_lacks_some_is_damaged(damage):
    results = setting_of(test_tasks=HELD_OUT, eval_every=36).apply(Spy())
    with pytest.raises(UsageError, match=f"damaged: {next(iter(damage))}"):
        Results.from_json(json.loads(json.dumps(results.to_json())) | damage)


class ThreeActions(Constant):
    action_space = spaces.Discrete(3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test_tasks": levels(7, 2)}, "Task 1 of test_tasks is the same as task 1"),
        ({"test_tasks": levels(4), "task_order": [2, 0, 1]}, "is the same as task 2"),
        ({"test_tasks": [{}]}, "is the same as task 0"),
        ({"test_tasks": [{}], "dataset": Constant}, "is the same as task 0"),
        ({"test_tasks": [{"level": 2, "length": 3}], "dataset": Constant}, "same as task 1"),
        ({"test_tasks": {"level": 7}}, "test_tasks must be a list of tasks"),
        ({"test_tasks": [{"levl": 7}]}, "In test_tasks: .*level"),
        ({"test_tasks": ["Nowhere-v0"]}, "In test_tasks: .*Nowhere-v0"),
        ({"test_tasks": [{"dataset": ["CartPole-v1"] * 2}]}, "has one dataset"),
        ({"test_tasks": ["CartPole-v1"]}, "Counting test_tasks first|In test_tasks"),
        ({"test_tasks": [{"dataset": ThreeActions}], "dataset": Constant}, "need actions in"),
        ({"test_tasks": levels(7), "dataset": [Constant, NegatedConstant]}, "must name its own"),
    ],
)
def test_wrong_ones_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        setting_of(**options)


@pytest.mark.parametrize("dataset", [NATIVE, Constant], ids=["native", "gymnasium"])
def test_one_on_the_way_of_a_drift_is_refused(dataset):
    with pytest.raises(NotApplicable, match=r"drift through task 1 .* from task 1 to task 2"):
        setting_of(ContinualRLSetting, dataset=dataset, test_tasks=levels(7, 3))
    assert setting_of(dataset=dataset, test_tasks=levels(7, 3)).held_out


def test_only_a_way_that_training_takes_counts():
    corners = [
        {"length": 1, "gravity": 10},
        {"length": 2, "gravity": 10},
        {"length": 2, "gravity": 20},
    ]
    options = {"train_task_schedule": corners, "test_tasks": [{"length": 1.5, "gravity": 15}]}
    assert ContinualRLSetting(**options).held_out
    for change in ({"cycles": 2}, {"task_order": [1, 0, 2]}):
        with pytest.raises(NotApplicable, match="would drift"):
            ContinualRLSetting(**options, **change)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"test_tasks": levels(4, 7)}, "is the same as task 2"),
        ({"test_random_score": [1, 2, 3]}, "has 3 numbers, for 2 test_tasks"),
        ({"test_tasks": None}, "test_random_score needs test_tasks"),
        ({"random_score": None, "solved_score": None}, "needs test_tasks, and a random_score"),
        ({"solved_score": [9, 10, 11], "test_solved_score": None}, "must give both"),
        ({"test_solved_score": 7}, "In task 1 of test_tasks they are 7 and 7"),
    ],
)
def test_a_wrong_benchmark_is_refused(changes, message):
    with pytest.raises(UsageError, match=message):
        Benchmark(**BENCHMARK | changes)
