# APPO with CLEAR. To sample on Ray, add --appo.num_runners 2.
method: appo+clear
appo:
  lr: 1e-3
  ent_coef: [[0, 0.1], [50_000, 0.01]]
  batch_uses: 4
clear:
  memory: 50_000
