"""Making one environment from an id or a factory, with its arguments and its episode limit."""

import functools
import importlib
import inspect
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.wrappers import TimeLimit

from sequoia.config.extras import require_extra
from sequoia.config.names import hint_for
from sequoia.core.errors import UsageError, shown
from sequoia.core.nested import merged
from sequoia.envs.gymnasium.stacking import snapshot
from sequoia.envs.suites import extras_of, make_suite_env, suite_of
from sequoia.envs.wrappers.vectors import layers_of

IdOrFactory = str | Callable[..., gymnasium.Env]
EnvWrapper = Callable[[gymnasium.Env], gymnasium.Env]
_PATH = re.compile(r"(\w+(?:\.\w+)*):(\w+(?:\.\w+)*)")
Parameter = inspect.Parameter


def name_of(id_or_factory: IdOrFactory) -> str:
    """Return what messages call an environment: its id, or its factory's name."""
    if isinstance(id_or_factory, str):
        return id_or_factory
    if isinstance(id_or_factory, functools.partial):
        if id_or_factory.func in (gymnasium.make, make_env) and id_or_factory.args:
            return name_of(id_or_factory.args[0])
        return name_of(id_or_factory.func)
    return getattr(id_or_factory, "__name__", type(id_or_factory).__name__)


def make_env(id_or_factory: IdOrFactory, kwargs: Mapping[str, Any] | None = None) -> gymnasium.Env:
    """Make one environment from a Gymnasium id, a factory, or a factory's `package.module:name`."""
    name, kwargs = name_of(id_or_factory), dict(kwargs or {})
    factory = factory_named(id_or_factory) or id_or_factory
    try:
        if isinstance(factory, str):
            if suite_of(factory):
                return make_suite_env(factory, **kwargs)
            spec = find_spec(factory)
            for extra in extras_of(spec.id):
                require_extra(extra, f"The environment {name}")
            # Through the spec, since `make` keeps some keywords for itself.
            return gymnasium.make(replace(spec, kwargs=spec.kwargs | kwargs) if kwargs else spec)
        _check_factory(factory, kwargs)
        return _single_env(factory(**kwargs), f"The factory {name}")
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise UsageError(f"The environment {name} needs a missing package: {error}") from error
    except gymnasium.error.UnregisteredEnv as error:
        raise UsageError(f"The factory {name} asks for an unknown environment: {error}") from error


def factory_named(entry: Any) -> Callable[..., Any] | None:
    """Import the factory that `package.module:name` names. Anything but such a path gives None."""
    found = object_named(entry)
    if found is not None and not callable(found):
        raise UsageError(
            f"{entry} must be a function or class that makes an environment, not {shown(found)}."
        )
    return found


def object_named(entry: Any) -> Any:
    """Import what `package.module:name` names. An id, or anything but such a path, gives None."""
    if not isinstance(entry, str) or not (path := _PATH.fullmatch(entry)):
        return None
    module_name, name = path.groups()
    if module_name.endswith(".py"):
        raise UsageError(f"A dataset's path reads package.module:name, not {shown(entry)}.")
    try:
        module = importlib.import_module(module_name)
    except ImportError as error:
        raise UsageError(f"Cannot import the module of {shown(entry)}: {error}") from error
    with suppress(UsageError):
        find_spec(entry)
        return None
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        hint = hint_for(name, [key for key, each in vars(module).items() if callable(each)])
        raise UsageError(
            f"Unknown environment {shown(entry)}: {module_name} has no {name}, and registers no "
            f"such id. {hint}".strip()
        ) from None


def find_spec(env_id: str) -> EnvSpec:
    """Look an id up as Gymnasium does: `module:Id` imports first, no version means the latest."""
    module, _, bare_id = env_id.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except (ImportError, TypeError) as error:
            raise UsageError(f"Cannot import the module of {shown(env_id)}: {error}") from error
    if bare_id in gymnasium.registry:
        return gymnasium.registry[bare_id]
    versions = [
        spec for spec in gymnasium.registry.values() if spec.id == f"{bare_id}-v{spec.version}"
    ]
    if versions:
        return max(versions, key=lambda spec: spec.version or 0)

    hint = hint_for(bare_id, gymnasium.registry) or "If a package registers it, write 'package:Id'."
    raise UsageError(f"Unknown environment {shown(env_id)}. {hint}")


@dataclass(frozen=True)
class Recipe:
    """How each copy of a batch is made."""

    id_or_factory: IdOrFactory
    wrappers: tuple[EnvWrapper, ...]

    def make(self) -> gymnasium.Env:
        env = make_env(self.id_or_factory)
        try:
            for wrapper in self.wrappers:
                env = _single_env(wrapper(env), f"The wrapper {name_of(wrapper)}")
        except BaseException:
            env.close()
            raise
        return env


def _check_factory(factory: object, kwargs: Mapping[str, Any]) -> None:
    if isinstance(factory, gymnasium.Env | gymnasium.vector.VectorEnv):
        raise UsageError(
            f"Give an id or a function that makes the environment, not the instance {factory}: "
            "every copy needs its own."
        )
    if not callable(factory):
        raise UsageError(f"An environment is a Gymnasium id or a factory, not {shown(factory)}.")
    try:
        signature = inspect.signature(factory)
    except ValueError:
        return  # Compiled classes may have no signature to check.
    try:
        signature.bind(**kwargs)
    except TypeError as error:
        given = ", ".join(kwargs) or "no arguments"
        raise UsageError(
            f"The factory {name_of(factory)} is called with {given}, but "
            f"{'is ' * str(error).startswith('missing')}{error}."
        ) from None


def _single_env(made: object, maker: str) -> gymnasium.Env:
    if not isinstance(made, gymnasium.Env):
        what = "a vector environment" if hasattr(made, "num_envs") else shown(made)
        is_gyms = any(kind.__module__ == "gym.core" for kind in type(made).__mro__)
        advice = " Wrap it in Shimmy's GymV21CompatibilityV0 or GymV26CompatibilityV0." * is_gyms
        if hasattr(made, "initial_state"):
            advice = " Give a Dynamics as the dataset itself: the instance, or its class."
        raise UsageError(f"{maker} must return a single gymnasium.Env, not {what}.{advice}")
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(made, name, None), gymnasium.Space):
            raise UsageError(f"{maker} returned an environment with no Gymnasium {name}.")
    return made


class Signature(NamedTuple):
    """What a constructor takes by keyword."""

    parameters: dict[str, Parameter]
    #: Whether it also takes names that it does not list.
    is_open: bool


def signature_of(factory: Any) -> Signature:
    """Read a function's parameters, or a class's, with those that it passes on to its bases."""
    try:
        listed = list(inspect.signature(factory).parameters.values())
    except (TypeError, ValueError):
        return Signature({}, is_open=True)
    by_keyword = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
    parameters = {each.name: each for each in listed if each.kind in by_keyword}
    is_open = any(each.kind is each.VAR_KEYWORD for each in listed)
    if is_open and isinstance(factory, type):
        bases = [each for each in factory.__mro__[:-1] if "__init__" in vars(each)][1:]
        for name, each in signature_of(bases[0]).parameters.items() if bases else ():
            # The subclass may well supply those that its base requires.
            if each.default is not each.empty:
                parameters.setdefault(name, each)
    return Signature(parameters, is_open)


@dataclass(frozen=True, eq=False)
class Constructor:
    """An id, a factory or a factory's path, with its arguments and its episode limit."""

    entry: Any
    arguments: Mapping[str, Any] = field(default_factory=dict)
    limit: int | None = None

    @property
    def name(self) -> str:
        return name_of(self.entry)

    def given(self, arguments: Mapping[str, Any]) -> "Constructor":
        """Return it with further arguments. A nested mapping is laid over the one that it has."""
        return replace(self, arguments=merged(self.arguments, arguments)) if arguments else self

    def signature(self) -> Signature:
        """Return what it takes. A value that is registered with an id counts as the default."""
        if suite_of(self.entry):
            # A suite reads its own arguments.
            return Signature({}, is_open=True)
        factory = factory_named(self.entry) or self.entry
        fixed: dict[str, Any] = {}
        if isinstance(factory, partial) and factory.func is gymnasium.make and factory.args:
            factory, fixed = factory.args[0], factory.keywords
        if isinstance(factory, str | EnvSpec):
            spec = find_spec(factory) if isinstance(factory, str) else factory
            factory, fixed = spec.entry_point, spec.kwargs | fixed
        if isinstance(factory, str):
            try:
                factory = load_env_creator(factory)
            except Exception:
                # Making it will say what is wrong.
                return Signature({}, is_open=True)
        parameters, is_open = signature_of(factory)
        for name, value in fixed.items():
            if is_open or name in parameters:
                own = parameters.get(name, Parameter(name, Parameter.KEYWORD_ONLY))
                parameters[name] = own.replace(default=value)
        return Signature(parameters, is_open)

    def lacking(self) -> list[str]:
        """Name the arguments that it needs, and has not been given."""
        parameters = self.signature().parameters.values()
        required = [each.name for each in parameters if each.default is each.empty]
        return [name for name in required if name not in self.arguments]

    def make(self) -> gymnasium.Env:
        # The environment may edit its lists, which other copies must not see.
        return with_limit(make_env(self.entry, snapshot(dict(self.arguments))), self.limit)


def limit_of(env: gymnasium.Env) -> int | None:
    """Return the steps after which its wrappers truncate an episode, if they do."""
    return min((each._max_episode_steps for each in _time_limits(env)), default=None)


def with_limit(env: gymnasium.Env, max_episode_steps: int | None) -> gymnasium.Env:
    """Make `max_episode_steps` an environment's episode limit, where that is given."""
    if max_episode_steps is None:
        return env
    # A further wrapper could only shorten episodes.
    limits = _time_limits(env)
    for limit in limits:
        limit._max_episode_steps = max_episode_steps
    return env if limits else TimeLimit(env, max_episode_steps)


def _time_limits(env: gymnasium.Env) -> list[TimeLimit]:
    return [layer for layer in layers_of(env) if isinstance(layer, TimeLimit)]
