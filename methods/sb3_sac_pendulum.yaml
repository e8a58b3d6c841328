# A small SAC for Pendulum.
method: sb3_sac
sb3_sac:
  learning_rate: 0.003
  net_arch: [64, 64]
  batch_size: 128
  gamma: 0.98
  tau: 0.02
