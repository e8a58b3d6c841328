"""How deep a step is, what the host sends with it, and what Sequoia leaves alone."""

import gc
import subprocess
import sys
import traceback
from contextlib import closing

import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.vector import AsyncVectorEnv

from sequoia import UsageError
from sequoia.envs import MultiTaskEnvironment, SmoothTransitions
from sequoia.envs.gymnasium.factories import Constructor
from sequoia.envs.gymnasium.task_env import TaskEnvRecipe, TaskRecipe
from sequoia.envs.native.classic_control import CartPole
from sequoia.envs.tasks import TaskSchedule
from sequoia.settings import ContinualRLSetting, IncrementalRLSetting
from tests.envs.gymnasium.running import brief
from tests.envs.wrappers.probes import Counter, counters
from tests.helpers import Scripted, small

_CHANGED_CLASSES = """
import sys, gymnasium, gymnasium.wrappers.vector, gymnasium.envs.classic_control

def members():
    modules = [each for name, each in sys.modules.items() if name.split(".")[0] == "gymnasium"]
    kinds = {kind for each in modules for kind in vars(each).values() if isinstance(kind, type)}
    return {kind: dict(vars(kind)) for kind in kinds if kind.__module__.startswith("gymnasium")}

def changed():
    # Pickling an instance leaves `__slotnames__` on its class.
    return sorted(
        f"{kind.__name__}.{name}"
        for kind, old in BEFORE.items()
        for name in (old.keys() | vars(kind).keys()) - {"__slotnames__"}
        if old.get(name) is not vars(kind).get(name)
    )

BEFORE = members()
assert gymnasium.Env in BEFORE and len(BEFORE) > 50
import sequoia.settings
from sequoia import UsageError
from sequoia.envs import *
from tests.envs.wrappers import probes

probes.Counter.changed = staticmethod(changed)
for kind in probes.VECTORS:
    inner = probes.counters(kind, (2, 3))
    env = MultiTaskEnvironment(PixelObservationWrapper(inner), {0: {}, 1: {"gain": 2.0}})
    env = EnvDataset(TypedObjectsWrapper(SmoothTransitions(env, {0: {}, 4: {"bonus": 4.0}})))
    assert [env.send([0, 0]).y.tolist() for _ in range(2)] == [[1, 1], [5, 5]]
    # The copies answer for their own processes.
    print(changed(), *inner.call("changed"))
    env.close()
"""


def test_importing_sequoia_and_wrapping_a_vector_change_no_class_of_gymnasiums():
    printed = subprocess.check_output([sys.executable, "-c", _CHANGED_CLASSES], text=True)
    assert printed.splitlines() == ["[] [] []"] * 5


@pytest.mark.parametrize("kind", ["sync-SameStep", "batched"])
def test_two_vectors_in_one_process_keep_their_own_tasks(kind):
    inners = [counters(kind, (9, 9)) for _ in range(2)]
    envs = [
        SmoothTransitions(inner, {0: {"gain": gain}})
        for inner, gain in zip(inners, (2.0, 3.0), strict=True)
    ]
    assert [env.get_attr("gain") for env in envs] == [(2, 2), (3, 3)]


def test_copies_that_the_collector_hides_are_refused():
    inner = counters("batched")
    gc.freeze()
    with pytest.raises(UsageError, match="Wrap them first"):
        SmoothTransitions(inner, {0: {}})


def test_a_worker_that_starts_afresh_gets_its_tasks():
    with closing(AsyncVectorEnv([CartPoleEnv], context="spawn")) as inner:
        assert MultiTaskEnvironment(inner, {0: {"length": 0.1}}).get_attr("length") == (0.1,)


def frames_of_steps(monkeypatch, owner, make_setting):
    """Return the calls from `train_env.send` down to `owner.step`, for each step of a `fit`."""
    stacks, step = [], owner.step

    def noted(*arguments):
        stack = [frame.f_code for frame, _ in traceback.walk_stack(sys._getframe())]
        if fit.__code__ in stack:
            stacks.append([code.co_qualname for code in stack[: stack.index(fit.__code__)]][::-1])
        return step(*arguments)

    def fit(view, train_env, valid_env):
        for _ in train_env:
            train_env.send(train_env.action_space.sample())

    monkeypatch.setattr(owner, "step", noted)
    make_setting().apply(Scripted(fit))
    assert stacks
    return stacks


@pytest.mark.parametrize(
    ("setting", "dataset"),
    [
        (ContinualRLSetting, "gymnasium:CartPole-v1"),
        (IncrementalRLSetting, ["gymnasium:CartPole-v1"] * 2),
    ],
)
def test_a_gymnasium_step_is_at_most_eleven_frames_deep(monkeypatch, setting, dataset):
    options = {"dataset": dataset, "num_workers": 0, "max_episode_steps": 5}
    stacks = frames_of_steps(monkeypatch, CartPoleEnv, lambda: small(setting, **options))
    assert len(deepest := max(stacks, key=len)) <= 11, deepest


def test_a_native_step_passes_these_layers_alone(monkeypatch):
    stacks = frames_of_steps(monkeypatch, CartPole, lambda: small(max_episode_steps=5))
    # The last three serve lists of environments, and draws inside a step.
    layers = ["send", "send", "_advance", "_step_one", "advance"]
    assert all([name.split(".")[-1] for name in stack[:-1]] == layers for stack in stacks), stacks[
        0
    ]


def test_a_schedule_gives_the_stage_and_the_share_of_the_way_to_the_next():
    schedule = TaskSchedule(("a", "b"), (0, 4, 6, 10), 20)
    found = [schedule.at(step)[1:] for step in (0, 3, 4, 9, 10, 19)]
    assert found == [(0, 0), (0, 0.75), (1, 0), (2, 0.75), (3, 0), (3, 0)]


def test_a_row_has_no_clock_and_runs_the_task_that_it_is_sent():
    tasks = [TaskRecipe(Constructor(Counter, {"length": 9}), {"gain": gain}) for gain in (1.0, 5.0)]
    env = TaskEnvRecipe(tasks=tasks, task_change="smooth")()
    at = TaskSchedule((0, 1), (0, 4, 8, 12), 16).at
    assert env.reset(seed=0, task=at(1))[0][1] == 2
    # Backwards, and on the way from the last task to the first.
    gains = [env.step(0, at(step), at(0))[0][1] for step in (3, 0, 5, 15, 2)]
    assert gains == [4, 1, 4, 5, 3]


def test_no_attribute_of_the_copies_is_set_in_a_run(monkeypatch):
    monkeypatch.delattr("sequoia.envs.gymnasium.vector.BatchedVectorEnv.set_attr")
    results = brief(Counter, [{}, {"gain": 2.0}]).apply(Scripted())
    assert list(results.objective_matrix[-1]) == [1 + 2 + 3, 2 * (1 + 2 + 3)]
