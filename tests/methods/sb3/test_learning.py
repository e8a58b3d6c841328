"""Each agent learns. A random policy scores 22 on CartPole, and about -1,200 on Pendulum."""

from statistics import fmean

import pytest

from sequoia.experiments.config_files import choose_method
from sequoia.settings import IncrementalRLSetting
from tests.helpers import ROOT


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "dataset", "envs", "steps", "mark"),
    [
        ("sb3_ppo", "CartPole-v1", 8, 24_576, 200),
        ("sb3_a2c", "CartPole-v1", 8, 60_000, 200),
        ("methods/sb3_dqn_cartpole.yaml", "CartPole-v1", 8, 40_000, 200),
        ("methods/sb3_sac_pendulum.yaml", "Pendulum-v1", 1, 4_000, -400),
        ("methods/sb3_td3_pendulum.yaml", "Pendulum-v1", 1, 5_000, -400),
    ],
)
def test_it_reaches_its_mark_over_two_seeds(method, dataset, envs, steps, mark, monkeypatch):
    monkeypatch.chdir(ROOT)
    options = {"dataset": dataset, "batch_size": envs, "train_steps_per_task": steps}
    settings = [IncrementalRLSetting(nb_tasks=1, seed=seed, **options) for seed in range(2)]
    returns = [setting.apply(choose_method(method).build({})).objective for setting in settings]
    print(method, [round(each, 1) for each in returns])
    assert fmean(returns) >= mark
