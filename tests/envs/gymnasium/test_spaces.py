"""Actions in parts, masks, and tasks whose spaces differ."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from sequoia import UsageError
from sequoia.envs.common_spaces import common_space
from sequoia.envs.gymnasium.actions import ActionMap, flat_space
from sequoia.methods import PPO, RandomMethod
from sequoia.settings import DiscreteTaskAgnosticRLSetting, TaskIncrementalRLSetting
from tests.envs.gymnasium.running import always, brief, notes_of, run_quietly
from tests.envs.gymnasium.toys import Guess, toy

CAR = Dict(gas=Box(0, 10), gear=Discrete(3, start=1))


@pytest.mark.parametrize(
    ("space", "flat", "sent", "taken"),
    [
        (MultiBinary([2, 2]), MultiDiscrete([2] * 4), [1, 0, 0, 1], "array([[1, 0], [0, 1]]"),
        (
            Tuple([Discrete(2, start=5), MultiDiscrete([3, 4])]),
            MultiDiscrete([2, 3, 4], start=[5, 0, 0]),
            [6, 2, 3],
            "(np.int64(6), array([2, 3]))",
        ),
        (
            CAR,
            Box(np.float32([0, -1, -1, -1]), np.float32([10, 1, 1, 1])),
            [7.5, 0.1, 0.3, -1],
            "{'gas': array([7.5], dtype=float32), 'gear': np.int64(2)}",
        ),
        (
            Tuple([Box(0, 3, (1,), np.int64), Dict(on=MultiBinary(1))]),
            Box(np.float32([-0.5, -1, -1]), np.float32([3.5, 1, 1])),
            [3.5, 0, 1],
            "(array([3]), {'on': array([1], dtype=int8)})",
        ),
    ],
)
def test_actions_in_parts_are_one_array_to_a_method(space, flat, sent, taken):
    assert flat_space(space) == flat
    action = ActionMap(space, space).to_env(np.array(sent))
    assert action in space
    assert " ".join(repr(action).split()).startswith(taken)


@pytest.mark.parametrize(
    ("space", "score"),
    [
        (MultiBinary(3), lambda action: action.tolist() == [1, 0, 1]),
        (Tuple([Discrete(3), Box(-1, 1)]), lambda action: action[0] == 2 and action[1][0] > 0.2),
    ],
)
def test_ppo_learns_actions_in_parts(space, score):
    setting = brief(partial(Guess, space, score), train_steps_per_task=1024, batch_size=16)
    results = run_quietly(setting, PPO(horizon=4, lr=0.01))
    assert results.training_curves[0].mean_returns[-1] > 0.8
    assert results.objective == 1


def random_scores(dataset, **options):
    setting = brief(dataset, test_episodes_per_task=24, **options)
    return [set(task) for task in setting.apply(RandomMethod()).test_returns[0]]


def test_a_mask_by_parts_is_obeyed_beside_a_box_too():
    pair = Tuple([Discrete(2), Discrete(3)])
    masked = partial(Guess, pair, lambda a: 10 * a[0] + a[1], ([0, 1], [1, 0, 1]))
    assert random_scores(masked) == [{10, 12}]
    assert random_scores(partial(Guess, CAR, lambda a: a["gear"], {"gear": [1, 0, 1]})) == [{1, 3}]


def test_a_task_with_fewer_actions_masks_the_rest_and_the_run_says_that_this_shows_the_task():
    fewer = partial(Guess, Discrete(2, start=1), int)
    more = partial(Guess, Discrete(4), int, [1, 0, 1, 1])
    with pytest.warns(UserWarning, match=r"act in Discrete\(4\).*mask shows the task"):
        assert random_scores([fewer, more]) == [{1, 2}, {0, 2, 3}]
    with pytest.warns(UserWarning, match=r"taken as the first\.$"):
        results = brief([fewer, more], setting=TaskIncrementalRLSetting).apply(always(3))
    assert results.initial_scores == [1, 3]


def test_each_task_clips_actions_to_its_own_bounds_and_length():
    dataset = [partial(Guess, Box(-size, size, (size,)), sum) for size in (1, 2)]
    with pytest.warns(UserWarning, match="clips"):
        assert brief(dataset).apply(always([1.5, 2.0])).initial_scores == [1, 3.5]


@pytest.mark.parametrize(
    ("first", "second", "both"),
    [
        (Box(-1, 3), Box(-2, 2), Box(-2, 3)),
        (Box(0, 1), Box(0, 1, dtype=np.float64), Box(0, 1, dtype=np.float64)),
        (MultiDiscrete([2, 5]), MultiDiscrete([3, 4]), MultiDiscrete([3, 5])),
        (Dict(a=Discrete(2)), Dict(a=Discrete(2, start=4)), Dict(a=Discrete(6))),
        (Box(0, 1), Box(0, 1, (2,)), None),
        (Box(0, 1), Box(0, 255, (1,), np.uint8), None),
        (Dict(a=Discrete(2)), Dict(b=Discrete(2)), None),
        (Discrete(2), MultiBinary(1), None),
    ],
)
def test_observations_may_differ_in_bounds_alone(first, second, both):
    assert common_space(first, second, pads=False) == both
    assert common_space(second, first, pads=False) == both


def doors(**members):
    """Pays 1 for the one open door, which changes at every step."""

    def pay(self, action):
        assert action == (self.steps - 1 + self.shift) % 3
        return 1.0

    return toy(action_space=Discrete(3), shift=0, pay=pay, **members)


def open_door(self):
    assert self.steps < self.length
    return [door == (self.steps + self.shift) % 3 for door in range(3)]


def in_the_observation():
    space = Dict(action_mask=MultiBinary(3))
    env = doors(length=4)()
    shown = lambda _: {"action_mask": np.int8(np.arange(3) == env.steps % 3)}  # noqa: E731
    return gymnasium.wrappers.TransformObservation(env, shown, space)


@pytest.mark.parametrize("dataset", [doors(action_masks=property(open_door)), in_the_observation])
def test_a_mask_is_taken_from_a_property_or_the_observation(dataset):
    assert run_quietly(brief(dataset), RandomMethod()).objective >= 3


def test_ppo_obeys_a_masks_method_under_wrappers_and_across_a_hidden_switch():
    def make():
        return gymnasium.wrappers.RecordEpisodeStatistics(doors(action_masks=open_door)())

    setting = brief(make, [{}, {"shift": 1}], setting=DiscreteTaskAgnosticRLSetting)
    assert run_quietly(setting, PPO(horizon=4)).objective == 3


def test_a_mask_that_cannot_be_used_is_named():
    def with_other_actions():
        env = toy(action_masks=lambda self: [True, False])()
        return gymnasium.wrappers.TransformAction(env, lambda action: action % 2, Discrete(4))

    for dataset in (with_other_actions, toy(valid_action_mask=lambda self: [1, 1])):
        (note,) = notes_of(dataset)
        assert "no action mask is taken from it" in note


@pytest.mark.parametrize(
    ("mask", "message"), [([1], "a flag for each of the 2"), ([0, -np.inf], "1 for a legal action")]
)
def test_a_mask_of_indices_or_logits_is_refused(mask, message):
    with pytest.raises(UsageError, match=rf"action_masks\(\) must .*{message}"):
        brief(toy(action_masks=lambda self: mask)).apply(RandomMethod())
