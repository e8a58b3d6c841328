inherits: pixels
ppo:
  cnn: false
  horizon: 128
  epochs: 3
  minibatches: 8
  gae_lambda: 0.98
  lr: linear(0.003,0)
  ent_coef: 0.01
  restart_schedules: true
