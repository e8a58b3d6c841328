# Continual World's SAC, which was tuned on Meta-World v1. It also has a head for each task, which
# only Settings with test labels allow: there, add --sac.multihead true.
inherits: mujoco
sac:
  hidden: [256, 256, 256, 256]
  activation: leaky_relu
  layer_norm: true
  lr: 0.001
  gamma: 0.99
  tau: 0.005
  batch: 128
  capacity: 1000000
  warmup_steps: 10000
  learning_starts: 1000
  horizon: 50
  updates_per_step: 1
  # The entropy of a deviation of 0.089, and a first logarithm of 1.
  target_entropy: -1
  temperature: 2.718
  clear_replay: true
  restart_optimizer: true
  deterministic: false
