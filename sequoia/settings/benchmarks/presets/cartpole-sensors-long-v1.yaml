inherits: cartpole-sensors-v1
# Each is the best of 7 trials. Online EWC's best, with a strength of 3 and a decay of 0.75, was lower.
packnet: {retrain: 0.65, keep: 0.05}
clone: {strength: 0.3, memory: 8192}
agem: {strength: 1, memory: 65536}
ewc: {strength: 10, online: false}
