inherits: cartpole-sensors-v1
ppo: {lr: 0.003}
