import json
import random
import struct
import sys
from collections import defaultdict

import numpy as np
import pytest
import torch
import yaml
from pytorch_lightning.loggers import CSVLogger
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from sequoia import UsageError
from sequoia.cli.main import main
from sequoia.experiments import LoggerMonitor, run_in_folder
from tests.experiments.breaks import assert_same_run, contents, crash, ppo
from tests.helpers import Scripted, small

pytestmark = pytest.mark.usefixtures("no_plots")


def assert_holds_the_run(curves, results):
    def curve(steps, values):
        return [(step, pytest.approx(value)) for step, value in zip(steps, values, strict=True)]

    log, tests = results.train_log, [results.initial_scores, *results.objective_matrix]
    losses = [line["total_loss"] for line in log]
    assert curves["train/total_loss"] == curve(range(16, 129, 16), losses)
    assert curves["test/task_1"] == curve([0, 64, 128], [row[1] for row in tests])
    assert curves["test/mean"] == curve([0, 64, 128], np.mean(tests, axis=1))
    assert curves["final/forgetting"] == curve([128], [results.metrics["forgetting"]])
    assert "final/cl_score" not in curves


def test_tensorboard_holds_each_step_once_after_a_resume(tmp_path):
    crash(small(), ppo(), tmp_path, 120, checkpoint_every=80, loggers="tensorboard")
    results = run_in_folder(small(), ppo(), tmp_path, loggers=["tensorboard", "TensorBoard"])
    (path,) = tmp_path.glob("tensorboard/events.*")
    curves = defaultdict(list)
    for event in LegacyEventFileLoader(str(path)).Load():
        for value in event.summary.value:
            curves[value.tag].append((event.step, value.simple_value))
    assert_holds_the_run(curves, results)
    assert yaml.safe_load((tmp_path / "tensorboard/hparams.yaml").read_text()) == results.config
    assert_same_run(results, small().apply(ppo()))


def records_in(path):
    """Read W&B's file: after 7 bytes of header, LevelDB's log format."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, at, record = path.read_bytes(), 7, b""
    while at < len(content):
        if (left := -at % 32768) < 7:
            at += left
        _, size, kind = struct.unpack_from("<IHB", content, at)
        record += content[at + 7 : at + 7 + size]
        at += 7 + size
        if kind in (1, 4):
            yield Record.FromString(record)
            record = b""


def test_weights_and_biases_offline(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / name))
    import wandb

    folder = tmp_path / "run"
    try:
        crash(small(), ppo(), folder, 120, checkpoint_every=80, loggers=["wandb"])
        (first,) = folder.glob("wandb/offline-run-*/*.wandb")
        results = run_in_folder(small(), ppo(), folder, loggers=["wandb"])
    finally:
        wandb.teardown()
    (second,) = set(folder.glob("wandb/offline-run-*/*.wandb")) - {first}
    for path, code in ((first, 1), (second, 0)):
        assert [each.exit.exit_code for each in records_in(path) if each.HasField("exit")] == [code]

    curves, config = defaultdict(list), {}
    for record in records_in(second):
        config |= {item.key: json.loads(item.value_json) for item in record.config.update}
        items = record.history.item
        row = {each.key or each.nested_key[0]: json.loads(each.value_json) for each in items}
        for name, value in row.items():
            curves[name].append((row["trainer/global_step"], value))
    assert_holds_the_run(curves, results)
    assert config["method"] == results.config["method"]


def test_any_lightning_logger_and_its_draws_change_nothing(tmp_path):
    class Noisy(CSVLogger):
        def log_metrics(self, metrics, step=None):
            random.random(), np.random.rand(), torch.rand(1)
            super().log_metrics(metrics, step)

    def fit(view, *_):
        for _ in range(2):
            view.log(drawn=random.random() + np.random.rand() + torch.rand(()))

    results = small().apply(Scripted(fit), monitors=[LoggerMonitor(Noisy(tmp_path, "", ""))])
    assert_same_run(results, small().apply(Scripted(fit)))
    table = np.genfromtxt(tmp_path / "metrics.csv", delimiter=",", names=True, deletechars="")
    drawn = table["train/drawn"]
    assert drawn[~np.isnan(drawn)].tolist() == [line["drawn"] for line in results.train_log]


def test_a_missing_or_unknown_logger_is_refused_before_training(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "wandb", None)
    words = ["--setting", "continual_rl", "--method", "random", "--output", str(tmp_path)]
    assert main([*words, "--logger", "tensorboard", "wandb"]) == 2
    assert 'pip install -e ".[wandb]"' in capsys.readouterr().err
    assert main([*words, "--logger", "tensorbord"]) == 2
    assert "'tensorboard'" in capsys.readouterr().err
    with pytest.raises(UsageError, match="Lightning logger, not 3"):
        run_in_folder(small(), ppo(), tmp_path, loggers=[3])
    assert not contents(tmp_path)
