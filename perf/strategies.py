"""What EWC and cloning cost PPO on cartpole-sensors-v1, compiled, in turns."""

from statistics import median

from perf.reporting import exit_if_missed, print_machine, spread
from perf.training_clock import time_training
from sequoia.methods import EWC, PPO, Clone
from sequoia.settings import IncrementalRLSetting

ROUNDS = 5
#: Each Method's strategies, and the share of plain PPO's speed that it is to keep.
METHODS = {"ppo": ([], 1), "ppo+ewc": ([EWC], 0.85), "ppo+clone": ([Clone], 0.65)}


def speed_of(name: str, seed: int) -> float:
    setting = IncrementalRLSetting(
        benchmark="cartpole-sensors-v1", backend="compile", device="cpu", seed=seed
    )
    method = PPO(strategies=[strategy() for strategy in METHODS[name][0]])
    seconds, steps = time_training(setting, method)
    return steps / seconds


def main() -> None:
    print_machine()
    # The first round compiles.
    _, *rounds = [{name: speed_of(name, seed) for name in METHODS} for seed in range(1 + ROUNDS)]
    misses = []
    for name, (_, target) in METHODS.items():
        speeds = [each[name] for each in rounds]
        share = median(speeds) / median(each["ppo"] for each in rounds)
        print(f"{name:<10}{spread(speeds):>30} steps/s {share:5.0%}")
        misses += [f"{target:.0%} of PPO's speed with {name}"] * (share < target)
    exit_if_missed(misses)


if __name__ == "__main__":
    main()
