"""Calling kernels and matrix products from C++, where a call costs nanoseconds."""

import ctypes
import functools
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sequoia.capture.inductor.cache import LIBRARY, built

Step = Callable[[], object]

# Up to here, a library's own costs outweigh any better kernel of its.
_MOST_TERMS_OF_A_SMALL_PRODUCT = 2**21
_TERMS_FOR_A_THREAD = 2**20


class NativeCall(NamedTuple):
    """A C++ function, the addresses and sizes that it takes as one array, and their tensors."""

    function: Any
    arguments: Sequence[int]
    tensors: Sequence[Tensor]


def joined(steps: Sequence[Step | NativeCall]) -> list[Step]:
    """Return the same steps, with one in the place of each stretch of native calls."""
    result: list[Any] = []
    for is_native, stretch in itertools.groupby(steps, lambda x: isinstance(x, NativeCall)):
        listed = list(stretch)
        result += [_as_step(listed)] if is_native else listed
    return result


def product_calls(left: Tensor, right: Tensor, out: Tensor) -> list[NativeCall]:
    """Return the calls that stand for `torch.mm` or `torch.bmm`, or none if torch's is to do it.

    No timing enters the choice.
    """
    sizes = (*left.shape[-2:], right.shape[-1])
    terms = sizes[0] * sizes[1] * sizes[2]
    is_faster = terms <= _MOST_TERMS_OF_A_SMALL_PRODUCT or _mkl_lags()
    if not (terms and is_faster and left.dtype == torch.float32 and out.is_contiguous()):
        return []
    threads = max(1, min(terms // _TERMS_FOR_A_THREAD, torch.get_num_threads()))
    tensors = left, right, out

    def call(number: int) -> NativeCall:
        starts = (each.data_ptr() + 4 * number * each.stride(0) for each in tensors)
        matrices = ((at, *each.stride()[-2:]) for at, each in zip(starts, tensors, strict=True))
        return NativeCall(
            _library().product, [*itertools.chain(*matrices), *sizes, threads], tensors
        )

    return list(map(call, range(len(left) if left.ndim == 3 else 1)))


def _as_step(calls: list[Any]) -> Step:
    arrays = [(ctypes.c_int64 * len(each.arguments))(*each.arguments) for each in calls]
    pairs = zip((each.function for each in calls), arrays, strict=True)
    addresses = [ctypes.cast(each, ctypes.c_void_p) for pair in pairs for each in pair]
    table: Any = (ctypes.c_void_p * (len(addresses) + 2))(*addresses)
    # The table holds bare addresses.
    table.kept = calls, arrays
    return functools.partial(_library().run, table)


@functools.cache
def _library() -> ctypes.PyDLL:
    def build(folder: Path) -> None:
        from sequoia.capture.inductor import toolchain

        toolchain.build_runtime(Path(__file__).with_suffix(".cpp"), folder / LIBRARY)

    with built("runtime", build, lambda: None) as folder:
        library = ctypes.PyDLL(str(folder / LIBRARY))
    library.run.restype = None
    return library


@functools.cache
def _mkl_lags() -> bool:
    """MKL leaves AVX-512 unused on AMD's CPUs, and so takes twice as long at any size."""
    cpuinfo = Path("/proc/cpuinfo")
    return (
        torch.backends.cpu.get_cpu_capability() == "AVX512"
        and cpuinfo.exists()
        and "AuthenticAMD" in cpuinfo.read_text()
    )
