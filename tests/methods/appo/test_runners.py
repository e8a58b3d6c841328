"""APPO with runners, on a real Ray cluster that the tests share."""

import contextlib
import os
import pickle
import runpy
import signal
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
import torch

from sequoia import RunError
from sequoia.methods import Reset
from sequoia.methods.appo.state_server import StateServer
from sequoia.settings import DiscreteTaskAgnosticRLSetting
from sequoia.settings.monitor import Monitor
from sequoia.settings.rl.tree import SETTINGS
from tests.experiments.grid.toys import is_running, wait_until
from tests.helpers import small
from tests.loopback import local_ray, needs_ray
from tests.methods.appo.references import Witness, appo, used_ent_coef
from tests.methods.appo.simulators import Broken, Tallied, steps_by_process
from tests.settings.test_contract import CONTRACT, GRAVITIES, gravity_felt

pytestmark = needs_ray


@pytest.fixture(scope="module")
def ray():
    with local_ray() as ray:
        yield ray


class OnLog(Monitor):
    def __init__(self, function):
        self.on_log = function


def pid_of(ray, remote):
    return ray.get(remote.actor.__ray_call__.remote(lambda _: os.getpid()))


def spy(monkeypatch):
    """Return the grants in the order that they are settled, and each version that is sent."""
    from sequoia.methods.appo.fleet import Fleet
    from sequoia.settings.rl.sharding import Shards

    grants, versions, settle, publish = [], {}, Shards.settle, Fleet.publish

    def settle_and_note(shards, receipt):
        grants.append(receipt.grant)
        settle(shards, receipt)

    def publish_and_note(fleet):
        publish(fleet)
        state = pickle.loads(fleet.state)
        versions[state.version] = state

    monkeypatch.setattr(Shards, "settle", settle_and_note)
    monkeypatch.setattr(Fleet, "publish", publish_and_note)
    return grants, versions


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=() if "agnostic" in n else pytest.mark.slow) for n in CONTRACT],
)
def test_the_settings_promises_hold_with_two_runners(ray, name, monkeypatch):
    change, announced, train_labels, _ = CONTRACT[name]
    points = {"ent_coef": [[0, 0.1], [500, 0.01]], "lr": [[0, 1e-3], [500, 1e-4]]}
    method = appo(witness := Witness(), num_runners=2, normalize_observations=True, **points)
    grants, versions = spy(monkeypatch)
    options = {"dataset": "Pendulum-v1", "train_task_schedule": [{"g": g} for g in GRAVITIES]}
    options |= {"train_steps_per_task": 300, "max_episode_steps": 5, "eval_every": 250}
    results = small(SETTINGS[name], batch_size=5, **options).apply(method)

    # One budget, and one clock, on which each step felt the gravity of its own place.
    assert (
        results.env_steps["train"] == sum(int(each.is_real.sum()) for each in witness.fresh) == 900
    )
    assert {each.shard for each in grants} == {0, 1}
    places = []
    for grant, fragments in zip(grants, witness.fresh, strict=True):
        rows, is_real = fragments.batch_size, fragments.is_real
        steps = np.broadcast_to(grant.start + rows * np.arange(8), is_real.shape)[is_real]
        places += (steps + is_real.nonzero()[:, 0].numpy()).tolist()
        labels, x = fragments.labels[is_real], fragments.inputs[0][is_real]
        expected = {
            "drawn": np.array(GRAVITIES)[labels],
            "smooth": np.interp(steps, [0, 300, 600], GRAVITIES),
            "stepwise": np.array(GRAVITIES)[steps // 300],
        }[change]
        next_x = fragments.next_inputs[0][is_real].clone()
        is_known = (x[:, 1].abs() > 0.1) & (next_x[:, 2].abs() < 8)
        next_x[:, 2] -= 3 * 0.05 * (2 * fragments.actions[is_real][:, 0]).clamp(-2, 2)
        np.testing.assert_allclose(gravity_felt(x, next_x)[is_known], expected[is_known], atol=2e-3)
        assert train_labels or not labels.any()
        assert not (announced and change == "stepwise") or (labels == steps // 300).all()
    assert sorted(places) == list(range(900))
    assert results.periodic_steps == [250, 500, 750]

    # The environments' scores: no more episodes than were played, and at most those over a switch
    # or cut by a fit's end missing.
    episodes = sum(sum(curve.episodes) for curve in results.training_curves)
    assert 180 - 4 * 5 <= episodes <= 180

    # The schedules follow the sampled steps, and staleness is measured.
    for line in results.train_log:
        steps = line["sampled_steps"]
        assert steps == line["env_steps"] >= line["trained_steps"] / 2
        assert used_ent_coef(line) == pytest.approx(np.interp(steps, [0, 500], [0.1, 0.01]), 0.01)
        assert line["lr"] == pytest.approx(np.interp(steps, [0, 500], [1e-3, 1e-4]))
    assert results.train_log[-1]["trained_steps"] == 1800
    assert max(line["staleness"] for line in results.train_log) >= 1

    # Runners get the policy and its normaliser, and act with what they get.
    policy = method.agent.learner.policy
    kept = {"encoder", "head", "normalizer"}
    sent = versions[max(versions)].tensors
    assert {name.partition(".")[0] for name in sent} == kept
    numbers = [3 * 8 + 8, 8 * 8 + 8, 8 + 1, 1, 3 + 3 + 1]
    assert sum(each.size for each in sent.values()) == sum(numbers)
    torch.testing.assert_close({n: torch.tensor(sent[n]) for n in sent}, dict(policy.state_dict()))
    assert len({acting_version(policy, versions, each) for each in witness.fresh}) > 5


def acting_version(policy, versions, fragments):
    """Find the version whose weights give the fragments' outputs."""
    for version, state in versions.items():
        tensors = {name: torch.tensor(each) for name, each in state.tensors.items()}
        outputs = torch.func.functional_call(policy, tensors, fragments.samples()).packed()
        is_real = fragments.is_real
        if torch.allclose(outputs[is_real.flatten()], fragments.outputs[is_real], atol=1e-6):
            return version
    raise AssertionError("No version that was sent gives these outputs.")


@pytest.mark.slow
def test_training_outlives_its_server_and_its_runners(ray, tmp_path, monkeypatch):
    method = appo(witness := Witness(), num_runners=2, state_server=True, runner_timeout=5)
    _, versions = spy(monkeypatch)
    pids, seen = {}, {}

    def harm(line):
        fleet = method.source
        server, (first, second) = fleet.server, fleet.runners
        # Wait for each replacement to start, or the others would spend the budget meanwhile.
        for remote in (server, first):
            if remote.pending is not None:
                ray.wait([remote.pending])
        if not pids and line["server_version"] > 2:
            pids.update(server=pid_of(ray, server), first=pid_of(ray, first))
            pids.update(second=pid_of(ray, second))
            seen["before"] = line["server_version"]
            os.kill(pids["server"], signal.SIGKILL)
        elif "after" not in seen and server.restarts and server.serving:
            seen["after"] = pickle.loads(ray.get(server.actor.pull.remote(-1))).version
            # It has answered already. Ask again, so that it dies with its grant unanswered.
            os.kill(pids["first"], signal.SIGSTOP)
            first.call("sample", first.grant, 1, None)
            os.kill(pids["first"], signal.SIGKILL)
        elif "stalled" not in seen and first.restarts and first.fragments:
            seen["stalled"] = line["env_steps"]
            os.kill(pids["second"], signal.SIGSTOP)

    options = {"dataset": partial(Tallied, tmp_path), "num_workers": 0, "nb_tasks": 1}
    setting = small(DiscreteTaskAgnosticRLSetting, train_steps_per_task=4000, **options)
    with pytest.warns(UserWarning, match="being replaced") as warned:
        results = setting.apply(method, monitors=[OnLog(harm)])
    said = [str(each.message) for each in warned]
    for start in ("The state server died", "Runner 0 died", "Runner 1 stalled"):
        assert any(each.startswith(start) for each in said), said

    log = results.train_log
    assert seen["after"] > seen["before"]
    assert all(a["server_version"] <= b["server_version"] for a, b in pairwise(log))
    assert log[-1]["server_restarts"] == 1
    policy = method.agent.learner.policy
    assert acting_version(policy, versions, witness.fresh[-1]) > seen["after"]

    # What the simulators counted themselves.
    taken = sum(steps for pid, steps in steps_by_process(tmp_path).items() if pid != os.getpid())
    delivered = sum(int(each.is_real.sum()) for each in witness.fresh)
    assert delivered <= taken <= results.env_steps["train"] == 4000
    assert results.env_steps["lost"] == 4000 - delivered >= 2 * 16
    assert f"{4000 - delivered} of the training steps" in results.notes[0]
    assert set(results.training_curves[0].mean_returns) == {3}
    wait_until(lambda: not any(map(is_running, pids.values())), seconds=60)
    assert ray.is_initialized()


def test_a_server_never_goes_back():
    server = StateServer()
    assert server.pull(-1) is None
    assert [server.push(*each) for each in [(3, b"c"), (2, b"b"), (3, b"d")]] == [3, 3, 3]
    assert [server.pull(each) for each in (2, 3)] == [b"c", None]


@pytest.mark.slow
@pytest.mark.parametrize("state_server", [False, True])
def test_runners_begin_a_task_with_the_weights_that_a_strategy_gave_it(
    ray, state_server, monkeypatch
):
    # Too large to go inside a call.
    wide = {"hidden": [160, 160], "lr": 0.001}
    method = appo(witness := Witness(), Reset(), num_runners=1, state_server=state_server, **wide)
    grants, versions = spy(monkeypatch)
    log = small(dataset="Pendulum-v1", train_steps_per_task=96).apply(method).train_log
    first_of_task = witness.fresh[[each.start for each in grants].index(96)]
    last_before = next(line["version"] for line in log if line["env_steps"] == 96)
    assert acting_version(method.agent.learner.policy, versions, first_of_task) == last_before + 1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*being replaced")
@pytest.mark.parametrize(
    ("fault", "match"),
    [("raise", "Runner 0: .*KeyError: 'broken'"), ("die", "Runner 0 failed 3 times in a row")],
)
def test_an_environment_that_always_fails_stops_the_run(ray, fault, match):
    setting = small(dataset=partial(Broken, os.getpid(), fault), nb_tasks=1, num_workers=0)
    with pytest.raises(RunError, match=match):
        setting.apply(appo(num_runners=1, horizon=2))
    wait_until(lambda: ray.available_resources().get("CPU") == 2, seconds=60)


@pytest.mark.slow
def test_the_modules_that_were_sent_come_before_a_nodes_own(tmp_path, monkeypatch):
    from sequoia.methods.appo.runner import Runner

    (tmp_path / "sent_along.py").write_text("AGE = 'old'")
    monkeypatch.syspath_prepend(tmp_path)
    runner = Runner()
    with contextlib.ExitStack() as runner._open:
        runner._install({"sent_along.py": b"AGE = 'new'"})
        assert runpy.run_module("sent_along")["AGE"] == "new"
