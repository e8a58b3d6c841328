inherits: cartpole-sensors-v1
ppo: {lr: 0.001, epochs: 5, minibatches: 64}
