"""Methods: the built-in ones, and the way to add one."""

from sequoia.core.capture import CaptureError, capture
from sequoia.core.method import Method
from sequoia.methods.ppo import PPO
from sequoia.methods.random_method import RandomMethod
from sequoia.methods.registry import register_method

__all__ = ["PPO", "CaptureError", "Method", "RandomMethod", "capture", "register_method"]
