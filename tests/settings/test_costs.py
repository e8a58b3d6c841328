"""A run's costs, against counts by hand."""

from collections import deque

import pytest
import torch
from torch import nn

from sequoia import Method
from sequoia.experiments.config_files import choose_method
from sequoia.results import Results
from sequoia.settings import TaskIncrementalRLSetting
from tests.thinning import slow_except

#: Actor and critic of 4 -> 8 units, with heads of 2 and of 1.
WEIGHTS = 2 * (4 * 8 + 8) + (8 * 2 + 2) + (8 + 1)
PPO = {"ppo.hidden": 8, "ppo.horizon": 8, "ppo.epochs": 3, "ppo.minibatches": 2}


def run(method, options=PPO, **changes):
    sizes = {"nb_tasks": 2, "train_steps_per_task": 64, "batch_size": 4, "backend": "eager"}
    sizes |= {"test_episodes_per_task": 1, "max_episode_steps": 8, "device": "cpu"}
    built = choose_method(method).build(options) if isinstance(method, str) else method
    return TaskIncrementalRLSetting(**sizes | changes).apply(built)


@pytest.mark.parametrize(
    ("method", "changes"),
    [("ppo", {}), ("ppo+reset", {}), ("ppo+packnet", {"backend": "recorded"})],
)
def test_ppo_takes_epochs_times_minibatches_steps_for_each_rollout(method, changes):
    results = run(method, **changes)
    rollouts = 2 * 64 // (8 * 4)
    assert results.costs["gradient_steps"] == rollouts * 3 * 2
    assert results.costs["parameters"] == WEIGHTS
    assert Results.from_json(results.to_json()).costs == results.costs
    assert f"Costs: {WEIGHTS} parameters, " in results.summary()


def test_state_follows_the_replay_as_far_as_it_is_filled():
    options = {
        "dqn.hidden": 8,
        "dqn.warmup_steps": 32,
        "dqn.batch": 4,
        "dqn.updates_per_step": 0.25,
        # Or the replay would hold only the last task's 64 steps.
        "dqn.clear_replay": False,
    }
    small, large, roomy = (run("dqn", options | {"dqn.capacity": size}) for size in (32, 128, 4096))
    # Two observations, an action, a label, a reward, the flags and two masks.
    row = (large.costs["state_bytes"] - small.costs["state_bytes"]) / (128 - 32)
    assert row == int(row)
    assert 2 * 4 * 4 + 8 + 4 < row < 80
    assert roomy.costs["state_bytes"] == large.costs["state_bytes"]
    assert large.costs["gradient_steps"] == large.train_log[-1]["updates"] > 0


def test_state_follows_a_rehearsal_memory():
    small, large = (run("ppo+clone", PPO | {"clone.memory": n}).costs for n in (10, 110))
    # The memory and the recent rows hold an observation, a label and a mask. Then come 2 logits.
    assert large["state_bytes"] - small["state_bytes"] == 100 * (2 * (16 + 8 + 2) + 2 * 4)


def test_state_holds_packnets_masks():
    added = run("ppo+packnet").costs["state_bytes"] - run("ppo").costs["state_bytes"]
    owner_mask_and_value = 2 + 1 + 4
    stream = torch.Generator().get_state().nbytes
    biases_and_head = 4 * (8 + 8 * 2 + 2)
    assert added == WEIGHTS * owner_mask_and_value + 2 * biases_and_head + stream + 1


@pytest.mark.parametrize(
    ("method", "options", "parameters", "steps"),
    slow_except(
        [
            ("sb3_ppo", {"n_steps": 8, "n_epochs": 3, "batch_size": 16}, WEIGHTS, 4 * 3 * 2),
            ("sb3_a2c", {"n_steps": 8}, WEIGHTS, 4),
        ],
        ("sb3_ppo", {"n_steps": 8, "n_epochs": 3, "batch_size": 16}, WEIGHTS, 4 * 3 * 2),
    ),
)
def test_stable_baselines_steps_are_not_its_epochs(method, options, parameters, steps):
    pytest.importorskip("stable_baselines3")
    options = {f"{method}.{name}": each for name, each in (options | {"net_arch": 8}).items()}
    costs = run(method, options).costs
    assert (costs["parameters"], costs["gradient_steps"]) == (parameters, steps)


class Plain(Method):
    def fit(self, train_env, valid_env):
        pass

    def get_actions(self, observations, action_space):
        return action_space.sample()


class Holding(Plain):
    def configure(self, setting):
        self.body = nn.Linear(4, 3)
        self.heads = {"same": self.body, "own": nn.Linear(3, 1)}
        self.frozen = nn.Linear(9, 9).requires_grad_(False)

    def state_dict(self):
        return {"body": self.body.state_dict(), "again": [self.body.state_dict()], "count": 7}


def test_a_users_method_has_the_costs_that_can_be_seen_and_no_others():
    assert run(Plain()).costs == {"parameters": None, "state_bytes": None, "gradient_steps": None}
    assert "Costs" not in run(Plain()).summary()
    assert run(Holding()).costs == {"parameters": 19, "state_bytes": 60, "gradient_steps": None}


def test_a_cost_that_cannot_be_counted_loses_no_score():
    class Broken(Holding):
        def gradient_steps_taken(self):
            return -1

        def state_dict(self):
            raise NotImplementedError

    with pytest.warns(UserWarning, match="could not be counted") as heard:
        costs = run(Broken()).costs
    assert (len(heard), *costs.values()) == (2, 19, None, None)


def test_state_holds_a_memory_that_is_a_deque_or_was_pickled():
    class Remembering(Plain):
        def state_dict(self):
            return {"memory": deque([(torch.zeros(5), 1)]), "model": bytes(300)}

    assert run(Remembering()).costs["state_bytes"] == 5 * 4 + 300
