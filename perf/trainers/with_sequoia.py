"""Our PPO, through the public API, with the task schedule, budget, log and capture checks on."""

from statistics import fmean

from perf.trainers.work import (
    BREAKOUT_STEPS,
    EPOCHS,
    FILTERS,
    LEARNING_RATE,
    MINIBATCHES,
    TEST_EPISODES,
    UNITS,
    WARM_UP_UPDATES,
    Timing,
    Work,
    serve,
    stop_if_solved,
)
from sequoia.methods import PPO
from sequoia.settings import DiscreteTaskAgnosticRLSetting
from sequoia.settings.monitor import Monitor


class StopIfSolved(Monitor):
    def on_test(self, steps: int, scores: list[float]) -> None:
        stop_if_solved(fmean(scores), steps)


def ppo_for(work: Work) -> PPO:
    lr = f"linear({LEARNING_RATE},0)"
    cnn = {"cnn_filters": FILTERS, "hidden": [UNITS], "activation": "relu"}
    network = cnn if work.on_breakout else {}
    return PPO(horizon=work.horizon, epochs=EPOCHS, minibatches=MINIBATCHES, lr=lr, **network)


def setting_for(work: Work, backend: str, device: str) -> DiscreteTaskAgnosticRLSetting:
    """Return the unchanged environment, which the schedule lists as two tasks."""
    breakout = {"dataset": "MinAtarBreakout-v1", "max_episode_steps": BREAKOUT_STEPS}
    return DiscreteTaskAgnosticRLSetting(
        **(breakout if work.on_breakout else {}),
        train_task_schedule=[{}, {}],
        train_steps_per_task=work.updates * work.rollout // 2,
        test_episodes_per_task=TEST_EPISODES // 2,
        eval_every=work.test_every and work.test_every * work.rollout,
        batch_size=work.envs,
        backend=backend,
        device=device,
        seed=work.seed,
    )


def train(work: Work, backend: str = "compile", device: str = "cpu") -> Timing:
    monitors = [StopIfSolved()] if work.test_every else []
    results = setting_for(work, backend, device).apply(ppo_for(work), monitors=monitors)
    first, last = results.train_log[WARM_UP_UPDATES - 1], results.train_log[-1]
    steps = last["env_steps"] - first["env_steps"]
    seconds = last["wall_seconds"] - first["wall_seconds"]
    return Timing(steps / seconds, results.capture_seconds, results.objective)


if __name__ == "__main__":
    serve(train)
