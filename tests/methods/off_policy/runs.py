"""Tiny runs of the learners that train from replay."""

from sequoia.methods import DQN, MAPO, MBPO, SAC
from sequoia.settings import IncrementalRLSetting
from tests.helpers import small

TINY = {"hidden": (8,), "batch": 8, "horizon": 2, "updates_per_step": 1 / 8, "log_every": 24}
MODEL = {"ensemble": 3, "elites": 2, "model_hidden": (8,), "model_batch": 4, "model_epochs": 1}
MODEL |= {"model_interval": 40}
VARIANTS = {
    "sac": (SAC, "Pendulum-v1", {}),
    "sac_discrete": (SAC, "CartPole-v1", {"memory": 4, "sequence_length": 2, "curiosity": 0.1}),
    "dqn": (DQN, "CartPole-v1", {"epsilon": "linear(1,0.1)", "target_interval": 3}),
    "mbpo": (
        MBPO,
        "CartPole-v1",
        MODEL | {"rollout_starts": 6, "rollout_length": "[[0,1],[99,3]]"},
    ),
    "mapo": (MAPO, "Pendulum-v1", MODEL),
}


def learner(variant, *strategies, **options):
    kind, _, own = VARIANTS[variant]
    return kind(strategies=strategies, **TINY | own | options)


def setting_for(variant, kind=IncrementalRLSetting, **fields):
    return small(kind, **{"dataset": VARIANTS[variant][1], "max_episode_steps": 6} | fields)


def train(variant, *strategies, kind=IncrementalRLSetting, fields=None, **options):
    method = learner(variant, *strategies, **options)
    return method, setting_for(variant, kind, **fields or {}).apply(method)


def weights_of(method):
    return method.agent.strategies.learner.weights().detach()


def on_probe(env, steps, method, seed=0, batch_size=8, episodes=100):
    return IncrementalRLSetting(
        dataset=env,
        nb_tasks=1,
        train_steps_per_task=steps,
        batch_size=batch_size,
        test_episodes_per_task=episodes,
        num_workers=0,
        seed=seed,
        backend="eager",
        device="cpu",
    ).apply(method)
