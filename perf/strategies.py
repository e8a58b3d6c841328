"""What the strategies cost PPO on cartpole-sensors-v1, compiled, in turns."""

from statistics import median

from perf.reporting import exit_if_missed, print_machine, spread
from perf.training_clock import time_training
from sequoia.experiments.config_files import choose_method
from sequoia.settings import TaskIncrementalRLSetting

ROUNDS = 3
#: The share of plain PPO's speed that each is to keep.
TARGETS = {"ppo": 1, "ppo+ewc": 0.85, "ppo+clone": 0.65}
TARGETS |= {
    f"ppo+{name}": 0.5
    for name in ("si", "hat", "cbp", "parseval", "trac", "c_chain", "upgd", "weight_clip")
}
TARGETS |= {"ppo+progress_compress": 0, "ppo+prognet": 0}


def speed_of(name: str, seed: int) -> float:
    setting = TaskIncrementalRLSetting(
        benchmark="cartpole-sensors-v1", backend="compile", device="cpu", seed=seed
    )
    seconds, steps = time_training(setting, choose_method(name).build({}))
    return steps / seconds


def main() -> None:
    print_machine()
    # The first round compiles.
    _, *rounds = [{name: speed_of(name, seed) for name in TARGETS} for seed in range(1 + ROUNDS)]
    misses = []
    for name, target in TARGETS.items():
        speeds = [each[name] for each in rounds]
        share = median(speeds) / median(each["ppo"] for each in rounds)
        print(f"{name:<22}{spread(speeds):>30} steps/s {share:5.0%}")
        misses += [f"{target:.0%} of PPO's speed with {name}"] * (share < target)
    exit_if_missed(misses)


if __name__ == "__main__":
    main()
