"""Timing PPO through the public API, with the task schedule, budget and log on."""

from dataclasses import dataclass

from sequoia.methods import PPO
from sequoia.settings import DiscreteTaskAgnosticRLSetting

HORIZON, EPOCHS, MINIBATCHES = 32, 4, 4
WARM_UP_UPDATES = 4


@dataclass(frozen=True)
class Timing:
    steps_per_second: float
    capture_seconds: float
    final_return: float


def time_ppo(backend: str, device: str, envs: int, updates: int, seed: int = 0) -> Timing:
    """Train on the unchanged CartPole, listed as two tasks, and time the updates after warm-up."""
    results = DiscreteTaskAgnosticRLSetting(
        train_task_schedule=[{}, {}],
        train_steps_per_task=updates * HORIZON * envs // 2,
        batch_size=envs,
        backend=backend,
        device=device,
        seed=seed,
    ).apply(PPO(horizon=HORIZON, epochs=EPOCHS, minibatches=MINIBATCHES))
    first, last = results.train_log[WARM_UP_UPDATES - 1], results.train_log[-1]
    steps = last["env_steps"] - first["env_steps"]
    seconds = last["wall_seconds"] - first["wall_seconds"]
    return Timing(steps / seconds, results.capture_seconds, results.objective)
