# Five CartPoles with sampled physics, one after the other.
setting: incremental_rl
dataset: CartPole-v1
nb_tasks: 5
train_steps_per_task: 200_000
