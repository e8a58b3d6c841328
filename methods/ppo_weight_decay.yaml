# PPO with the weight decay of Dohare et al. (2024), which is added to the gradient.
method: ppo
ppo: {weight_decay: 0.0001}
