"""From observations of any supported space to the inputs of the networks."""

import copy
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn import functional

from sequoia.core.errors import UsageError
from sequoia.core.nested import map_leaves
from sequoia.methods.networks.cnns import cnn_features

LARGEST_IMAGE_SIDE = 128

#: A float vector for each row, then each image as [rows, channels, height, width].
Inputs = tuple[Tensor, ...]


class InputLayout:
    """Sorts the parts of an observation into one vector and any number of images.

    Discrete parts become one-hot. Images keep their type, so that they are cheap to store. Without
    `cnn`, they are scaled and join the vector.
    """

    #: The user's `network`, if there is one.
    network: Any = None
    #: The option `cnn_filters`.
    filters: int | None = None

    def __init__(self, space: spaces.Space, cnn: bool = True, filters: int | None = None) -> None:
        self.space, self._cnn, self.filters = space, cnn, filters
        parts = [part for part, _ in parts_of(space, None)]
        self._images = [part for part in parts if cnn and is_image(part)]
        self.vector_size = sum(map(spaces.flatdim, parts)) - sum(map(spaces.flatdim, self._images))
        self.image_shapes = [_image_shape(part) for part in self._images]
        #: What each image is divided by, to lie within 1.
        self.image_scales = [_scale(part) for part in self._images]
        features = sum(cnn_features(shape, filters) for shape in self.image_shapes)
        #: The vector's size, with each image's features beside it.
        self.feature_size = self.vector_size + features
        #: The number of inputs.
        self.count = 1 + len(self._images)

    @property
    def row_bytes(self) -> int:
        """The size of one observation's inputs."""
        return sum(part.nbytes for part in self.example(torch.device("cpu")))

    def __call__(self, x: Any) -> Inputs:
        vectors, images = [], []
        for part, values in parts_of(self.space, x):
            if not is_image(part):
                vectors += _as_vectors(part, values)
            elif self._cnn:
                images.append(_as_image(part, values))
            else:
                vectors.append(values.flatten(1).float() / _scale(part))
        if not vectors:
            vectors = [images[0].new_zeros((len(images[0]), 0), dtype=torch.float32)]
        return (vectors[0] if len(vectors) == 1 else torch.cat(vectors, dim=1), *images)

    def example(self, device: torch.device) -> Inputs:
        """Return the inputs of one arbitrary observation."""
        space = copy.deepcopy(self.space)
        space.seed(0)
        return self(
            map_leaves(lambda part: torch.as_tensor(part, device=device)[None], space.sample())
        )


def parts_of(space: spaces.Space, x: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys: Any = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
        for key in keys:
            yield from parts_of(space[key], None if x is None else x[key])
    elif isinstance(
        space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    ):
        yield space, x
    else:
        raise UsageError(f"No encoder handles observations in {space}.")


def _as_vectors(space: spaces.Space, values: Tensor) -> list[Tensor]:
    values = values.reshape(len(values), -1)
    if isinstance(space, spaces.Discrete):
        starts, sizes = [space.start], [space.n]
    elif isinstance(space, spaces.MultiDiscrete):
        starts, sizes = list(space.start.flat), list(space.nvec.flat)
    else:
        return [values.float()]
    return [
        (column == torch.arange(int(start), int(start) + int(size), device=values.device)).float()
        for column, start, size in zip(values.split(1, dim=1), starts, sizes, strict=True)
    ]


def is_image(space: spaces.Space) -> bool:
    if not isinstance(space, spaces.Box):
        return False
    is_grey = len(space.shape) == 2 and space.dtype == np.uint8
    return (is_grey or len(space.shape) in (3, 4)) and min(_channels_first(space.shape)[1:]) >= 5


def _has_channels_last(shape: Sequence[int]) -> bool:
    # Height and width are usually equal; failing that, channels are the fewer.
    return len(shape) == 3 and (
        shape[0] == shape[1] or (shape[1] != shape[2] and shape[2] < shape[0])
    )


def _channels_first(shape: Sequence[int]) -> tuple[int, ...]:
    if len(shape) == 4:
        # A stack of frames, whose channels go side by side.
        channels, height, width = _channels_first(shape[1:])
        return shape[0] * channels, height, width
    return (shape[2], *shape[:2]) if _has_channels_last(shape) else (1, *shape)[-3:]


def _shrinking(height: int, width: int) -> int:
    return min(math.ceil(max(height, width) / LARGEST_IMAGE_SIDE), height // 5, width // 5)


def _image_shape(space: spaces.Box) -> tuple[int, ...]:
    channels, height, width = _channels_first(space.shape)
    factor = _shrinking(height, width)
    return channels, height // factor, width // factor


def _as_image(space: spaces.Box, values: Tensor) -> Tensor:
    if _has_channels_last(space.shape[-3:]):
        values = values.movedim(-1, -3)
    image = values.reshape(-1, *_channels_first(space.shape))
    stored = torch.uint8 if image.dtype in (torch.uint8, torch.bool) else torch.float32
    if (factor := _shrinking(*image.shape[2:])) > 1:
        image = functional.avg_pool2d(image.float(), factor)
        image = image.round() if stored == torch.uint8 else image
    return image.to(stored)


def _scale(space: spaces.Box) -> float:
    bound = float(np.abs([space.low.astype(float), space.high.astype(float)]).max())
    return bound if 0 < bound <= 65535 else 1.0
