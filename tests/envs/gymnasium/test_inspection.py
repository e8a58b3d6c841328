"""What would quietly spoil a score is mended, or else found before training."""

import itertools
import random
from functools import cached_property, partial
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.envs.classic_control import CartPoleEnv

from sequoia import UsageError
from sequoia.envs.gymnasium import inspection
from sequoia.envs.gymnasium.env import GymnasiumFamily
from sequoia.methods import RandomMethod
from sequoia.settings import ContinualRLSetting, DiscreteTaskAgnosticRLSetting
from tests.envs.gymnasium.running import brief, notes_of, run_quietly
from tests.envs.gymnasium.toys import Configured, Toy, toy
from tests.helpers import Scripted

HIDDEN = {"setting": DiscreteTaskAgnosticRLSetting}


def lottery(make_source, draw):
    """Its one step pays `draw(source)`, for a source that its constructor makes."""

    def init(self):
        self.source = make_source()

    return toy(__init__=init, pay=lambda self, action: float(draw(self.source)), length=1)


def forgets_its_seed(self, *, seed=None, options=None):
    self.steps = 0
    return np.float32([0]), {}


@pytest.mark.parametrize(
    "dataset",
    [
        lottery(partial(np.random.default_rng, 3), lambda rng: rng.random()),
        lottery(np.random.RandomState, lambda rng: rng.rand()),
        lottery(lambda: SimpleNamespace(dice=[random.Random(3)]), lambda s: s.dice[0].random()),
        lottery(partial(gymnasium.spaces.Box, 0, 1, seed=3), lambda space: space.sample()[0]),
        [lottery(partial(random.Random, 3), lambda rng: rng.random())],
        lottery(lambda: None, lambda _: torch.rand(())),
        toy(rng=np.random.default_rng(3), pay=lambda self, action: self.rng.random()),
        toy(reset=forgets_its_seed, pay=lambda self, action: self.np_random.random()),
    ],
)
def test_the_seed_reaches_any_generator_of_the_environments(dataset):
    first, second = run_quietly(brief(dataset, test_episodes_per_task=4)).test_returns
    assert first == second
    assert len(set(first[0])) == 4


def test_a_level_that_is_drawn_at_the_first_reset_stays_the_one_that_its_seed_gives():
    def init(self):
        self.rng, self.level = np.random.default_rng(3), None

    def begin(self):
        self.level = self.level or int(self.rng.integers(1, 1000))

    dataset = toy(__init__=init, begin=begin, length=1)
    dataset.pay = lambda self, action: self.level + self.rng.random()
    (returns,) = run_quietly(brief(dataset, test_episodes_per_task=4)).test_returns[0]
    assert {int(each) for each in returns} == {np.random.default_rng(3).integers(1, 1000)}
    assert len(set(returns)) == 4


SHARED = SimpleNamespace(rng=np.random.default_rng(0))


def drawing(begin):
    return toy(begin=begin, pay=lambda self, action: self.prize)


def fixed_seed(self):
    self.rng = np.random.default_rng(42)
    self.prize = self.rng.random()


def fixed_global_seed(self):
    random.seed(42)
    self.prize = random.random()


@pytest.mark.parametrize(
    ("dataset", "finding"),
    [
        (lottery(lambda: None, lambda _: np.random.default_rng().random()), "not follow its seed"),
        (lottery(lambda: None, lambda _: SHARED.rng.random()), "not follow its seed"),
        (lottery(lambda: SHARED, lambda shared: shared.rng.random()), "not follow its seed"),
        (lottery(lambda: random.Random(3).random, lambda draw: draw()), "later episodes differ"),
        (lottery(lambda: itertools.cycle([1, 2]), next), "later episodes differ"),
        (drawing(fixed_seed), "its reset fixes a seed"),
        (drawing(fixed_global_seed), "its reset fixes a seed"),
    ],
)
def test_a_seed_that_cannot_be_made_to_work_is_reported(dataset, finding):
    (note,) = notes_of(dataset)
    assert finding in note


def test_a_finding_is_a_warning_before_training_and_a_note_in_the_results():
    with pytest.warns(UserWarning, match="no effect") as told:
        results = brief(toy(colour=1), [{"colour": 2}]).apply(Scripted(lambda *_: told[0]))
    assert results.notes == [str(told[0].message)]


def derives(self):
    self.mass = 1
    self.weight = 10 * self.mass


def draws_a_goal(self):
    self.goal = self.np_random.integers(5)


def windy(self, action):
    if self.has_wind and self.steps:
        return self.wind
    return 0


@pytest.mark.parametrize(
    ("dataset", "task", "finding"),
    [
        (toy(__init__=derives, pay=lambda self, _: self.weight), {"mass": 2}, "not use mass"),
        (toy(goal=0, begin=draws_a_goal, pay=lambda self, _: self.goal), {"goal": 9}, "sets that"),
        (toy(has_wind=False, wind=1, pay=windy), {"wind": 2}, "not use wind"),
        (toy(gain=1, colour=1, pay=lambda s, _: s.gain), {"gain": 2, "colour": 2}, "use colour"),
        (toy(__init__=lambda self, size=1: None), {"size": 2}, "the same environment"),
        (Toy, lambda env: setattr(env.unwrapped, "lenght", 5), "function of task 1"),
        (Configured, {"config": {"bonsu": 1}}, "config.bonsu has no effect"),
        (lambda: gymnasium.make("FrozenLake-v1"), {"desc": ["SG"]}, "works out P"),
        ("gymnasium:Acrobot-v1", {"LINK_LENGTH_2": 2}, "not use LINK_LENGTH_2"),
    ],
)
def test_a_task_with_no_effect_is_reported(dataset, task, finding):
    (note,) = notes_of(dataset, [{}, task])
    assert finding in note


def test_an_attribute_that_is_cached_at_its_first_use_is_reported():
    class Cached(Toy):
        mass = bonus = 1

        @cached_property
        def weight(self):
            return 10 * self.mass

        def pay(self, action):
            return self.weight + self.bonus

    (note,) = notes_of(Cached, [{}, {"mass": 2, "bonus": 2}])
    assert note.startswith("A change of mass has no effect on Cached once it has run")
    assert run_quietly(brief([Cached] * 2, [{}, {"mass": 2}])).initial_scores == [33, 63]


def test_an_argument_that_is_swallowed_is_reported():
    def init(self, **settings):
        self.gain = settings.get("gain", 1)

    dataset = toy(__init__=init, pay=lambda self, action: self.gain)
    assert notes_of(dataset, [{"gain": 1}, {"gain": 3}], dataset_kwargs={"gain": 2}) == []
    (note,) = notes_of(dataset, dataset_kwargs={"gian": 2})
    assert note.startswith("gian has no effect")


def prize_of(env):
    return env.prize


class Referee:
    def __init__(self, env):
        self.env = env

    def __call__(self):
        return self.env.prize


def far_goal(prize, **members):
    """Its prize comes too late for any trial to see."""
    return toy(prize=1, length=15, pay=lambda self, _: self.steps == 15 and prize(self), **members)


def turns_wind_on(self):
    self.has_wind = True


@pytest.mark.parametrize(
    ("dataset", "tasks"),
    [
        (far_goal(lambda env: env.prize), [{"prize": 1}, {"prize": 2}]),
        (far_goal(prize_of), [lambda env: None, lambda env: setattr(env, "prize", 2)]),
        (far_goal(lambda env: getattr(env, "prize")), [{"prize": 2}]),  # noqa: B009
        (
            far_goal(lambda env: env.judge(), begin=lambda s: setattr(s, "judge", Referee(s))),
            [{"prize": 2}],
        ),
        (
            far_goal(lambda e: windy(e, 0), has_wind=False, wind=1, begin=turns_wind_on),
            [{"wind": 2}],
        ),
        (toy(gain_0=1, pay=lambda self, _: vars(self).get(f"gain_{0}", 1)), [{"gain_0": 2}]),
        (toy(pay=lambda self, _: self.np_random.random() < 0.05), None),
        ("gymnasium:MountainCar-v0", [{}, {"goal_position": 0.3, "goal_velocity": 0.01}]),
        ("gymnasium:CartPole-v1", [{}, {"masscart": 2}]),
        ("FrozenLake-v1", [{"is_slippery": False}]),
        ("Blackjack-v1", [{"sab": False, "natural": True}]),
    ],
)
def test_an_ordinary_environment_draws_no_note(dataset, tasks):
    assert notes_of(dataset, tasks, max_episode_steps=None, **HIDDEN) == []


def test_the_inspection_changes_no_draw_of_the_run(monkeypatch):
    def pay(self, action):
        return action + random.random() + np.random.rand() + self.np_random.random()

    setting = brief(toy(pay=pay, colour=1), [{}, {"colour": 2}])
    with pytest.warns(UserWarning, match="no effect"):
        inspected = setting.apply(RandomMethod())
    monkeypatch.setattr(GymnasiumFamily, "inspect", lambda *_: [])
    plain = setting.apply(RandomMethod())
    assert inspected.test_returns == plain.test_returns
    assert inspected.training_curves == plain.training_curves


class Lander(Toy):
    """As LunarLander, it prepares its wind in a reset, and only if there is wind."""

    has_wind = False

    def begin(self):
        if self.has_wind:
            self.gust = 2.0

    def pay(self, action):
        return self.gust if self.has_wind else 1.0


def test_a_switch_that_breaks_an_episode_is_refused_only_where_it_is_hidden():
    tasks = [{}, {"has_wind": True}]
    with pytest.raises(UsageError, match=r"hidden switch to task 1.*no attribute 'gust'"):
        brief(Lander, tasks, **HIDDEN).apply(Scripted(lambda *_: pytest.fail("trained")))
    assert run_quietly(brief(Lander, tasks), RandomMethod()).objective_matrix[-1] == [3, 6]


def test_such_a_switch_of_an_argument_begins_a_new_environment():
    class Windy(Lander):
        def __init__(self, has_wind=False):
            self.has_wind = has_wind

    with pytest.warns(UserWarning, match="a switch truncates the episodes"):
        results = brief(Windy, [{}, {"has_wind": True}], **HIDDEN).apply(RandomMethod())
    assert [curve.mean_return for curve in results.training_curves] == [3, 6]


def test_a_drift_through_fractions_that_breaks_it_is_refused():
    counts = toy(coins=1, pay=lambda self, action: len(range(self.coins)))
    with pytest.raises(UsageError, match=r"Drift at or just after task 0.*TypeError"):
        notes_of(counts, [{}, {"coins": 3}], setting=ContinualRLSetting)


def test_a_fault_of_the_random_actions_is_no_reason_to_refuse():
    def pay(self, action):
        assert action == 0
        return self.gain

    assert notes_of(toy(gain=1, pay=pay), [{}, {"gain": 2}], **HIDDEN) == []


@pytest.mark.parametrize(
    ("dataset", "tasks", "options", "finding"),
    [
        ("CliffWalking-v1", None, {}, "was not over"),
        (CartPoleEnv, [{}], {}, "registers it with 500 steps"),
        (Toy, [{}, {"length": -1}], {}, "in task 1,"),
        (Toy, [{}, {"length": 5}], {"setting": ContinualRLSetting}, "in task 0,"),
    ],
)
def test_an_episode_with_no_end_is_reported(dataset, tasks, options, finding, monkeypatch):
    monkeypatch.setattr(inspection, "PATIENCE", 50)
    (note,) = notes_of(dataset, tasks, max_episode_steps=None, **options)
    assert finding in note
    assert note.endswith("Set max_episode_steps.")
