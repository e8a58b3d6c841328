inherits: cartpole-sensors-v1
ppo: {lr: 0.002, ent_coef: 0.05}
