inherits: defaults
ppo: {lr: 0.002, ent_coef: 0.1}
ewc: {strength: 30, online: true}
clone: {strength: 0.1}
mas: {strength: 0.03}
l2: {strength: 0.00003}
agem: {strength: 0.75}
packnet: {retrain: 0.5}
si: {strength: 1, damping: 0.1}
prognet: {lateral_gain: 3}
hat: {strength: 0.25, anneal: 1}
progress_compress: {strength: 1000, compress: 0.5}
l2_init: {strength: 0.0003}
shrink_perturb: {strength: 0.05}
redo: {threshold: 0.35}
sb3_ppo: {learning_rate: 0.002, ent_coef: 0.1, batch_size: 512, n_epochs: 4, vf_coef: 0.25, normalize_rewards: true}
appo: {lr: 0.002, ent_coef: 0.1, batch_uses: 4}
appo+clear: {share: 0.5, policy_cloning: 0.3}
