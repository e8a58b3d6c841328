"""Choosing the library that works out a compiled program's matrix product."""

import functools
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

# oneDNN's call and copies cost more than MKL's, which only a large and wide product repays.
_FEWEST_TERMS, _SHORTEST_SIDE, _MIDDLE_SIDE = 2**22, 32, 128


def product_for(left: Tensor, right: Tensor) -> Callable[..., object]:
    """Return what stands for `torch.mm(left, right, out=...)`. No timing enters the choice."""
    short, middle, long = sorted((*left.shape, right.shape[1]))
    is_wide = short >= _SHORTEST_SIDE and middle >= _MIDDLE_SIDE
    is_large = is_wide and short * middle * long >= _FEWEST_TERMS
    return _by_onednn if is_large and left.dtype == torch.float32 and _mkl_lags() else torch.mm


def _by_onednn(left: Tensor, right: Tensor, *, out: Tensor) -> Tensor:
    return out.copy_(torch.ops.mkldnn._linear_pointwise(left, right.t(), None, "none", [], ""))


@functools.cache
def _mkl_lags() -> bool:
    """MKL leaves AVX-512 unused on AMD's CPUs, and so takes twice as long as oneDNN."""
    cpuinfo = Path("/proc/cpuinfo")
    return (
        torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and cpuinfo.exists()
        and "AuthenticAMD" in cpuinfo.read_text()
    )
