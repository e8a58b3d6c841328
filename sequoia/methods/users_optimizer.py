"""A user's optimiser behind the interface of the built-in ones, captured if it allows that."""

import copy
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from sequoia.capture import CaptureError, Capturer, check_capturable
from sequoia.core.errors import UsageError, shown
from sequoia.core.seeding import seeded_globals
from sequoia.methods.optimizers import Optimizer
from sequoia.methods.options import OptimizerOptions, is_path, read_callable

_MOMENTA = ("exp_avg", "momentum_buffer")


def make_optimizer(
    groups: Sequence[Iterable[nn.Parameter]],
    max_grad_norm: float,
    options: OptimizerOptions,
    lr: float,
    device: torch.device,
) -> Optimizer:
    """Return the optimiser that `options` name, over weights on `device`. `lr` is a usual rate."""
    if isinstance(options.optimizer, str) and not is_path(options.optimizer):
        return Optimizer(groups, max_grad_norm, options).to(device)
    return UsersOptimizer(groups, max_grad_norm, options, lr, device)


class UsersOptimizer(Optimizer):
    """Has one of the user's for each group, and gives it the clipped gradient as `.grad`."""

    def __init__(
        self,
        groups: Sequence[Iterable[nn.Parameter]],
        max_grad_norm: float,
        options: OptimizerOptions,
        lr: float,
        device: torch.device,
    ) -> None:
        super().__init__(groups, max_grad_norm, options)
        self.to(device)
        self._make, self._usual_lr = read_callable("optimizer", options.optimizer), lr or 1.0
        given = {name: getattr(options, name) for name in ("weight_decay", "betas", "eps")}
        self._keywords = {name: each for name, each in given.items() if each is not None}
        with seeded_globals(0, device), warnings.catch_warnings(action="ignore"):
            #: Why its steps cannot be captured, if they cannot.
            self.broken_rule = self._find_broken_rule()
        self.link()
        #: Rises whenever its state is in new tensors.
        self.generation = 0
        self.forget()

    def make_state(self) -> None:
        self.has_stepped = False

    def move(self, gradient: Tensor, rates: Sequence[Tensor]) -> None:
        gradients = self.split(gradient)
        for instance, rate in zip(self._instances, rates, strict=True):
            instance.step(gradients, rate)
        self.has_stepped = True

    def forget(self) -> None:
        self._instances = [self._instance(group, not self.broken_rule) for group in self.groups]
        self.has_stepped, self.generation = False, self.generation + 1

    def forget_momentum(self, weights: Tensor) -> None:
        marked = self.split(weights)
        for instance in self._instances:
            for weight, state in instance.optimizer.state.items():
                for name in state.keys() & _MOMENTA:
                    if getattr(state[name], "shape", None) == weight.shape:
                        state[name].masked_fill_(marked[weight], 0)

    def count_steps_by_weight(self) -> None:
        """Its counts are its own, so `forget_weights` drops only momentum."""

    def forget_weights(self, weights: Tensor) -> None:
        self.forget_momentum(weights)

    def get_extra_state(self) -> dict[str, Any]:
        states = [each.optimizer.state_dict() for each in self._instances]
        return {"has_stepped": self.has_stepped, "states": states}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.forget()
        for instance, saved in zip(self._instances, state["states"], strict=True):
            instance.optimizer.load_state_dict(copy.deepcopy(saved))
        self.has_stepped = state["has_stepped"]

    def _instance(self, weights: list[nn.Parameter], has_tensor_lr: bool) -> "_Instance":
        made = self._make(list(weights), lr=self._usual_lr, **self._keywords)
        if not isinstance(made, torch.optim.Optimizer):
            raise UsageError(f"optimizer must return a torch.optim.Optimizer, not {shown(made)}.")
        return _Instance(made, self._usual_lr, has_tensor_lr)

    def _find_broken_rule(self) -> str | None:
        """Try it on copies of the weights."""
        copies = [nn.Parameter(each.detach().clone()) for each in self.groups[0]]
        gradients: dict[Tensor, Tensor] = {each: torch.randn_like(each) for each in copies}
        rate = self.flat.new_full((), self._usual_lr)
        try:
            self._instance(copies, has_tensor_lr=False).step(gradients, rate)
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(
                f"The optimizer failed when it was made as optimizer(parameters, lr=...) and asked "
                f"for a step() with no closure: {type(error).__name__}: {error}"
            ) from error
        try:
            trial = self._instance(copies, has_tensor_lr=True)
            trial.step(gradients, rate)
            before = trial.python_values()
            trial.step(gradients, rate)
            if trial.python_values() != before:
                return "it counts in a Python number, which no replay would change"
            check_capturable(lambda: trial.step(gradients, rate), rate.device)
        except CaptureError as error:
            return str(error)
        except Exception as error:
            return f"it takes no tensor for a learning rate ({error})"
        return None


class _Instance:
    def __init__(self, optimizer: torch.optim.Optimizer, lr: float, has_tensor_lr: bool) -> None:
        self.optimizer = optimizer
        # A group of its own making keeps its ratio to the scheduled rate.
        self._ratios = [float(group.get("lr", lr)) / lr for group in optimizer.param_groups]
        for group in optimizer.param_groups if has_tensor_lr else ():
            group["lr"] = group["params"][0].new_full((), lr)

    def step(self, gradients: dict[Tensor, Tensor], rate: Tensor) -> None:
        for group, ratio in zip(self.optimizer.param_groups, self._ratios, strict=True):
            if isinstance(lr := group.get("lr"), Tensor):
                lr.copy_(ratio * rate)
            else:
                group["lr"] = ratio * rate.item()
            for weight in group["params"]:
                weight.grad = gradients[weight]
        try:
            self.optimizer.step()
        finally:
            for weight in gradients:
                weight.grad = None

    def python_values(self) -> list[Any]:
        values = pytree.tree_leaves([vars(self.optimizer), list(self.optimizer.state.values())])
        return [each for each in values if isinstance(each, int | float)]


def capture_steps(
    capturer: Capturer, function: Callable[[], None], repeat: int, optimizers: list[Optimizer]
) -> Callable[..., None]:
    """Capture a function that steps `optimizers`, as far as those of a user's allow."""
    users = [each for each in optimizers if isinstance(each, UsersOptimizer)]
    if not users or capturer.backend == "eager":
        return capturer(function, repeat=repeat)
    if broken_rule := next(filter(None, (each.broken_rule for each in users)), None):
        warnings.warn(
            f"Gradient steps run eagerly, which is slower, since the optimizer cannot be "
            f"captured: {broken_rule}.",
            stacklevel=2,
        )
        return capturer.eagerly()(function, repeat=repeat)
    latest: dict[tuple[int, ...], Callable[..., None]] = {}

    def steps(count: int = repeat) -> None:
        if not all(each.has_stepped for each in users):
            # It makes its state in its first step, which a capture cannot hold.
            for _ in range(count):
                function()
            return
        if (generations := tuple(each.generation for each in users)) not in latest:
            latest.clear()
            latest[generations] = capturer(function, repeat=repeat)
        latest[generations](count)

    return steps
