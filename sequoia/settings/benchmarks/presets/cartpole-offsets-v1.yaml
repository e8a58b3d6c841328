inherits: cartpole-sensors-v1
ppo: {lr: 0.001, epochs: 5, minibatches: 64}
l2_init: {strength: 0.0001}
shrink_perturb: {strength: 0.85}
redo: {threshold: 0.1}
