"""Everything about a run that is settled, and can be refused, before it starts."""

import copy
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
from gymnasium import Space

from sequoia.capture import Capturer
from sequoia.config.component import Component
from sequoia.config.options import options_as_json, read_option
from sequoia.core.errors import NotApplicable, UsageError, shown
from sequoia.core.method import Method
from sequoia.core.seeding import derive_seed
from sequoia.envs.base import ScoredEnv
from sequoia.results.fingerprints import Fingerprints
from sequoia.results.records import BenchmarkRecord
from sequoia.settings.base import Setting, SettingView
from sequoia.settings.loop import Phase

Kind = TypeVar("Kind", bound=Setting)


@dataclass(frozen=True, kw_only=True)
class Plan(Generic[Kind]):
    """A Setting, resolved for one Method on this machine."""

    setting: Kind
    device: torch.device
    batch_size: int
    phases: tuple[Phase, ...]
    #: Every option of the Setting and the Method, as JSON.
    config: dict[str, Any]
    fingerprints: Fingerprints
    #: What Results call the environment or the data.
    environment: str
    max_episode_steps: int | None
    #: With its constants by task number, so that it is the same for every seed.
    benchmark: BenchmarkRecord | None = None

    @property
    def train_steps(self) -> int:
        return sum(phase.train_steps for phase in self.phases)


def plan_run(setting: Kind, method: Method) -> Plan[Kind]:
    """Resolve what the Setting left open, and fill in the Method's presets.

    Raise a `UsageError` if the pair cannot run.
    """
    if not isinstance(method, Method):
        raise UsageError(f"A Setting applies to an instance of a Method, not to {shown(method)}.")
    return setting._plan(method)


def batch_size_of(setting: Any, method: Method) -> int:
    preferred = method.preferred_batch_size
    return setting.batch_size or read_option(
        type(setting), "batch_size", preferred, "preferred_batch_size"
    )


def config_of(setting: Setting, resolved: dict[str, Any], method: Method) -> dict[str, Any]:
    """Return a run's configuration, with `resolved` in place of the Setting's own options."""
    described: dict[str, Any] = {"name": method.full_name(), "options": _options_of(method)}
    if path := _path_of(method):
        described |= {"class": path, "arguments": method._other_arguments}
    for strategy in method.components()[1:]:
        name = strategy.get_name()
        described.setdefault("strategies", {})[name] = _options_of(strategy)
        if path := _path_of(strategy):
            described.setdefault("strategy_classes", {})[name] = path
        if strategy._other_arguments:
            described.setdefault("strategy_arguments", {})[name] = strategy._other_arguments
    options = {"name": setting.name} | options_as_json(setting) | resolved
    return {"setting": options, "method": described}


def check_fit(setting: Setting, method: Method, environment: str, *spaces: Space) -> None:
    """Refuse a Method that is not for this Setting, or its observation and action `spaces`."""
    if not method.is_applicable(setting):
        target = getattr(method.target_setting, "name", None)
        reason = f"It is for {target} and its descendants." if target else ""
        if isinstance(setting, method.target_setting or object):
            reason = method.refusal(type(setting)) or ""
        message = f"The Method {method.full_name()} does not apply to {setting.name}. {reason}"
        raise NotApplicable(message.strip())
    offered = method.supported_observation_spaces, method.supported_action_spaces
    for kind, space, supported in zip(("observations", "actions"), spaces, offered, strict=True):
        if supported is not None and not isinstance(space, supported):
            raise NotApplicable(
                f"The Method {method.get_name()} handles "
                f"{' or '.join(each.__name__ for each in supported)} {kind}, "
                f"and those of {environment} are {type(space).__name__}."
            )


def view_of(
    plan: Plan[Any],
    train: ScoredEnv,
    capturer: Capturer,
    log: Callable[..., None],
    checkpoint: Callable[[], None],
    at_end: Callable[[Callable[[], Any]], Any] | None = None,
) -> SettingView:
    """Return the argument of `Method.configure`."""
    setting, assumptions = plan.setting, plan.setting.assumptions
    shows_tasks = assumptions.known_boundaries or assumptions.labels_in_training
    return SettingView(
        name=setting.name,
        assumptions=assumptions,
        observation_space=copy.deepcopy(train.single_observation_space),
        action_space=copy.deepcopy(train.single_action_space),
        reward_space=copy.deepcopy(train.single_reward_space),
        batch_size=plan.batch_size,
        max_episode_steps=plan.max_episode_steps,
        nb_tasks=len(setting.schedule.tasks) if shows_tasks else None,
        fit_steps=tuple(phase.train_steps for phase in plan.phases),
        device=plan.device,
        backend=capturer.backend,
        seed=derive_seed(setting.seed, "method"),
        capture=capturer,
        log=log,
        checkpoint=checkpoint,
        at_end=at_end,
    )


def _options_of(component: Component) -> dict[str, Any]:
    hparams = getattr(component, "hparams", None)
    return options_as_json(hparams) if dataclasses.is_dataclass(hparams) else {}


def _path_of(component: Component) -> str | None:
    # Built-in ones go by name alone, so that stored runs outlast a move of their code.
    module, name = type(component).__module__, type(component).__qualname__
    return None if module.startswith("sequoia.") else f"{module}:{name}"
