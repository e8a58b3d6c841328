"""Run folders, grids, sweeps and boards, with other problems and with edited code."""

import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

import gymnasium as gym
import pytest

from sequoia import RunError, UsageError
from sequoia.experiments import (
    bench,
    build_leaderboard,
    evaluate_run,
    load_results,
    run_in_folder,
    run_sweep,
)
from sequoia.experiments.checkpoints import read_checkpoint, write_checkpoint
from sequoia.experiments.grid.pool import Pool
from sequoia.experiments.grid.runs import RunExtras
from sequoia.methods import RandomMethod
from sequoia.results import Results
from sequoia.settings import IncrementalRLSetting
from sequoia.settings.benchmarks import Benchmark
from tests.experiments.breaks import crash
from tests.helpers import ROOT

MAKE_PLOTS = Results.make_plots
pytestmark = pytest.mark.usefixtures("no_plots")
OPTIONS = {"train_steps_per_task": 8, "batch_size": 2, "test_episodes_per_task": 2}
OPTIONS |= {"num_workers": 0, "backend": "eager", "device": "cpu", "max_episode_steps": 5}
SOURCE = """
import dataclasses, gymnasium as gym
from sequoia import Method
from sequoia.config.options import Options, option

class Pays(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None): return 0, {}
    def step(self, action): return 0, 1.0 * action, True, False, {}

class Mine(Method):
    marks_checkpoints = True
    @dataclasses.dataclass(frozen=True)
    class HParams(Options):
        size: int = option(1, search=[1, 2, 3])
    def configure(self, setting): self.view = setting
    def fit(self, train_env, valid_env):
        for observations in train_env:
            train_env.send(self.get_actions(observations, None))
            self.view.checkpoint()
    def get_actions(self, observations, action_space): return observations.x * 0 + 1
    def state_dict(self): return {}
    def load_state_dict(self, state): pass
"""
COMMENT = ("class Mine(Method):", 'class Mine(Method):  # Mine.\n    "It is mine."\n')
EDITS = {
    "the Method's code (Mine)": ("* 0 + 1", "* 0"),
    "the environment's code (Pays)": ("1.0 * action", "0.0 * action"),
}
each_edit = pytest.mark.parametrize("edit", EDITS)


def code(old="", new=""):
    names = {"__name__": "script"}
    exec(SOURCE.replace(old, new), names)
    return names["Pays"], names["Mine"]


def pair(*edit, seed=0):
    dataset, method = code(*edit)
    return IncrementalRLSetting(dataset=dataset, seed=seed, **OPTIONS), method()


def lake(seed=0, **kwargs):
    def make():
        return gym.make("FrozenLake-v1", is_slippery=False, **kwargs)

    return IncrementalRLSetting(dataset=make, seed=seed, **OPTIONS | {"max_episode_steps": 50})


HOLES, GOALS = ["SH", "HH"], ["SG", "GG"]


def scores(folder, **options):
    boards = build_leaderboard(folder, **options).boards
    return sorted(sorted(row.scores for row in board.rows) for board in boards)


@pytest.fixture
def in_process(monkeypatch):
    """A worker takes longer to start than all these runs."""

    def train(self, root, runs, on_end):
        for run in runs:
            on_end(run, run.train(root / run.folder, RunExtras()))

    monkeypatch.setattr(Pool, "train", train)


def grow(folder, seeds, *edit):
    dataset, method = code(*edit)
    options = OPTIONS | {"dataset": dataset}
    done = bench(
        settings="incremental_rl", methods=method, output=folder, seeds=seeds, options=options
    )
    assert not done.failed
    return [load_results(each) for each in done.finished]


def test_another_problem_gets_no_folder_and_no_board_of_the_first(tmp_path):
    assert run_in_folder(lake(desc=HOLES), RandomMethod(), tmp_path / "a").objective == 0
    crash(lake(2, desc=HOLES), RandomMethod(), tmp_path / "c", 2)
    for seed, folder in ((0, "a"), (2, "c")):
        with pytest.raises(UsageError, match=r"setting\.dataset has other arguments"):
            run_in_folder(lake(seed, desc=GOALS), RandomMethod(), tmp_path / folder)
    with pytest.raises(UsageError, match="dataset had other arguments"):
        evaluate_run(tmp_path / "a", setting=lake(desc=GOALS))
    assert evaluate_run(tmp_path / "a", setting=lake(desc=HOLES)).objective == 0

    assert run_in_folder(lake(1, desc=GOALS), RandomMethod(), tmp_path / "b").objective == 1
    assert scores(tmp_path) == scores(tmp_path, merge_edits=True) == [[[0]], [[1]]]
    boards = build_leaderboard(tmp_path).boards
    assert {row.scores[0]: row.unfinished_seeds for b in boards for row in b.rows} == {
        0: [2],
        1: [],
    }


def test_constructor_arguments_are_kept_shown_and_checked(tmp_path):
    def setting(desc):
        kwargs = {"desc": desc, "is_slippery": False}
        return IncrementalRLSetting(dataset="FrozenLake-v1", dataset_kwargs=kwargs, **OPTIONS)

    results = run_in_folder(setting(GOALS), RandomMethod(), tmp_path)
    assert evaluate_run(tmp_path).objective == results.objective > 0
    assert '"desc":["SG","GG"]' in build_leaderboard(tmp_path).boards[0].title
    with pytest.raises(UsageError, match="dataset_kwargs"):
        evaluate_run(tmp_path, setting=setting(HOLES))

    saved = read_checkpoint(tmp_path / "checkpoint.pt")
    made = tmp_path / "made"
    saved["config"]["setting"] |= {"dataset": "os:makedirs", "dataset_kwargs": {"name": str(made)}}
    write_checkpoint(tmp_path / "checkpoint.pt", saved)
    with pytest.raises(UsageError, match="so it is not called"):
        evaluate_run(tmp_path)
    assert not made.exists()


@each_edit
def test_a_run_that_resumes_after_an_edit_says_so_and_stays_apart(tmp_path, edit):
    crash(*pair(), tmp_path / "mixed", 2)
    with pytest.warns(UserWarning, match="mixes old code and new") as heard:
        crash(*pair(*EDITS[edit]), tmp_path / "mixed", 2)
    assert edit in str(heard[0].message)
    with warnings.catch_warnings(action="error"):
        results = run_in_folder(*pair(*EDITS[edit]), tmp_path / "mixed")
    assert sum(edit in note for note in results.notes) == 1
    assert load_results(tmp_path / "mixed") == results

    run_in_folder(*pair(seed=1), tmp_path / "old")
    run_in_folder(*pair(*EDITS[edit], seed=2), tmp_path / "new")
    apart = [[[0], [0], [1]]] if "Method" in edit else [[[0]], [[0]], [[1]]]
    assert scores(tmp_path) == apart
    assert scores(tmp_path, merge_edits=True) == [[[0, 1, 0]]]


def test_a_finished_run_never_passes_for_one_of_edited_code(tmp_path):
    run_in_folder(*pair(), tmp_path)
    method, environment = EDITS.values()
    with pytest.warns(UserWarning, match="Nothing was trained|before an edit") as heard:
        results = run_in_folder(*pair(*method), tmp_path)
    assert results.notes[-1] == "These scores are from before an edit to the Method's code (Mine)."
    assert results.notes[-1] in str(heard[-1].message)
    with pytest.raises(UsageError, match="code of its dataset or tasks differs, in Pays"):
        run_in_folder(*pair(*environment), tmp_path)


def test_a_test_of_an_edited_method_says_so(tmp_path):
    run_in_folder(*pair(), tmp_path)
    setting, method = pair()
    with warnings.catch_warnings(action="error"):
        assert evaluate_run(tmp_path, setting=setting, method=method).objective == 1
    setting, method = pair(*EDITS["the Method's code (Mine)"])
    with pytest.warns(UserWarning, match="Method's code has been edited since the run, in Mine"):
        assert evaluate_run(tmp_path, setting=setting, method=method).objective == 0


def test_an_edit_to_a_comment_is_no_edit(tmp_path, in_process):
    crash(*pair(), tmp_path / "run", 2)
    grow(tmp_path / "grid", 1)
    with warnings.catch_warnings(action="error"):
        runs = [run_in_folder(*pair(*COMMENT), tmp_path / "run")]
        runs += grow(tmp_path / "grid", 2, *COMMENT)
    assert not any("edit" in note for run in runs for note in run.notes)
    assert scores(tmp_path) == [[[1, 1]]]


@each_edit
def test_a_grid_that_grows_after_an_edit_says_so_and_keeps_its_seeds_apart(
    tmp_path, in_process, edit
):
    grow(tmp_path, 2)
    with pytest.warns(UserWarning, match="seeds 0-1 finished before an edit"):
        runs = grow(tmp_path, 3, *EDITS[edit])
    assert [any(edit in note for note in run.notes) for run in runs] == [False, False, True]
    assert scores(tmp_path) == ([[[0], [1, 1]]] if "Method" in edit else [[[0]], [[1, 1]]])
    assert "--merge_edits" in build_leaderboard(tmp_path).summary()
    (merged,) = build_leaderboard(tmp_path, merge_edits=True).boards
    assert merged.rows[0].scores == [1, 1, 0]
    assert "pools runs from before and after an edit" in merged.notes[0]


SCRIPT = """
import os, sys
from sequoia.experiments import bench, build_leaderboard
ASSETS = os.path.dirname(__file__)
def make(): return ASSETS and Pays()
def remove_script(line): os.path.exists(__file__) and os.remove(__file__)
done = bench(settings="incremental_rl", methods=Mine, seeds=2, jobs=1, output="grid",
             options=OPTIONS | {"dataset": make}, report=remove_script)
assert not done.failed, done.failed
"""


@pytest.mark.slow
def test_a_scripts_code_is_the_same_in_a_worker_that_lacks_its_file(tmp_path):
    (tmp_path / "script.py").write_text(f"{SOURCE}\nOPTIONS = {OPTIONS}\n{SCRIPT}")
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, env=env, check=True)
    planned = json.loads((tmp_path / "grid/grid.json").read_text())["runs"]
    assert len(planned) == 2
    for run in planned:
        assert (
            vars(load_results(tmp_path / "grid" / run["folder"]).fingerprints)
            == run["fingerprints"]
        )


def test_a_grid_tells_two_problems_apart(tmp_path, in_process):
    def run(*maps):
        given = {"name": "lake-v1", "tasks": [{}], "max_episode_steps": 50}
        benchmarks = [Benchmark(dataset=lake(desc=each).dataset, **given) for each in maps]
        options = OPTIONS | {"max_episode_steps": None}
        axes = {"settings": "incremental_rl", "benchmarks": benchmarks, "methods": "random"}
        return bench(**axes, output=tmp_path, seeds=1, options=options)

    assert [load_results(each).objective for each in run(HOLES, GOALS).finished] == [0, 1]
    with pytest.raises(UsageError, match=r"setting\.dataset has other arguments"):
        run(GOALS)


def test_a_sweep_that_grows_after_an_edit_says_so(tmp_path, in_process):
    pytest.importorskip("optuna")

    def sweep(trials, *edit):
        dataset, method = code(*edit)
        given = {"options": OPTIONS | {"dataset": dataset}, "seeds": 1, "jobs": 1}
        run_sweep(setting="incremental_rl", method=method, trials=trials, output=tmp_path, **given)

    sweep(1)
    for _ in range(2):
        with pytest.warns(UserWarning, match="The sweep began before an edit to the Method's code"):
            sweep(2, *EDITS["the Method's code (Mine)"])
    assert "before an edit" in load_results(tmp_path / "trial1/seed100").notes[-1]


def test_runs_stored_without_fingerprints_resume_and_pool(tmp_path, in_process):
    grow(tmp_path, 1)
    for path in tmp_path.rglob("*.json"):
        content = json.loads(path.read_text())
        for each in content.get("runs", [content]):
            del each["fingerprints"]
        path.write_text(json.dumps(content))
    with warnings.catch_warnings(action="error"):
        grow(tmp_path, 2)
    (board,) = build_leaderboard(tmp_path).boards
    assert board.rows[0].scores == [1, 1]
    assert "Mine: nothing tells whether its code was the same in seed 0." in board.notes
    # With two versions to choose from, it joins neither.
    with pytest.warns(UserWarning, match="seed 1 finished before an edit"):
        grow(tmp_path, 3, *EDITS["the Method's code (Mine)"])
    assert scores(tmp_path) == [[[0], [1], [1]]]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_plots_lost_to_a_full_disk_are_made_again(tmp_path, in_process, monkeypatch):
    monkeypatch.setattr(Results, "make_plots", MAKE_PLOTS)
    folder = tmp_path / "incremental_rl/Pays/Mine/seed0"
    folder.mkdir(parents=True)
    (folder / ".task_scores.png.partial").symlink_to("/dev/full")
    with pytest.raises(RunError, match="No space left"):
        run_in_folder(*pair(), folder)
    plot, results = folder / "task_scores.png", (folder / "results.json").read_bytes()
    assert not plot.exists()
    with pytest.warns(UserWarning, match="Nothing was trained"):
        run_in_folder(*pair(), folder)
    picture = plot.read_bytes()
    plot.unlink()
    grow(tmp_path, 1)
    assert plot.read_bytes() == picture
    assert picture.startswith(b"\x89PNG")
    assert (folder / "results.json").read_bytes() == results
