ppo:
  lr: 0.001
