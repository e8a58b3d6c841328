"""What a CUDA graph cannot replay, refused on every device."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, fx
from torch._ops import OpOverload
from torch.overrides import TorchFunctionMode

from sequoia.core.errors import RunError

aten = torch.ops.aten

_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_HOST_READS = {"tolist", "numpy", "__array__"}
# Draws that take only a shape from their tensor, so they can be made ahead of the other calls.
_SHAPED_DRAWS = {aten.rand_like, aten.randn_like, aten.randint_like, aten.uniform_, aten.normal_}
_SHAPED_DRAWS |= {aten.exponential_, aten.random_, aten.bernoulli_}


class CaptureError(RunError):
    """A function that cannot be captured, or a capture that does not do what its function does."""


def tensors_in(tree: Any) -> list[Tensor]:
    """List the tensors in an aten call's arguments or results. pytree takes ten times as long."""
    if isinstance(tree, Tensor):
        return [tree]
    if isinstance(tree, list | tuple | dict):
        parts = tree.values() if isinstance(tree, dict) else tree
        return [tensor for part in parts for tensor in tensors_in(part)]
    return []


@cache
def is_draw(op: OpOverload) -> bool:
    """Tell whether an aten call takes numbers from a generator."""
    # Attention and recurrent layers carry the tag for the sake of their optional dropout, and the
    # check of a first capture notices if that is on.
    is_layer = "attention" in op.name() or "rnn" in op.name()
    return torch.Tag.nondeterministic_seeded in op.tags and not is_layer


def is_written(node: fx.Node) -> bool:
    """Tell whether a call changes this value in place, itself or through a view."""
    return any(
        user.target._schema.is_mutable or (user.target.is_view and is_written(user))
        for user in node.users
        if isinstance(user.target, OpOverload) and user.args[:1] == (node,)
    )


def refuse_uncapturable(op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Raise a `CaptureError` for an aten call that waits for the device or reads the host."""
    family = op.overloadpacket
    if family in _INDEXING:
        if any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in args[1]):
            raise CaptureError("it indexes with a boolean mask; use torch.where")
    elif torch.Tag.data_dependent_output in op.tags:
        raise CaptureError(
            f"it reads a tensor's value on the host ({op}), as .item(), a branch on a tensor, "
            "a 0-dimensional index, one_hot and the validation in torch.distributions do"
        )
    elif torch.Tag.dynamic_output_shape in op.tags:
        raise CaptureError(f"it calls {op}, whose output shape depends on its input's values")
    elif family is aten.lift_fresh:
        raise CaptureError(
            "it makes a tensor from host data, as torch.tensor(...) and `x[i] = 1.0` do; make the "
            "tensor beforehand, or use torch.full or fill_"
        )
    elif is_draw(op) and len(tensors_in((args, kwargs))) > (family in _SHAPED_DRAWS):
        raise CaptureError(
            f"it samples with {op}; build the sample from torch.randn or torch.rand "
            "(a categorical one by Gumbel-argmax)"
        )


class RefuseHostReads(TorchFunctionMode):
    """Catches the reads of a tensor's memory that make no aten call."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name in _HOST_READS:
            raise CaptureError(f"it reads a tensor on the host, with .{name}()")
        return func(*args, **(kwargs or {}))
