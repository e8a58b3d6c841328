"""Every kind of observation and action, and masks."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces

from sequoia.core.errors import NotApplicable
from sequoia.core.nested import map_leaves
from sequoia.methods import check_method
from sequoia.methods.sb3 import SB3PPO
from sequoia.methods.sb3.spaces import ActionAdapter, ObservationAdapter
from sequoia.settings import IncrementalRLSetting
from tests.cues import ACTIONS, FEW_PAIRS, OBSERVATIONS, cue_setting, pictures
from tests.helpers import small
from tests.methods.sb3.agents import TINY
from tests.probes import Cue

CAMERA, FRAMES = pictures(36, 36, 1)
DEPTH, DEPTHS = pictures(1, 36, 38, dtype=np.float32, high=4)
SENSES = (
    spaces.Dict(camera=CAMERA, rest=spaces.Tuple([DEPTH, spaces.Discrete(2, start=7)])),
    [{"camera": FRAMES[cue], "rest": (DEPTHS[cue], 7 + cue)} for cue in (0, 1)],
)


def run_with_actions(name, space, answer, **options):
    dataset = partial(Cue, *OBSERVATIONS["discrete"], space, [answer] * 2)
    return small(dataset=dataset, nb_tasks=1).apply(TINY[name](**options))


@pytest.mark.parametrize(("observations", "actions"), FEW_PAIRS)
def test_ppo_learns_to_read_each_space(observations, actions):
    rate, steps = {"image": (3e-4, 384), "dict": (0.005, 768)}.get(observations, (0.005, 384))
    method = SB3PPO(n_steps=4, n_epochs=4, learning_rate=rate)
    results = cue_setting(observations, actions, steps).apply(method)
    assert results.objective == 1


def test_each_part_of_a_nested_observation_arrives_scaled_once():
    from stable_baselines3.common.preprocessing import preprocess_obs

    adapter = ObservationAdapter(SENSES[0], cnn=True)
    given = adapter(map_leaves(lambda part: torch.as_tensor(part)[None], SENSES[1][1]))
    seen = preprocess_obs(map_leaves(torch.as_tensor, given), adapter.space)
    assert (adapter.policy, given["image0"].dtype) == ("MultiInputPolicy", np.uint8)
    assert np.array_equal(seen["image0"][0, 0], FRAMES[1][..., 0] / 255)
    assert np.array_equal(seen["image1"][0], DEPTHS[1] / 4)
    assert seen["vector"].tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("shape", "cnn", "policy", "seen"),
    [
        ((40, 36, 3), True, "CnnPolicy", (3, 40, 36)),
        ((4, 84, 84), True, "CnnPolicy", (4, 84, 84)),
        ((40, 36, 3), False, "MlpPolicy", (4320,)),
        ((10, 10, 4), True, "MlpPolicy", (400,)),
        ((36, 36, 37), True, "MlpPolicy", (47952,)),
    ],
)
def test_only_an_image_that_its_cnn_can_read_gets_one(shape, cnn, policy, seen):
    adapter = ObservationAdapter(pictures(*shape)[0], cnn)
    assert (adapter.policy, adapter.space.shape) == (policy, seen)


@pytest.mark.parametrize(
    ("name", "options"),
    [pytest.param("sb3_a2c", {}, marks=pytest.mark.slow), ("sb3_dqn", {"learning_starts": 4})],
)
def test_images_beside_a_normalised_vector_train_and_resume(name, options):
    (run,) = check_method(
        partial(TINY[name], normalize_observations=True, **options),
        dataset=partial(Cue, *SENSES, *ACTIONS["discrete"]),
        settings=[IncrementalRLSetting],
        batch_size=2,
        train_steps_per_task=6,
    )
    assert "resume" in run.checks


@pytest.mark.covering
@pytest.mark.filterwarnings("ignore:.*Casting input x")
@pytest.mark.parametrize("name", ["sb3_ppo", "sb3_sac", "sb3_td3"])
@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(np.array([[0.1], [3.0]]), np.array([[0.3], [3.0]]), dtype=np.float64),
        spaces.Box(-2, 5, (2,), np.int64),
        spaces.Box(0, 1, ()),
    ],
    ids=["one_dimension_fixed", "whole", "scalar"],
)
def test_actions_stay_inside_awkward_boxes(name, space):
    # The environment asserts it.
    results = run_with_actions(name, space, space.low, deterministic=False)
    assert results.env_steps["train"] == 64


def test_unbounded_actions_are_refused_only_by_agents_that_squash():
    space = spaces.Box(-np.inf, np.inf, (1,))
    assert run_with_actions("sb3_ppo", space, [0]).objective == 1
    with pytest.raises(NotApplicable, match="sb3_sac needs bounded actions"):
        run_with_actions("sb3_sac", space, [0])


@pytest.mark.parametrize("name", ["sb3_ppo", "sb3_dqn"])
def test_a_masked_action_is_never_taken_and_the_user_is_told(name):
    masks = [[1, 0, 0], [0, 0, 1]]
    dataset = partial(Cue, *OBSERVATIONS["discrete"], spaces.Discrete(3), [0, 2], masks)
    with pytest.warns(UserWarning, match="cannot read action masks") as warned:
        results = small(dataset=dataset, nb_tasks=1).apply(TINY[name]())
    assert results.objective == results.metrics["online_performance"] == 1
    assert sum("masks" in str(each.message) for each in warned) == 1
    assert 0 < results.train_log[-1]["forbidden_actions"] < 1


@pytest.mark.filterwarnings("ignore:agent cannot read")
def test_only_a_forbidden_branch_is_redrawn_and_uniformly():
    adapter = ActionAdapter(spaces.MultiDiscrete([2, 4, 2], start=[0, 10, 0]), "agent")
    mask = torch.tensor([[1, 1, 1, 0, 0, 1, 0, 0], [1, 1, 1, 1, 1, 1, 1, 1]]).bool().repeat(500, 1)
    np.random.seed(0)
    actions, share = adapter(np.ones((1000, 3), dtype=np.int64), mask)
    assert share == 0.5
    assert (actions[1::2] == [1, 11, 1]).all()
    assert (actions[::2, [0, 2]] == 1).all()
    assert set(actions[::2, 1]) == {10, 13}
    assert (actions[::2, 1] == 10).mean() == pytest.approx(0.5, abs=0.07)
