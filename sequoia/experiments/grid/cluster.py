"""Reaching a Ray cluster, or starting one that stays on this machine."""

import importlib.util
import logging
import os
import re
import site
import socket
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest import mock

import torch

from sequoia.core.errors import UsageError, shown
from sequoia.envs.vector.worker_count import available_cores
from sequoia.experiments.grid.shipping import users_modules

if TYPE_CHECKING:
    from sequoia.experiments.grid.ray_worker import RayWorker

_SECONDS_TO_CONNECT = 5
_SECONDS_TO_ANSWER = 15
_SECONDS_BETWEEN_COUNTS = 5
_HINT = "`ray start --head` prints a cluster's address."


class Cluster(ExitStack):
    """Checks its address at once, and connects only when there is something to train."""

    def __init__(self, address: str) -> None:
        super().__init__()
        if importlib.util.find_spec("ray") is None:
            raise UsageError("Training on Ray needs its extra: pip install 'sequoia-crl[ray]'.")
        if address not in ("local", "auto"):
            _check_reachable(address)
        is_connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        if address != "local" and not is_connected:
            _check_answers(address)
        self._address = address
        self._modules: Any = None
        self._variables: dict[str, str] = {}
        self._resources: dict[str, float] = {}
        self._counted = -float("inf")

    def connect(self) -> None:
        if self._modules is not None:
            return
        import ray

        if ray.is_initialized() and self._address != "auto":
            raise UsageError("Ray is connected already. To use that cluster, give `auto`.")
        if not ray.is_initialized():
            self.callback(ray.shutdown)
            try:
                with ExitStack() as while_starting:
                    local = self._prepare_local(while_starting) if self._address == "local" else {}
                    ray.init(self._address, logging_level=logging.ERROR, **local)
            except Exception as error:
                cause = " ".join(str(error).split())
                raise UsageError(f"Ray cannot be joined at {self._address}: {cause}") from None
        self._modules = ray.put(users_modules())

    def places(self, device: torch.device) -> int:
        """Count the runs that the living nodes can train at once. It is at least 1."""
        import ray

        kind = "GPU" if device.type == "cuda" else "CPU"
        if time.monotonic() - self._counted > _SECONDS_BETWEEN_COUNTS:
            self._resources, self._counted = ray.cluster_resources(), time.monotonic()
            if not self._resources.get(kind):
                warnings.warn(f"Waiting for a Ray node that offers a {kind}.", stacklevel=2)
        return max(int(self._resources.get(kind, 0)), 1)

    def worker(self, device: torch.device) -> "RayWorker":
        from sequoia.experiments.grid.ray_worker import RayWorker

        return RayWorker(self._modules, self._variables, gpus=int(device.type == "cuda"))

    def _prepare_local(self, while_starting: ExitStack) -> dict[str, Any]:
        """Keep the new cluster on loopback, and from asking anything of other hosts."""
        from ray._private import ray_constants

        # Even with its reports off, Ray asks the clouds' metadata addresses where it runs, unless
        # the home folder describes the cluster. The runs themselves get the real home back.
        home = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="sequoia-ray-")))
        (home / "ray_bootstrap_config.yaml").write_text("{}\n")
        self._variables = {"HOME": str(Path.home())}
        variables = {
            "HOME": str(home),
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_USAGE_STATS_ENABLED": "0",
            # With clusters allowed, Ray puts the machine's outward address in place of 127.0.0.1.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        while_starting.enter_context(mock.patch.dict(os.environ, variables))
        while_starting.enter_context(
            mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False, create=True)
        )
        return {
            "_node_ip_address": "127.0.0.1",
            "include_dashboard": False,
            "num_cpus": available_cores(),
        }


def _check_reachable(address: str) -> None:
    """Fail within seconds, where Ray itself would go on trying for minutes."""
    parts = re.fullmatch(r"\[?([\w.:%-]+?)\]?:([0-9]{1,5})", address)
    if parts is None or int(parts[2]) > 65535:
        raise UsageError(f"Ray's address is local, auto or HOST:PORT, not {shown(address)}.")
    try:
        socket.create_connection((parts[1], int(parts[2])), _SECONDS_TO_CONNECT).close()
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"Ray cannot be reached at {address}: {cause}. {_HINT}") from None


def _check_answers(address: str) -> None:
    check = [sys.executable, "-m", "ray.scripts.scripts", "health-check", "--address", address]
    try:
        subprocess.run(check, capture_output=True, check=True, timeout=_SECONDS_TO_ANSWER)
    except subprocess.SubprocessError:
        raise UsageError(
            f"No Ray cluster answers at {address}. If one is there, it may want a token, or run "
            f"another version of Ray or Python. {_HINT}"
        ) from None
