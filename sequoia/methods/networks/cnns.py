"""The networks that read images."""

import math
from collections.abc import Sequence

from torch import Tensor, nn

from sequoia.methods.networks.layers import orthogonal

IMAGE_FEATURES = 256
# Channels, kernel and stride. The first is DQN's (Mnih et al., 2015), which needs 36 pixels.
_LARGE_IMAGE_LAYERS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
_SMALL_IMAGE_LAYERS = ((16, 3, 1), (32, 3, 2))
_KERNEL = 3


class OneConvolution(nn.Module):
    """Filters of 3 x 3, then a ReLU (Young and Tian, 2019). Any norm is over each pixel's filters.

    It is a linear layer on patches. On small images that is faster than torch's convolution, and
    strategies find its filters as they find any hidden units.
    """

    def __init__(self, channels: int, filters: int, is_normed: bool) -> None:
        super().__init__()
        self.linear = orthogonal(nn.Linear(_KERNEL**2 * channels, filters))
        self.norm = nn.LayerNorm(filters) if is_normed else nn.Identity()

    def forward(self, images: Tensor, scale: float) -> Tensor:
        """Map [rows, channels, height, width], divided by `scale`, to [rows, pixels * filters]."""
        # The CPU compiler knows these calls (capture/inductor/convolution.py).
        pixels = images.movedim(1, 3).contiguous()
        patches = pixels.unfold(1, _KERNEL, 1).unfold(2, _KERNEL, 1).movedim(3, 5)
        maps = self.linear(patches.reshape(-1, self.linear.in_features) / scale)
        return self.norm(maps).relu().view(len(images), -1)


class DeepCNN(nn.Sequential):
    """Several convolutions, then a linear layer."""

    def forward(self, images: Tensor, scale: float) -> Tensor:  # type: ignore[override]
        return super().forward(images / scale)


def make_cnn(shape: Sequence[int], filters: int | None, is_normed: bool) -> nn.Module:
    """Build the network for an image of [channels, height, width], as `cnn_filters` says."""
    if filters:
        return OneConvolution(shape[0], filters, is_normed)

    def activation(channels: int) -> nn.Module:
        # One group is a layer norm over the whole map, with a gain for each channel.
        return nn.Sequential(nn.GroupNorm(1, channels), nn.ReLU()) if is_normed else nn.ReLU()

    layers, shapes = DeepCNN(), cnn_shapes(shape, None)
    for (channels, *_), sizes in zip(shapes, _cnn_layers(shape, None), strict=False):
        layers.extend([orthogonal(nn.Conv2d(channels, *sizes)), activation(sizes[0])])
    last = orthogonal(nn.Linear(math.prod(shapes[-1]), IMAGE_FEATURES))
    return layers.extend([nn.Flatten(), last, activation(IMAGE_FEATURES)])


def cnn_features(shape: Sequence[int], filters: int | None) -> int:
    """Count the numbers that an image's network gives."""
    return math.prod(cnn_shapes(shape, filters)[-1]) if filters else IMAGE_FEATURES


def cnn_shapes(shape: Sequence[int], filters: int | None) -> list[tuple[int, ...]]:
    """Return the shape of an image, and then that of each convolution's output."""
    shapes = [tuple(shape)]
    for channels, kernel, stride in _cnn_layers(shape, filters):
        shapes.append((channels, *((side - kernel) // stride + 1 for side in shapes[-1][1:])))
    return shapes


def _cnn_layers(shape: Sequence[int], filters: int | None) -> Sequence[tuple[int, int, int]]:
    if filters:
        return ((filters, _KERNEL, 1),)
    return _LARGE_IMAGE_LAYERS if min(shape[1:]) >= 36 else _SMALL_IMAGE_LAYERS
