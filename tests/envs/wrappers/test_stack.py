import copy
import dataclasses
import pickle
import signal
import subprocess
import sys
from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv, VectorEnv

import sequoia.envs
from sequoia import UsageError
from sequoia.common import gym_wrappers
from sequoia.core.batches import Actions, Batch, Observations
from sequoia.envs import (
    AddDoneToObservation,
    ConvertToFromTensors,
    MultiTaskEnvironment,
    PixelObservationWrapper,
    SmoothTransitions,
    TypedObjectsWrapper,
    make_batched_env,
)
from sequoia.settings import IncrementalRLSetting, active
from tests.envs.wrappers.probes import VECTORS, Counter, Nested, counters

WRAPPERS = {
    "pixels": PixelObservationWrapper,
    "tasks": partial(MultiTaskEnvironment, task_schedule={0: {}, 2: {}}, add_task_id_to_obs=True),
    "smooth": partial(SmoothTransitions, task_schedule={0: {}, 9: {"gain": 2}}),
    "done": AddDoneToObservation,
    "tensors": ConvertToFromTensors,
    "typed": TypedObjectsWrapper,
}


def whole_stack(env):
    for wrapper in WRAPPERS.values():
        env = wrapper(env)
    return env


@pytest.mark.parametrize("probe", [Counter, Nested])
@pytest.mark.parametrize("kind", [None, "sync-NextStep", "async-SameStep"])
@pytest.mark.parametrize("wrap", [*WRAPPERS.values(), whole_stack], ids=[*WRAPPERS, "all"])
def test_spaces_stay_true(wrap, kind, probe):
    with closing(wrap(counters(kind, (2, 3), probe) if kind else probe(4))) as env:
        assert isinstance(env, VectorEnv) is bool(kind)
        assert isinstance(env, gymnasium.Env) is not bool(kind)
        assert env.batch_size == (2 if kind else None)
        assert env.single_reward_space.shape == ()
        assert env.reset()[0] in env.observation_space
        for _ in range(4):
            observation, reward, *_ = env.step(env.action_space.sample())
            assert observation in env.observation_space
            reward = getattr(reward, "y", reward)
            assert (reward if torch.is_tensor(reward) else np.array(reward)) in env.reward_space
        if kind:
            batched = gymnasium.vector.utils.batch_space(env.single_observation_space, 2)
            assert env.observation_space == batched


def test_the_whole_stack_gives_frames_labels_and_done():
    env = whole_stack(counters("sync-NextStep", (2, 3)))
    env.reset()
    env.step([0, 0])
    observations, rewards, *_ = env.step([0, 0])
    assert observations.x.shape == (2, 4, 6, 3)
    assert observations.x[:, 0, 0, 0].tolist() == [0, 2]
    assert rewards.final_x[:, 0, 0, 0].tolist() == [2, 2]
    assert observations.task_labels.tolist() == [1, 1]
    assert observations.done.tolist() == [True, False]
    assert observations.action_mask is None
    assert env.get_attr("gain") == pytest.approx([1 + 2 / 9] * 2)
    with pytest.raises(dataclasses.FrozenInstanceError):
        observations.x = None


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_seed_seeds_the_next_reset_alone(kind):
    def start(seed):
        return gymnasium.make("CartPole-v1").reset(seed=seed)[0].tolist()

    with closing(TypedObjectsWrapper(gymnasium.make_vec("CartPole-v1", 2, kind))) as env:
        env.seed(5)
        assert env.reset()[0].x.tolist() == [start(5), start(6)]
        assert env.reset()[0].x.tolist() != [start(5), start(6)]
        env.seed([9, 2])
        assert env.reset()[0].x.tolist() == [start(9), start(2)]
        for seed, message in (([1], "each of the 2"), (-1, "at least 0"), ("a", "whole number")):
            with pytest.raises(UsageError, match=message):
                env.seed(seed)


def test_done_is_read_by_name_or_position_and_a_dict_gains_it():
    env = AddDoneToObservation(Counter(2))
    assert env.observation_space.x is env.observation_space["x"] is Counter.observation_space
    seen = [env.reset()[0], env.step(0)[0], env.step(0)[0], env.reset()[0]]
    assert [each["done"] for each in seen] == [each[1] for each in seen] == [0, 0, 1, 0]
    assert list(AddDoneToObservation(Nested()).reset()[0]) == [*Nested.observation_space, "done"]


def test_pixels_can_wrap_each_copy():
    wrappers = [PixelObservationWrapper, AddDoneToObservation]
    with make_batched_env(partial(Counter, 2), 2, wrappers, num_workers=0) as env:
        env.reset()
        steps = [env.step(np.zeros(2, int)) for _ in range(2)]
        assert [step[0]["x"].max() for step in steps] == [1, 0]


def test_a_process_that_renders_can_still_be_terminated(monkeypatch):
    for name in ("DISPLAY", "SDL_VIDEODRIVER", "SDL_NO_SIGNAL_HANDLERS"):
        monkeypatch.delenv(name, raising=False)
    code = (
        "import gymnasium, signal; from sequoia.envs import PixelObservationWrapper\n"
        "env = PixelObservationWrapper(gymnasium.make('CartPole-v1'))\n"
        "assert env.reset()[0].shape == (400, 600, 3); signal.raise_signal(signal.SIGTERM)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGTERM


def test_tensors_are_in_memory_of_their_own():
    env = TypedObjectsWrapper(AddDoneToObservation(SyncVectorEnv([Counter] * 2, copy=False)))
    first, _ = env.reset()
    observations, rewards, *_ = env.step([0, 0])
    observations.x.fill_(50)
    env.step([0, 0])
    assert first.x[:, 0].tolist() == [0, 0]
    assert rewards.final_x[:, 0].tolist() == rewards.y.tolist() == [1, 1]


def test_tensors_go_to_the_device_and_rewards_can_keep_their_precision():
    env = whole_stack(Counter())
    env.reset()
    assert env.step(0)[1].y.dtype == torch.float32
    inner = AddDoneToObservation(counters("sync-SameStep", (1, 2), Masked))
    tensors = ConvertToFromTensors(inner, torch.device("meta"), reward_dtype=torch.float64)
    env = TypedObjectsWrapper(tensors)
    env.reset()
    observations, rewards, *_ = env.step([[0, 0]] * 2)
    parts = [observations.x, observations.done, observations.action_mask, *vars(rewards).values()]
    assert {each.device.type for each in parts} == {"meta"}
    assert rewards.y.dtype == torch.float64


class Echo(Counter):
    def __init__(self, space):
        super().__init__(99)
        self.action_space = space

    def step(self, action):
        self.taken = action
        return super().step(action)


@pytest.mark.parametrize(
    ("space", "action", "taken"),
    [
        (spaces.Discrete(3, start=-1), torch.tensor(-1), np.int64(-1)),
        (spaces.Box(-1, 1, (1,)), [0.5], np.float32([0.5])),
        (spaces.Box(-1, 1, (1,), np.float64), torch.ones(1, requires_grad=True), np.ones(1)),
        (spaces.Box(0, 9, (2,), np.uint8), list(torch.tensor([1, 2])), np.uint8([1, 2])),
        (spaces.MultiDiscrete([2, 3]), Actions(torch.tensor([1, 2])), np.int64([1, 2])),
    ],
)
def test_actions_arrive_in_their_spaces_dtype(space, action, taken):
    env = TypedObjectsWrapper(Echo(space))
    env.step(action)
    assert type(env.unwrapped.taken) is type(taken)
    assert env.unwrapped.taken.dtype == taken.dtype
    assert np.array_equal(env.unwrapped.taken, taken)


def test_actions_may_be_nested():
    space = spaces.Dict(a=spaces.Discrete(2), b=spaces.Tuple([spaces.Box(0, 1, (1,))]))
    env = ConvertToFromTensors(Echo(space))
    env.step({"a": torch.tensor(1), "b": (torch.ones(1),)})
    assert env.unwrapped.taken in space


@pytest.mark.parametrize(
    ("action", "message"),
    [([1], r"shape \(2,\)"), ([0.5, 1], "integers"), ([1, 256], "outside"), (None, "not None")],
)
def test_an_action_that_would_change_in_conversion_is_refused(action, message):
    with pytest.raises(UsageError, match=message):
        ConvertToFromTensors(Echo(spaces.Box(0, 9, (2,), np.uint8))).step(action)


class Masked(Counter):
    """Allows one choice of the second branch, by the count. Length 5 gives no mask."""

    action_space = spaces.MultiDiscrete([2, 3])

    def _info(self):
        mask = (np.int8([1, 0]), np.eye(3, dtype=np.int8)[self._count % 3])
        return {} if self.length == 5 else {"action_mask": mask}


@pytest.mark.parametrize("kind", VECTORS)
def test_masks_belong_to_the_observation_that_they_come_with(kind):
    with closing(TypedObjectsWrapper(counters(kind, probe=Masked))) as env:
        seen = [env.reset()[0], *(env.step([[0, 0]] * 3)[0] for _ in range(7))]
        seen.append(env.reset(options={"reset_mask": np.array([True, False, False])})[0])
        for observations in seen:
            counts = observations.x[:2, 0].tolist()
            expected = [[True, False, *(count == each for each in range(3))] for count in counts]
            assert observations.action_mask.dtype == torch.bool
            assert observations.action_mask.tolist() == [*expected, [True] * 5]
            assert observations in env.observation_space


def test_masks_of_taxi_are_its_own():
    name = next(each for each in gymnasium.registry if each.startswith("Taxi"))
    env = TypedObjectsWrapper(gymnasium.make_vec(name, 3, "sync", max_episode_steps=4))
    rules = gymnasium.make(name).unwrapped
    env.reset(seed=0)
    for step in range(9):
        observations, *_ = env.step([step % 4] * 3)
        expected = [rules.action_mask(state).tolist() for state in observations.x.tolist()]
        assert observations.action_mask.tolist() == expected


def test_a_mask_of_the_wrong_size_is_refused():
    inner = Masked()
    inner.action_space = spaces.Discrete(4)
    with pytest.raises(UsageError, match="each of the 4 choices"):
        TypedObjectsWrapper(inner).reset()


@dataclasses.dataclass(frozen=True)
class JustX(Batch):
    x: torch.Tensor


@dataclasses.dataclass(frozen=True)
class Demanding(JustX):
    colour: torch.Tensor


def test_a_users_type_gets_the_fields_that_it_has():
    env = TypedObjectsWrapper(AddDoneToObservation(Counter()), JustX)
    observations, _ = env.reset()
    assert (type(observations), observations.x.tolist()) == (JustX, [0, 1])
    assert observations in env.observation_space


def with_text():
    env = Counter()
    env.observation_space = spaces.Tuple([spaces.Text(3)])
    return env


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: AddDoneToObservation("CartPole-v1"), "takes a Gymnasium environment"),
        (lambda: TypedObjectsWrapper("CartPole-v1"), "takes a Gymnasium environment"),
        (lambda: AddDoneToObservation(AddDoneToObservation(Counter())), "`done` already"),
        (lambda: AddDoneToObservation(ConvertToFromTensors(Counter())), "gives tensors"),
        (lambda: ConvertToFromTensors(with_text()), "Text.* cannot be tensors"),
        (lambda: ConvertToFromTensors(Counter(), "cuba"), "Did you mean 'cuda'"),
        (lambda: TypedObjectsWrapper(TypedObjectsWrapper(Counter())), "already"),
        (lambda: TypedObjectsWrapper(Counter(), Actions, Observations), "actions_type must be"),
        (lambda: TypedObjectsWrapper(Counter(), Demanding), "needs `colour`"),
        (lambda: PixelObservationWrapper(gymnasium.Env()), 'render_mode="rgb_array"'),
    ],
)
def test_a_stack_that_cannot_work_is_refused(build, message):
    with pytest.raises(UsageError, match=message):
        build()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_of_a_stack_goes_on_by_itself(clone):
    env = whole_stack(Counter(9))
    env.reset()
    env.step(0)
    twin = clone(env)
    assert [twin.step(0)[1].y for _ in range(3)] == [env.step(0)[1].y for _ in range(3)]
    assert isinstance(twin, TypedObjectsWrapper)


def test_the_paths_of_the_original_sequoia_lead_to_the_same_classes():
    for name in {*sequoia.envs.__all__} - {"Attribute", "Dynamics", "check_dynamics"}:
        assert getattr(gym_wrappers, name) is getattr(sequoia.envs, name)
    assert active.TypedObjectsWrapper is TypedObjectsWrapper
    assert active.IncrementalRLSetting is IncrementalRLSetting
