"""The options of the networks and the optimiser, which every learner has."""

import pkgutil
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, get_args

from torch import nn

from sequoia.config.names import resolve_name
from sequoia.config.options import Options, Range, option
from sequoia.core.errors import UsageError, shown

Activation = Literal["tanh", "relu", "leaky_relu", "elu", "gelu", "silu", "crelu"]
OptimizerName = Literal["adam", "adamw", "radam", "rmsprop", "sgd"]

LR_HELP, LR_RANGE = "The learning rate.", Range(1e-4, 0.01, log=True)
OPTIMIZER_HELP = "adam, adamw, radam, rmsprop or sgd; or your own, as package.module:name."
HIDDEN_HELP = "The widths of each network's hidden layers."
NORM_HELP = "none, or layer for a layer norm before every hidden activation."
EPSILON_HELP = "The chance of a random action."
CNN_HELP = "Give each image a CNN. Without, its pixels join the vector."
ACTIVATION_HELP = "Of the hidden layers: tanh, relu, leaky_relu, elu, gelu, silu or crelu."
NORMALIZE_HELP = "Standardise observations by running statistics."
SCALE_REWARDS_HELP = "Scale rewards by the deviation of their running sum."
GRAD_NORM_HELP = "The norm that gradients are clipped to."
MEMORY_HELP = "The units of a recurrent memory; 0 for none."
_PATH = re.compile(r"[\w.]+:[\w.]+")


@dataclass(frozen=True, kw_only=True)
class OptimizerOptions(Options):
    """How gradients move the weights."""

    optimizer: Callable[..., Any] | str = option("adam", OPTIMIZER_HELP)
    weight_decay: float | None = option(
        None, "As in torch. Unset: 0, or for adamw 0.01.", at_least=0
    )
    betas: tuple[float, ...] | None = option(
        None, "The decays of the moments of adam, adamw and radam. Unset: 0.9,0.999.", at_least=0
    )
    eps: float | None = option(None, "Added to the divisor of a step. Unset: 1e-5.", above=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (callable(self.optimizer) or _PATH.fullmatch(str(self.optimizer))):
            if not isinstance(self.optimizer, str):
                raise UsageError(
                    "optimizer must be a name, or what makes one, such as torch.optim.Adagrad; "
                    f"not {shown(self.optimizer)}."
                )
            name = resolve_name(self.optimizer, get_args(OptimizerName), "optimizer")
            object.__setattr__(self, "optimizer", name)
        if "lr" in getattr(self.optimizer, "keywords", ()):
            raise UsageError(
                "The optimizer gets its lr from the learner. Set the option lr instead."
            )
        if self.betas is not None and (len(self.betas) != 2 or max(self.betas) >= 1):
            raise UsageError(f"betas must be two numbers below 1, not {shown(self.betas)}.")
        if self.optimizer in ("rmsprop", "sgd") and self.betas is not None:
            raise UsageError(
                f"{self.optimizer} has no betas. For momentum, give torch's own as the optimizer: "
                "functools.partial(torch.optim.SGD, momentum=0.9)."
            )


@dataclass(frozen=True, kw_only=True)
class AgentOptions(OptimizerOptions):
    """Each learner adds `lr` and `max_grad_norm`, and may change a default."""

    hidden: tuple[int, ...] = option((64, 64), HIDDEN_HELP, at_least=1, at_most=2**16)
    activation: Activation = option("tanh", ACTIVATION_HELP)
    norm: Literal["none", "layer"] = option("none", NORM_HELP)
    cnn: bool = option(True, CNN_HELP)
    cnn_filters: int | None = option(
        None,
        "Make each CNN one convolution of so many filters of 3 x 3, which the hidden layers read.",
        at_least=1,
        at_most=1024,
    )
    network: Callable[..., Any] | str | None = option(
        None, "Your own network in the place of the CNNs and layers, as package.module:name."
    )
    multihead: bool = option(False, "Give each task its own last layers. Needs test labels.")
    gamma: float = option(0.99, "The discount.", at_least=0, at_most=1)
    normalize_observations: bool = option(False, NORMALIZE_HELP)
    clip_rewards: float | None = option(
        None,
        "A bound on the size of the rewards that are learned from, and not on scores.",
        above=0,
    )
    restart_schedules: bool = option(False, "Run the schedules anew in each announced task.")
    deterministic: bool = option(True, "Take the most likely action in tests.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cnn_filters and not self.cnn:
            raise UsageError("cnn_filters sizes a CNN, and cnn is false. Set cnn to true.")
        network = self.network
        if isinstance(network, nn.Module):
            raise UsageError(
                f"network must make a module from an observation space, and is one already. Give "
                f"its class, {type(network).__name__}: each body needs weights of its own."
            )
        if not (network is None or callable(network) or _PATH.fullmatch(str(network))):
            raise UsageError(
                f"network must be a class, a function or package.module:name, not {shown(network)}."
            )


def is_path(value: object) -> bool:
    """Tell whether an option's value reads package.module:name."""
    return isinstance(value, str) and bool(_PATH.fullmatch(value))


def read_callable(name: str, given: Any) -> Any:
    """Return the value of an option, imported if it is a path."""
    if not is_path(given):
        return given
    try:
        found = pkgutil.resolve_name(given)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"{name} {shown(given)} cannot be imported: {error}.") from error
    if not callable(found) or isinstance(found, nn.Module):
        raise UsageError(
            f"{name} {shown(given)} must be a class or a function, not {shown(found)}."
        )
    return found
