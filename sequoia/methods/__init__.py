"""Methods: the built-in ones, and the way to add one."""

from sequoia.core.capture import CaptureError, capture
from sequoia.core.loss import Loss
from sequoia.core.method import Method
from sequoia.methods.base import BaseMethod
from sequoia.methods.checking import check_method
from sequoia.methods.output_heads import ActorCriticHead, ForwardPass, PolicyHead
from sequoia.methods.ppo import PPO
from sequoia.methods.random_method import RandomMethod
from sequoia.methods.registry import register_method

__all__ = [
    "PPO",
    "ActorCriticHead",
    "BaseMethod",
    "CaptureError",
    "ForwardPass",
    "Loss",
    "Method",
    "PolicyHead",
    "RandomMethod",
    "capture",
    "check_method",
    "register_method",
]
