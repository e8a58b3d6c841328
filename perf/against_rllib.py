"""Our APPO and RLlib's on the same work, in turns, on the CPU.

RLlib pins another Gymnasium, so it gets an environment of its own, which the first run installs.
"""

import argparse
from importlib import metadata
from statistics import median

from perf.processes import peer_python, report_of
from perf.reporting import print_machine, spread
from perf.runners import steps_per_second
from sequoia.methods import APPO
from sequoia.settings import IncrementalRLSetting

RUNNERS, ENVS, HORIZON, BATCH_FRAGMENTS = 2, 64, 32, 16
TARGET_RATIO = 2
#: Our dataset, backend and steps. The last steps Gymnasium's CartPole, as RLlib does.
OURS = {
    "native, compile": ("CartPole-v1", "compile", 1_000_000),
    "native, eager": ("CartPole-v1", "eager", 300_000),
    "Gymnasium, compile": ("gymnasium:CartPole-v1", "compile", 300_000),
}


def time_rllib(seconds: float) -> dict:
    work = {"runners": RUNNERS, "envs": ENVS, "horizon": HORIZON, "seconds": seconds}
    work["batch_steps"] = HORIZON * BATCH_FRAGMENTS
    python = peer_python("rllib", [f"ray[rllib]=={metadata.version('ray')}", "torch"])
    return report_of("perf.rllib_appo", work, python)


def time_ours(dataset: str, backend: str, steps: int, seed: int) -> dict:
    results = IncrementalRLSetting(
        dataset=dataset,
        nb_tasks=1,
        train_steps_per_task=steps,
        batch_size=ENVS,
        num_workers=0,
        backend=backend,
        device="cpu",
        seed=seed,
    ).apply(APPO(num_runners=RUNNERS, horizon=HORIZON, batch_fragments=BATCH_FRAGMENTS))
    speed, last = steps_per_second(results.train_log), results.train_log[-1]
    trained = speed * last["trained_steps"] / last["sampled_steps"]
    return {"sampled": speed, "trained": trained, "return": results.objective}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies each run's length")
    arguments = parser.parse_args()
    print_machine()
    runs: dict[str, list[dict]] = {name: [] for name in ("RLlib", *OURS)}
    for seed in range(arguments.rounds):
        runs["RLlib"].append(time_rllib(40 * arguments.scale))
        for name, (dataset, backend, steps) in OURS.items():
            runs[name].append(time_ours(dataset, backend, round(steps * arguments.scale), seed))

    print(f"\nCartPole-v1, {RUNNERS} runners, {ENVS} environments, Ray {runs['RLlib'][0]['ray']}")
    baseline, slow = median(each["sampled"] for each in runs["RLlib"]), []
    for name, figures in runs.items():
        speeds = [each["sampled"] for each in figures]
        print(
            f"{name:<20}{spread(speeds):>29} steps/s"
            f"  {median(speeds) / baseline:.1f}x"
            f"  trained {median(each['trained'] for each in figures):,.0f}/s"
            f"  returns {[round(each['return']) for each in figures]}"
        )
        slow += [name] if name in OURS and median(speeds) < TARGET_RATIO * baseline else []
    if slow:
        raise SystemExit(f"Below {TARGET_RATIO}x RLlib: {'; '.join(slow)}.")


if __name__ == "__main__":
    main()
