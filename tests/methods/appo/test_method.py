"""APPO as a Method, with no runner."""

import socket
import sys
from functools import cache, partial

import numpy as np
import pytest
import torch
from gymnasium import spaces

from sequoia import UsageError
from sequoia.cli.main import main
from sequoia.experiments import load_method, run_in_folder
from sequoia.methods import APPO, CLEAR, check_method
from sequoia.parallel import ray_cluster
from sequoia.results import Results
from sequoia.settings import (
    DiscreteTaskAgnosticRLSetting,
    IncrementalRLSetting,
    MultiTaskRLSetting,
    TaskIncrementalRLSetting,
)
from tests.cues import ACTIONS, OBSERVATIONS, cue_setting
from tests.experiments.breaks import run_in_pieces
from tests.helpers import assert_same_state, on_gpu, small, without_times
from tests.loopback import needs_ray
from tests.methods.appo.references import appo
from tests.methods.strategies.directions import acting_the_right_way
from tests.methods.strategies.runs import NAMES, strategy
from tests.probes import Cue

COMMAND = ["--setting", "incremental_rl", "--method", "appo", "--appo.num_runners", "2"]


@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        ("tuple", "multi_discrete"),
        ("box", "box"),
        pytest.param("dict", "box", marks=pytest.mark.slow),
    ],
)
def test_it_learns_and_then_acts_on_single_observations(observations, actions):
    method = appo(horizon=2, batch_fragments=16, batch_uses=4, lr=0.005, hidden=[16])
    assert cue_setting(observations, actions, 1280).apply(method).objective == 1
    space, answers = ACTIONS[actions]
    for cue, answer in zip(OBSERVATIONS[observations][1], answers, strict=True):
        action = method.act(cue)
        assert space.contains(action)
        assert np.abs(action - np.array(answer)).max() < 0.75


def test_masks_are_obeyed():
    space, cues = OBSERVATIONS["box"]
    # Each step checks that its action is legal.
    masked = partial(Cue, space, cues, spaces.Discrete(3), [0, 2], [[1, 1, 0], [0, 1, 1]])
    setting = small(dataset=masked, nb_tasks=1, train_steps_per_task=320, num_workers=0)
    method = appo(CLEAR(), horizon=2)
    assert setting.apply(method).objective == 1
    assert method.act(np.eye(2), action_mask=[0, 0, 1]) == 2


def test_act_names_what_is_wrong():
    method = appo(multihead=True)
    with pytest.raises(UsageError, match="no weights yet"):
        method.act([0, 0, 0, 0])
    small(MultiTaskRLSetting).apply(method)
    assert method.act(torch.zeros(4), task_label=1) in (0, 1)
    for match, observation, keywords in [
        ("needs a task_label", np.zeros(4), {}),
        ("task_label", np.zeros(4), {"task_label": 2}),
        ("one observation", np.zeros((1, 4)), {"task_label": 0}),
        ("one observation", {"x": 1}, {"task_label": 0}),
        ("2 entries", np.zeros(4), {"task_label": 0, "action_mask": [1, 1, 1]}),
    ]:
        with pytest.raises(UsageError, match=match):
            method.act(observation, **keywords)


@pytest.mark.slow
def test_it_passes_the_checker():
    options = {"batch_size": 3, "train_steps_per_task": 63, "max_episode_steps": 5}
    record = check_method(lambda: appo(CLEAR()), settings=[IncrementalRLSetting], **options)
    assert [run.checks for run in record] == [("same seed", "capture", "state", "resume")] * 2


@cache
def weights_after(*strategies):
    method = appo(*strategies, value_lr=0.02)
    small(TaskIncrementalRLSetting, dataset="CartPoleSensors-v1", max_episode_steps=10).apply(
        method
    )
    return method.agent.learner.weights()


@pytest.mark.parametrize("name", [*NAMES, "replay", "clear"])
def test_each_strategy_changes_what_it_learns_the_right_way(name):
    with acting_the_right_way(strategy(name)) as added:
        changed = weights_after(added)
    assert not torch.equal(changed, weights_after())


def test_packnet_keeps_a_tasks_scores_with_shared_layers():
    method = appo(strategy("packnet"), share_layers=True, normalize_observations=True)
    returns = small(TaskIncrementalRLSetting, dataset="Pendulum-v1").apply(method).test_returns
    assert returns[0][0] != returns[1][0] == returns[2][0]


@pytest.mark.parametrize(
    ("dataset", "backend", "device"),
    [("gymnasium:CartPole-v1", "recorded", "cpu"), on_gpu("Pendulum-v1", "graph", "cuda")],
)
def test_a_captured_run_is_the_eager_one(dataset, backend, device):
    def weights_on(backend):
        options = {"kl_loss": True, "value_lr": 0.02, "normalize_observations": True}
        method = appo(CLEAR(), ent_coef="linear(0.1,0)", **options)
        small(dataset=dataset, backend=backend, device=device, num_workers=0).apply(method)
        return method.agent.learner.weights()

    torch.testing.assert_close(weights_on(backend), weights_on("eager"), atol=1e-4, rtol=0)


def test_a_run_that_is_broken_off_between_batches_ends_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(Results, "make_plots", lambda _: {})

    def make():
        options = {"kl_loss": True, "value_lr": "linear(0.02,0)", "normalize_observations": True}
        return appo(CLEAR(memory=40), batch_fragments=5, **options)

    setting = small(DiscreteTaskAgnosticRLSetting, batch_size=3, train_steps_per_task=100)
    unbroken = setting.apply(whole := make())
    results, method, crashes = run_in_pieces(setting, make, tmp_path, 60)
    assert (results, crashes > 2) == (unbroken, True)
    assert without_times(results.train_log) == without_times(unbroken.train_log)
    assert_same_state(method.state_dict(), whole.state_dict())


def test_it_trains_and_loads_without_ray(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.setattr(Results, "make_plots", lambda _: {})
    run_in_folder(small(dataset="Pendulum-v1"), method := appo(), tmp_path)
    assert load_method(tmp_path).act([1, 0, 0.5]) == method.act([1, 0, 0.5]) != 0


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"share_layers": True, "value_lr": 0.1}, "value_lr is for a separate"),
        ({"share_layers": True, "value_hidden": [4]}, "value_hidden is for a separate"),
        ({"state_server": True}, "state_server is for runners"),
        ({"ray_address": "auto"}, "ray_address is for runners"),
        ({"num_runners": 1, "horizon": 513}, "at most 512"),
        ({"num_runners": 5}, "Raise batch_size"),
        ({"multihead": True}, "labels in testing"),
        ({"batch_fragments": 10**6, "horizon": 10**6}, "batch_fragments"),
    ],
)
def test_options_that_cannot_work_are_named(options, match):
    with pytest.raises(UsageError, match=match):
        small().apply(APPO(**options))


def test_a_missing_extra_is_named_before_anything_is_written(capsys, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert main([*COMMAND, "--output", str(tmp_path / "run")]) == 2
    assert 'pip install -e ".[ray]"' in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@needs_ray
def test_an_address_without_ray_is_named_before_anything_is_written(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr(ray_cluster, "_SECONDS_TO_ANSWER", 0.5)
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{own.getsockname()[1]}"
        command = [*COMMAND, "--output", str(tmp_path / "run"), "--appo.ray_address"]
        assert main([*command, address]) == 2
        assert f"cannot be reached at {address}" in capsys.readouterr().err
        own.listen()
        assert main([*command, address]) == 2
        assert f"No Ray cluster answers at {address}" in capsys.readouterr().err
    assert main([*command, "head node"]) == 2
    assert "local, auto or HOST:PORT" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
