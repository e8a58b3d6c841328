# PQN's published options for MinAtar, which go with --batch_size 128.
method: pqn
pqn:
  horizon: 32
  epochs: 2
  minibatches: 32
  lr: linear(5e-4, 0)
  q_lambda: 0.65
  epsilon: linear(1, 0.05)
  exploration_fraction: 0.1
  reward_scale: 1
  cnn_filters: 16
  hidden: [128]
  # In a sequence, each game is explored as if it were the only one.
  restart_schedules: true
