"""`check_dynamics` names each planted fault, and a run refuses those that would falsify it."""

from dataclasses import dataclass
from typing import ClassVar

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from sequoia import UsageError
from sequoia.envs import Attribute, Dynamics, check_dynamics
from sequoia.envs.native import NATIVE_ENVS
from sequoia.envs.native.classic_control import CartPole
from sequoia.methods import RandomMethod
from tests.envs.native.toys import Maze
from tests.helpers import small

ELSEWHERE = torch.ones(1)


class Slide(Dynamics):
    max_episode_steps, state_size = 10, 1
    attributes: ClassVar = {"speed": Attribute(0.1, (0.05, 0.2))}

    def observation_space(self):
        return spaces.Box(-1, 1, (1,))

    def action_space(self):
        return spaces.Discrete(2)

    def initial_state(self, uniform, task):
        return uniform - 0.5

    def step(self, state, action, task):
        following = (state + (task["speed"] * (2 * action - 1))[:, None]).clamp(-1, 1)
        return following, following[:, 0], following[:, 0] > 0.9


def planted(**members):
    return type("Planted", (Slide,), members)


def after_step(edit):
    return planted(step=lambda self, *given: edit(self, *given, *Slide.step(self, *given)))


def branching(self, state, action, task):
    return Slide.step(self, state, action if state[:, 0] > 0 else 1 - action, task)


def counting(self, *given):
    self.calls = getattr(self, "calls", 0) + 1
    state, reward, terminated = Slide.step(self, *given)
    return state, reward + self.calls, terminated


REFUSED_BY_A_RUN = {
    r"step has a branch on a tensor(.|\n)*test_checking.py:\d+: return Slide": planted(
        step=branching
    ),
    r"reward of step must be a tensor of shape \[rows\], not float32 of shape \[rows, 1\]": (
        after_step(lambda _, s, a, t, state, reward, end: (state, state, end))
    ),
    "terminated of step must be bool": after_step(lambda _, s, a, t, f, r, end: (f, r, 1.0 * end)),
    "must return three tensors": after_step(lambda _, s, a, t, f, r, end: (f, r, end, end)),
    "state of initial_state must be int64": planted(state_dtype=torch.int64),
    r"observe must be float32 of shape \[rows, 1\]": planted(observe=lambda _, s, t: s.double()),
    "step changes its arguments": after_step(lambda _, s, a, t, *rest: [a.zero_(), rest][1]),
    "step mixes its rows": after_step(lambda _, s, a, t, f, r, end: (f, r - r.mean(), end)),
    "step returns something else when it is called again": planted(step=counting),
    "step raised KeyError: 'sped'": planted(step=lambda _, s, a, task: task["sped"]),
    "step raised TypeError": planted(nb_step_draws=1),
    "state_size must be a whole number": planted(state_size=None),
    "action_space must be a method": planted(action_space=spaces.Discrete(2)),
    "must be an Attribute": planted(attributes={"speed": 0.1}),
    "range cannot reach 0": planted(attributes={"speed": Attribute(0.1, (0, 1))}),
    "render must return uint8": planted(render=lambda *_: np.zeros((4, 4, 3))),
    "cannot be made: missing a required argument": planted(max_episode_steps=None),
}
NOTED_BY_A_RUN = {
    "An observation is outside its space: entry 0 is": planted(observe=lambda _, s, t: 9 * s),
    "The attribute mass has no effect": planted(
        attributes={**Slide.attributes, "mass": Attribute(1.0, (1, 2))},
        observe=lambda _, state, task: state + 0 * task["mass"][:, None],
    ),
    "step draws from a global generator": after_step(
        lambda _, s, a, t, f, r, end: (f, r + torch.rand_like(r), end)
    ),
    "action_mask allows no action": planted(action_mask=lambda _, s, t: (s > 0).expand(-1, 2)),
}
ONLY_CHECKED = {
    "step cannot be captured: it reads a tensor's value": after_step(
        lambda _, s, a, t, f, r, end: (f, r if s.isfinite().all() else -r, end)
    ),
    "observe cannot be captured: it indexes with a boolean mask": planted(
        observe=lambda _, state, task: state[state[:, 0] > -9]
    ),
    "is not finite": after_step(lambda _, s, a, t, f, r, end: (f, r.log(), end)),
    "observe cannot run on a GPU": planted(observe=lambda _, state, task: state * ELSEWHERE),
    "initial_state cannot run on a GPU": planted(
        initial_state=lambda _, uniform, task: torch.zeros(len(uniform), 1)
    ),
}
FAULTS = REFUSED_BY_A_RUN | NOTED_BY_A_RUN | ONLY_CHECKED


@pytest.mark.parametrize("sound", [Slide, Maze, "tests.envs.native.toys:COUNTER"])
def test_a_sound_one_passes(sound):
    assert " passed: shapes, capture" in check_dynamics(sound, steps=20)


@pytest.mark.parametrize("message", FAULTS)
def test_each_planted_fault_is_named(message):
    with pytest.raises(UsageError, match=message):
        check_dynamics(FAULTS[message], steps=20)


@pytest.mark.parametrize("message", REFUSED_BY_A_RUN)
def test_a_run_refuses_what_would_make_its_scores_wrong(message):
    with pytest.raises(UsageError, match=message):
        small(dataset=REFUSED_BY_A_RUN[message], max_episode_steps=None).apply(RandomMethod())


class Climb(Slide):
    """No row reaches the top in fewer than 26 steps."""

    max_episode_steps = 100

    def initial_state(self, uniform, task):
        return 0 * uniform

    def step(self, state, action, task):
        following = (state + 0.02 * action[:, None]).clamp(max=1)
        return following, task["speed"] * action, following[:, 0] > 0.5


@pytest.mark.parametrize(
    "slip",
    [
        lambda state, reward, end: (state, reward + end.sum(), end),
        lambda state, reward, end: (state, reward, end.any() | end),
        lambda state, reward, end: (state, reward + end.sum() + torch.rand_like(reward), end),
    ],
    ids=["sum", "any", "with global draws"],
)
def test_rows_that_mix_only_at_a_goal_are_found(slip):
    slipping = type("Slip", (Climb,), {"step": lambda *given: slip(*Climb.step(*given))})
    with pytest.raises(UsageError, match="step mixes its rows"):
        check_dynamics(slipping, steps=40)
    with pytest.raises(UsageError, match="step mixes its rows"):
        small(dataset=slipping, max_episode_steps=None).apply(RandomMethod())


def test_an_image_may_be_a_permuted_view():
    class Turned(Maze):
        def observation_space(self):
            return spaces.Box(0, 1, (2, 5, 5), np.uint8)

        def observe(self, state, task):
            return super().observe(state, task).repeat(1, 1, 1, 2).permute(0, 3, 1, 2)

    assert " passed" in check_dynamics(Turned, steps=5)


@pytest.mark.parametrize("message", list(NOTED_BY_A_RUN)[:3])
def test_a_run_notes_what_is_doubtful(message):
    with pytest.warns(UserWarning, match=message):
        results = small(dataset=NOTED_BY_A_RUN[message]).apply(RandomMethod())
    assert any(message in note for note in results.notes)


def test_several_faults_are_listed_at_once_and_a_rare_attribute_is_let_off():
    twice = planted(
        attributes={**Slide.attributes, "mass": Attribute(1.0)}, observe=lambda _, s, t: 9 * s
    )
    with pytest.raises(UsageError, match="has 2 problems"):
        check_dynamics(twice, steps=20)
    with pytest.raises(UsageError, match="has 1 problem"):
        check_dynamics(twice, steps=20, rare=["mass"])


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n != "Pendulum-v1")) for n in NATIVE_ENVS]
)
def test_ours_pass_and_agree_with_gymnasiums(name):
    steps = 40 if name == "Pendulum-v1" else 500
    reference = name if name in gymnasium.registry else None
    assert ("step for step on 3 tasks" in check_dynamics(name, reference, steps=steps)) == bool(
        reference
    )


@dataclass(frozen=True)
class WrongCartPole(CartPole):
    mistake: str = ""

    def initial_state(self, uniform, task):
        return super().initial_state(uniform, task) * (1 + (self.mistake == "start"))

    def step(self, state, action, task):
        if self.mistake == "length":
            task = {**task, "length": task["length"] ** 2 * 2}
        state, reward, terminated = super().step(state, action, task)
        return state, reward * ~terminated if self.mistake == "reward" else reward, terminated


@pytest.mark.parametrize(
    ("dynamics", "message"),
    [
        (WrongCartPole(500, "start"), "The spread of entry 0 of a first observation"),
        (WrongCartPole(500, "length"), "in the task .*, the observation is"),
        (WrongCartPole(500, "reward"), r"the reward is 0\., and the reference's is 1\."),
        (WrongCartPole(499), "the reference's limit is 500"),
        (Slide, "observation_space is Box"),
    ],
)
def test_a_difference_from_the_reference_is_named(dynamics, message):
    with pytest.raises(UsageError, match=message):
        check_dynamics(dynamics, "CartPole-v1", steps=60)


class Coin(gymnasium.Env):
    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 1.0, self.np_random.random() < 0.5, False, {}


def test_a_random_environment_is_compared_by_its_episodes():
    def coin(chance):
        return planted(
            attributes={},
            nb_step_draws=1,
            initial_state=lambda _, uniform, task: 0 * uniform,
            step=lambda _, s, a, t, uniform: (s, 1 + s[:, 0], uniform[:, 0] < chance),
        )

    assert "in the means of random episodes" in check_dynamics(coin(0.5), Coin, steps=5)
    with pytest.raises(UsageError, match="The mean return of a random policy's episodes is 3"):
        check_dynamics(coin(0.3), Coin(), steps=5)
