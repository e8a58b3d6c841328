"""The Lightning baseline. Lightning itself loads when a run is configured."""

from sequoia.methods.base.method import BaseMethod

__all__ = ["BaseMethod"]
