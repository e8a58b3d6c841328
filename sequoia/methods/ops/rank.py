"""How many directions a layer's features really use."""

import torch
from torch import Tensor


def effective_rank(features: Tensor) -> Tensor:
    """Return exp(-sum p log p), where p are the shares of the singular values of [rows, features].

    Roy and Vetterli (2007). It is 0 for features that are all zero.
    """
    values = torch.linalg.svdvals(features.double())
    return torch.special.entr(values / values.sum()).sum().exp().nan_to_num(0)
