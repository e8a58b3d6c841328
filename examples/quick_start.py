"""Train PPO on two CartPole tasks, one after the other, and see what it remembers."""

from sequoia.methods import PPO
from sequoia.settings import IncrementalRLSetting

setting = IncrementalRLSetting(
    dataset="CartPole-v1",
    train_task_schedule=[{"length": 0.5}, {"length": 1.0}],
    train_steps_per_task=40_000,
    seed=0,
)
results = setting.apply(PPO())

print(results.summary())
results.make_plots()["task_matrix"].savefig("task_matrix.png")
print(f"Mean return: {results.objective:.0f}")
