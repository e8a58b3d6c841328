inherits: minatar-v2
pqn:
  horizon: 32
  epochs: 2
  minibatches: 8
  lr: linear(5e-4, 0)
  q_lambda: 0.65
  epsilon: linear(1, 0.05)
  exploration_fraction: 0.1
  reward_scale: 1
  cnn_filters: 16
  hidden: [128]
  restart_schedules: true
pqn+clone: {strength: 1, memory: 65536, batch: 128}
pqn+ewc: {strength: 0.1, online: false}
pqn+packnet: {retrain: 0.5}
