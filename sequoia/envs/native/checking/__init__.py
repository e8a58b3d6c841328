"""Finding the faults of a user's `Dynamics`: all of them on request, and the worst before a run."""

from sequoia.envs.native.checking.check import check_declarations, check_dynamics, inspect_dynamics

__all__ = ["check_declarations", "check_dynamics", "inspect_dynamics"]
