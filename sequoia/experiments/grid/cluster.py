"""A Ray cluster as a grid's source of workers."""

import time
import warnings
from typing import TYPE_CHECKING, Any

import torch

from sequoia.core.ray_cluster import RayConnection
from sequoia.core.users_modules import users_modules
from sequoia.envs.vector.worker_count import available_cores

if TYPE_CHECKING:
    from sequoia.experiments.grid.ray_worker import RayWorker

_SECONDS_BETWEEN_COUNTS = 5


class Cluster:
    """Checks its address at once, and connects only when there is something to train."""

    def __init__(self, address: str) -> None:
        self._connection = RayConnection(address, "Training on Ray")
        self._modules: Any = None
        self._resources: dict[str, float] = {}
        self._counted = -float("inf")

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *exception: object) -> None:
        self._connection.close()

    def connect(self) -> None:
        if self._modules is None:
            import ray

            self._connection.connect(available_cores())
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

        variables = self._connection.variables
        return RayWorker(self._modules, variables, gpus=int(device.type == "cuda"))
