# Gravity drifts from key to key, then holds. The keys are training steps.
setting: continual_rl
dataset: Pendulum-v1
train_task_schedule:
  0: {g: 10}
  250_000: {g: 5}
  500_000: {g: 12}
