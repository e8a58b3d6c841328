"""Tiny runs with strategies."""

from sequoia.methods import PPO, BaseMethod
from sequoia.methods.strategies.strategy import STRATEGIES
from sequoia.settings import TaskIncrementalRLSetting
from tests.helpers import small

NAMES = [
    "ewc",
    "mas",
    "l2",
    "clone",
    "agem",
    "packnet",
    "l2_init",
    "shrink_perturb",
    "redo",
    "reset",
]
#: These have tests of their own, since several of them do not go together.
BASELINES = ["cbp", "parseval", "trac", "c_chain", "upgd", "weight_clip", "si"]
BASELINES += ["prognet", "hat", "progress_compress"]
LEARNERS = {
    "ppo": lambda **options: PPO(horizon=8, epochs=1, minibatches=2, hidden=(8, 8), **options),
    "base": lambda **options: BaseMethod(horizon=8, hidden=(8, 8), **options),
}
_SMALL = {
    "clone": {"memory": 32, "batch": 8},
    "agem": {"memory": 32, "batch": 8, "strength": 2},
    "redo": {"interval": 32, "threshold": 0.9},
    "cbp": {"strength": 0.1, "maturity": 2},
    "weight_clip": {"kappa": 1},
    "progress_compress": {"samples": 16},
}


def strategy(name, **options):
    return STRATEGIES.find(name)(**_SMALL.get(name, {}) | options)


def train(learner, strategies, setting=TaskIncrementalRLSetting, options=None, **fields):
    method = LEARNERS[learner](strategies=strategies, **options or {})
    defaults = {
        "dataset": "CartPoleSensors-v1",
        "train_steps_per_task": 104,
        "max_episode_steps": 10,
    }
    return method, small(setting, **defaults | fields).apply(method)


def stack_of(method):
    return method.agent.strategies


def weights_of(method):
    return stack_of(method).learner.weights().detach()
