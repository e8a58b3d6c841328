"""Our PPO against Stable-Baselines3's, with matched options, on cartpole-sensors-v1.

python -m perf.agreement [--seeds 10] [--output DIR]
"""

import argparse
import math
from pathlib import Path
from statistics import fmean, variance

from sequoia import Method
from sequoia.experiments import run_in_folder
from sequoia.methods import PPO
from sequoia.methods.sb3 import SB3PPO
from sequoia.results import Results
from sequoia.settings import IncrementalRLSetting
from sequoia.settings.benchmarks import read_benchmark

BENCHMARK = "cartpole-sensors-v1"
TOLERANCE = 0.1


def matched_to(ours: PPO, envs: int) -> SB3PPO:
    """The networks, their starting distribution and Adam's epsilon are alike by default."""
    hparams = ours.hparams
    return SB3PPO(
        n_steps=hparams.horizon,
        n_epochs=hparams.epochs,
        batch_size=hparams.horizon * envs // hparams.minibatches,
        learning_rate=hparams.lr,
        ent_coef=hparams.ent_coef,
        clip_range=hparams.clip,
        # Our value loss is half the mean squared error, and its is the whole.
        vf_coef=hparams.vf_coef / 2,
        gamma=hparams.gamma,
        gae_lambda=hparams.gae_lambda,
        max_grad_norm=hparams.max_grad_norm,
        net_arch=hparams.hidden,
        normalize_observations=hparams.normalize_observations,
        normalize_rewards=hparams.normalize_rewards,
        restart_schedules=hparams.restart_schedules,
        deterministic=hparams.deterministic,
    )


def figures_of(results: Results) -> dict[str, float]:
    after_each = [row[task] for task, row in enumerate(results.normalized_matrix)]
    return {
        "final performance": results.metrics["final_performance"],
        "forgetting": results.metrics["forgetting"],
        "just after a task": fmean(after_each),
        **{f"just after task {task}": score for task, score in enumerate(after_each)},
        "in training": results.metrics["online_performance"],
    }


def run(method: Method, seed: int, output: Path | None) -> dict[str, float]:
    setting = IncrementalRLSetting(
        benchmark=BENCHMARK,
        seed=seed,
        batch_size=PPO.preferred_batch_size,
        device="cpu",
        backend="compile" if isinstance(method, PPO) else "eager",
    )
    if output is None:
        figures = figures_of(setting.apply(method))
    else:
        figures = figures_of(run_in_folder(setting, method, output / f"{method.get_name()}-{seed}"))
    scores = " ".join(f"{each:5.2f}" for each in figures.values())
    print(f"{method.get_name():<8} seed {seed:<3}{scores}", flush=True)
    return figures


def differences(seeds: int, output: Path | None = None) -> dict[str, float]:
    """Print both Methods' figures, and return our mean less theirs for each."""
    ours, theirs = [], []
    for seed in range(seeds):
        ppo = PPO(**read_benchmark(BENCHMARK).presets["ppo"])
        ours.append(run(ppo, seed, output))
        theirs.append(run(matched_to(ppo, PPO.preferred_batch_size), seed, output))
    print(f"\n{'':<20}{'ppo':>8}{'sb3_ppo':>9}{'difference':>12}{'standard error':>16}")
    gaps = {}
    for name in ours[0]:
        first, second = ([each[name] for each in runs] for runs in (ours, theirs))
        gaps[name] = gap = fmean(first) - fmean(second)
        error = math.sqrt((variance(first) + variance(second)) / seeds)
        print(f"{name:<20}{fmean(first):8.3f}{fmean(second):9.3f}{gap:12.3f}{error:16.3f}")
    return gaps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--output", type=Path, help="Keeps the runs, and continues them.")
    arguments = parser.parse_args()
    if arguments.seeds < 2:
        parser.error("A standard error needs 2 seeds or more.")
    gaps = differences(arguments.seeds, arguments.output)
    if apart := [name for name, gap in gaps.items() if abs(gap) > TOLERANCE]:
        raise SystemExit(f"They differ by more than {TOLERANCE} in: {', '.join(apart)}.")


if __name__ == "__main__":
    main()
