"""Arguments of an environment's constructor, from a Setting, a benchmark or a task."""

import json
import math
from dataclasses import replace
from functools import partial

import gymnasium
import numpy as np
import pytest

from sequoia import UsageError
from sequoia.cli.main import main
from sequoia.core.errors import NotApplicable
from sequoia.envs import make_batched_env
from sequoia.settings import (
    Benchmark,
    ContinualRLSetting,
    DiscreteTaskAgnosticRLSetting,
    IncrementalRLSetting,
    MultiTaskRLSetting,
)
from sequoia.settings.plan import plan_run
from tests.envs.gymnasium.running import always, brief, notes_of, run_quietly
from tests.envs.gymnasium.toys import Configured, Priced, Toy, toy
from tests.helpers import Scripted

LAKE = "tests.envs.gymnasium.toys:lake"
RIGHT = 2


def test_a_tasks_map_takes_effect():
    tasks = [{"desc": ["SH"]}, {"desc": ["SG"]}]
    setting = brief("FrozenLake-v1", tasks, dataset_kwargs={"is_slippery": False})
    assert run_quietly(setting, always(RIGHT)).initial_scores == [0, 1]


def test_maps_of_two_sizes_share_the_larger_space():
    setting = brief("FrozenLake-v1", "[{map_name: 4x4}, {map_name: 8x8, is_slippery: no}]")
    assert setting.family.observation_space == gymnasium.spaces.Discrete(64)
    assert setting.schedule.tasks[1] == {"map_name": "8x8", "is_slippery": False}


@pytest.mark.parametrize("kind", [DiscreteTaskAgnosticRLSetting, MultiTaskRLSetting])
def test_what_a_constructor_derives_follows_the_task_in_training_too(kind):
    def fit(view, env, _):
        for _ in env:
            env.send([0, 0])

    options = {"dataset_kwargs": {"count": 10}, "train_steps_per_task": 48, "setting": kind}
    results = run_quietly(brief(Priced, [{}, {"price": 2}], **options), Scripted(fit))
    assert results.initial_scores == [30, 60]
    assert [set(curve.mean_returns) for curve in results.training_curves] == [{30}, {60}]


def test_so_does_a_layout_that_no_two_copies_share():
    def init(self, size=1):
        self.size, self.cells = size, np.random.default_rng().random(size)

    dataset = toy(__init__=init, pay=lambda self, action: len(self.cells))
    assert run_quietly(brief(dataset, [{"size": 4}])).objective == 12


def test_a_value_in_a_closure_follows_the_task():
    def init(self, price=1.0):
        self.price, self.pay = price, lambda action: price

    assert run_quietly(brief(toy(__init__=init), [{}, {"price": 4}])).initial_scores == [3, 12]


def test_an_argument_that_is_only_kept_still_changes_the_episode_under_way():
    def init(self, price=1.0):
        self.price, self.name = price, f"costs {price}"

    paid = []

    def fit(view, env, _):
        paid.extend((each := env.send([0, 0]), each.y[0], each.truncated[0])[1:] for _ in env)

    def dataset(price=1.0):
        env = toy(__init__=init, pay=lambda self, action: self.price)(price)
        # It keeps the time, which differs between any two copies.
        return gymnasium.wrappers.RecordEpisodeStatistics(env)

    brief(dataset, [{}, {"price": 5}], setting=DiscreteTaskAgnosticRLSetting).apply(Scripted(fit))
    assert paid == [(1, False)] * 4 + [(5, False)] * 4


def test_nested_settings_are_typed_and_laid_over_each_other():
    setting = brief(
        Configured,
        "[{}, {config: {reward: {doubled: true}}}, {config: {bonus: 1e1}}]",
        dataset_kwargs="{config: {reward: {base: 2, doubled: false}}}",
    )
    assert run_quietly(setting).initial_scores == [6, 12, 36]
    assert replace(setting) == setting


def test_text_takes_the_type_of_a_default_or_an_annotation():
    def make(name: str, size: int, rate=0.5, shape=(1, 1), layout="a", extra=None, **others):
        return Toy()

    given = (
        "{name: 007, size: 1e3, rate: 1, shape: [2, 3], layout: null, extra: [.5, no], x: {1: y}}"
    )
    kwargs = brief(make, dataset_kwargs=given).dataset_kwargs
    expected = {"name": "007", "size": 1000, "rate": 1.0, "shape": (2, 3), "layout": None}
    assert repr(kwargs) == repr(expected | {"extra": [0.5, False], "x": {1: "y"}})


def test_a_factory_by_name_may_get_a_required_argument_from_its_tasks():
    setting = brief(LAKE, "[{size: 3}, {size: 5}]", num_workers=1)
    results = run_quietly(setting, always(RIGHT))
    assert (results.objective, results.env_steps["test"]) == (1, 3 * (2 + 4))


def test_make_batched_env_takes_a_factory_by_name():
    with make_batched_env("tests.envs.gymnasium.toys:Priced", 2, num_workers=0) as env:
        assert env.get_attr("total") == (1, 1)


def test_the_command_line_gives_arguments_and_a_folder_keeps_them(tmp_path, capsys):
    def run(count):
        words = "--setting incremental_rl --method random --train_steps_per_task 8 --batch_size 2"
        words += " --dataset tests.envs.gymnasium.toys:Priced --test_episodes_per_task 1"
        words += f" --num_workers 0 --backend eager --output {tmp_path}"
        return main([*words.split(), "--dataset_kwargs", f"{{count: {count}}}"])

    assert not run(7)
    assert json.loads((tmp_path / "results.json").read_text())["test_returns"][-1] == [[21]]
    assert run(8) == 2
    assert "dataset_kwargs.count is 7 there and 8 here" in capsys.readouterr().err


def test_arguments_select_gymnasiums_own_classic_control():
    setting = brief("CartPole-v1", dataset_kwargs={"sutton_barto_reward": True}, nb_tasks=1)
    # It pays -1 for falling, and nothing else.
    assert run_quietly(setting, always(0)).objective == -1


def test_a_benchmarks_arguments_are_in_its_fingerprint_and_an_override_voids_its_constants():
    given = {"name": "priced-v1", "dataset": Priced, "tasks": [{}], "random_score": 0}
    plain, own = (
        Benchmark(**given, solved_score=9, dataset_kwargs=each) for each in ({}, "{count: 3}")
    )
    assert Benchmark(**given, solved_score=9).fingerprint == plain.fingerprint != own.fingerprint
    kept, changed = (
        plan_run(IncrementalRLSetting(benchmark=own, dataset_kwargs=each), Scripted())
        for each in ({"count": "3"}, {"price": 2})
    )
    assert (kept.benchmark.modified, kept.benchmark.solved_scores) == ([], [9])
    assert changed.benchmark.modified == ["dataset_kwargs"]
    assert changed.benchmark.solved_scores is None
    assert changed.config["setting"]["dataset_kwargs"] == {"count": 3, "price": 2}


def test_a_name_that_the_constructor_converts_stays_an_attribute_unless_it_is_an_argument():
    def init(self, angle=0.0):
        self.angle = math.radians(angle)

    tilted = toy(__init__=init, pay=lambda self, action: self.angle, length=1)
    with pytest.warns(UserWarning, match="turns 180 into 3.14159"):
        assert brief(tilted, [{"angle": 180}]).apply(Scripted()).objective == 180
    setting = brief(tilted, [{"angle": 180}], dataset_kwargs={"angle": 0})
    assert run_quietly(setting).objective == math.pi


def test_arguments_cannot_drift():
    with pytest.raises(NotApplicable, match="Only the constructor of Priced takes count"):
        brief(Priced, [{}, {"count": 2}], setting=ContinualRLSetting)
    (note,) = notes_of(Priced, [{}, {"price": 2}], setting=ContinualRLSetting)
    assert "the constructor works out total from it" in note


@pytest.mark.parametrize(
    ("dataset", "tasks", "kwargs", "message"),
    [
        ("FrozenLake-v1", None, "{is_slipery: no}", "Did you mean 'is_slippery'"),
        ("FrozenLake-v1", "[{is_slipery: no}]", None, "Did you mean 'is_slippery'"),
        ("FrozenLake-v1", None, "{is_slippery: maybe}", "must be true or false"),
        ("FrozenLake-v1", "[{map_name: 9x9}]", None, "with map_name='9x9' raised KeyError"),
        ("FrozenLake-v1", None, "is_slippery=False", "must map names to values"),
        ("FrozenLake-v1", None, "{max_episode_steps: 5}", "an option of its own"),
        ("Grid-v1", None, "{goal: 1}", "takes no dataset_kwargs"),
        (Toy, None, "{goal: 1}", "takes no arguments"),
        (Configured, None, "config:\n  bonus: 4,800", "no separators"),
        (LAKE, None, None, "called with no size"),
        (LAKE, "[{size: 3}, {}]", None, "missing a required argument: 'size'"),
        ("tests.envs.gymnasium.toys:laek", None, None, "Did you mean 'lake'"),
        ("tests.envs.gymnasium.toys:np", None, None, "must be a function or class"),
        ("toys.py:lake", None, None, "reads package.module:name"),
        (partial(toy(__init__=lambda self, **any: None)), "[{lenght: 2}]", None, "mean 'length'"),
    ],
)
def test_a_mistake_is_named_at_once(dataset, tasks, kwargs, message):
    with pytest.raises(UsageError, match=message):
        brief(dataset, tasks, dataset_kwargs=kwargs)
