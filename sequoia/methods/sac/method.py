"""SAC as a Method."""

from sequoia.methods.off_policy.method import OffPolicyMethod
from sequoia.methods.registry import register_method
from sequoia.methods.sac.agent import SACAgent
from sequoia.methods.sac.hparams import SACHParams
from sequoia.settings import RLSetting


@register_method(name="sac")
class SAC(OffPolicyMethod, target_setting=RLSetting):
    """Soft actor-critic, for continuous, discrete and branched actions."""

    HParams = SACHParams
    Agent = SACAgent
