# PPO with each of its three schedules in use.
method: ppo
ppo:
  lr: linear(3e-3, 3e-4)
  ent_coef: cosine(0.05, 0.001)
  clip: [[0, 0.3], [100_000, 0.2]]
