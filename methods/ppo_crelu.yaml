# PPO with concatenated ReLUs. Each layer has half the units, and so as many outputs as usual.
method: ppo
ppo: {activation: crelu, hidden: [32, 32]}
