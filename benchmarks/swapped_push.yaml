# A benchmark of your own: `sequoia certify --benchmark benchmarks/swapped_push.yaml`.
benchmark: swapped-push-v1
description: The second task swaps left and right, and shows that in its sensors.
dataset: CartPoleSensors-v1
train_steps_per_task: 61_440
random_score: 22.2    # the mean return of `--method random`
solved_score: 500
measures: retention
tasks:
  - {}
  - force_mag: -10    # left and right are swapped, and the last sensors show it
    offsets: [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1]
presets:
  ppo: {lr: 0.002, ent_coef: 0.1}
