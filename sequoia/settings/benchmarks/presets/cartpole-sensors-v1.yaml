ppo: {lr: 0.002, ent_coef: 0.1}
ewc: {strength: 30, online: true}
clone: {strength: 0.1}
mas: {strength: 0.03}
l2: {strength: 0.001}
agem: {strength: 0.75}
packnet: {retrain: 0.5}
l2_init: {strength: 0.0003}
shrink_perturb: {strength: 0.1}
redo: {threshold: 0.35}
