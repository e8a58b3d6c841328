"""Methods and strategies: the built-in ones, and the way to add one."""

from typing import TYPE_CHECKING

from sequoia.capture import CaptureError, capture
from sequoia.core.method import Method
from sequoia.lazy import lazy_exports
from sequoia.methods.batches import random_batch
from sequoia.methods.loss import Loss
from sequoia.methods.registry import register_method
from sequoia.methods.strategies import (
    AGEM,
    CLEAR,
    DER,
    ERACE,
    EWC,
    HAT,
    L2,
    MAS,
    SI,
    TRAC,
    UPGD,
    CChain,
    Clone,
    Consolidating,
    ContinualBackprop,
    Isolating,
    L2Init,
    LwF,
    PackNet,
    Parseval,
    Periodic,
    ProgressCompress,
    ProgressiveNetwork,
    ReDo,
    Replay,
    Reset,
    ShrinkPerturb,
    Strategy,
    WeightClip,
    register_strategy,
)

if TYPE_CHECKING:
    from sequoia.methods.appo import APPO
    from sequoia.methods.base import BaseMethod
    from sequoia.methods.checking import check_method
    from sequoia.methods.classifier import Classifier
    from sequoia.methods.dqn import DQN
    from sequoia.methods.model_based import MAPO, MBPO
    from sequoia.methods.output_heads import ActorCriticHead, ForwardPass, PolicyHead
    from sequoia.methods.ppo import PPO
    from sequoia.methods.pqn import PQN
    from sequoia.methods.random_method import RandomMethod
    from sequoia.methods.sac import SAC
    from sequoia.methods.sb3 import SB3A2C, SB3DQN, SB3PPO, SB3SAC, SB3TD3

__all__ = [
    "AGEM",
    "APPO",
    "CLEAR",
    "DER",
    "DQN",
    "ERACE",
    "EWC",
    "HAT",
    "L2",
    "MAPO",
    "MAS",
    "MBPO",
    "PPO",
    "PQN",
    "SAC",
    "SB3A2C",
    "SB3DQN",
    "SB3PPO",
    "SB3SAC",
    "SB3TD3",
    "SI",
    "TRAC",
    "UPGD",
    "ActorCriticHead",
    "BaseMethod",
    "CChain",
    "CaptureError",
    "Classifier",
    "Clone",
    "Consolidating",
    "ContinualBackprop",
    "ForwardPass",
    "Isolating",
    "L2Init",
    "Loss",
    "LwF",
    "Method",
    "PackNet",
    "Parseval",
    "Periodic",
    "PolicyHead",
    "ProgressCompress",
    "ProgressiveNetwork",
    "RandomMethod",
    "ReDo",
    "Replay",
    "Reset",
    "ShrinkPerturb",
    "Strategy",
    "WeightClip",
    "capture",
    "check_method",
    "random_batch",
    "register_method",
    "register_strategy",
]

# A run loads only its own learner.
__getattr__, __dir__ = lazy_exports(
    __name__,
    {
        "APPO": "appo",
        "ActorCriticHead": "output_heads",
        "BaseMethod": "base",
        "Classifier": "classifier",
        "DQN": "dqn",
        "ForwardPass": "output_heads",
        "MAPO": "model_based",
        "MBPO": "model_based",
        "PPO": "ppo",
        "PQN": "pqn",
        "PolicyHead": "output_heads",
        "RandomMethod": "random_method",
        "SAC": "sac",
        "SB3A2C": "sb3",
        "SB3DQN": "sb3",
        "SB3PPO": "sb3",
        "SB3SAC": "sb3",
        "SB3TD3": "sb3",
        "check_method": "checking",
    },
)
