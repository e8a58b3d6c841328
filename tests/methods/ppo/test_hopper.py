"""PPO's learning mark on MuJoCo, on seeds that no tuning has seen."""

from statistics import fmean

import pytest

from sequoia.experiments.config_files import choose_method
from sequoia.settings import IncrementalRLSetting
from tests.helpers import ROOT


@pytest.mark.slow
def test_ppo_reaches_1800_on_hopper_in_a_million_steps():
    choice = choose_method(str(ROOT / "methods/ppo_mujoco.yaml"))
    options = {"dataset": "Hopper-v5", "nb_tasks": 1, "train_steps_per_task": 1_000_000}
    options |= {"batch_size": 16, "num_workers": 0, "device": "cpu", "backend": "compile"}
    settings = [IncrementalRLSetting(seed=seed, **options) for seed in range(3)]
    returns = [setting.apply(choice.build({})).objective for setting in settings]
    print("Hopper-v5", [round(each) for each in returns])
    assert fmean(returns) >= 1800
