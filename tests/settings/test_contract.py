"""One spying Method on all six Settings. It infers each task from the physics."""

import dataclasses
import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pytest
import torch

from sequoia import Method, UsageError
from sequoia.settings.rl.tree import SETTINGS
from tests.helpers import on_gpu
from tests.loopback import local_ray, needs_ray
from tests.thinning import slow_except

GRAVITIES, STEPS, EPISODE, TEST_EPISODES = [2.0, 4.0, 8.0], 300, 5, 4
# Tasks, whether boundaries are announced, and labels in training and in testing.
CONTRACT = {
    "continual_rl": ("smooth", False, False, False),
    "discrete_task_agnostic_rl": ("stepwise", False, False, False),
    "incremental_rl": ("stepwise", True, True, False),
    "task_incremental_rl": ("stepwise", True, True, True),
    "traditional_rl": ("drawn", True, True, False),
    "multi_task_rl": ("drawn", True, True, True),
}


def gravity_felt(x, next_x):
    """Invert an unpushed pendulum's step. NaN where it hangs too straight to tell."""
    x, next_x = x.cpu().double().numpy(), next_x.cpu().double().numpy()
    gravity = (next_x[:, 2] - x[:, 2]) / (1.5 * 0.05 * x[:, 1])
    return np.where(np.abs(x[:, 1]) > 0.01, gravity, np.nan)


@dataclass
class Transition:
    labels: torch.Tensor | None
    gravity: np.ndarray
    done: torch.Tensor


class Spy(Method):
    #: For each row, the steps that the clock has moved within a batch before that row steps.
    clock_offsets = 0

    def configure(self, setting):
        self.view, self.events = setting, []
        self.fits, self.validations, self.tests, self.budgets = [], [], [], []

    def on_task_switch(self, task_id):
        self.events.append(("switch", task_id))

    def fit(self, train_env, valid_env):
        self.events.append("fit")
        self.budgets.append((train_env.steps_left, valid_env.steps_left))
        self.train_env = train_env
        self.fits.append([])
        for observations in train_env:
            if len(self.fits[-1]) == 1:
                self.validations.append([self.probe(valid_env, each) for each in valid_env])
            self.fits[-1].append(self.probe(train_env, observations))
        for env in (train_env, valid_env):
            with pytest.raises(UsageError, match="budget"):
                env.send(env.action_space.sample())

    def probe(self, env, observations):
        return self.transition(observations, *env.step(torch.zeros(env.num_envs, 1)))

    def transition(self, observations, after, rewards, terminated, truncated, info):
        assert not info
        assert torch.equal(after.done, terminated | truncated)
        assert after.x.device == rewards.y.device == self.view.device
        if self.view.assumptions.fits_each_task:
            assert torch.equal(after.task_labels, observations.task_labels)
        gravity = gravity_felt(observations.x, rewards.final_x)
        return Transition(observations.task_labels, gravity, after.done)

    def get_actions(self, observations, action_space):
        if self.events[-1:] != ["test"]:
            self.events.append("test")
            self.tests.append([])
        assert not self.fits or self.train_env.steps_left == 0
        self.tests[-1].append(observations)
        return np.zeros(action_space.shape)


class ShardRunner:
    def open(self, shard):
        self.env = shard.open()

    def step(self, grant):
        self.env.redeem(grant)
        observations = self.env.observe()
        step = self.env.step(torch.zeros(self.env.num_envs, 1))
        with pytest.raises(UsageError, match="budget"):
            self.env.send(self.env.action_space.sample())
        return observations, step, self.env.receipt()


class ShardedSpy(Spy):
    """Its rows are in two Ray actors. A grant is one step, so their clocks jump at each."""

    def __init__(self, ray, runners):
        self.ray, self.runners = ray, runners

    def fit(self, train_env, valid_env):
        self.events.append("fit")
        self.budgets.append((train_env.steps_left, valid_env.steps_left))
        self.train_env, shards = train_env, train_env.split(2)
        if not self.fits:
            self.ray.get([self.runners[each.index].open.remote(each) for each in shards])
        rows = [each.num_envs for each in shards]
        self.clock_offsets = np.repeat([0, rows[0]], rows)
        self.fits.append([])
        while train_env.steps_left:
            if len(self.fits[-1]) == 1:
                self.validations.append([self.probe(valid_env, each) for each in valid_env])
            calls = [each.step.remote(shards.grant(i, 1)) for i, each in enumerate(self.runners)]
            parts = []
            for observations, step, receipt in self.ray.get(calls):
                shards.settle(receipt)
                parts.append(self.transition(observations, *step))
            labels, gravity, done = zip(*map(dataclasses.astuple, parts), strict=True)
            labels = None if labels[0] is None else torch.cat(labels)
            self.fits[-1].append(Transition(labels, np.concatenate(gravity), torch.cat(done)))
        assert shards.grant(0, 1) is shards.grant(1, 1) is None


def assert_gravity(felt, expected):
    known = ~np.isnan(felt)
    np.testing.assert_allclose(felt[known], np.broadcast_to(expected, felt.shape)[known], atol=2e-3)


@pytest.mark.covering("dataset", "name")
@pytest.mark.parametrize(
    ("batch", "device"), [(7, "cpu"), (20, "cpu"), (1, "cpu"), (128, "cpu"), on_gpu(7, "cuda")]
)
@pytest.mark.parametrize("name", CONTRACT)
@pytest.mark.parametrize("dataset", ["Pendulum-v1", "gymnasium:Pendulum-v1"])
def test_contract(dataset, name, batch, device):
    check_contract(Spy(), dataset, name, batch, device)


@pytest.fixture(scope="class")
def runners():
    with local_ray() as ray:
        yield ray, [ray.remote(ShardRunner).remote() for _ in range(2)]


@needs_ray
class TestWithTwoRunners:
    @pytest.mark.covering
    @pytest.mark.parametrize("name", slow_except(CONTRACT, "continual_rl", "multi_task_rl"))
    @pytest.mark.parametrize("dataset", ["Pendulum-v1", "gymnasium:Pendulum-v1"])
    def test_contract(self, runners, dataset, name):
        check_contract(ShardedSpy(*runners), dataset, name, 21, "cpu")


def check_contract(spy, dataset, name, batch, device):
    change, announced, train_labels, test_labels = CONTRACT[name]
    results = SETTINGS[name](
        dataset=dataset,
        train_task_schedule=[{"g": g} for g in GRAVITIES],
        train_steps_per_task=STEPS,
        valid_steps_per_task=130,
        test_episodes_per_task=TEST_EPISODES,
        max_episode_steps=EPISODE,
        batch_size=batch,
        num_workers=0,
        device=device,
    ).apply(spy)
    each_task = announced and change == "stepwise"

    # Boundaries.
    switches = (
        [[("switch", task)] for task in range(3)] if each_task else [[("switch", None)] * announced]
    )
    assert spy.events == ["test", *(e for switch in switches for e in [*switch, "fit", "test"])]
    assert spy.view.nb_tasks == (3 if announced else None)

    # Budgets.
    share = 1 if each_task else 3
    train, valid = share * STEPS // batch * batch, share * 130 // batch * batch
    assert spy.budgets == [(train, valid)] * len(switches)
    assert (
        [len(fit) * batch for fit in spy.fits]
        == list(spy.view.fit_steps)
        == [train] * len(switches)
    )
    assert results.env_steps == {
        "train": train * len(switches),
        "valid": valid * len(switches),
        "test": (len(switches) + 1) * 3 * TEST_EPISODES * EPISODE,
    }

    # The schedule, the training labels, and a validation that follows the clock without moving it.
    def expected_gravity(fit, step, labels):
        if change == "drawn":
            return np.array(GRAVITIES)[labels.cpu()]
        if change == "smooth":
            return np.interp(step, [0, STEPS, 2 * STEPS], GRAVITIES)
        return np.array(GRAVITIES)[fit if each_task else step // STEPS]

    for fit, (transitions, validation) in enumerate(zip(spy.fits, spy.validations, strict=True)):
        steps = [step + spy.clock_offsets for step in range(0, train, batch)]
        steps += [batch] * len(validation)
        for step, each in zip(steps, [*transitions, *validation], strict=True):
            assert (each.labels is not None) == train_labels
            assert_gravity(each.gravity, expected_gravity(fit, step, each.labels))
            assert not each_task or (each.labels == fit).all()
        # No episode ends early, which would give a hidden boundary away.
        for count, each in enumerate(transitions, 1):
            assert each.done.tolist() == [count % EPISODE == 0] * batch
    felt = np.concatenate([each.gravity for fit in spy.fits for each in fit])
    assert np.nanmin(felt) == pytest.approx(GRAVITIES[0], abs=0.01)
    assert np.nanmax(felt) == pytest.approx(GRAVITIES[-1], abs=0.01)
    if change == "drawn":
        labels = torch.stack([each.labels for each in spy.fits[0]])
        changed = (labels[1:] != labels[:-1]).any(1).nonzero()[:, 0] + 1
        assert len(changed)
        assert (changed % EPISODE == 0).all()
        assert labels.flatten().bincount().min() > train / 5

    # Each column of the matrix is its own task's mean return, worked out again from the angles.
    assert len(results.objective_matrix) == len(switches)
    for row, seen in zip(
        [results.initial_scores, *results.objective_matrix], spy.tests, strict=True
    ):
        assert [each.done.tolist() for each in seen] == [
            [step == 0] * 12 for step in range(EPISODE)
        ]
        felt = np.nanmean([gravity_felt(a.x, b.x) for a, b in pairwise(seen)], 0)
        tasks = np.abs(felt[:, None] - GRAVITIES).argmin(1)
        assert_gravity(felt, np.array(GRAVITIES)[tasks])
        assert np.bincount(tasks).tolist() == [TEST_EPISODES] * 3
        assert tasks.tolist() != sorted(tasks)
        for each in seen:
            assert (
                each.task_labels.tolist() == tasks.tolist()
                if test_labels
                else each.task_labels is None
            )
        cos, sin, spin = torch.stack([each.x for each in seen]).cpu().double().unbind(2)
        returns = -(torch.atan2(sin, cos) ** 2 + 0.1 * spin**2).sum(0).numpy()
        assert row == pytest.approx([returns[tasks == task].mean() for task in range(3)], rel=1e-5)
    assert results.objective == pytest.approx(math.fsum(results.objective_matrix[-1]) / 3)

    # The view.
    assert ("task_labels" in spy.view.observation_space.spaces) == train_labels
    with pytest.raises(dataclasses.FrozenInstanceError):
        spy.view.batch_size = 1


@pytest.mark.parametrize("name", ["continual_rl", "discrete_task_agnostic_rl"])
def test_with_hidden_boundaries_the_view_is_the_same_for_any_tasks(name):
    def view_of(tasks):
        spy = Spy()
        options = {"dataset": "Pendulum-v1", "max_episode_steps": 2, "batch_size": 10}
        steps = 120 // len(tasks)
        SETTINGS[name](train_task_schedule=tasks, train_steps_per_task=steps, **options).apply(spy)
        hooks = ("capture", "log", "checkpoint", "at_end")
        return dataclasses.replace(spy.view, **dict.fromkeys(hooks)), spy.budgets

    assert view_of([{"g": 1}, {"m": 3}]) == view_of([{}, {"l": 2}, {"g": 5}])
