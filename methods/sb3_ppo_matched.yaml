# Stable-Baselines3's PPO with the default options of ours. Give it --batch_size 64, as ours has.
method: sb3_ppo
sb3_ppo:
  n_steps: 32
  batch_size: 512
  n_epochs: 4
  learning_rate: linear(0.003, 0)
  vf_coef: 0.25
  normalize_rewards: true
