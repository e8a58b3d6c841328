"""Every later release must open the folders of format version 1."""

import json
import shutil

import pytest
import torch

from sequoia.experiments import evaluate_run, load_method, load_results, run_in_folder
from sequoia.methods import EWC, PPO
from sequoia.settings import IncrementalRLSetting
from tests.experiments.breaks import CrashAfter
from tests.experiments.make_stored_runs import STORED_RUNS

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.fixture
def folders(tmp_path):
    return shutil.copytree(STORED_RUNS / "format_1", tmp_path / "format_1")


def same_command(folder, **options):
    config = json.loads((folder / "config.json").read_text())["config"]
    setting = {key: each for key, each in config["setting"].items() if key != "name"}
    ewc = EWC(**config["method"]["strategies"]["ewc"])
    method = PPO(strategies=[ewc], **config["method"]["options"])
    return run_in_folder(IncrementalRLSetting(**setting), method, folder, **options)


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
