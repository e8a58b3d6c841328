"""The call by which a plan reaches a kernel that Inductor did not write."""

import torch
from torch import Tensor

_LIBRARY = torch.library.Library("sequoia", "DEF")
_LIBRARY.define(
    "kernel(str name, Tensor[] inputs, int[] shape) -> Tensor",
    tags=[torch.Tag.needs_contiguous_strides],
)
#: Stands for a call of the C++ function `name`, on the `inputs` and a float32 result of `shape`.
KERNEL = torch.ops.sequoia.kernel.default


def empty_result(name: str, inputs: list[Tensor], shape: list[int]) -> Tensor:
    return inputs[0].new_empty(shape, dtype=torch.float32)


_LIBRARY.impl("kernel", empty_result, "Meta")
