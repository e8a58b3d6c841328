inherits: cartpole-sensors-v1
ppo: {lr: 0.002, ent_coef: 0.1, epochs: 16}
packnet: {retrain: 0.8, keep: 0.2}
clone: {strength: 0.3, memory: 8192}
agem: {strength: 2, memory: 65536}
# Summed EWC's best, with a strength of 3, was as low.
ewc: {strength: 0.3, decay: 0.9, online: true}
