"""The strategies keep what fine-tuning forgets, on seeds that no preset was tuned on."""

import functools
from statistics import fmean

import pytest

from sequoia.experiments.config_files import choose_method, choose_setting
from sequoia.results.statistics import mean_interval

pytestmark = pytest.mark.slow


@functools.cache
def scores(setting, method, benchmark="cartpole-sensors-v1", metric="final_performance"):
    settings = (
        choose_setting(setting).build({"benchmark": benchmark, "seed": s}) for s in range(5)
    )
    values = [each.apply(choose_method(method).build({})).metrics[metric] for each in settings]
    print(setting, benchmark, method, [round(value, 2) for value in values])
    return values


@pytest.mark.parametrize(
    ("setting", "method", "lead"),
    [
        ("incremental_rl", "ppo+clone", 0.5),
        ("incremental_rl", "ppo+ewc", 0.15),
        ("discrete_task_agnostic_rl", "ppo+clone", 0.3),
    ],
)
def test_a_strategy_ends_above_fine_tuning(setting, method, lead):
    assert fmean(scores(setting, method)) >= fmean(scores(setting, "ppo")) + lead


def test_packnet_keeps_every_task():
    assert fmean(scores("task_incremental_rl", "ppo+packnet")) >= 0.85


def test_l2_init_stays_more_plastic_than_fine_tuning():
    plain, kept = (
        mean_interval(scores("incremental_rl", name, "cartpole-offsets-v1", "learning_curve_area"))
        for name in ("ppo", "ppo+l2_init")
    )
    assert kept.low > plain.high
