"""Stable-Baselines3's PPO. Its default model is a separate actor and critic, 64 x 64 with tanh."""

import time

import stable_baselines3
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecNormalize

from perf.trainers.work import (
    EPOCHS,
    LEARNING_RATE,
    MINIBATCHES,
    TEST_EPISODES,
    WARM_UP_UPDATES,
    Timing,
    Work,
    serve,
    stop_if_solved,
)


class BetweenUpdates(BaseCallback):
    """Notes when the warm-up ends, and tests."""

    def __init__(self, work: Work) -> None:
        super().__init__()
        self.work, self.warm_at = work, 0.0

    def test(self) -> float:
        envs = make_vec_env("CartPole-v1", TEST_EPISODES, seed=1000 + self.work.seed)
        return float(evaluate_policy(self.model, envs, TEST_EPISODES)[0])

    def _on_rollout_start(self) -> None:
        steps = self.model.num_timesteps
        updates = steps // self.work.rollout
        if updates == WARM_UP_UPDATES:
            self.warm_at = time.perf_counter()
        if updates and self.work.test_every and updates % self.work.test_every == 0:
            stop_if_solved(self.test(), steps)

    def _on_step(self) -> bool:
        return True


def train(work: Work, threads: int) -> Timing:
    torch.set_num_threads(threads)
    model = stable_baselines3.PPO(
        "MlpPolicy",
        VecNormalize(make_vec_env("CartPole-v1", work.envs), norm_obs=False),
        n_steps=work.horizon,
        n_epochs=EPOCHS,
        batch_size=work.rollout // MINIBATCHES,
        learning_rate=lambda share_left: LEARNING_RATE * share_left,
        # Its value loss is twice ours and rejax's.
        vf_coef=0.25,
        device="cpu",
        seed=work.seed,
    )
    # Its default logger makes a temporary folder.
    model.set_logger(Logger(None, []))
    between = BetweenUpdates(work)
    model.learn(work.updates * work.rollout, between)
    steps = (work.updates - WARM_UP_UPDATES) * work.rollout
    return Timing(steps / (time.perf_counter() - between.warm_at), 0.0, between.test())


if __name__ == "__main__":
    serve(train)
