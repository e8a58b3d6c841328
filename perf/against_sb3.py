"""Our PPO and Stable-Baselines3's on the same work, in turns, on the CPU."""

import os
import tempfile
import time
from statistics import median

import stable_baselines3
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import Logger

from perf.timing import EPOCHS, HORIZON, MINIBATCHES, WARM_UP_UPDATES, Timing, time_ppo
from sequoia.core.devices import cpu_threads, describe_hardware, describe_versions

ENVS, UPDATES, ROUNDS = 64, 200, 3
TARGET_RATIO = 5


def time_sb3(threads: int, seed: int) -> Timing:
    """Its default model is ours: a separate actor and critic, each two tanh layers of 64."""
    rollout = ENVS * HORIZON
    with cpu_threads(threads):
        model = stable_baselines3.PPO(
            "MlpPolicy",
            make_vec_env("CartPole-v1", ENVS),
            n_steps=HORIZON,
            n_epochs=EPOCHS,
            batch_size=rollout // MINIBATCHES,
            learning_rate=lambda share_left: 0.003 * share_left,
            device="cpu",
            seed=seed,
        )
        # Its default logger makes a temporary folder at each call of `learn`.
        model.set_logger(Logger(None, []))
        model.learn(WARM_UP_UPDATES * rollout)
        steps, started = (UPDATES - WARM_UP_UPDATES) * rollout, time.perf_counter()
        model.learn(steps, reset_num_timesteps=False)
        speed = steps / (time.perf_counter() - started)
        score, _ = evaluate_policy(model, make_vec_env("CartPole-v1", 20), 20)
    return Timing(speed, 0.0, float(score))


def main() -> None:
    print(describe_hardware(torch.device("cpu")), describe_versions(), sep="\n")
    thread_counts = sorted({1, torch.get_num_threads()})
    timings: dict[str, list[Timing]] = {}
    for seed in range(ROUNDS):
        for threads in thread_counts:
            timings.setdefault(f"SB3, {threads} threads", []).append(time_sb3(threads, seed))
        for backend in ("eager", "compile"):
            timings.setdefault(backend, []).append(time_ppo(backend, "cpu", ENVS, UPDATES, seed))

    speeds = {name: [each.steps_per_second for each in runs] for name, runs in timings.items()}
    baseline = max(median(each) for name, each in speeds.items() if name.startswith("SB3"))
    print(f"\nCartPole-v1, {ENVS} x {HORIZON}, {EPOCHS} x {MINIBATCHES}, {UPDATES} updates")
    for name, runs in timings.items():
        speed = speeds[name]
        print(
            f"{name:<16}{median(speed):9,.0f} steps/s ({min(speed):,.0f} to {max(speed):,.0f})"
            f"  {median(speed) / baseline:.1f}x  returns {[round(r.final_return) for r in runs]}"
        )
    cold, *warm = (each.capture_seconds for each in timings["compile"])
    print(f"Compiling: {cold:.1f} s from an empty cache, then {median(warm):.1f} s in that process")
    if median(speeds["compile"]) < TARGET_RATIO * baseline:
        raise SystemExit(f"The compile backend is below {TARGET_RATIO}x Stable-Baselines3.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty_cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = empty_cache
        main()
