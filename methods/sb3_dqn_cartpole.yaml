# The defaults of Stable-Baselines3's DQN are for Atari. These suit CartPole, with --batch_size 8.
method: sb3_dqn
sb3_dqn:
  learning_rate: linear(0.002, 0)
  net_arch: [128, 128]
  batch_size: 128
  learning_starts: 1000
  train_freq: 32
  gradient_steps: 32
  target_update_interval: 256
