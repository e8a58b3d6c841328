"""Stepping through a Setting, against the bare Gymnasium vector environment, in one process.

Both take the same actions in short alternating turns, so that a busy machine slows both alike.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import gymnasium
import numpy as np
import torch

from perf.reporting import exit_if_missed, print_machine
from sequoia import Method
from sequoia.envs.gymnasium.factories import make_env
from sequoia.settings import ContinualRLSetting, IncrementalRLSetting, RLSetting

TURNS = 10
#: The share of its bare speed that one plain HalfCheetah is to keep.
TARGET = 0.8
GRAVITIES = [{"gravity_scale": 1.0}, {"gravity_scale": 1.01}]
#: The Setting, its options, the bare environment, and the steps of one turn.
CASES = {
    "HalfCheetah": (IncrementalRLSetting, {"dataset": "HalfCheetah-v5"}, "HalfCheetah-v5", 1024),
    "HalfCheetah, drifting": (
        ContinualRLSetting,
        {"dataset": "HalfCheetah-v5", "train_task_schedule": GRAVITIES},
        "HalfCheetah-v5",
        1024,
    ),
    "Atari": (IncrementalRLSetting, {"dataset": ["atari/krull"]}, "atari/krull", 128),
}


class Finished(Exception):
    """Ends the run before its last test, which is not timed."""


class Racing(Method, target_setting=RLSetting):
    def __init__(self, env_id: str, steps: int, turns: int) -> None:
        super().__init__()
        self.env_id, self.steps, self.turns = env_id, steps, turns
        self.seconds = np.zeros(2)

    def fit(self, train_env, valid_env):
        bare = gymnasium.vector.SyncVectorEnv(
            [partial(make_env, self.env_id)] * train_env.num_envs,
            autoreset_mode=gymnasium.vector.AutoresetMode.SAME_STEP,
        )
        bare.reset(seed=0)
        for turn in range(1 + self.turns):
            actions = [train_env.action_space.sample() for _ in range(self.steps // bare.num_envs)]
            tensors = [torch.as_tensor(each) for each in actions]
            seconds = timed(bare.step, actions), timed(train_env.step, tensors)
            # In its first steps, a copy is watched for draws from the global generators.
            self.seconds += seconds if turn else 0
        bare.close()
        raise Finished

    def get_actions(self, observations, action_space):
        return action_space.sample()


def timed(step: Callable, actions: list) -> float:
    start = time.process_time()
    for each in actions:
        step(each)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=TURNS)
    parser.add_argument("--batch_sizes", type=int, nargs="+", default=[1, 8])
    arguments = parser.parse_args()
    print_machine()
    print(f"{'steps a CPU second':<24}{'batch':>6}{'Gymnasium':>11}{'Setting':>9}{'share':>7}")
    shares = {}
    for name, (setting, options, env_id, steps) in CASES.items():
        for batch_size in arguments.batch_sizes:
            method = Racing(env_id, max(steps // batch_size, 8) * batch_size, arguments.turns)
            total = method.steps * method.turns
            common = {"test_episodes_per_task": 1, "num_workers": 0, "device": "cpu"}
            try:
                setting(
                    **options, **common, batch_size=batch_size, train_steps_per_task=2 * total
                ).apply(method)
            except Finished:
                bare, own = total / method.seconds
                shares[name, batch_size] = float(own / bare)
                print(
                    f"{name:<24}{batch_size:>6}{bare:>11,.0f}{own:>9,.0f}{own / bare:>7.0%}",
                    flush=True,
                )
    is_slow = shares.get(("HalfCheetah", 1), TARGET) < TARGET
    exit_if_missed([f"{TARGET:.0%} of one HalfCheetah's bare speed"] * is_slow)


if __name__ == "__main__":
    main()
