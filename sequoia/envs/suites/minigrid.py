"""MiniGrid as Kessler et al. (2023) run it: the agent's view in pixels, for 100 steps."""

import functools
from dataclasses import replace

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import TimeLimit
from minigrid.wrappers import ImgObsWrapper, RGBImgPartialObsWrapper

EPISODE_STEPS = 100
_PREFIX = "MiniGrid-"


def names() -> list[str]:
    return list(_specs())


def make(name: str) -> gymnasium.Env:
    env = gymnasium.make(_specs()[name], disable_env_checker=True).unwrapped
    return TimeLimit(ImgObsWrapper(RGBImgPartialObsWrapper(env)), EPISODE_STEPS)


@functools.cache
def _specs() -> dict[str, EnvSpec]:
    registered = sorted(gymnasium.registry.values(), key=lambda spec: spec.version or 0)
    specs = {
        spec.name.removeprefix(_PREFIX): spec for spec in registered if spec.id.startswith(_PREFIX)
    }
    # MiniGrid registers other sizes only.
    larger = replace(specs["DoorKey-8x8"], id=f"{_PREFIX}DoorKey-9x9-v0", kwargs={"size": 9})
    return specs | {"DoorKey-9x9": larger}
