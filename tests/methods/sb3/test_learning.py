"""Each agent learns. A random policy scores 22 on CartPole, and about -1,200 on Pendulum."""

import pytest

from sequoia.experiments.config_files import choose_method
from sequoia.settings import IncrementalRLSetting
from tests.helpers import ROOT


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "dataset", "envs", "steps", "mark"),
    [
        ("sb3_ppo", "CartPole-v1", 64, 32_768, 200),
        ("sb3_a2c", "CartPole-v1", 8, 60_000, 200),
        ("methods/sb3_dqn_cartpole.yaml", "CartPole-v1", 8, 40_000, 200),
        ("methods/sb3_sac_pendulum.yaml", "Pendulum-v1", 1, 4_000, -400),
        ("methods/sb3_td3_pendulum.yaml", "Pendulum-v1", 1, 5_000, -400),
    ],
)
def test_it_reaches_its_mark(method, dataset, envs, steps, mark, monkeypatch):
    monkeypatch.chdir(ROOT)
    setting = IncrementalRLSetting(
        dataset=dataset, nb_tasks=1, batch_size=envs, train_steps_per_task=steps
    )
    score = setting.apply(choose_method(method).build({})).objective
    print(method, round(score, 1))
    assert score >= mark
