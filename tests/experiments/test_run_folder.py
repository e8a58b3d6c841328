import json

import numpy as np
import pytest
import torch

from sequoia import RunError, UsageError
from sequoia.experiments import load_results, run_in_folder
from sequoia.methods import PPO
from tests.helpers import Scripted, assert_same_state, small


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_a_finished_run_is_kept_whole_and_left_alone(tmp_path):
    method = PPO(horizon=8)
    results = run_in_folder(small(), method, tmp_path)
    files = contents(tmp_path)
    stored = strict_json(files["results.json"])
    assert stored["format_version"] == 1
    assert stored["objective_matrix"] == results.objective_matrix
    assert stored["config"]["setting"]["valid_steps_per_task"] == 6
    assert stored["config"]["method"]["options"]["horizon"] == 8
    assert {"objective", "initial_scores", "metrics", "env_steps", "backend", "wall_seconds"} < set(
        stored
    )
    assert load_results(tmp_path) == results
    assert load_results(tmp_path).train_log == results.train_log
    assert [line["env_steps"] for line in results.train_log] == [32, 64, 96, 128]
    assert files["task_matrix.png"][:4] == files["learning_curves.png"][:4] == b"\x89PNG"
    checkpoint = torch.load(tmp_path / "checkpoint.pt", weights_only=True)
    assert_same_state(checkpoint["method"], method.state_dict())

    with pytest.warns(UserWarning, match="finished. Nothing was trained"):
        assert run_in_folder(small(), PPO(horizon="8"), tmp_path) == results
    with pytest.raises(UsageError, match=r"setting\.seed is 0 there and 1 here"):
        run_in_folder(small(seed=1), PPO(horizon=8), tmp_path)
    with pytest.raises(UsageError, match=r"options\.horizon is 8 there and 32 here"):
        run_in_folder(small(), PPO(), tmp_path)
    assert contents(tmp_path) == files


def test_a_diverged_run_keeps_its_log_and_has_no_results(tmp_path):
    with pytest.raises(RunError, match="diverged at step 96"):
        run_in_folder(small(), PPO(horizon=8, lr=[[64, 0.001], [65, 1e30]]), tmp_path)
    log = [strict_json(line) for line in (tmp_path / "train_log.jsonl").read_text().splitlines()]
    assert [line["env_steps"] for line in log] == [32, 64, 96]
    assert log[-1]["total_loss"] == "nan"
    assert not (tmp_path / "results.json").exists()


def test_an_unfinished_run_starts_over_and_keeps_its_log(tmp_path):
    def interrupted(view, *_):
        view.log(loss=1.5)
        if interruptions:
            raise interruptions.pop()

    interruptions = [KeyboardInterrupt]
    with pytest.raises(KeyboardInterrupt):
        run_in_folder(small(), Scripted(interrupted), tmp_path)
    with pytest.raises(UsageError, match="a different run"):
        run_in_folder(small(seed=1), Scripted(interrupted), tmp_path)
    with pytest.warns(UserWarning, match="starts over"):
        results = run_in_folder(small(), Scripted(interrupted), tmp_path)
    assert results == small().apply(Scripted(interrupted))
    assert json.loads((tmp_path / "train_log.1.jsonl").read_text())["loss"] == 1.5


def test_a_namesake_or_other_arguments_never_get_a_stored_score(tmp_path):
    class Mine(Scripted):
        def __init__(self, gain):
            super().__init__()

    run_in_folder(small(), Mine(gain=1), tmp_path)
    with pytest.raises(UsageError, match="gain is 1 there and 2 here"):
        run_in_folder(small(), Mine(gain=2), tmp_path)
    with pytest.raises(UsageError, match=r"method\.class is"):
        run_in_folder(small(), type("Mine", (Mine,), {})(gain=1), tmp_path)


def test_a_folder_in_use_is_refused(tmp_path):
    def intrude(*_):
        with pytest.raises(UsageError, match="Another process is running"):
            run_in_folder(small(), Scripted(intrude), tmp_path)

    run_in_folder(small(), Scripted(intrude), tmp_path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("results.json", '{"mine": 1}'),
        ("results.json", "{"),
        ("config.json", "[]"),
        ("checkpoint.pt", "x"),
    ],
)
def test_other_peoples_files_are_never_overwritten(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match=name):
        run_in_folder(small(), Scripted(), tmp_path)
    assert contents(tmp_path) == {name: text.encode()}


def test_a_refused_run_leaves_no_folder(tmp_path):
    with pytest.raises(UsageError, match="multihead"):
        run_in_folder(small(), PPO(multihead=True), tmp_path / "run")
    assert not contents(tmp_path)


def test_a_state_that_would_not_load_costs_only_the_checkpoint(tmp_path):
    method = Scripted()
    method.state_dict = lambda: {"table": np.zeros(2)}
    with pytest.warns(UserWarning, match="No checkpoint was saved"):
        results = run_in_folder(small(), method, tmp_path)
    assert load_results(tmp_path) == results
    assert "checkpoint.pt" not in contents(tmp_path)
