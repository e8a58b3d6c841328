ppo: {lr: 0.002, ent_coef: 0.1}
