inherits: cartpole-sensors-v1
ppo: {lr: 0.01}
l2_init: {strength: 0.0003}
shrink_perturb: {strength: 0.7}
redo: {threshold: 0.5}
cbp: {strength: 0.01, maturity: 1000}
parseval: {strength: 0.0001}
trac: {first_scale: 0.01}
c_chain: {strength: 1000000}
upgd: {weight_decay: 0.1, noise: 0.1}
weight_clip: {kappa: 0.75}
