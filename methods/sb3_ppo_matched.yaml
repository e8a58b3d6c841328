# Stable-Baselines3's PPO with the default options of ours.
method: sb3_ppo
sb3_ppo:
  batch_size: 512
  n_epochs: 4
  learning_rate: linear(0.003, 0)
  vf_coef: 0.25
  normalize_rewards: true
