"""A run that is broken off and continued is the run that was never broken."""

import random
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch

from sequoia import Method, UsageError
from sequoia.capture import choice
from sequoia.experiments import load_results, run_in_folder
from sequoia.methods import EWC, PPO, BaseMethod, RandomMethod
from sequoia.methods.strategies.strategy import STRATEGIES
from sequoia.settings import (
    ContinualRLSetting,
    DiscreteTaskAgnosticRLSetting,
    IncrementalRLSetting,
    MultiTaskRLSetting,
    TaskIncrementalRLSetting,
    TraditionalRLSetting,
)
from tests.experiments.breaks import Crash, CrashAfter, assert_same_run, ppo, run_in_pieces
from tests.helpers import Scripted, assert_same_state, on_gpu, small

pytestmark = pytest.mark.usefixtures("no_plots")
BUILT_IN = "ewc mas l2 clone agem packnet l2_init shrink_perturb redo reset".split()  # noqa: SIM905


def strategy(name):
    kind = STRATEGIES.find(name)
    small_ones = {"samples": 16, "memory": 32, "batch": 8}
    if name == "redo":
        small_ones |= {"interval": 40, "threshold": 0.9}
    fields = kind.HParams.__dataclass_fields__
    return kind(
        **{key: each for key, each in small_ones.items() if key in fields and fields[key].init}
    )


def assert_resumes_exactly(setting, make, folder, steps):
    unbroken = make()
    expected = setting.apply(unbroken)
    results, method, crashes = run_in_pieces(setting, make, folder, steps)
    assert crashes >= 2
    assert_same_run(results, expected)
    assert_same_run(load_results(folder), expected)
    assert_same_state(method.state_dict(), unbroken.state_dict())


@pytest.mark.covering("name")
@pytest.mark.parametrize(
    ("name", "kind"),
    [(name, TaskIncrementalRLSetting) for name in BUILT_IN]
    + [(name, DiscreteTaskAgnosticRLSetting) for name in BUILT_IN if name != "packnet"],
)
def test_ppo_with_each_strategy(name, kind, tmp_path):
    setting = small(kind, train_steps_per_task=72, max_episode_steps=6)
    assert_resumes_exactly(setting, lambda: ppo(strategy(name)), tmp_path, 36)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (ContinualRLSetting, {"dataset": "Pendulum-v1"}),
        (IncrementalRLSetting, {}),
        (MultiTaskRLSetting, {}),
        (DiscreteTaskAgnosticRLSetting, {"backend": "recorded"}),
        on_gpu(IncrementalRLSetting, {"backend": "graph", "device": "cuda"}),
        pytest.param(IncrementalRLSetting, {"backend": "compile"}, marks=pytest.mark.slow),
    ],
)
def test_periodic_tests_with_random_actions(kind, options, tmp_path):
    setting = small(kind, eval_every=24, max_episode_steps=12, **options)
    steps = 36 if "backend" in options else 20
    assert_resumes_exactly(setting, lambda: ppo(deterministic=False), tmp_path, steps)


@pytest.mark.covering
@pytest.mark.parametrize("head", ["actor_critic", "policy"])
@pytest.mark.parametrize(
    ("kind", "names"),
    [
        (IncrementalRLSetting, ["ewc"]),
        (DiscreteTaskAgnosticRLSetting, ["clone"]),
        (TraditionalRLSetting, []),
    ],
)
def test_base(head, kind, names, tmp_path):
    # Episodes end at different times, so that the policy head holds open ones at its updates.
    setting = small(kind, train_steps_per_task=120, batch_size=2, max_episode_steps=16, nb_tasks=2)
    setting = replace(setting, eval_every=70)

    def make():
        strategies = map(strategy, names)
        return BaseMethod(
            head=head, horizon=7, hidden=[8], deterministic=False, strategies=strategies
        )

    assert_resumes_exactly(setting, make, tmp_path, 70)


def test_base_remembers_the_tasks_that_its_fit_has_met(tmp_path):
    setting = small(TraditionalRLSetting, nb_tasks=8, train_steps_per_task=6, batch_size=1)
    setting = replace(setting, max_episode_steps=4)
    assert_resumes_exactly(setting, lambda: BaseMethod(horizon=4, hidden=[8]), tmp_path, 18)


def test_the_random_method(tmp_path):
    assert_resumes_exactly(small(), RandomMethod, tmp_path, 30)


def test_a_crash_in_the_last_test_trains_nothing_more(tmp_path):
    class CrashInLastTest(CrashAfter):
        def on_test(self, env_steps, scores):
            if env_steps == 128:
                raise Crash

    with pytest.raises(Crash):
        run_in_folder(small(), ppo(deterministic=False), tmp_path, monitors=[CrashInLastTest(999)])
    results = run_in_folder(small(), ppo(deterministic=False), tmp_path, monitors=[CrashAfter(0)])
    assert_same_run(results, small().apply(ppo(deterministic=False)))


def test_without_an_interval_it_saves_after_each_fit_and_by_the_clock(tmp_path, monkeypatch):
    def saved_steps(folder):
        with pytest.raises(Crash):
            run_in_folder(small(), ppo(), folder, monitors=[CrashAfter(100)])
        return torch.load(folder / "checkpoint.pt")["train_budget"]["total_spent"]

    assert saved_steps(tmp_path / "fits") == 64
    monkeypatch.setattr("sequoia.experiments.checkpoints._SECONDS_BETWEEN_CHECKPOINTS", 0)
    assert saved_steps(tmp_path / "clock") == 96


def test_the_chosen_backend_is_kept(tmp_path, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr("sequoia.capture.captured.choose_backend", lambda *_: "recorded")
        with pytest.raises(Crash):
            run_in_folder(small(), ppo(), tmp_path, monitors=[CrashAfter(70)])
    assert choice.choose_backend("auto", torch.device("cpu"), 32) == "eager"
    assert run_in_folder(small(), ppo(), tmp_path).backend == "recorded"


class Dice(Method):
    """Draws from every stream that the Setting saves, and validates."""

    def configure(self, setting):
        self.view, self.total, self.switches = setting, 0.0, []

    def on_task_switch(self, task_id):
        self.switches.append(task_id)

    def fit(self, train_env, valid_env):
        for observations in train_env:
            self.act(observations, train_env, valid_env)

    def act(self, observations, train_env, valid_env):
        self.total += random.gauss() + np.random.randn() + torch.rand(()).item()
        self.total += int(self.view.action_space.sample() + train_env.single_action_space.sample())
        if valid_env.steps_left:
            self.total += valid_env.step(valid_env.action_space.sample())[0].x.sum().item()
        train_env.send(train_env.action_space.sample())
        self.view.log(total=self.total + observations.x.sum())

    def get_actions(self, observations, action_space):
        return action_space.sample()

    def state_dict(self):
        random.random()
        return {"total": self.total, "switches": self.switches}

    def load_state_dict(self, state):
        self.total, self.switches = state["total"], state["switches"]


def test_a_plain_loop_resumes_at_the_top_of_a_turn_and_says_so(tmp_path):
    setting = small(valid_steps_per_task=48)
    results, method, crashes = run_in_pieces(setting, Dice, tmp_path, 42)
    assert_same_run(replace(results, notes=[]), setting.apply(Dice()))
    assert method.switches == [0, 1]
    assert len(results.notes) == crashes == 3
    assert results.notes[0].startswith("Resumed at step 40: the fit of Dice was entered again")


def test_a_method_that_marks_no_point_resumes_between_fits(tmp_path):
    class Patient(Dice):
        marks_checkpoints = True

    results, _, crashes = run_in_pieces(small(), Patient, tmp_path, 100)
    assert crashes == 1
    assert_same_run(results, small().apply(Patient()))


@pytest.mark.parametrize(
    ("backend", "captures", "resumed_at"),
    [("eager", False, 40), ("eager", True, 32), ("recorded", True, 32)],
)
def test_other_loops_resume_between_steps_but_never_in_a_capture(
    backend, captures, resumed_at, tmp_path
):
    class Stepper(Dice):
        state_dict, load_state_dict = Dice.state_dict, Dice.load_state_dict

        def fit(self, train_env, valid_env):
            actions = torch.zeros(4, dtype=torch.int64)

            def rollout():
                for _ in range(4):
                    train_env.step(actions)

            step = self.view.capture(rollout) if captures else rollout
            while train_env.steps_left >= 16:
                step()
                self.view.log(total=0)

    setting = small(backend=backend, nb_tasks=1)
    results, _, _ = run_in_pieces(setting, Stepper, tmp_path, 42)
    assert [note.partition(":")[0] for note in results.notes] == [f"Resumed at step {resumed_at}"]


@pytest.mark.parametrize("backend", ["eager", "recorded"])
def test_a_safe_point_inside_a_captured_function_is_refused(backend):
    method = Scripted(lambda view, *_: view.capture(view.checkpoint)())
    with pytest.raises(UsageError, match="outside the captured function"):
        small(backend=backend).apply(method)


def test_a_subclass_with_a_fit_of_its_own_is_not_vouched_for(tmp_path):
    class Counting(RandomMethod):
        def fit(self, train_env, valid_env):
            super().fit(train_env, valid_env)

    results, _, _ = run_in_pieces(small(), Counting, tmp_path, 100)
    assert "entered again" in results.notes[0]
    assert "inherits its state_dict" in results.notes[0]


def test_a_state_that_no_longer_loads_is_refused_and_kept(tmp_path, monkeypatch):
    with pytest.raises(Crash):
        run_in_folder(small(), Dice(), tmp_path, monitors=[CrashAfter(100)])
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(Dice, "load_state_dict", lambda self, state: state["renamed"])
    with pytest.raises(UsageError, match=r"Dice cannot load its checkpoint \(KeyError: 'renamed'"):
        run_in_folder(small(), Dice(), tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


class Dial(gymnasium.Env):
    """Shows its task's `level`, and a number drawn for the episode."""

    observation_space = gymnasium.spaces.Box(0, 9, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self):
        self.level = 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.drawn = self.np_random.random()
        return np.float32([self.level, self.drawn]), {}

    def step(self, action):
        return np.float32([self.level, self.drawn]), 1.0, False, False, {}


def test_gymnasium_episodes_restart_in_the_right_task_and_the_results_say_so(tmp_path):
    class Watcher(Dice):
        def act(self, observations, train_env, valid_env):
            level, drawn = observations.x[0]
            self.view.log(level=level, drawn=drawn, done=observations.done[0].int())
            train_env.send(train_env.action_space.sample())

    tasks = [{"level": level} for level in (1.0, 2.0, 3.0)]
    setting = small(DiscreteTaskAgnosticRLSetting, dataset=Dial, train_task_schedule=tasks)
    setting = replace(setting, train_steps_per_task=40, max_episode_steps=4, num_workers=0)
    results, _, _ = run_in_pieces(setting, Watcher, tmp_path, 70)
    log = results.train_log
    # An observation comes from the step before, which may be the last of its task.
    assert [line["level"] for line in log] == [1] * 11 + [2] * 10 + [3] * 9
    starts = [0, 4, 8, 12, 16, 17, 21, 25, 29]
    assert [index for index, line in enumerate(log) if line["done"]] == starts[1:]
    assert len({line["drawn"] for line in log}) == len(starts)
    # The episode that was cut short has no score.
    assert {each for curve in results.training_curves for each in curve.mean_returns} == {4}
    assert "Dial cannot be saved, so its episodes restarted" in results.notes[0]


def test_checkpoints_come_at_the_same_steps_wherever_hidden_tasks_switch(tmp_path):
    def saved_at(switch):
        class Spy(Dice):
            def state_dict(self):
                steps.append(len(turns))
                return super().state_dict()

            def act(self, *arguments):
                turns.append(None)
                super().act(*arguments)

        steps, turns = [], []
        schedule = {0: {}, switch: {"length": 1}}
        setting = small(DiscreteTaskAgnosticRLSetting, train_task_schedule=schedule)
        run_in_folder(setting, Spy(), tmp_path / str(switch), checkpoint_every=50)
        return steps

    # The last call measures the cost `state_bytes`.
    assert saved_at(20) == saved_at(90) == [13, 25, 32, 32]


@pytest.mark.parametrize("every", [0, -1, 1.5, "often"])
def test_a_bad_interval_is_refused(every, tmp_path):
    with pytest.raises(UsageError, match="checkpoint_every"):
        run_in_folder(small(), PPO(strategies=[EWC()]), tmp_path, checkpoint_every=every)
