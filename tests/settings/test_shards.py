"""Shards, opened in this process. test_contract.py has them in Ray actors."""

import io
import pickle
import threading
from collections import Counter
from functools import partial

import gymnasium
import pytest
import torch

from sequoia import UsageError
from sequoia.settings import DiscreteTaskAgnosticRLSetting, IncrementalRLSetting
from sequoia.settings.monitor import Keeper
from tests.helpers import Scripted, small
from tests.probes import Constant

LEVELS = [1.0, 10.0, 50.0]


def constant(setting=DiscreteTaskAgnosticRLSetting, **options):
    defaults = {"dataset": Constant, "train_task_schedule": [{"level": each} for each in LEVELS]}
    return small(setting, **defaults | {"num_workers": 0} | options)


def spend(shards, env, grant):
    """Take a grant's steps, and return the rewards of each."""
    env.redeem(pickle.loads(pickle.dumps(grant)))
    zeros = torch.zeros(env.num_envs, dtype=torch.int64)
    rewards = [env.send(zeros) for _ in env]
    shards.settle(pickle.loads(pickle.dumps(env.receipt())))
    return rewards


def in_turns(count, batches, on_grant=lambda grant, rewards: None):
    """Return a Method that gives the shards grants in turn, of as many batches as each likes."""
    envs = []

    def fit(view, train_env, valid_env):
        shards = train_env.split(count)
        envs.extend([] if envs else [pickle.loads(pickle.dumps(each)).open() for each in shards])
        while train_env.steps_left:
            for index, env in enumerate(envs):
                if grant := shards.grant(index, batches[index]):
                    on_grant(grant, spend(shards, env, grant))

    return Scripted(fit)


def episodes_by_task(results):
    return [sum(curve.episodes) for curve in results.training_curves]


@pytest.mark.covering
@pytest.mark.parametrize("batches", [(1, 1), (2, 7), (4, 5), (40, 1)])
@pytest.mark.parametrize(
    "dataset", [partial(Constant, length=7), (partial(Constant, length=7),) * 3]
)
def test_an_episode_over_a_switch_counts_for_no_task_however_the_clock_jumps(dataset, batches):
    paid, whole = [[], []], Counter()

    def on_grant(grant, rewards):
        for each in rewards:
            paid[grant.shard].append(each.y[0].item())
            if each.terminated[0] or each.truncated[0]:
                if len(paid[grant.shard]) == 7 and len(set(paid[grant.shard])) == 1:
                    whole[paid[grant.shard][0]] += 2
                paid[grant.shard] = []

    results = constant(dataset=dataset, train_steps_per_task=124).apply(
        in_turns(2, batches, on_grant)
    )
    for level, curve, count in zip(
        LEVELS, results.training_curves, episodes_by_task(results), strict=True
    ):
        assert set(curve.mean_returns) == {7 * level}
        # Each shard may also leave out an episode that began or ended just at a jump.
        assert whole[level] - 8 <= count <= whole[level]


def test_a_native_episode_over_a_switch_counts_for_no_task():
    options = {"dataset": "Pendulum-v1", "max_episode_steps": 4, "train_steps_per_task": 12}
    setting = small(DiscreteTaskAgnosticRLSetting, batch_size=2, **options)

    def fit(view, train_env, valid_env):
        shards = train_env.split(2)
        envs = [each.open() for each in shards]
        # Shard 0 has the steps 0-5, 14-15 and 16-19, and shard 1 has 6-9, 10-13 and 20-23.
        for index, batches in [(0, 6), (1, 4), (1, 4), (0, 2), (0, 4), (1, 4)]:
            envs[index].redeem(shards.grant(index, batches))
            for _ in envs[index]:
                envs[index].send(torch.zeros(1, 1))
            shards.settle(envs[index].receipt())

    assert episodes_by_task(setting.apply(Scripted(fit))) == [2, 2]


@pytest.mark.covering
@pytest.mark.parametrize("setting", [DiscreteTaskAgnosticRLSetting, IncrementalRLSetting])
@pytest.mark.parametrize(("batch_size", "count"), [(4, 1), (5, 2), (7, 3), (11, 4), (3, 3)])
def test_shards_of_any_sizes_spend_the_budget_to_the_last_step(setting, batch_size, count):
    taken = []
    method = in_turns(
        count, [5, 3, 8, 1], lambda _, rewards: taken.extend(len(r.y) for r in rewards)
    )
    results = constant(setting, batch_size=batch_size).apply(method)
    assert sum(taken) == method.view.train_steps
    assert results.env_steps.keys() == {"train", "valid", "test"}
    assert (results.env_steps["train"], results.notes) == (sum(taken), [])


def test_grants_tell_nothing_of_hidden_boundaries():
    def grants_with(levels):
        grants = []
        tasks = [{"level": each} for each in levels]
        setting = constant(train_task_schedule=tasks, train_steps_per_task=180 // len(tasks))
        setting.apply(in_turns(2, [7, 4], lambda grant, _: grants.append(grant)))
        return grants

    assert grants_with([1, 2]) == grants_with([3, 4, 5, 6, 7])


def test_periodic_tests_come_before_the_grant_that_passes_their_step():
    settled, tested_at = [], []
    method = in_turns(2, [5, 5], lambda grant, _: settled.append(grant.steps))

    def act(observations):
        tested_at.append(sum(settled))
        return torch.zeros(observations.batch_size, dtype=torch.int64)

    method._act = act
    results = constant(eval_every=45).apply(method)
    assert results.periodic_steps == [45, 90, 135, 180]
    assert sorted(set(tested_at)) == [0, 40, 90, 130, 180, 192]


def test_steps_without_a_receipt_stay_spent_and_are_reported():
    def fit(view, train_env, valid_env):
        shards = train_env.split(2)
        env = shards[0].open()
        shards.write_off(shards.grant(1, 5))
        env.redeem(shards.grant(0, 4))
        env.send(env.action_space.sample())
        shards.settle(env.receipt())
        shards.grant(1, 3)
        assert (shards.lost_steps, shards.open_steps, train_env.steps_left) == (16, 6, 192 - 24)
        view.log(loss=0)

    results = constant().apply(Scripted(fit))
    assert (results.env_steps["train"], results.env_steps["lost"]) == (24, 22)
    assert results.train_log[0]["env_steps"] == 18
    assert results.notes[0].startswith("22 of the training steps")


def test_a_shard_that_is_opened_anew_repeats_no_episode():
    first_observations = []

    def fit(view, train_env, valid_env):
        shards = train_env.split(2)
        for index in (0, 1, 0):
            env = shards[index].open()
            env.redeem(shards.grant(index, 1))
            first_observations.extend(map(tuple, env.observe().x.tolist()))

    small(dataset="CartPole-v1").apply(Scripted(fit))
    assert len(set(first_observations)) == len(first_observations) == 12


def test_the_dormant_share_is_asked_of_the_shards_rows():
    method, asked = in_turns(2, [1, 1]), []
    method.dormant_share = lambda observations: asked.append(observations.x.tolist())
    constant(IncrementalRLSetting).apply(method)
    # Sixteen steps leave each row one step into an episode of three.
    assert asked == [[[level, 1]] * 4 for level in LEVELS]


def test_a_shard_knows_the_ids_that_its_setting_knew(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Mine-v0", entry_point=Constant)
    monkeypatch.setitem(gymnasium.registry, "Mine-v0", spec)

    def fit(view, train_env, valid_env):
        shards = train_env.split(1)
        del gymnasium.registry["Mine-v0"]
        spend(shards, shards[0].open(), shards.grant(0, 3))

    results = small(dataset="Mine-v0", nb_tasks=1, num_workers=0).apply(Scripted(fit))
    assert results.training_curves[0].mean_returns == [3]


def test_each_misuse_is_named():
    def fit(view, train_env, valid_env):
        def refused(match, function, *arguments):
            with pytest.raises(UsageError, match=match):
                function(*arguments)

        refused("Only the train_env", valid_env.split, 2)
        for count in (0, 5):
            refused("1 to 4 shards", train_env.split, count)
        shards = train_env.split(2)
        assert train_env.split(2) is shards
        refused("2 shards already", train_env.split, 3)
        refused("has been split", train_env.send, train_env.action_space.sample())
        refused("has been split", train_env.reset)
        refused("stay with the Setting", pickle.dumps, shards)
        refused("index", shards.grant, 2, 1)
        refused("batches", shards.grant, 0, 0)
        refused("the most is 512", shards.grant, 0, 513)

        env = shards[0].open()
        refused("budget", env.send, env.action_space.sample())
        refused("no grant", env.receipt)
        refused("Only the train_env", env.split, 1)
        refused("does not render", env.render)
        refused("cannot be copied", pickle.dumps, env)
        early, other, late = shards.grant(0, 1), shards.grant(1, 1), shards.grant(0, 1)
        refused("the most is 512", shards.grant, 0, 511)
        refused("for shard 1", env.redeem, other)
        refused("redeems a Grant", env.redeem, 5)
        env.redeem(late)
        refused("Take the receipt", env.redeem, late)
        receipt = env.receipt()
        for grant in (early, late):
            refused("each grant once", env.redeem, grant)
        refused("Receipt", shards.settle, late)
        shards.settle(receipt)
        refused("is not open", shards.settle, receipt)
        refused("is not open", shards.write_off, late)

    assert constant().apply(Scripted(fit)).env_steps["lost"] == 6


def test_an_environment_that_cannot_travel_is_named():
    lock = threading.Lock()
    with pytest.raises(UsageError, match=r"cannot be split.*pickle"):
        constant(dataset=lambda: lock and Constant()).apply(in_turns(2, [1, 1]))


def test_at_end_is_called_however_the_run_ends():
    def fit(view, train_env, valid_env):
        view.at_end(lambda: calls.append("end"))
        calls.append("fit")
        if len(calls) > 4:
            raise KeyboardInterrupt

    calls = []
    small().apply(Scripted(fit))
    with pytest.raises(KeyboardInterrupt):
        small().apply(Scripted(fit))
    assert calls == ["fit", "fit", "end", "end", "fit", "end"]


def test_a_shard_makes_an_id_as_its_setting_does_and_not_as_its_own_process_would(monkeypatch):
    def register(level):
        spec = gymnasium.envs.registration.EnvSpec("Mine-v0", Constant, kwargs={"level": level})
        monkeypatch.setitem(gymnasium.registry, "Mine-v0", spec)

    def fit(view, train_env, valid_env):
        shards = train_env.split(1)
        # As in a new process, where an import has registered what the user's script replaced.
        register(1.0)
        spend(shards, shards[0].open(), shards.grant(0, 3))

    register(5.0)
    results = small(dataset="Mine-v0", nb_tasks=1, num_workers=0).apply(Scripted(fit))
    assert results.training_curves[0].mean_returns == [15]


class Stateless(Scripted):
    marks_checkpoints = True

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


class KeepsAll(Keeper):
    def __init__(self, saved=None):
        self.saved, self.states = saved, []

    def on_safe_point(self, point):
        file = io.BytesIO()
        torch.save(point.state(), file)
        self.states.append(torch.load(io.BytesIO(file.getvalue()), weights_only=True))


def test_a_run_that_resumes_at_the_end_of_a_fit_asks_the_dormant_share_of_the_same_rows():
    def asked_with(keeper):
        method, asked = Stateless(in_turns(2, [1, 1])._fit), []
        method.dormant_share = lambda observations: asked.append(observations.x.tolist())
        constant(IncrementalRLSetting).apply(method, monitors=[keeper])
        return asked

    unbroken = asked_with(keeper := KeepsAll())
    assert asked_with(KeepsAll(keeper.states[1])) == unbroken[1:]


def test_lost_steps_outlast_a_checkpoint_from_before_the_split():
    def fit(view, train_env, valid_env):
        view.checkpoint()
        shards = train_env.split(1)
        shards.write_off(shards.grant(0, 1))

    def run(keeper):
        return constant(IncrementalRLSetting).apply(Stateless(fit), monitors=[keeper])

    first = KeepsAll()
    assert run(first).env_steps["lost"] == 12
    run(second := KeepsAll(first.states[1]))
    assert run(KeepsAll(second.states[0])).env_steps["lost"] == 12
