"""The tasks of a Gymnasium dataset: how each is put in force, and what they all share."""

from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import gymnasium
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from sequoia.core.errors import NotApplicable, UsageError
from sequoia.envs.base import TaskChange
from sequoia.envs.common_spaces import space_of_all
from sequoia.envs.gymnasium.actions import unsupported_part
from sequoia.envs.gymnasium.factories import Constructor, limit_of, signature_of
from sequoia.envs.gymnasium.faults import Fault
from sequoia.envs.gymnasium.state import data_read, overwritten
from sequoia.envs.gymnasium.task_env import Outline, TaskEnvRecipe, TaskRecipe
from sequoia.envs.gymnasium.task_keys import are_numbers, probe, signature_with
from sequoia.envs.gymnasium.trials import Trial, find_breakage
from sequoia.envs.suites import suite_of
from sequoia.envs.tasks import FIRST_TASK
from sequoia.envs.wrappers.attributes import OwnAttributes
from sequoia.envs.wrappers.task_setters import Blender
from sequoia.envs.wrappers.vectors import layers_of

_TIMEOUT = 60.0
_MOST_TASKS_COMPARED = 8
_INSTEAD_OF_DRIFT = "discrete_task_agnostic_rl switches between them unannounced."


@dataclass(frozen=True)
class TaskSequence:
    """What is known of some tasks, from a throwaway environment of each."""

    #: Each task's constructor before the task has a say, and each task as it was given.
    bases: Sequence[Constructor]
    given: Sequence[Any]
    #: A copy that has them all, less what a request decides.
    recipe: TaskEnvRecipe
    change: TaskChange
    outline: Outline
    limits: Sequence[int | None]
    #: What a reader should know of some keys of the tasks.
    notes: dict[str, str]


def survey(
    bases: Sequence[Constructor], tasks: Sequence[Any], *, is_list: bool, change: TaskChange
) -> TaskSequence:
    """Work out how the tasks are put in force, and refuse those that cannot be."""
    is_smooth = change == "smooth"
    if is_smooth and is_list:
        raise UsageError(
            "Tasks cannot drift from one environment into another. Give one dataset and "
            "a train_task_schedule, or choose discrete_task_agnostic_rl."
        )
    with closing(Trial(_TIMEOUT)) as trial:
        router = Router(trial, smooth=is_smooth)
        recipes = [router.recipe_of(*pair) for pair in zip(bases, tasks, strict=True)]
        _check_nothing_shared(recipes)
        if is_smooth:
            _check_drift(bases[0], recipes, tasks)
        outline, limits, spaces_differ = _outline_of(recipes)
        if is_smooth and spaces_differ:
            raise NotApplicable(f"Tasks with other spaces cannot drift. {_INSTEAD_OF_DRIFT}")
        # Neither what a constructor nor what a function has done can be undone for the next task.
        is_separate = is_list or spaces_differ
        for base, each in zip(bases, recipes, strict=True):
            is_separate |= each.constructor is not base or callable(each.changes)
        recipe = TaskEnvRecipe(
            tasks=recipes,
            is_separate=is_separate,
            task_change="smooth" if is_smooth else "fixed",
            outline=outline,
        )
        may_break = change == "hidden" and router.either_way and not is_separate
        if may_break and (broken := find_breakage(trial, recipe, len(tasks) + 1, mid_episode=True)):
            recipe = replace(recipe, is_separate=True)
            keys = ", ".join(sorted(router.either_way))
            router.notes[keys] = (
                f"{bases[0].name} cannot go into task {broken.task} during an episode: it "
                f"{broken.fault.cause}. So each value of {keys} has an environment of its "
                "own, and a switch truncates the episodes under way."
            )
    return TaskSequence(bases, tasks, recipe, change, outline, limits, router.notes)


def check_supported(env: gymnasium.Env, name: str) -> None:
    """Refuse an environment whose spaces or wrappers a Setting cannot work with."""
    for kind, space in (("actions", env.action_space), ("observations", env.observation_space)):
        if (unsupported := unsupported_part(space)) is not None:
            raise UsageError(
                f"{name} has {kind} in {unsupported}. Sequoia supports Box, Discrete, "
                f"MultiDiscrete and MultiBinary {kind}, alone or in a Dict or Tuple."
            )
    for layer in layers_of(env):
        if isinstance(layer, NormalizeObservation | NormalizeReward) and layer.update_running_mean:
            raise UsageError(
                f"{name} has Gymnasium's {type(layer).__name__}, whose statistics a test "
                "would not share with training. Leave it out, and let the Method normalise, "
                "as ppo.normalize_observations and ppo.normalize_rewards do."
            )


def check_makes_copies(constructor: Constructor, env: gymnasium.Env) -> None:
    """Refuse a factory that would return `env` again."""
    with probe(constructor) as other:
        if other.unwrapped is env.unwrapped:
            raise UsageError(f"{constructor.name} must make a new environment at each call.")


def _check_nothing_shared(recipes: list[TaskRecipe]) -> None:
    """Refuse tasks that write to something which all copies read: the last task would be all."""
    first = recipes[0]
    others = [
        (index, each)
        for index, each in enumerate(recipes)
        if (each.changes or first.changes or each.constructor is not first.constructor) and index
    ]
    if not others or all(suite_of(each.constructor.entry) for each in recipes):
        return
    with probe(first.constructor) as witness:
        first.change(witness)

        def changed_by(recipe: TaskRecipe) -> set[str]:
            before = data_read(witness)
            with probe(recipe.constructor) as other:
                recipe.change(other)
                if other.unwrapped is witness.unwrapped:
                    return set()  # `check_makes_copies` says so.
                return overwritten(before, data_read(witness))

        # Such as a count of the copies, which any new one changes.
        unsteady = changed_by(first)
        for index, recipe in others[:_MOST_TASKS_COMPARED]:
            if shared := changed_by(recipe) - unsteady:
                raise UsageError(
                    f"Task {index} changes {', '.join(sorted(shared)[:4])} in another copy of "
                    f"{first.constructor.name}, which is in task 0. Copies share that, so all "
                    "would run the task that was set last. Give each copy its own, as with "
                    "copy.deepcopy in its constructor."
                )


def _check_drift(base: Constructor, recipes: list[TaskRecipe], tasks: Sequence[Any]) -> None:
    for recipe, task in zip(recipes, tasks, strict=True):
        if recipe.constructor is not base:
            keys = ", ".join(key for key in task if key not in recipe.changes)
            raise NotApplicable(
                f"Only the constructor of {base.name} takes {keys}, so its tasks cannot drift. "
                f"{_INSTEAD_OF_DRIFT}"
            )
    with probe(base) as env:
        Blender(dict(enumerate(tasks)), env).enter(FIRST_TASK)


def _outline_of(recipes: list[TaskRecipe]) -> tuple[Outline, list[int | None], bool]:
    """Return the spaces that hold every task's, each one's limit, and whether any spaces differ."""
    unchanged: dict[Constructor, tuple[Outline, int | None]] = {}
    found = []
    for recipe in recipes:
        constructor, is_plain = recipe.constructor, recipe.changes == {}
        if is_plain and constructor in unchanged:
            found.append(unchanged[constructor])
            continue
        with probe(constructor) as env:
            if not found:
                check_makes_copies(constructor, env)
            limit = limit_of(env)
            recipe.change(env)
            check_supported(env, constructor.name)
            found.append((Outline.of(env), limit))
        if is_plain:
            unchanged[constructor] = found[-1]

    outlines, limits = zip(*found, strict=True)
    observations = space_of_all("observations", [each.observation_space for each in outlines])
    actions = space_of_all("actions", [each.action_space for each in outlines])
    pads = any(each.action_space != actions for each in outlines)
    differ = pads or any(each.observation_space != observations for each in outlines)
    return Outline(observations, actions, outlines[0].render_fps, pads), list(limits), differ


class Router:
    """Decides how each task is put in force, and keeps what a reader should know of that."""

    def __init__(self, trial: Trial, *, smooth: bool) -> None:
        self._trial, self._smooth = trial, smooth
        #: At most one for each key.
        self.notes: dict[str, str] = {}
        #: The keys that are set as attributes, though the constructor takes them too.
        self.either_way: set[str] = set()

    def recipe_of(self, constructor: Constructor, task: Any) -> TaskRecipe:
        """A key is set as an attribute, unless the constructor would do more with it."""
        if callable(task) or not task:
            return TaskRecipe(constructor, task)
        needed = _only(task, constructor.lacking())
        with probe(constructor.given(needed)) as env:
            attributes, bare = OwnAttributes(env), _bare_constructor(env)
            taken = signature_with(constructor.signature(), env).parameters
            changes = {key: task[key] for key in task if attributes.can_set(key)}
            of_class = signature_of(type(env.unwrapped)).parameters
        changes = _without(changes, needed)
        recipe = TaskRecipe(constructor.given(_without(task, changes)), changes)
        # Where a factory keeps its arguments to itself, the id or class within it can be asked.
        if kept := _only(_without(changes, taken), of_class):
            derived = ["whatever it needs"]
            if bare is not None:
                derived = self._derived(TaskRecipe(bare, kept), kept, is_for_note=True)
            if derived:
                advice = f"Let the factory {constructor.name} take it as an argument."
                self._note(constructor, kept, derived, advice)
        if not (both := _only(changes, taken)):
            return recipe
        both = _without(both, self._other_meanings(recipe, both))
        if not (derived := self._derived(recipe, both, is_for_note=self._smooth)):
            self.either_way.update(both)
            return recipe
        if self._smooth:
            advice = "Arguments cannot drift. In any other Setting, the constructor gets them."
            self._note(constructor, both, derived, advice)
            return recipe
        return _as_arguments(recipe, both)

    def _derived(
        self, recipe: TaskRecipe, keys: Mapping[str, Any], *, is_for_note: bool
    ) -> list[str]:
        """Name what is otherwise in an environment whose constructor has got the keys."""
        if not keys:
            return []
        trial, rebuilt = self._trial, _as_arguments(recipe, keys)
        try:
            theirs = trial.snapshot(rebuilt)
        except Fault:
            return []  # The constructor refuses a value that the attribute may yet take.
        try:
            ours = trial.snapshot(recipe)
        except Fault:
            return ["what its reset needs"]
        with suppress(Fault):
            found = ours.started.differences(theirs.started) & (ours.reads | theirs.reads)
            if found:
                # What differs between any two copies, as a random map does, may or may not come
                # of the keys. The constructor is then the safe choice, but a note needs certainty.
                unsteady = theirs.started.differences(trial.snapshot(rebuilt).started)
                found -= unsteady if is_for_note else unsteady - theirs.started.own_names
            if found or not ours.started.is_partial:
                return sorted(found)
            played = trial.play(rebuilt, 0)
            if played != trial.play(recipe, 0) and played == trial.play(rebuilt, 0):
                return ["its simulation"]
        return []

    def _other_meanings(self, recipe: TaskRecipe, keys: Mapping[str, Any]) -> list[str]:
        """Find the numbers that the constructor converts, as from degrees to radians."""
        numeric = [key for key in keys if are_numbers(keys[key])]
        numeric = [key for key in numeric if key not in recipe.constructor.arguments]
        if not numeric:
            return []
        found = []
        with suppress(UsageError), probe(recipe.constructor.given(keys)) as env:
            attributes = OwnAttributes(env)
            for key in numeric:
                given, kept = keys[key], attributes.get(key)
                if are_numbers(kept) and abs(kept - given) > 1e-6 * abs(given):
                    found.append(key)
                    self.notes[key] = (
                        f"A task's {key} is set as an attribute of {recipe.constructor.name}. Its "
                        f"constructor means something else by that name, and turns {given:g} into "
                        f"{kept:g}. To have tasks give the argument, name it in dataset_kwargs."
                    )
        return found

    def _note(self, constructor: Constructor, keys: Any, derived: list[str], advice: str) -> None:
        note = (
            f"Tasks set {', '.join(keys)} as an attribute of {constructor.name}, which may have no "
            f"effect, or only a part of it: the constructor works out {', '.join(derived[:4])} "
            f"from it, and that stays as it was. {advice}"
        )
        if not self.notes.keys() & keys:
            self.notes |= dict.fromkeys(keys, note)


def _bare_constructor(env: gymnasium.Env) -> Constructor | None:
    """Return what makes the innermost environment, unless it needs arguments that are unknown."""
    core = env.unwrapped
    if core.spec is not None:
        return Constructor(partial(gymnasium.make, core.spec))
    bare = Constructor(type(core))
    lacking = bare.lacking()
    if not all(hasattr(core, name) for name in lacking):
        return None
    return bare.given({name: getattr(core, name) for name in lacking})


def _as_arguments(recipe: TaskRecipe, keys: Mapping[str, Any]) -> TaskRecipe:
    constructor = recipe.constructor.given(keys)
    return replace(recipe, constructor=constructor, changes=_without(recipe.changes, keys))


def _only(task: Mapping[str, Any], keys: Any) -> dict[str, Any]:
    return {key: value for key, value in task.items() if key in keys}


def _without(task: Mapping[str, Any], keys: Any) -> dict[str, Any]:
    return {key: value for key, value in task.items() if key not in keys}
