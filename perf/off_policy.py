"""SAC's and DQN's updates a second, ours and Stable-Baselines3's, in turns, on the CPU.

Both train the same networks on batches of the same size, and collect 8 steps between rounds of 8
updates. Ours goes through `setting.apply`.
"""

import time
from statistics import median

import stable_baselines3
import torch

from perf.reporting import exit_if_missed, print_machine, spread
from sequoia.core.devices import cpu_threads
from sequoia.methods import DQN, SAC
from sequoia.settings import IncrementalRLSetting

ROUNDS, HORIZON, BATCH = 3, 8, 256
# Compiling and its first checks fall within the untimed steps.
STARTS, UNTIMED = 256, 512
#: Each width's timed updates, and the ratio that we aim for.
SIZES = {64: (640, 2.0), 256: (320, 1.4)}
DATASETS = {"sac": "Pendulum-v1", "dqn": "CartPole-v1"}
# Stable-Baselines3's DQN has no double Q-learning, which takes one more forward pass.
VARIANTS = {"sac": {"sac": {}}, "dqn": {"dqn": {}, "dqn, not double": {"double": False}}}


def time_ours(name: str, width: int, updates: int, seed: int, **own: object) -> float:
    options = {"hidden": (width, width), "batch": BATCH, "horizon": HORIZON, "envs": 1}
    options |= {"updates_per_step": 1, "warmup_steps": STARTS, "log_every": 64}
    options |= {"normalize_observations": False, "layer_norm": False}
    method = SAC(**options) if name == "sac" else DQN(n_step=1, **options, **own)
    results = IncrementalRLSetting(
        dataset=DATASETS[name],
        nb_tasks=1,
        train_steps_per_task=UNTIMED + 64 + updates,
        test_episodes_per_task=1,
        backend="compile",
        device="cpu",
        seed=seed,
    ).apply(method)
    first = next(line for line in results.train_log if line["env_steps"] > UNTIMED)
    last = results.train_log[-1]
    return (last["updates"] - first["updates"]) / (last["wall_seconds"] - first["wall_seconds"])


def time_sb3(name: str, width: int, updates: int, seed: int, threads: int) -> float:
    """Time `train` alone, which leaves their collecting out."""
    with cpu_threads(threads):
        model = getattr(stable_baselines3, name.upper())(
            "MlpPolicy",
            DATASETS[name],
            batch_size=BATCH,
            learning_starts=STARTS,
            train_freq=HORIZON,
            gradient_steps=HORIZON,
            policy_kwargs={"net_arch": [width, width]},
            device="cpu",
            seed=seed,
        )
        model.learn(STARTS + 2 * HORIZON)
        started = time.perf_counter()
        for _ in range(updates // HORIZON):
            model.train(HORIZON, BATCH)
        return updates / (time.perf_counter() - started)


def main() -> None:
    print_machine()
    misses = []
    for name in DATASETS:
        for width, (updates, target) in SIZES.items():
            ours: dict[str, list[float]] = {label: [] for label in VARIANTS[name]}
            theirs: dict[int, list[float]] = {each: [] for each in {1, torch.get_num_threads()}}
            for seed in range(ROUNDS):
                for label, own in VARIANTS[name].items():
                    ours[label].append(time_ours(name, width, updates, seed, **own))
                for threads, speeds in theirs.items():
                    speeds.append(time_sb3(name, width, updates, seed, threads))
            best = max(theirs.values(), key=median)
            for label, speeds in ours.items():
                ratio, row = median(speeds) / median(best), f"{label}, {width} x {width}"
                print(f"{row:<27} ours {spread(speeds)}  SB3 {spread(best)}  {ratio:.2f}x")
                misses += [f"{target}x with {row}"] * (ratio < target)
    exit_if_missed(misses)


if __name__ == "__main__":
    main()
