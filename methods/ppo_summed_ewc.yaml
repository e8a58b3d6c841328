# EWC as Kirkpatrick et al. have it, with an anchor for each task. Tuned on cartpole-sensors-long-v1.
method: ppo+ewc
ewc: {online: false, strength: 3}
