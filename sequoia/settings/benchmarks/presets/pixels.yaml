# Usual values for images, not tuned on any benchmark.
inherits: cartpole-sensors-v1
ppo: {lr: 0.00025, ent_coef: 0.01, clip: 0.1, hidden: [256], deterministic: false}
clone: {strength: 1}
# These keep their own defaults: CartPole's high learning rate and entropy bonus are for it alone.
sb3_ppo: {}
appo: {}
