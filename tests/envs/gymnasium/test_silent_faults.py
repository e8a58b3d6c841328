"""Environments that would score wrongly with no word said: each is mended, refused or noted."""

import random
from functools import partial
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

from sequoia import UsageError
from sequoia.envs.common_spaces import common_space
from sequoia.envs.gymnasium.actions import flat_space
from sequoia.methods import PPO, RandomMethod
from tests.envs.gymnasium.running import brief, notes_of, run_quietly
from tests.envs.gymnasium.toys import Guess, Priced, Toy, toy

MODULE = SimpleNamespace(price=1.0)


class Reading(Toy):
    def __init__(self, config):
        self.config = config

    def pay(self, action):
        return self.config["price"]


def pricing(price):
    return lambda env: env.unwrapped.config.update(price=price)


def in_a_factorys_dict():
    config = {"price": 1.0}
    return lambda: Reading(config), [{}, pricing(2.0)]


def behind_a_property():
    price = property(lambda self: self.all["price"], lambda self, to: self.all.update(price=to))
    return toy(all={"price": 1.0}, price=price, pay=lambda s, _: s.price), [{}, {"price": 2.0}]


def in_a_constructors_defaults():
    defaults = {"price": 1.0}

    def make(config=None):
        defaults.update(config or {})
        return Reading(defaults)

    return [partial(make, {"price": price}) for price in (1.0, 1.0, 3.0)], None


def in_a_module():
    tasks = [lambda _, price=price: setattr(MODULE, "price", price) for price in (1.0, 2.0)]
    return toy(pay=lambda self, _: MODULE.price), tasks


@pytest.mark.parametrize(
    "case", [in_a_factorys_dict, behind_a_property, in_a_constructors_defaults, in_a_module]
)
def test_tasks_that_write_to_what_copies_share_are_refused(case):
    with pytest.raises(UsageError, match=r"Task \d changes .* in another copy"):
        brief(*case())


def test_a_dict_for_each_copy_gives_each_task_its_score():
    results = run_quietly(brief(lambda: Reading({"price": 1.0}), [{}, pricing(2.0)]))
    assert results.objective_matrix[-1] == [3, 6]


def test_copies_may_share_a_cache_and_a_count():
    class Cached(Toy):
        prices, made = {}, 0

        def __init__(self, level=1):
            self._level = level
            self.prices.setdefault(level, 2.0 * level)
            Cached.made += 1

        def pay(self, action):
            return self.prices[self._level] * (self.made > 0)

    assert run_quietly(brief(Cached, [{}, {"level": 2}])).objective_matrix[-1] == [6, 12]


class Needy(Priced):
    def __init__(self, source, price=1.0):
        super().__init__(price)


@pytest.mark.parametrize(
    "factory",
    [lambda: Priced(), lambda: gymnasium.wrappers.TimeLimit(Priced(), 9), lambda: Needy("file")],
)
def test_an_argument_that_a_factory_keeps_to_itself_is_noted(factory):
    (note,) = notes_of(factory, [{}, {"price": 2.0}])
    assert "Let the factory <lambda> take it as an argument" in note


def test_unless_the_attribute_does_all_that_the_argument_would():
    class Plain(Toy):
        def __init__(self, price):
            self.price = price

        def pay(self, action):
            return self.price

    results = run_quietly(brief(lambda: Plain(1.0), [{}, {"price": 2.0}]))
    assert results.objective_matrix[-1] == [3, 6]


def observing(key, space):
    """Only action 0 is legal, and any other costs 1."""
    env = toy(action_space=Discrete(4), pay=lambda self, action: -float(action != 0))()
    shown = {key: np.array([1, 0, 0, 0], space.dtype)}
    return gymnasium.wrappers.TransformObservation(env, lambda _: shown, Dict({key: space}))


@pytest.mark.parametrize(
    "part", [("action_mask", MultiDiscrete([2] * 4)), ("action_masks", MultiBinary(4))]
)
def test_an_observed_mask_of_flags_is_obeyed(part):
    setting = brief(partial(observing, *part), test_episodes_per_task=8)
    assert run_quietly(setting, RandomMethod()).objective == 0


@pytest.mark.parametrize(
    ("dataset", "source"),
    [
        (toy(action_mask=np.ones(2)), "has action_mask,"),
        (toy(action_mask=property(lambda self: [1, 0])), "has action_mask,"),
        (partial(observing, "action_mask", Box(-np.inf, np.inf, (4,))), "in its observation"),
        (partial(observing, "ActionMask", MultiBinary(4)), "in its observation"),
    ],
)
def test_any_other_mask_is_named(dataset, source):
    (note,) = notes_of(dataset)
    assert source in note


def test_a_switch_for_masks_is_no_mask():
    assert notes_of(toy(use_action_mask=False)) == []


def late(draw, length=20, **members):
    """Pays a draw at its last step alone."""
    return toy(length=length, pay=lambda s, _: draw(s) if s.steps == length else 0.0, **members)


def test_the_seed_reaches_a_generator_of_torchs():
    def init(self):
        self.own = torch.Generator().manual_seed(3)

    dataset = late(lambda self: torch.rand((), generator=self.own).item(), __init__=init)
    first, again, other = (
        run_quietly(brief(dataset, test_episodes_per_task=4, seed=seed)).test_returns[-1][0]
        for seed in (0, 0, 1)
    )
    assert first == again
    assert len({*first, *other}) == 8


def seeds_anew(self, *, seed=None, options=None):
    self.own, self.steps = np.random.default_rng(seed), 0
    return np.float32([0]), {}


def hides_a_generator(self):
    own = np.random.default_rng(0)
    self.noise = lambda: own.random()


@pytest.mark.parametrize(
    ("dataset", "finding"),
    [
        (late(lambda self: self.own.random(), 500, reset=seeds_anew), "not follow its seed"),
        (late(lambda self: random.random()), "not follow its seed"),
        (late(lambda self: self.noise(), __init__=hides_a_generator), "the same episode"),
    ],
)
def test_a_late_draw_that_no_seed_reaches_is_noted(dataset, finding):
    (note,) = notes_of(dataset)
    assert finding in note


def test_whole_numbers_with_no_bound_have_none_beside_other_parts():
    count = Box(0, np.inf, (1,), np.int64)
    for space in (count, common_space(count, Box(-2, 5, (1,), np.int64), pads=True)):
        flat = flat_space(Dict(n=space))
        assert (flat.low[0], flat.high[0]) == (space.low[0] - 0.5, np.inf)
    dataset = partial(Guess, Dict(n=count), lambda action: action["n"][0])
    assert brief(dataset).apply(PPO(horizon=2, epochs=1, minibatches=1)).initial_scores[0] <= 2
