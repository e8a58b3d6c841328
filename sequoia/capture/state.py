"""The memory and generators that a function changes: undoing the changes, and comparing them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from sequoia.capture.rules import CaptureError


def storage_key(tensor: Tensor) -> int:
    """Identify the memory behind a tensor, which its views share."""
    return tensor.untyped_storage()._cdata


def whole_of(tensor: Tensor) -> Tensor:
    """Return all the memory behind a tensor, as a flat one."""
    return torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(tensor.untyped_storage())


def generator_key(generator: torch.Generator) -> int:
    """Identify a generator, which can reach the dispatcher as many Python objects."""
    return generator._cdata  # type: ignore[attr-defined]


class SavedState:
    """Copies of buffers and generators, each taken before its first change."""

    def __init__(self) -> None:
        self._buffers: dict[int, tuple[Tensor, Tensor]] = {}
        self._generators: dict[int, tuple[torch.Generator, Tensor]] = {}

    @property
    def generators(self) -> list[torch.Generator]:
        return [generator for generator, _ in self._generators.values()]

    def save_buffer(self, tensor: Tensor) -> None:
        if storage_key(tensor) not in self._buffers:
            whole = whole_of(tensor)
            self._buffers[storage_key(tensor)] = (whole, whole.clone())

    def has_buffer(self, key: int) -> bool:
        return key in self._buffers

    def save_generator(self, generator: torch.Generator) -> None:
        key = generator_key(generator)
        if key not in self._generators:
            self._generators[key] = (generator, generator.get_state())

    def drop_buffers(self) -> None:
        self._buffers.clear()

    def restore(self) -> None:
        """Undo every change, in place."""
        for buffer, saved in self._buffers.values():
            buffer.copy_(saved)
        for generator, state in self._generators.values():
            generator.set_state(state)

    def outcome(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        """Copy what a call has left behind: its buffers as they are now, then its outputs."""
        buffers = [buffer for buffer, _ in self._buffers.values()]
        return [tensor.detach().clone() for tensor in [*buffers, *outputs]]

    def check_same(
        self, expected: Sequence[Tensor], actual: Sequence[Tensor], leeway: float = 0.0
    ) -> None:
        """Raise a `CaptureError` unless two outcomes agree up to rounding.

        `leeway` is the share of each tensor's values that may differ by more.
        """
        starts = [saved for _, saved in self._buffers.values()]
        starts += map(torch.zeros_like, expected[len(starts) :])
        counts = [_disagreements(*each) for each in zip(expected, actual, starts, strict=True)]
        # Read together, so that the host waits for the device once.
        numbers = torch.stack([each.to(counts[0].device) for each in counts]) if counts else None
        for index, count in enumerate([] if numbers is None else numbers.tolist()):
            wanted, got = expected[index], actual[index]
            if count > leeway * wanted.numel():
                what = "a buffer" if index < len(self._buffers) else "an output"
                gap = (wanted.double() - got.double()).abs().max().item()
                raise CaptureError(
                    f"its replay differs from the function itself, by {gap:.3g} in {what} "
                    f"of {wanted.numel()} {wanted.dtype} values"
                )


def _disagreements(wanted: Tensor, got: Tensor, start: Tensor) -> Tensor:
    differs = wanted != got
    if not wanted.is_floating_point() or not wanted.numel() or (got.is_cpu and not differs.any()):
        return differs.count_nonzero()
    # Fused kernels round differently. The allowance follows the size of the change, since one
    # that followed the values would pass an optimiser step that was left out.
    change = torch.minimum(_largest(wanted - start), _largest(wanted))
    allowance = 1e-6 + 5e-3 * change + 1e-5 * wanted.abs()
    is_close = ((got - wanted).abs() <= allowance) & wanted.isfinite()
    return (differs & ~is_close & ~(wanted.isnan() & got.isnan())).count_nonzero()


def _largest(values: Tensor) -> Tensor:
    return values.nan_to_num(0.0, 0.0, 0.0).abs().max()
