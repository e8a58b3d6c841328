"""rejax's PPO for many seeds at once, under `jax.vmap`, on whichever device JAX has."""

import math
import time

import jax

from perf.trainers.with_rejax import first_state, ppo_for, update
from perf.trainers.work import Timing, Work, serve


def train(work: Work, seeds: int) -> Timing:
    ppo, started = ppo_for(work), time.perf_counter()
    keys = jax.random.split(jax.random.PRNGKey(work.seed), seeds)
    whole_run = jax.vmap(lambda key: update(ppo, first_state(ppo, key), work.updates))
    compiled = jax.jit(whole_run).lower(keys).compile()
    compile_seconds, started = time.perf_counter() - started, time.perf_counter()
    jax.block_until_ready(compiled(keys))
    speed = seeds * work.updates * work.rollout / (time.perf_counter() - started)
    return Timing(speed, compile_seconds, math.nan)


if __name__ == "__main__":
    serve(train)
