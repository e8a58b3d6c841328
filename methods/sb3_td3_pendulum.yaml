# A small TD3 for Pendulum.
method: sb3_td3
sb3_td3:
  learning_rate: 0.003
  net_arch: [64, 64]
  batch_size: 128
  gamma: 0.98
  tau: 0.02
  learning_starts: 1000
