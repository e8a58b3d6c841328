"""PPO as a Method."""

from sequoia.methods.on_policy.method import OnPolicyMethod
from sequoia.methods.ppo.agent import PPOAgent, PPOHParams
from sequoia.methods.ppo.iteration import Iteration
from sequoia.methods.registry import register_method
from sequoia.settings import RLSetting


@register_method(name="ppo")
class PPO(OnPolicyMethod, target_setting=RLSetting):
    """Proximal policy optimisation. With no strategy, it fine-tunes from task to task."""

    HParams = PPOHParams
    Agent = PPOAgent
    _Iteration = Iteration
    hparams: PPOHParams
    agent: PPOAgent
    preferred_batch_size = 64
