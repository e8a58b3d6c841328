# A benchmark, with a test on all tasks four times in each. `make run` uses this file.
setting: incremental_rl
benchmark: cartpole-sensors-v1
eval_every: 30_720
