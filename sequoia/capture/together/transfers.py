"""One copy between the host and a GPU for all runs of a group, in place of a wait for each."""

from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from sequoia.capture.tape import Listener, is_recording
from sequoia.capture.together.lockstep import Member

aten = torch.ops.aten
_HOST = torch.device("cpu")
# A larger tensor's copy takes longer than the wait, and the joint one would hold N of them twice.
_MOST_BYTES = 2**20
_READS = {aten._local_scalar_dense.default, aten.nonzero.default}


class SharedTransfers(Listener):
    """While it is entered, a member's small copies and reads wait for those of the others."""

    def __init__(self, member: Member) -> None:
        super().__init__()
        self._member = member

    def __torch_dispatch__(
        self, op: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if op in _READS:
            result = op(self._moved(args[0], _HOST))
            if isinstance(result, Tensor):
                return self._moved(result.contiguous(), args[0].device).to(
                    args[0].device, copy=True
                )
            return result
        if op is aten._to_copy.default and (device := kwargs.get("device")):
            args = (self._moved(args[0], device), *args[1:])
        elif op is aten.copy_.default:
            args = (args[0], self._moved(args[1], args[0].device), *args[2:])
        return op(*args, **kwargs)

    def _moved(self, tensor: Any, device: torch.device) -> Any:
        """Return a view of the joint copy on `device`, or the tensor itself if it does not suit."""
        gpu = self._member.group.device
        target = gpu if device.type == "cuda" and device.index is None else device
        is_crossing = isinstance(tensor, Tensor) and {tensor.device, target} == {_HOST, gpu}
        if not is_crossing or tensor.nbytes > _MOST_BYTES or is_recording():
            return tensor
        if not tensor.is_contiguous() and tensor.ndim > 1:
            return tensor
        return self._member.meet(_move, (tensor, target), (tensor.dtype, target), is_brief=True)


def _move(brought: dict[Member, tuple[Tensor, torch.device]]) -> list[Tensor]:
    tensors, targets = zip(*brought.values(), strict=True)
    joint = torch.cat([each.detach().flatten() for each in tensors]).to(targets[0])
    parts = joint.split([each.numel() for each in tensors])
    return [part.view(each.shape) for part, each in zip(parts, tensors, strict=True)]
