"""Short runs on Gymnasium environments."""

import warnings

import torch

from sequoia.envs.base import TaskClock
from sequoia.settings.plan import plan_run
from sequoia.settings.rl.plan import request_of
from tests.helpers import Scripted, small


def brief(dataset, tasks=None, **options):
    defaults = {"nb_tasks": None, "train_steps_per_task": 8, "batch_size": 2, "num_workers": 0}
    defaults |= {"test_episodes_per_task": 1, "backend": "eager"}
    return small(dataset=dataset, train_task_schedule=tasks, **defaults | options)


def always(action):
    """A Method that takes one action in tests, and does not train."""
    return Scripted(act=lambda seen: torch.tensor([action] * seen.batch_size))


def run_quietly(setting, method=None):
    """Return the Results of a run that must have nothing to warn of."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        results = setting.apply(method or Scripted())
    assert results.notes == []
    return results


def notes_of(dataset, tasks=None, **options):
    """Return what a run would be told before training."""
    setting = brief(dataset, tasks, **options)
    return setting.family.inspect(request_of(plan_run(setting, Scripted()), "test", TaskClock()))
