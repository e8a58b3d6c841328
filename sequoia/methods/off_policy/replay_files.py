"""Replay in a file of its own."""

import tempfile
from pathlib import Path

import torch

from sequoia.core.errors import UsageError
from sequoia.methods.off_policy.agent import OffPolicyAgent

_FORMAT = "sequoia-replay-1"


def save(agent: OffPolicyAgent, path: Path) -> None:
    """Write the file whole or not at all."""
    path = path.expanduser()
    content = {"format": _FORMAT, "actions": str(agent.setting.action_space)}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            torch.save(content | agent.replay.get_extra_state(), Path(folder, "replay"))
            Path(folder, "replay").replace(path)
    except (OSError, RuntimeError) as error:
        raise UsageError(f"The replay cannot be written to {path}: {error}.") from None


def load(agent: OffPolicyAgent, path: Path) -> None:
    """Fill an agent's replay from a file."""
    path, heads, space = path.expanduser(), agent.heads, str(agent.setting.action_space)
    if not path.is_file():
        raise UsageError(f"load_replay names {path}, and there is no such file.")
    try:
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except Exception:
        state = None
    if not isinstance(state, dict) or state.get("format") != _FORMAT:
        raise UsageError(f"{path} is not a replay that save_replay wrote, or it is damaged.")
    if state["actions"] != space:
        raise UsageError(f"{path} holds actions in {state['actions']}, not in {space}.")
    if heads > 1 and (state["steps"]["labels"] >= heads).any():
        raise UsageError(f"{path} holds steps of more tasks than the {heads} that have a head.")
    agent.replay.set_extra_state(state)
    agent.take_in_replay()
