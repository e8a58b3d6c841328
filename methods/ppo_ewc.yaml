# A learner with two strategies. What is left out comes from the benchmark's presets.
method: ppo+ewc+l2_init
ewc:
  online: true
  strength: 10
l2_init:
  strength: 1e-4
