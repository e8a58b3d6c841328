inherits: cartpole-sensors-v1
ppo: {lr: 0.002, ent_coef: 0.05}
ewc: {strength: 0.3, online: true}
clone: {strength: 1}
mas: {strength: 0.001}
packnet: {retrain: 0.8}
agem: {strength: 1.5}
l2: {strength: 0.003}
l2_init: {strength: 0.00001}
shrink_perturb: {strength: 0.25}
redo: {threshold: 0.05}
sac:
  envs: 64
  batch: 128
  updates_per_step: 0.03125
  warmup_steps: 12800
  lr: 0.002
  activation: leaky_relu
  layer_norm: true
sac+clone: {strength: 10}
sac+packnet: {retrain: 0.25}
sac+replay: {share: 0.9}
sac+ewc: {strength: 30}
sac+mas: {strength: 3}
sac+l2: {strength: 3}
sac+agem: {strength: 2}
sac+l2_init: {strength: 0.001}
sac+shrink_perturb: {strength: 0.1}
sac+redo: {threshold: 0.35}
