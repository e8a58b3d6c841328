"""A task that can be learned through every kind of observation and action space."""

from functools import partial

import numpy as np
from gymnasium import spaces

from tests.helpers import small
from tests.probes import Cue
from tests.thinning import slow_except


def pictures(*shape, dtype=np.uint8, high=255):
    """Two pictures, of which one is bright in its first half and the other in its second."""
    first = np.zeros(shape, dtype)
    first.reshape(-1)[: first.size // 2] = high
    return spaces.Box(0, high, shape, dtype), [first, np.flip(first).copy()]


IMAGE, IMAGES = pictures(8, 8, 3)
OBSERVATIONS = {
    "box": (spaces.Box(-1, 1, (2, 2), np.float64), [np.eye(2), -np.eye(2)]),
    "discrete": (spaces.Discrete(3, start=-5), [-5, -3]),
    "multi_discrete": (spaces.MultiDiscrete([2, 3], start=[1, -1]), np.array([[1, 1], [1, -1]])),
    "multi_binary": (spaces.MultiBinary(3), np.int8([[1, 0, 1], [0, 1, 1]])),
    "tuple": (
        spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary(1)]),
        [(0, np.int8([1])), (1, np.int8([1]))],
    ),
    "dict": (
        spaces.Dict(x=IMAGE, done=spaces.Dict(task_labels=spaces.Discrete(2))),
        [{"x": image, "done": {"task_labels": 0}} for image in IMAGES],
    ),
    "image": pictures(36, 40, 3),
    "channels_first": pictures(2, 7, 7, dtype=np.float32, high=1),
    "grey": pictures(10, 12),
}
ACTIONS = {
    "discrete": (spaces.Discrete(3, start=4), [4, 6]),
    "multi_discrete": (spaces.MultiDiscrete([2, 3], start=[0, 5]), [[0, 7], [1, 5]]),
    "box": (spaces.Box(-1, 1, (1, 2), np.float64), [[[1, -1]], [[-1, 1]]]),
}
PAIRS = [(name, "discrete") for name in OBSERVATIONS] + [("box", "multi_discrete"), ("dict", "box")]
#: The quick ones have an image, a nested space, and each kind of action.
FEW_PAIRS = slow_except(PAIRS, ("tuple", "discrete"), ("box", "multi_discrete"), ("dict", "box"))


def cue_setting(observations, actions, steps, masks=None, **options):
    dataset = partial(Cue, *OBSERVATIONS[observations], *ACTIONS[actions], masks)
    options |= {"batch_size": 16, "test_episodes_per_task": 20, "num_workers": 0}
    return small(dataset=dataset, nb_tasks=1, train_steps_per_task=steps, **options)
