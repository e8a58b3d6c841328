"""A user's `Dynamics` as a dataset, alone and in a list."""

import runpy
import sys
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pytest
import torch
from gymnasium import spaces
from PIL import Image

from sequoia import UsageError
from sequoia.envs import Attribute, check_dynamics
from sequoia.envs.native.classic_control import CartPole
from sequoia.experiments import evaluate_run, make_gifs, run_in_folder
from sequoia.methods import APPO, DQN, PPO, SAC, BaseMethod, RandomMethod
from sequoia.settings import (
    ContinualRLSetting,
    DiscreteTaskAgnosticRLSetting,
    IncrementalRLSetting,
    MultiTaskRLSetting,
    TaskIncrementalRLSetting,
    TraditionalRLSetting,
)
from tests.envs.native.toys import Counter, Maze, WideMaze
from tests.experiments.breaks import assert_same_run, ppo, run_in_pieces
from tests.helpers import ROOT, Scripted, assert_same_state, on_gpu, small

pytestmark = [
    pytest.mark.usefixtures("no_plots"),
    pytest.mark.filterwarnings("ignore:The tasks differ in their actions"),
]
LISTING = [
    DiscreteTaskAgnosticRLSetting,
    IncrementalRLSetting,
    TaskIncrementalRLSetting,
    TraditionalRLSetting,
    MultiTaskRLSetting,
]


def watched(setting, action=2):
    """Return the Results of always taking `action`, and each training step as it was seen."""
    steps = []

    def act(seen):
        return torch.full((len(seen.x),), action)

    def fit(view, train_env, valid_env):
        steps.extend((seen, train_env.send(act(seen))) for seen in train_env)

    return setting.apply(Scripted(fit, act)), steps


def counters(kind, **options):
    listed = [Counter(5, mark=1), Counter(3, mark=2, choices=2), Counter(5, mark=1)]
    defaults = {"train_task_schedule": [{"pay": 1}, {"pay": 7}, {"pay": 3}], "batch_size": 2}
    defaults |= {"train_steps_per_task": 14, "max_episode_steps": None}
    return small(kind, dataset=listed, **defaults | options)


@pytest.mark.parametrize("kind", LISTING)
def test_each_task_of_a_list_has_its_environment_limit_and_attributes(kind):
    # The second lacks action 2, which it takes as 0.
    assert watched(counters(kind))[0].test_returns[-1] == [[10.0] * 2, [0.0] * 2, [30.0] * 2]
    assert watched(counters(kind), 1)[0].test_returns[-1] == [[5.0] * 2, [21.0] * 2, [15.0] * 2]


def test_a_hidden_switch_of_environment_truncates_an_episode_which_goes_unscored():
    results, steps = watched(counters(DiscreteTaskAgnosticRLSetting), 1)
    seen = [tuple(each.x[0].tolist()) for each, _ in steps]
    first, second = [(1, n % 5) for n in range(7)], [(2, n % 3) for n in range(7)]
    assert seen == first + second + first
    assert [n for n, (_, paid) in enumerate(steps) if paid.truncated[0]] == [4, 6, 9, 12, 13, 18]
    assert [n for n, (each, _) in enumerate(steps) if each.done[0]] == [5, 7, 10, 13, 14, 19]
    assert steps[6][1].final_x[0].tolist() == [1, 2]
    assert [each.action_mask[0, 2] for each, _ in steps] == [mark == 1 for mark, _ in seen]
    assert [curve.mean_return for curve in results.training_curves] == [5, 21, 15]
    assert "The mask shows the task" in results.notes[0]


def test_drawn_tasks_change_environment_only_between_episodes():
    _, steps = watched(counters(MultiTaskRLSetting, train_steps_per_task=100), 1)
    for seen, paid in steps:
        assert torch.equal(
            seen.x[:, 0], torch.tensor([1, 2, 1], dtype=torch.int32)[seen.task_labels]
        )
        assert torch.equal(paid.y, torch.tensor([1.0, 7, 3])[seen.task_labels])
        assert torch.equal(
            paid.truncated, seen.x[:, 1] == torch.tensor([4, 2, 4])[seen.task_labels]
        )
    assert {int(seen.task_labels[0]) for seen, _ in steps} == {0, 1, 2}


def test_images_gain_empty_channels():
    setting = small(dataset=[Maze, WideMaze], train_steps_per_task=4)
    (narrow, _), (wide, _) = watched(setting, 0)[1]
    assert narrow.x.sum((1, 2)).tolist() == [[1, 0, 0]] * 4
    assert wide.x.sum((1, 2)).tolist() == [[1, 1, 1]] * 4
    assert setting.family.observation_space == spaces.Box(0, 1, (5, 5, 3), np.uint8)


def test_each_task_takes_its_own_part_of_wider_actions():
    def acting_in(space):
        def step(self, state, action, task):
            return state, action.sum(1), state[:, 0] < 0

        return type("Acting", (Counter,), {"action_space": lambda _: space, "step": step})(1)

    for own, action, paid in (
        ([spaces.Box(-1, 1, (1,)), spaces.Box(0, 5, (2,))], [4.0, 3.0], [1, 7]),
        ([spaces.MultiDiscrete([2]), spaces.MultiDiscrete([4, 3])], [3, 2], [0, 5]),
    ):
        masks = []

        def act(seen, action=action, masks=masks):
            masks.append(seen.action_mask)
            return torch.tensor([action] * len(seen.x))

        results = small(dataset=[acting_in(each) for each in own]).apply(Scripted(act=act))
        assert results.test_returns[-1] == [[20.0 * each] * 2 for each in paid]
    assert {tuple(row) for row in masks[0].tolist()} == {(1, 1, 0, 0, 1, 0, 0), (1,) * 7}


@pytest.mark.parametrize("dataset", [Maze, [Maze, WideMaze]], ids=["one", "list"])
@pytest.mark.parametrize(
    "make",
    [
        ppo,
        lambda: DQN(learning_starts=8, hidden=[8]),
        pytest.param(lambda: SAC(learning_starts=8, hidden=[8]), marks=pytest.mark.slow),
        pytest.param(APPO, marks=pytest.mark.slow),
        pytest.param(BaseMethod, marks=pytest.mark.slow),
        RandomMethod,
    ],
)
def test_no_learner_takes_a_masked_action(dataset, make):
    results = small(dataset=dataset, nb_tasks=None, max_episode_steps=4).apply(make())
    assert results.training_curves[0].mean_return == 4
    assert results.test_returns[-1][0] == [4.0, 4.0]


@pytest.mark.parametrize(
    ("kind", "device", "backend"),
    [
        (DiscreteTaskAgnosticRLSetting, "cpu", "recorded"),
        pytest.param(MultiTaskRLSetting, "cpu", "recorded", marks=pytest.mark.slow),
        pytest.param(DiscreteTaskAgnosticRLSetting, "cpu", "compile", marks=pytest.mark.slow),
        on_gpu(DiscreteTaskAgnosticRLSetting, "cuda", "graph"),
    ],
)
def test_a_list_is_captured_and_resumes_exactly(kind, device, backend, tmp_path):
    setting = small(kind, dataset=[Maze, WideMaze], max_episode_steps=3, device=device)
    setting = replace(setting, train_steps_per_task=32, test_episodes_per_task=1)
    eager, unbroken = ppo(), ppo()
    replace(setting, backend="eager").apply(eager)
    expected = (setting := replace(setting, backend=backend)).apply(unbroken)
    results, resumed, crashes = run_in_pieces(setting, ppo, tmp_path, 44)
    assert crashes
    assert results.backend == backend
    assert_same_run(results, expected)
    assert_same_state(resumed.state_dict(), unbroken.state_dict())
    if backend == "recorded":
        assert_same_state(eager.state_dict(), unbroken.state_dict())


def test_what_is_a_view_of_the_state_outlasts_the_next_step():
    class Views(Counter):
        state_size = 2

        def step(self, state, action, task):
            return state + 1, state[:, 0], state[:, 0] < 0

        def observe(self, state, task):
            return state[:, :2]

    _, steps = watched(small(dataset=Views(), nb_tasks=1, train_steps_per_task=12))
    assert [(int(seen.x[0, 0]), float(paid.y[0])) for seen, paid in steps] == [
        (0, 0),
        (1, 1),
        (2, 2),
    ]


def test_options_are_converted_and_reach_those_in_a_list_that_have_them():
    class Own(Counter):
        def __init__(self, bonus):
            super().__init__()
            self.bonus = bonus

        def step(self, state, action, task):
            return state + 1, self.bonus + 0.0 * action, state[:, 0] < 0

    setting = small(dataset=[Own(1), Own(2), Counter], nb_tasks=3, dataset_kwargs={"mark": "9"})
    results, steps = watched(setting)
    assert setting.dataset_kwargs == {"mark": 9}
    assert {int(seen.x[0, 0]) for seen, _ in steps} == {9}
    assert [task[0] for task in results.test_returns[-1]] == [20, 40, 40]


def test_a_named_one_is_stored_retested_and_told_from_its_edit(tmp_path, monkeypatch):
    source = "from tests.envs.native.toys import Counter\nclass Mine(Counter):\n"
    source += (
        "    def observe(self, state, task):\n        return super().observe(state, task) + {}\n"
    )
    source += "MINE = Mine(mark={})\n"
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def setting(*numbers):
        (tmp_path / "my_dynamics.py").write_text(source.format(*numbers))
        monkeypatch.delitem(sys.modules, "my_dynamics", raising=False)
        return small(dataset="my_dynamics:MINE")

    results = run_in_folder(setting(0, 1), ppo(), tmp_path / "run")
    assert evaluate_run(tmp_path / "run").test_returns == results.test_returns[-1]
    with pytest.raises(UsageError, match="the code of its dataset or tasks differs, in Mine"):
        run_in_folder(setting(10, 1), ppo(), tmp_path / "run")
    with pytest.raises(UsageError, match="dataset"):
        run_in_folder(setting(0, 22), ppo(), tmp_path / "run")
    del sys.modules["my_dynamics"]


def test_gifs_show_a_frame_of_its_own_an_image_or_bars(tmp_path):
    class Red(Counter):
        def render(self, state, task):
            return np.full((3, 4, 3), (255, 0, 0), np.uint8)

    shown = {"own": (Red(), (255, 0, 0)), "image": (Maze, (86, 180, 233))}
    for name, (dataset, colour) in (shown | {"bars": (Counter(mark=50), (35, 105, 220))}).items():
        setting = small(dataset=dataset, nb_tasks=1, max_episode_steps=2)
        run_in_folder(setting, RandomMethod(), tmp_path / name)
        (path,) = make_gifs(tmp_path / name, setting=setting)
        pixels = np.array(Image.open(path).convert("RGB"), int)
        assert (abs(pixels - colour).max(2) < 12).sum() > 500


class Fixed(Counter):
    attributes: ClassVar = {"pay": Attribute(1.0)}


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (
            ContinualRLSetting,
            {"dataset": [Counter(), Counter(mark=2)]},
            "from one environment into",
        ),
        (
            ContinualRLSetting,
            {"dataset": Counter, "train_task_schedule": [{}, {"pay": 2}]},
            "cannot be interpolated",
        ),
        (None, {"dataset": [Counter, Maze]}, "must share their spaces"),
        (None, {"dataset": [Counter, "FrozenLake-v1"]}, "A list takes one kind"),
        (None, {"dataset": [Counter] * 3}, "lists 3 environments"),
        (None, {"dataset": [Counter(mark=n) for n in range(33)]}, "the most is 32"),
        (None, {"dataset": Fixed}, "no attribute of Fixed has a range"),
        (None, {"dataset": Counter, "dataset_kwargs": {"marc": 1}}, "mark"),
        (None, {"dataset": Counter, "train_task_schedule": [{"pay": 1.5}]}, "a whole number"),
        (None, {"dataset": lambda: Counter()}, "Give a Dynamics as the dataset itself"),
    ],
)
def test_mistakes_are_named(kind, options, message):
    with pytest.raises(UsageError, match=message):
        small(kind or IncrementalRLSetting, **options)


def test_one_with_nothing_to_sample_has_one_task():
    assert len(IncrementalRLSetting(dataset=Fixed).schedule.tasks) == 1
    assert len(IncrementalRLSetting(dataset=Counter).schedule.tasks) == 5


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["recorded", "compile"])
def test_the_example_passes_the_checker_and_learns_under_capture(backend):
    catch = runpy.run_path(str(ROOT / "examples" / "tensor_environment.py"))["Catch"](8)
    check_dynamics(catch)
    results = IncrementalRLSetting(
        dataset=catch, train_steps_per_task=40_000, device="cpu", backend=backend
    ).apply(PPO())
    # A random paddle catches a third of the balls.
    assert results.backend == backend
    assert results.objective > 0.9


class Restless(CartPole):
    def initial_state(self, uniform, task):
        return 0.1 * torch.rand_like(uniform) - 0.05


@pytest.mark.filterwarnings("ignore:.*global")
def test_first_states_from_the_global_generator_are_the_same_eagerly_and_recorded():
    def log(backend):
        setting = small(dataset=Restless(50), batch_size=2, backend=backend)
        lines = setting.apply(PPO(horizon=16, hidden=[8])).train_log
        return [line["value_loss"] for line in lines]

    assert log("eager") == log("recorded") != []
