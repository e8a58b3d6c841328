"""rejax's PPO, with all updates between two tests in one compiled loop."""

import math
import os
import time
from functools import partial

import gymnax
import jax
import optax
import rejax
from flax import linen
from rejax.evaluate import evaluate
from rejax.networks import DiscretePolicy

from perf.trainers.work import (
    EPOCHS,
    FILTERS,
    LEARNING_RATE,
    MINIBATCHES,
    TEST_EPISODES,
    UNITS,
    WARM_UP_UPDATES,
    Timing,
    Work,
    serve,
    stop_if_solved,
)


class CNN(linen.Module):
    @linen.compact
    def __call__(self, screens):
        # The 3 x 3 convolution as a product over patches. In a loop on a CPU, XLA's own is slower.
        shifted = [screens[:, i : i + 8, j : j + 8] for i in range(3) for j in range(3)]
        patches = jax.numpy.concatenate(shifted, -1).reshape(-1, 9 * screens.shape[-1])
        maps = linen.relu(linen.Dense(FILTERS)(patches))
        return linen.relu(linen.Dense(UNITS)(maps.reshape(len(screens), -1)))


class CNNPolicy(DiscretePolicy):
    def setup(self):
        self.features, self.action_logits = CNN(), linen.Dense(self.action_dim)


class CNNCritic(linen.Module):
    @linen.compact
    def __call__(self, screens):
        return linen.Dense(1)(CNN()(screens))[:, 0]


def ppo_for(work: Work) -> rejax.PPO:
    breakout, _ = gymnax.make("Breakout-MinAtar", use_minimal_action_set=False)
    ppo = rejax.PPO.create(
        env=breakout if work.on_breakout else "CartPole-v1",
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": (64, 64)},
        num_envs=work.envs,
        num_steps=work.horizon,
        num_epochs=EPOCHS,
        num_minibatches=MINIBATCHES,
        learning_rate=optax.linear_schedule(LEARNING_RATE, 0, work.updates * EPOCHS * MINIBATCHES),
        ent_coef=0.0,
        max_grad_norm=0.5,
        normalize_rewards=True,
    )
    if work.on_breakout:
        ppo = ppo.replace(actor=CNNPolicy(ppo.action_dim, (), linen.relu), critic=CNNCritic())
    return ppo


def first_state(ppo, key):
    # Its reward statistics start as integers, and an update makes them floats.
    state = ppo.init_state(key)
    floats = jax.tree.map(jax.numpy.float32, state.rew_rms_state)
    return state.replace(rew_rms_state=floats)


def update(ppo, state, times):
    return jax.lax.fori_loop(0, times, lambda _, each: ppo.train_iteration(each), state)


def train(work: Work, cores: int) -> Timing:
    if hasattr(os, "sched_setaffinity"):
        # XLA starts a thread for each core that it may use.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    # By default it would leave small programs out of its cache.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    ppo = ppo_for(work)

    @jax.jit
    def test(weights, key):
        def likeliest(x, _):
            return ppo.actor.apply(weights, x[None], method="_action_dist").mode()[0]

        return evaluate(likeliest, key, ppo.env, ppo.env_params, TEST_EPISODES)[1].mean()

    started = time.perf_counter()
    # An argument, so that one compiled program serves every seed.
    key = jax.random.PRNGKey(work.seed)
    state = jax.jit(partial(first_state, ppo))(key)
    compiled = jax.jit(partial(update, ppo)).lower(state, 1).compile()
    compile_seconds = time.perf_counter() - started
    if work.test_every:
        for done in range(work.test_every, work.updates + 1, work.test_every):
            state = compiled(state, work.test_every)
            stop_if_solved(float(test(state.actor_ts.params, key)), done * work.rollout)
        return Timing(math.nan, compile_seconds, float(test(state.actor_ts.params, key)))

    state = jax.block_until_ready(compiled(state, WARM_UP_UPDATES))
    updates, started = work.updates - WARM_UP_UPDATES, time.perf_counter()
    state = jax.block_until_ready(compiled(state, updates))
    speed = updates * work.rollout / (time.perf_counter() - started)
    return Timing(speed, compile_seconds, float(test(state.actor_ts.params, key)))


if __name__ == "__main__":
    serve(train)
