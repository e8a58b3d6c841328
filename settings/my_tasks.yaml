# Tasks of your own. `sequoia info CartPole-v1` lists the attributes.
setting: task_incremental_rl
dataset: CartPole-v1
train_steps_per_task: 50_000
train_task_schedule:
  - {}                # the unchanged environment
  - length: 2.0       # an attribute that is left out has its default
  - force_mag: -10    # left and right are swapped
