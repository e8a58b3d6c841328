"""Wrappers for Gymnasium environments. Each takes a single or a vector environment."""

from typing import TYPE_CHECKING

from sequoia.envs.lazy import lazy_exports

if TYPE_CHECKING:
    from sequoia.envs.wrappers.done import AddDoneToObservation
    from sequoia.envs.wrappers.multi_task import MultiTaskEnvironment
    from sequoia.envs.wrappers.pixels import PixelObservationWrapper
    from sequoia.envs.wrappers.smooth import SmoothTransitions
    from sequoia.envs.wrappers.tensors import ConvertToFromTensors
    from sequoia.envs.wrappers.typed import TypedObjectsWrapper

__all__ = [
    "AddDoneToObservation",
    "ConvertToFromTensors",
    "MultiTaskEnvironment",
    "PixelObservationWrapper",
    "SmoothTransitions",
    "TypedObjectsWrapper",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "AddDoneToObservation": "done",
        "ConvertToFromTensors": "tensors",
        "MultiTaskEnvironment": "multi_task",
        "PixelObservationWrapper": "pixels",
        "SmoothTransitions": "smooth",
        "TypedObjectsWrapper": "typed",
    },
)
