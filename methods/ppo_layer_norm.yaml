# PPO with a layer norm before each hidden activation.
method: ppo
ppo: {norm: layer}
