"""Every later release must open the folders of format version 1."""

import json
import shutil

import pytest
import torch

from sequoia.config.stored import defaults_of
from sequoia.experiments import (
    build_leaderboard,
    evaluate_run,
    load_curves,
    load_method,
    load_results,
    load_runs,
    run_in_folder,
)
from sequoia.methods import EWC, PPO
from sequoia.results.records import COSTS
from sequoia.settings import IncrementalRLSetting
from sequoia.settings.plan import plan_run
from tests.experiments.breaks import CrashAfter
from tests.experiments.make_stored_runs import STORED_RUNS

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.fixture
def folders(tmp_path):
    return shutil.copytree(STORED_RUNS / "format_1", tmp_path / "format_1")


def same_command(folder, output=None, seed=0, **options):
    config = json.loads((folder / "config.json").read_text())["config"]
    setting = {key: each for key, each in config["setting"].items() if key != "name"}
    ewc = EWC(**config["method"]["strategies"]["ewc"])
    method = PPO(strategies=[ewc], **config["method"]["options"])
    return run_in_folder(
        IncrementalRLSetting(**setting | {"seed": seed}), method, output or folder, **options
    )


def test_a_finished_run_opens(folders):
    folder = folders / "finished"
    stored, results = json.loads((folder / "results.json").read_text()), load_results(folder)
    assert stored["format_version"] == 1
    assert results.objective_matrix == stored["objective_matrix"]
    assert results.metrics["forgetting"] == pytest.approx(stored["metrics"]["forgetting"])
    assert [line["env_steps"] for line in results.train_log] == list(range(32, 257, 32))
    with pytest.warns(UserWarning, match="finished. Nothing was trained"):
        assert same_command(folder) == results

    saved = torch.load(folder / "checkpoint.pt", weights_only=True)["method"]
    weights = [each for name, each in saved.items() if name.startswith("model.")]
    torch.testing.assert_close(list(load_method(folder).agent.model.state_dict().values()), weights)
    assert evaluate_run(folder).test_returns == stored["test_returns"][-1]


def test_an_unfinished_run_resumes(folders):
    folder, finished = folders / "unfinished", load_results(folders / "finished")
    lines = [json.loads(line) for line in (folder / "train_log.jsonl").read_text().splitlines()]
    results = same_command(folder, monitors=[CrashAfter(256 - 192)])
    assert results.train_log[:6] == lines[:6]
    assert results.test_returns[:2] == finished.test_returns[:2]
    assert results.env_steps["train"] == 256
    # Another machine or torch may round differently.
    for line, expected in zip(results.train_log[6:], finished.train_log[6:], strict=True):
        for name in ("env_steps", "lr", "value_loss", "entropy", "penalty"):
            assert line[name] == pytest.approx(expected[name], rel=1e-2)
    assert load_results(folder) == results


def test_a_stored_run_and_one_of_this_release_are_seeds_of_one_row(folders):
    same_command(folders / "finished", folders / "new", seed=1)

    def rows():
        boards = build_leaderboard(folders).boards
        return [[[run.identity.seed for run in row.runs] for row in each.rows] for each in boards]

    assert rows() == [[[0, 1]]]
    shutil.rmtree(folders / "unfinished")
    path = folders / "finished/results.json"
    stored = json.loads(path.read_text())
    setting, method = stored["config"]["setting"], stored["config"]["method"]
    # As if these had been added since. The new run has them at their defaults.
    del method["options"]["restart_schedules"], method["strategies"]["ewc"]["decay"]
    path.write_text(json.dumps(stored))
    assert rows() == [[[0, 1]]]
    # And these it has not.
    del method["options"]["horizon"]
    path.write_text(json.dumps(stored))
    assert sorted(*rows()) == [[0], [1]]
    del setting["test_episodes_per_task"]
    path.write_text(json.dumps(stored))
    assert sorted(rows()) == [[[0]], [[1]]]


def test_a_settings_later_options_are_stored_as_their_defaults(folders):
    """A board cannot know what an option that an older run lacks would have been resolved to."""
    old = json.loads((folders / "finished/config.json").read_text())["config"]["setting"]
    new = plan_run(IncrementalRLSetting(), PPO()).config["setting"]
    added = {name: each for name, each in new.items() if name not in old}
    assert added.items() <= defaults_of(IncrementalRLSetting).items()


def test_a_stored_run_has_its_costs_missing_and_not_zero(folders):
    same_command(folders / "finished", folders / "new", seed=1)
    runs = load_runs(folders / "finished", folders / "new").set_index("seed")
    assert runs.loc[0, list(COSTS)].isna().all()
    assert (runs.loc[1, list(COSTS)] > 0).all()
    assert {*load_curves(folders / "finished").kind} == {"train", "test"}
    assert "state_bytes" not in build_leaderboard(folders).boards[0].rows[0].costs
    # Its checkpoint did not count the gradient steps before it.
    resumed = same_command(folders / "unfinished").costs
    assert (resumed["gradient_steps"], resumed["parameters"]) == (None, runs.parameters[1])
