"""Tasks that show and pay their level, and a Method that notes every level that it is shown."""

from itertools import product

import numpy as np
import pytest
import torch
from gymnasium import spaces

from sequoia import Method
from sequoia.envs import Attribute, Dynamics
from sequoia.settings import IncrementalRLSetting, RLSetting
from sequoia.settings.rl.tree import SETTINGS
from tests.probes import Constant
from tests.thinning import slow_except

#: The steps of an episode, whose return is so many times its level.
STEPS = 3


class Level(Dynamics):
    """`Constant`, in tensors."""

    state_size = 1
    attributes = {"level": Attribute(1.0)}  # noqa: RUF012

    def observation_space(self):
        return spaces.Box(-99, 99, (2,), np.float32)

    def action_space(self):
        return spaces.Discrete(2)

    def initial_state(self, uniform, task):
        return torch.zeros_like(uniform)

    def step(self, state, action, task):
        return state + 1, task["level"].expand(len(state)), state[:, 0] + 1 >= STEPS

    def observe(self, state, task):
        return torch.stack([task["level"].expand(len(state)), state[:, 0]], dim=1)


class Negated(Level):
    def observe(self, state, task):
        return super().observe(state, {"level": -task["level"]})

    def step(self, state, action, task):
        return super().step(state, action, {"level": -task["level"]})


class NegatedConstant(Constant):
    def __init__(self):
        super().__init__(level=-1.0)


NATIVE = Level(max_episode_steps=5)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


#: Each Setting's name, with each kind of environment.
EVERYWHERE = slow_except(
    product(SETTINGS, [NATIVE, Constant]),
    ("task_incremental_rl", NATIVE),
    ("traditional_rl", Constant),
)


def levels(*values):
    return [{"level": float(value)} for value in values]


def setting_of(setting=IncrementalRLSetting, **options):
    """Three tasks, of levels 1, 2 and 4, unless a benchmark or a list gives the tasks."""
    defaults = {"batch_size": 2, "test_episodes_per_task": 2, "num_workers": 0}
    defaults |= {"device": "cpu", "backend": "eager"}
    if "benchmark" in options:
        del defaults["test_episodes_per_task"]
    else:
        defaults |= {"dataset": NATIVE, "train_steps_per_task": 24, "valid_steps_per_task": 6}
        if not isinstance(options.get("dataset"), list):
            defaults["train_task_schedule"] = levels(1, 2, 4)
    return setting(**defaults | options)


class Spy(Method, target_setting=RLSetting):
    """Keeps a (level, label) for each row that it sees, by where it saw it."""

    marks_checkpoints = True

    def configure(self, setting):
        self.view, self.switches = setting, []
        self.seen = {"train": [], "valid": [], "test": []}

    def on_task_switch(self, task_id):
        self.switches.append(task_id)

    def fit(self, train_env, valid_env):
        for where, env in (("train", train_env), ("valid", valid_env)):
            for observations in env:
                self.note(where, observations)
                env.send(torch.zeros(env.num_envs, dtype=torch.int64))

    def get_actions(self, observations, action_space):
        self.note("test", observations)
        return torch.zeros(observations.batch_size, dtype=torch.int64)

    def dormant_share(self, observations):
        self.note("train", observations)

    def note(self, where, observations):
        shown, labels = observations.x[:, 0].tolist(), observations.task_labels
        labels = [None] * len(shown) if labels is None else labels.tolist()
        self.seen[where] += zip(shown, labels, strict=True)

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass
