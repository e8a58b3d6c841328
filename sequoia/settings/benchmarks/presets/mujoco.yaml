# Chosen on the unchanged Hopper-v5, with a batch_size of 16.
inherits: cartpole-sensors-v1
ppo:
  horizon: 128
  epochs: 10
  minibatches: 8
  lr: linear(0.0006,0)
  normalize_observations: true
  restart_schedules: true
# These keep their own defaults: CartPole's high learning rate and entropy bonus are for it alone.
sb3_ppo: {}
appo: {}
