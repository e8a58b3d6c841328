inherits: cartpole-sensors-v1
ppo: {lr: 0.01}
l2_init: {strength: 0.0003}
shrink_perturb: {strength: 0.7}
redo: {threshold: 0.5}
