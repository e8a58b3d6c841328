"""Only a preset that no Method or strategy goes by counts as misspelt."""

import warnings

import pytest

from sequoia.methods import APPO, MAPO, PPO, SAC, RandomMethod
from sequoia.methods.registry import METHODS
from sequoia.methods.strategies.strategy import STRATEGIES
from sequoia.settings import Benchmark, IncrementalRLSetting
from sequoia.settings.plan import plan_run
from sequoia.settings.rl.benchmarking import BUILT_IN_NAMES


def plan(method, *names):
    fields = {"name": "mine", "dataset": "Pendulum-v1", "tasks": [{}], "train_steps_per_task": 640}
    benchmark = Benchmark(**fields, presets={name: {} for name in names})
    plan_run(IncrementalRLSetting(benchmark=benchmark), method)


@pytest.mark.parametrize(
    ("kind", "name"), [(RandomMethod, "redo"), (MAPO, "mbpo"), (APPO, "ppo"), (SAC, "sac+l2")]
)
def test_anothers_presets_draw_no_warning(kind, name):
    with warnings.catch_warnings(action="error"):
        plan(kind(), name)


def test_a_misspelling_is_found_among_them():
    with pytest.warns(UserWarning, match="presets for 'pop', and none apply to ppo"):
        plan(PPO(), "appo", "pop")


def test_every_built_in_name_is_known_before_its_class_is_loaded():
    classes = {name: each.find(name) for each in (METHODS, STRATEGIES) for name in each.names()}
    built_in = {name for name, each in classes.items() if each.__module__.startswith("sequoia.")}
    assert built_in == set(BUILT_IN_NAMES)
