"""Each agent, cut down so that a few dozen steps train it."""

from functools import partial

from sequoia.methods.sb3 import SB3A2C, SB3DQN, SB3PPO, SB3SAC, SB3TD3

_REPLAYING = {"net_arch": [8], "learning_starts": 12, "batch_size": 8, "train_freq": 3}
TINY = {
    "sb3_ppo": partial(SB3PPO, net_arch=[8], n_steps=4, n_epochs=1, batch_size=8),
    "sb3_a2c": partial(SB3A2C, net_arch=[8], n_steps=4),
    "sb3_dqn": partial(SB3DQN, target_update_interval=20, **_REPLAYING),
    "sb3_sac": partial(SB3SAC, **_REPLAYING),
    "sb3_td3": partial(SB3TD3, **_REPLAYING),
}


def dataset_for(name):
    return "Pendulum-v1" if name in ("sb3_sac", "sb3_td3") else "CartPole-v1"
