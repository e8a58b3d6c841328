"""A network or a batch that cannot fit is refused before it is made."""

import pytest
from gymnasium import spaces

from sequoia import UsageError
from sequoia.core import memory
from sequoia.methods import PPO, Clone
from sequoia.methods.footprint import Footprint
from sequoia.methods.networks.encoders import Encoder
from sequoia.methods.networks.layout import InputLayout
from sequoia.methods.registry import METHODS
from tests.helpers import small

LEARNERS = ["ppo", "pqn", "appo", "base", "sac", "dqn", "mbpo", "mapo"]
SB3 = ["sb3_ppo", "sb3_a2c", "sb3_dqn", "sb3_sac", "sb3_td3"]
WIDE = [2048, 2048]


@pytest.fixture(autouse=True)
def _one_gibibyte(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda device: 2**30)


def start(name, **options):
    dataset = "CartPole-v1" if name.endswith("qn") else "Pendulum-v1"
    small(dataset=dataset, train_steps_per_task=10**8).apply(METHODS.find(name)(**options))


@pytest.mark.parametrize("name", LEARNERS + SB3)
def test_a_network_past_either_limit_is_refused(name):
    option = "net_arch" if name in SB3 else "hidden"
    with pytest.raises(UsageError, match=rf"{name}.{option} .*65536.* limit is 1,000,000,000"):
        start(name, **{option: [65536, 65536]})
    with pytest.raises(UsageError, match=rf"{name}.{option} .*8192.* cpu has 1.0 GiB free"):
        start(name, **{option: [8192, 8192]})


@pytest.mark.parametrize(
    ("name", "options", "culprit"),
    [
        ("ppo", {"horizon": 10**6}, r"ppo.horizon \* batch_size of 4,000,000"),
        ("ppo", {"strategies": [Clone(batch=10**9)]}, "clone.batch of"),
        ("pqn", {"horizon": 10**6}, r"pqn.horizon \* batch_size of 4,000,000"),
        ("appo", {"value_hidden": [65536, 65536]}, "appo.value_hidden"),
        ("appo", {"horizon": 10**6}, r"appo.horizon \* batch_fragments of"),
        ("base", {"horizon": 10**7}, r"base.horizon \* batch_size of"),
        ("sac", {"batch": 2**24}, "sac.batch of"),
        ("sac", {"curiosity": 1, "curiosity_features": 10**8}, "sac.curiosity_features"),
        ("sac", {"memory": 4096}, "sac.memory"),
        ("dqn", {"batch": 10**5, "n_step": 1000}, "dqn.batch of"),
        ("mbpo", {"model_hidden": [16384, 16384]}, "mbpo.model_hidden"),
        ("mbpo", {"rollout_starts": 10**6}, "mbpo.rollout_starts of"),
        ("mapo", {"model_batch": 10**7}, "mapo.model_batch of"),
        ("sb3_sac", {"batch_size": 10**6, "net_arch": WIDE}, "sb3_sac.batch_size of"),
        ("sb3_a2c", {"n_steps": 10**5, "net_arch": WIDE}, r"sb3_a2c.n_steps \* batch_size of"),
    ],
)
def test_the_option_that_is_too_large_is_named(name, options, culprit):
    with pytest.raises(UsageError, match=culprit):
        start(name, **options)


def test_a_horizon_longer_than_the_budget_costs_nothing():
    assert small().apply(PPO(horizon=10**6)).env_steps["train"] > 0


def test_the_count_is_that_of_the_linear_layers():
    space = spaces.Dict(image=spaces.Box(0, 1, (3, 40, 50)), speed=spaces.Box(0, 1, (7,)))
    encoder = Encoder(layout := InputLayout(space), [5, 9])
    linear = [each for each in encoder.modules() if hasattr(each, "in_features")]
    weights = sum(weight.numel() for layer in linear for weight in layer.parameters())
    assert Footprint.of_network(layout, [5, 9], 2).weights == weights + (9 + 1) * 2
