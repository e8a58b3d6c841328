"""Which GPUs a grid's workers get. The GPUs and Ray are mocks, and nothing trains."""

from pathlib import Path
from unittest import mock

import pytest
import torch

from sequoia import UsageError
from sequoia.experiments import bench, run_sweep
from sequoia.experiments.grid import planning, pool
from sequoia.experiments.grid.outcome import Outcome
from tests.experiments.grid.toys import Dial


@pytest.fixture(autouse=True)
def hired(monkeypatch, tmp_path):
    """The variables of each worker that was started, on a machine with two GPUs."""
    variables = []

    def worker(own):
        variables.append(own)
        return mock.Mock(poll=Outcome)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(planning, "_check_accepted", lambda *_: None)
    monkeypatch.setattr(planning, "build_method", lambda make, _: make())
    monkeypatch.setattr(pool, "LocalWorker", worker)
    monkeypatch.setattr(pool, "Cluster", mock.MagicMock())
    return variables


@pytest.mark.parametrize(
    ("visible", "device", "gpus"),
    [
        ("", "auto", ["0", "1"]),
        ("3,5", "cuda", ["3", "5"]),
        ("", "cuda:0", ["0,1"]),
        ("3,5", "cuda:1", ["3,5"]),
    ],
)
def test_runs_spread_over_the_gpus_unless_one_is_named(monkeypatch, hired, visible, device, gpus):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    options = {"device": device, "backend": "eager"}
    bench(settings="incremental_rl", methods=Dial, output="out", options=options, seeds=4)
    assert [each["CUDA_VISIBLE_DEVICES"] for each in hired] == gpus


@pytest.mark.parametrize("device", ["cuda:0", "cuda:1"])
def test_a_named_gpu_is_refused_on_ray(device):
    given = {"output": "out", "options": {"device": device, "backend": "eager"}, "ray": "mock"}
    with pytest.raises(UsageError, match=f"cannot be {device}. Give --device cuda"):
        bench(settings="incremental_rl", methods=Dial, **given)
    pytest.importorskip("optuna")
    with pytest.raises(UsageError, match=f"cannot be {device}. Give --device cuda"):
        run_sweep(setting="incremental_rl", method=Dial, trials=1, **given)
    pool.Cluster.return_value.__enter__.return_value.connect.assert_not_called()


@pytest.mark.parametrize("devices", [("cpu", "cuda"), ("cuda:0", "cuda:1"), ("cuda", "cuda:0")])
def test_settings_on_different_devices_are_refused(hired, devices):
    for name, device in zip("ab", devices, strict=True):
        Path(f"{name}.yaml").write_text(f"setting: incremental_rl\ndevice: '{device}'")
    with pytest.raises(UsageError, match=f"one device, not on {' and '.join(devices)}"):
        bench(settings=["a.yaml", "b.yaml"], methods=Dial, output="out")
    assert (hired, list(Path("out").glob("*.json"))) == ([], [])
