"""A learner's body: from the inputs to features."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sequoia.methods.networks.cnns import make_cnn
from sequoia.methods.networks.layers import Layers
from sequoia.methods.networks.layout import InputLayout, Inputs
from sequoia.methods.networks.users_network import UsersLayout, UsersNetwork


class Encoder(nn.Module):
    """A CNN for each image beside the vector, or else a user's network; then `layers`."""

    def __init__(self, layout: InputLayout, hidden: Sequence[int], **style: Any) -> None:
        super().__init__()
        self.network = UsersNetwork(layout) if isinstance(layout, UsersLayout) else None
        is_normed = style.get("norm") == "layer"
        self.cnns = nn.ModuleList(
            make_cnn(shape, layout.filters, is_normed) for shape in layout.image_shapes
        )
        self._image_scales = layout.image_scales
        # Hidden units are traced through no `cat`, so that of one tensor is left out.
        self._is_one_map = bool(layout.filters) and layout.count == 2 and not layout.vector_size
        size = layout.feature_size if self.network is None else self.network.output_size
        self.layers = Layers(size, hidden, **style)
        self.output_size = self.layers.output_size

    def forward(self, inputs: Inputs, labels: Tensor | None = None) -> Tensor:
        return self.layers(self._joined(inputs), labels)

    def _joined(self, inputs: Inputs) -> Tensor:
        if self.network is not None:
            return self.network(inputs)
        vector, *images = inputs
        if images:
            scaled = zip(self.cnns, images, self._image_scales, strict=True)
            maps = [cnn(image, scale) for cnn, image, scale in scaled]
            vector = maps[0] if self._is_one_map else torch.cat([vector, *maps], 1)
        return vector
