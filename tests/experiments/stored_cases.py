"""The runs in stored_runs/format_1.tar.xz: every learner and strategy, cut down to a moment."""

from dataclasses import dataclass, field

import gymnasium
import numpy as np

from sequoia.methods.registry import METHODS
from sequoia.methods.strategies.strategy import STRATEGIES
from sequoia.settings.rl.tree import SETTINGS


class Thermostat(gymnasium.Env):
    """One step. Its actions lie away from [-1, 1], its rewards near 20, and a sensor spikes."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Box(np.float32([16, -0.5]), np.float32([30, 3]))

    def __init__(self):
        self.best = 0.75

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = np.float32([self.np_random.uniform(), 100 * (self.best < 0.5)])
        return self.seen, {}

    def step(self, action):
        space = self.action_space
        shares = (action - space.low) / (space.high - space.low)
        return self.seen.copy(), 21 - float(np.abs(shares - self.best).mean()), True, False, {}


THERMOSTAT = "StoredThermostat-v0"
# By its path, or every worker of every other test would import the learners to load it.
gymnasium.register(THERMOSTAT, f"{__name__}:Thermostat")

_TASKS = {
    "CartPole-v1": [{"length": 0.5}, {"length": 1.0}],
    "Pendulum-v1": [{"g": 10.0}, {"g": 5.0}],
    THERMOSTAT: [{"best": 0.75}, {"best": 0.25}],
}
STEPS_PER_TASK = 96
SMALL_SETTING = {
    "train_steps_per_task": STEPS_PER_TASK,
    "batch_size": 4,
    "max_episode_steps": 6,
    "test_episodes_per_task": 2,
    "num_workers": 0,
    "device": "cpu",
    "backend": "eager",
}

_REPLAYING = {"hidden": [8], "batch": 8, "horizon": 2, "updates_per_step": 0.125, "log_every": 16}
_MODEL = _REPLAYING | {"ensemble": 2, "elites": 1, "model_hidden": [4], "model_batch": 4}
_MODEL |= {"model_epochs": 1, "model_interval": 60}
_SB3 = {"net_arch": [8], "log_every": 16}
_SB3_REPLAYING = _SB3 | {"learning_starts": 12, "batch_size": 8, "train_freq": 4}
SMALL_OPTIONS = {
    "random": {},
    "ppo": {"horizon": 4, "epochs": 1, "minibatches": 2, "hidden": [8]},
    "pqn": {"horizon": 4, "epochs": 1, "minibatches": 2, "hidden": [8]},
    "appo": {"horizon": 4, "batch_fragments": 4, "buffer_batches": 1, "hidden": [8]},
    "base": {"horizon": 4, "hidden": [8]},
    "sac": _REPLAYING,
    "dqn": _REPLAYING,
    "mbpo": _MODEL | {"rollout_starts": 4, "rollout_length": 2},
    "mapo": _MODEL,
    "sb3_ppo": _SB3 | {"n_steps": 4, "n_epochs": 1, "batch_size": 8},
    "sb3_a2c": _SB3 | {"n_steps": 4},
    "sb3_dqn": _SB3_REPLAYING,
    "sb3_sac": _SB3_REPLAYING,
    "sb3_td3": _SB3_REPLAYING,
    "ewc": {"samples": 16},
    "mas": {"samples": 16},
    "l2": {},
    "clone": {"memory": 16, "batch": 4},
    "agem": {"memory": 16, "batch": 4},
    "packnet": {},
    "replay": {"memory": 32},
    "clear": {"memory": 32},
    "l2_init": {},
    "shrink_perturb": {"strength": 0.2},
    "redo": {"samples": 16, "interval": 48, "threshold": 0.7},
    "reset": {},
}


@dataclass(frozen=True)
class Case:
    """The program that made a run. It names only the options that its author would have."""

    method_name: str
    dataset: str
    options: dict = field(default_factory=dict)
    setting_name: str = "incremental_rl"

    def setting(self, **fields):
        own = {"dataset": self.dataset, "train_task_schedule": _TASKS[self.dataset]}
        return SETTINGS[self.setting_name](**SMALL_SETTING | own | fields)

    def method(self, **options):
        learner, *added = self.method_name.split("+")
        options = SMALL_OPTIONS[learner] | self.options | options
        if added:
            options["strategies"] = [STRATEGIES.find(s)(**SMALL_OPTIONS[s]) for s in added]
        return METHODS.find(learner)(**options)


_SEEING = {"normalize_observations": True}
_BOTH = _SEEING | {"normalize_rewards": True}
_LABELLED = "task_incremental_rl"
CASES = {
    "random": Case("random", "CartPole-v1"),
    "ppo_cartpole": Case("ppo+ewc+mas+l2+clone+l2_init", "CartPole-v1"),
    "ppo_pendulum": Case("ppo+agem+shrink_perturb+redo", "Pendulum-v1"),
    "ppo_thermostat": Case("ppo+packnet", THERMOSTAT, _SEEING | {"multihead": True}, _LABELLED),
    "appo_pendulum": Case("appo+clear", "Pendulum-v1", {}, "discrete_task_agnostic_rl"),
    "appo_thermostat": Case("appo", THERMOSTAT, _SEEING | {"value_lr": 0.001}),
    "base_cartpole": Case("base+reset", "CartPole-v1"),
    "base_pendulum": Case("base+ewc+l2_init", "Pendulum-v1", {}, _LABELLED),
    "base_reinforce": Case("base", "Pendulum-v1", {"head": "policy"}, "traditional_rl"),
    "base_thermostat": Case("base", THERMOSTAT),
    "sac_thermostat": Case("sac+agem+replay", THERMOSTAT, _SEEING),
    "sac_cartpole": Case(
        "sac", "CartPole-v1", {"memory": 4, "sequence_length": 2, "curiosity_features": 4}
    ),
    "dqn": Case("dqn+agem+shrink_perturb", "CartPole-v1"),
    "mbpo": Case("mbpo", "Pendulum-v1"),
    "mapo": Case("mapo", "Pendulum-v1"),
    "sb3_ppo": Case("sb3_ppo", THERMOSTAT, _BOTH),
    "sb3_a2c": Case("sb3_a2c", "Pendulum-v1"),
    "sb3_dqn": Case("sb3_dqn", "CartPole-v1", _BOTH),
    "sb3_sac": Case("sb3_sac", THERMOSTAT),
    "sb3_td3": Case("sb3_td3", "Pendulum-v1"),
}

_FLAGS = {f"ppo.{name}": each for name, each in SMALL_OPTIONS["ppo"].items()}
_FLAGS |= SMALL_SETTING | {"dataset": "CartPole-v1", "nb_tasks": 2, "ewc.samples": 16}
#: The keywords of `bench` and of `run_sweep`, less `output` and their sizes.
GRID = {
    "settings": "incremental_rl",
    "methods": ["random", "ppo+ewc"],
    "options": _FLAGS,
    "jobs": 1,
}
SWEEP = {"setting": "incremental_rl", "method": "ppo+ewc", "options": _FLAGS, "jobs": 1}
SWEEP |= {"search": ["ewc"], "seeds": 1}
