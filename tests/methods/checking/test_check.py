import functools
import itertools
import os
from dataclasses import dataclass

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from sequoia import Method, UsageError
from sequoia.methods import PPO, RandomMethod, check_method
from sequoia.settings import (
    ContinualRLSetting,
    IncrementalRLSetting,
    MultiTaskRLSetting,
    TaskIncrementalRLSetting,
)
from sequoia.settings.rl.tree import SETTINGS

ONE_SETTING = {"settings": [IncrementalRLSetting]}


class Sound(Method, target_setting=ContinualRLSetting):
    """Passes every check. Each faulty Method below changes one thing."""

    preferred_batch_size = 4
    supported_action_spaces = (spaces.Discrete,)

    def configure(self, setting):
        self.setting = setting
        self.weights = torch.randn(4, 2)

    def fit(self, train_env, valid_env):
        for observations in train_env:
            train_env.send(Sound.get_actions(self, observations, None))
        self.weights.add_(torch.randn(4, 2))

    def get_actions(self, observations, action_space):
        return (observations.x @ self.weights).argmax(1)


class Saving(Sound):
    def state_dict(self):
        return {"weights": self.weights}

    def load_state_dict(self, state):
        self.weights.copy_(state["weights"])


def complaint(method, count=1, **options):
    with pytest.raises(UsageError) as caught:
        check_method(method, **options)
    message = str(caught.value)
    assert f"has {count} problem" in message, message
    return message


def test_random_passes_on_every_setting_and_both_environments():
    record = check_method(RandomMethod, train_steps_per_task=11, batch_size=1, max_episode_steps=4)
    assert [(run.setting, run.environment) for run in record] == [
        (name, environment) for name in SETTINGS for environment in ("CartPole-v1", "Pendulum-v1")
    ]
    assert all(run.train_steps > 0 and not run.skipped for run in record)


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ({}, [IncrementalRLSetting]),
        ({"deterministic": False, "normalize_observations": True}, [MultiTaskRLSetting]),
        pytest.param({}, None, marks=pytest.mark.slow),
    ],
)
def test_ppo_passes(options, settings):
    brief = {}
    if settings:
        options = options | {"horizon": 4, "epochs": 1, "minibatches": 2, "hidden": [8]}
        brief = {"train_steps_per_task": 44, "max_episode_steps": 5}
    record = check_method(
        functools.partial(PPO, **options), settings=settings, batch_size=4, **brief
    )
    assert {run.checks for run in record} == {("same seed", "capture", "state", "resume")}


def test_the_record_says_what_was_skipped_and_why():
    class Choosy(Saving, target_setting=TaskIncrementalRLSetting):
        def configure(self, setting):
            if setting.assumptions.task_change == "drawn":
                raise UsageError("It needs phases.")
            super().configure(setting)

    lines = str(check_method(Choosy)).splitlines()
    assert lines[0] == "task_incremental_rl on CartPole-v1: passed (568 steps, same seed, state)"
    assert "Pendulum-v1: skipped. The Method Choosy handles Discrete actions" in lines[1]
    assert lines[2] == "multi_task_rl on CartPole-v1: skipped. It needs phases."


def test_a_method_that_runs_nowhere_does_not_pass():
    message = complaint(Sound, dataset="Pendulum-v1")
    assert "Nothing could be run. The Method Sound handles Discrete actions" in message


def test_a_custom_target_setting_keeps_its_own_tasks():
    @dataclass(frozen=True, kw_only=True)
    class Hills(IncrementalRLSetting):
        dataset: str = "MountainCar-v0"

    class Climber(RandomMethod, target_setting=Hills):
        pass

    [run] = check_method(Climber)
    assert (run.setting, run.environment, run.skipped) == ("Hills", "MountainCar-v0", None)


def test_a_dataset_of_the_users_is_run_and_blamed_if_it_ignores_its_seed():
    class Noisy(gymnasium.Wrapper):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, np.random.default_rng().random(), *rest

    def cartpole():
        return gymnasium.make("CartPole-v1")

    options = {"num_workers": 0, "train_steps_per_task": 44, **ONE_SETTING}
    [run] = check_method(Sound, dataset=cartpole, **options)
    assert (run.environment, run.checks) == ("cartpole", ("same seed",))
    message = complaint(Sound, dataset=lambda: Noisy(cartpole()), **options)
    assert "the environment ignores its seed" in message


def test_missing_and_misspelt_hooks():
    class Unfinished(Method):
        def get_action(self, observations, action_space):
            return action_space.sample()

    class Deaf(Sound):
        def on_task_swich(self, task_id):
            self.task = task_id

    message = complaint(Unfinished, 2)
    assert "must define fit and get_actions" in message
    assert "No Setting calls get_action. Did you mean get_actions?" in message
    assert "Did you mean on_task_switch?" in complaint(Deaf, **ONE_SETTING)


@pytest.mark.parametrize(
    "hook", ["__init__", "configure", "on_task_switch", "fit", "get_actions", "state_dict"]
)
def test_an_exception_names_its_hook_and_the_users_line(hook):
    def broken(*args):
        torch.nn.Linear(2, 2)(torch.zeros(3))

    message = complaint(type("Broken", (Saving,), {hook: broken}), **ONE_SETTING)
    assert f"{hook.replace('__init__', 'The constructor')} raised RuntimeError" in message
    line = broken.__code__.co_firstlineno + 1
    assert f"test_check.py:{line}: torch.nn.Linear(2, 2)(torch.zeros(3))" in message
    assert "before the first fit" not in message


def test_hidden_labels_are_reported_with_just_the_settings_that_hide_them():
    class Labelled(Sound):
        def on_task_switch(self, task_id):
            self.next_task = task_id + 1

        def fit(self, train_env, valid_env):
            self.task = train_env.observe().task_labels[0]
            super().fit(train_env, valid_env)

        def get_actions(self, observations, action_space):
            labels = observations.task_labels
            return labels % 2

    _, testing, training, switching = sorted(complaint(Labelled, 3).split("\n\n"), key=_by_topic)
    assert "fit raised TypeError" in training
    assert "On continual_rl, discrete_task_agnostic_rl (CartPole-v1)." in training
    assert "On traditional_rl, multi_task_rl (CartPole-v1)." in switching
    hiding = "continual_rl, discrete_task_agnostic_rl, incremental_rl, traditional_rl"
    assert f"On {hiding} (CartPole-v1)." in testing
    assert "before the first fit" not in testing


def _by_topic(section):
    topics = ["problems.", "hides in testing", "hides the tasks", "task_id is None where"]
    return next(rank for rank, topic in enumerate(topics) if topic in section)


def test_get_actions_tied_to_the_training_batch_size():
    class Tied(Sound):
        def get_actions(self, observations, action_space):
            return torch.zeros(self.setting.batch_size, dtype=torch.int64)

    for batch_size in (4, 6):
        message = complaint(Tied, batch_size=batch_size, **ONE_SETTING)
        assert "works only at the training batch size" in message


def test_get_actions_that_needs_a_fit_first():
    class Late(Sound):
        def fit(self, train_env, valid_env):
            super().fit(train_env, valid_env)
            self.policy = self.weights

        def get_actions(self, observations, action_space):
            return (observations.x @ self.policy).argmax(1)

    assert "fails only before the first fit" in complaint(Late, **ONE_SETTING)


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (lambda actions: actions[:, None], "must have shape (6,)"),
        (lambda actions: actions + 2, "is outside Discrete(2)"),
        (lambda actions: actions.float(), "must be integers"),
        (lambda actions: None, "not None"),
    ],
)
def test_wrong_actions(spoil, expected):
    class Clumsy(Sound):
        def get_actions(self, observations, action_space):
            return spoil(super().get_actions(observations, action_space))

    assert expected in complaint(Clumsy, **ONE_SETTING)


def test_all_problems_come_at_once():
    class Greedy(Sound):
        def fit(self, train_env, valid_env):
            while train_env.steps_left:
                for _ in range(8):
                    train_env.step(train_env.action_space.sample())

        def get_actions(self, observations, action_space):
            return action_space.sample() + 2

        def state_dict(self):
            return {}

    message = complaint(Greedy, 3)
    assert "In fit: The training budget has 0 of its" in message
    assert "train_env.step(train_env.action_space.sample())" in message
    assert "is outside Discrete(2)" in message
    assert "both state_dict and load_state_dict" in message
    assert f"On {', '.join(SETTINGS)} (CartPole-v1)." in message


@pytest.mark.parametrize(("fits", "expected"), [(0, "fit took none"), (1, "A later call of fit")])
def test_a_fit_that_takes_no_step(fits, expected):
    class Idle(Sound):
        fits_left = fits

        def fit(self, train_env, valid_env):
            if self.fits_left:
                self.fits_left -= 1
                train_env.send(train_env.action_space.sample())

    assert expected in complaint(Idle, **ONE_SETTING)


def test_a_method_with_long_rollouts_is_not_called_idle():
    class Patient(Sound):
        def fit(self, train_env, valid_env):
            if train_env.steps_left >= 2048 * train_env.num_envs:
                train_env.send(train_env.action_space.sample())

    assert check_method(Patient, **ONE_SETTING)[0].train_steps == 8


def test_get_actions_that_learns():
    class Peeking(Saving):
        def get_actions(self, observations, action_space):
            self.weights.add_(0.01 * observations.x.mean())
            return super().get_actions(observations, action_space)

    assert "get_actions changes the Method's state (weights)" in complaint(Peeking, **ONE_SETTING)


def test_get_actions_that_draws_from_the_training_generator():
    class Sharing(Sound):
        def configure(self, setting):
            self.generator = torch.Generator().manual_seed(setting.seed)

        def fit(self, train_env, valid_env):
            train_env.send(self.get_actions(train_env.observe(), None))

        def get_actions(self, observations, action_space):
            return torch.randint(2, (observations.batch_size,), generator=self.generator)

        def state_dict(self):
            return {"random": self.generator.get_state()}

        def load_state_dict(self, state):
            self.generator.set_state(state["random"])

    assert "get_actions changes the Method's state (random)" in complaint(Sharing, **ONE_SETTING)


@pytest.mark.parametrize(
    ("hooks", "expected"),
    [
        ({"state_dict": lambda self: {"weights": self.weights.numpy()}}, "it holds a numpy"),
        ({"state_dict": lambda self: {"decay": lambda step: 1}}, "weights_only=True"),
        ({"load_state_dict": lambda self, state: None}, "does not restore weights"),
        ({"load_state_dict": lambda self, state: state["w"]}, "Resuming raised KeyError"),
        (
            {"state_dict": lambda self: {}, "load_state_dict": lambda self, state: None},
            "leaves out something that get_actions uses",
        ),
    ],
)
def test_a_state_that_does_not_survive_a_checkpoint(hooks, expected):
    assert expected in complaint(type("Forgetful", (Saving,), hooks), **ONE_SETTING)


def test_the_same_seed_giving_different_results():
    class Unseeded(Sound):
        def get_actions(self, observations, action_space):
            return [byte % 2 for byte in os.urandom(observations.batch_size)]

    message = complaint(Unseeded, **ONE_SETTING)
    assert "one seed give different Results. Build networks in configure" in message


class Capturing(Saving):
    def fit(self, train_env, valid_env):
        update = self.setting.capture(self.update)
        for observations in train_env:
            train_env.send(self.get_actions(observations, None))
            update()

    def update(self):
        self.weights.add_(torch.randn_like(self.weights))


def test_a_sound_capture_passes():
    assert "capture" in check_method(Capturing, **ONE_SETTING)[0].checks


def test_a_capture_that_the_recorded_backend_refuses():
    class Reading(Capturing):
        def update(self):
            self.weights.add_(self.weights.mean().item() / 100)

    message = complaint(Reading, **ONE_SETTING)
    assert "reads a tensor's value on the host" in message
    assert ": self.weights.add_(self.weights.mean().item() / 100)" in message


def test_a_capture_that_differs_from_eager():
    class Counting(Capturing):
        def fit(self, train_env, valid_env):
            # An iterator hides its count from the checks of the capture itself.
            self.counter = itertools.count()
            super().fit(train_env, valid_env)
            self.weights.div_(next(self.counter))

        def update(self):
            next(self.counter)
            super().update()

    assert "Under capture, weights came out differently" in complaint(Counting, **ONE_SETTING)


@pytest.mark.parametrize(
    ("method", "options", "expected"),
    [
        (Sound(), {}, "each run needs a new Method"),
        (lambda shared=Sound(): shared, {}, "a new Method each time"),  # noqa: B008
        (dict, {}, "must make a sequoia.Method"),
        (Sound, {"settings": ["incremental_rl"]}, "list of Setting classes"),
        (Sound, {"batch_sise": 2}, "Did you mean 'batch_size'"),
        (Sound, {"backend": "compile"}, "chooses the backends"),
        (Sound, {"dataset": "CartPol-v1"}, "Did you mean 'CartPole-v1'"),
    ],
)
def test_misuse_is_named(method, options, expected):
    with pytest.raises(UsageError, match=expected):
        check_method(method, **options)
