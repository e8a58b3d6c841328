# PPO for the MuJoCo tasks, chosen on Hopper-v5 with --batch_size 16.
method: ppo
ppo:
  horizon: 128
  epochs: 10
  minibatches: 8
  lr: linear(6e-4, 0)
  normalize_observations: true
