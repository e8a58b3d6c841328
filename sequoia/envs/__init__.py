"""Batched environments, their wrappers and task schedules, and the loaders that Methods receive."""

from typing import TYPE_CHECKING

from sequoia.lazy import lazy_exports

if TYPE_CHECKING:
    from sequoia.envs.dataset import EnvDataset
    from sequoia.envs.gymnasium.vector import make_batched_env
    from sequoia.envs.loader import GymDataLoader
    from sequoia.envs.native.checking import check_dynamics
    from sequoia.envs.native.dynamics import Attribute, Dynamics
    from sequoia.envs.wrappers.observations import AddDoneToObservation, PixelObservationWrapper
    from sequoia.envs.wrappers.old_api import OldAPIWrapper
    from sequoia.envs.wrappers.tasks import MultiTaskEnvironment, SmoothTransitions
    from sequoia.envs.wrappers.tensors import ConvertToFromTensors
    from sequoia.envs.wrappers.typed import ToNumpy, TypedObjectsWrapper

__all__ = [
    "AddDoneToObservation",
    "Attribute",
    "ConvertToFromTensors",
    "Dynamics",
    "EnvDataset",
    "GymDataLoader",
    "MultiTaskEnvironment",
    "OldAPIWrapper",
    "PixelObservationWrapper",
    "SmoothTransitions",
    "ToNumpy",
    "TypedObjectsWrapper",
    "check_dynamics",
    "make_batched_env",
]
__getattr__, __dir__ = lazy_exports(
    __name__,
    {
        "AddDoneToObservation": "wrappers.observations",
        "Attribute": "native.dynamics",
        "ConvertToFromTensors": "wrappers.tensors",
        "Dynamics": "native.dynamics",
        "EnvDataset": "dataset",
        "GymDataLoader": "loader",
        "MultiTaskEnvironment": "wrappers.tasks",
        "OldAPIWrapper": "wrappers.old_api",
        "PixelObservationWrapper": "wrappers.observations",
        "SmoothTransitions": "wrappers.tasks",
        "ToNumpy": "wrappers.typed",
        "TypedObjectsWrapper": "wrappers.typed",
        "check_dynamics": "native.checking",
        "make_batched_env": "gymnasium.vector",
    },
)
