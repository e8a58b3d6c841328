"""A resumed run names the attributes that it lost, and only those."""

import copy
import runpy
from collections import deque

import numpy as np
import pytest
import torch

from sequoia.methods import PPO, BaseMethod, Strategy
from sequoia.settings import TaskIncrementalRLSetting
from tests.experiments.breaks import assert_same_run, ppo, run_in_pieces
from tests.experiments.test_resume import BUILT_IN, strategy
from tests.helpers import ROOT, small

pytestmark = pytest.mark.usefixtures("no_plots")


class Average:
    total = 0


class Careless(Strategy):
    old = None

    def configure(self):
        self.kept, self.constant = self.scalar(0), [torch.rand(2), object()]
        self.work = torch.nn.Buffer(torch.zeros(2), persistent=False)
        self.tensor, self.average, self.seen = torch.zeros(2), Average(), set()
        self.recent, self.generator, self.pending = deque(), np.random.default_rng(0), 1

    def end_task(self):
        self.old = [self.learner.weights()]
        for each in (self.kept, self.work, self.tensor):
            each.add_(1)
        self.average.total += 1
        self.seen.add(self.learner.task)
        self.recent.append(self.generator.random())
        self.pending, self.cache = None, {"function": lambda: 0}


class Counting(PPO):
    switches = 0

    def on_task_switch(self, task_id):
        super().on_task_switch(task_id)
        self.switches += 1
        self.teacher = copy.deepcopy(self.agent.model)


class HalfSaved(Counting):
    def state_dict(self):
        return super().state_dict()


class Saved(Counting):
    def state_dict(self):
        return {"own": self.switches, "ppo": super().state_dict()}

    def load_state_dict(self, state):
        self.switches = state["own"]
        super().load_state_dict(state["ppo"])


@pytest.mark.parametrize(
    ("make", "owner", "names"),
    [
        (lambda: ppo(Careless()), "Careless", "tensor average seen recent generator pending old"),
        (lambda: Counting(horizon=4, epochs=1), "Counting", "switches teacher"),
        (lambda: HalfSaved(horizon=4, epochs=1), "HalfSaved", "switches"),
    ],
)
def test_lost_attributes_are_named(make, owner, names, tmp_path):
    with pytest.warns(UserWarning, match="may now differ") as heard:
        results, _, _ = run_in_pieces(small(), make, tmp_path, 100)
    (note,) = results.notes
    listed = note.partition("did not restore ")[2].removesuffix(".")
    assert set(listed.split(", ")) == {f"{owner}.{name}" for name in names.split()}
    assert listed in str(heard[0].message)


def as_users(component):
    """Make a built-in one count as a user's subclass."""
    component.__class__ = type(f"My{type(component).__name__}", (type(component),), {})
    type(component).__module__ = __name__
    return component


def example():
    return runpy.run_path(ROOT / "examples/own_strategy.py")["SynapticIntelligence"]()


CORRECT = {
    "example": lambda: ppo(example()),
    "own state": lambda: Saved(horizon=4, epochs=1),
    "base": lambda: as_users(BaseMethod(horizon=4, hidden=[8])),
    "every strategy": lambda: as_users(ppo(*(as_users(strategy(name)) for name in BUILT_IN))),
}


@pytest.mark.parametrize("name", CORRECT)
@pytest.mark.filterwarnings("error:The run may now differ")
def test_a_correct_component_gets_no_note(name, tmp_path):
    setting = small(TaskIncrementalRLSetting, max_episode_steps=6)
    results, _, crashes = run_in_pieces(setting, CORRECT[name], tmp_path, 52)
    assert (results.notes, crashes) == ([], 2)
    assert_same_run(results, setting.apply(CORRECT[name]()))
