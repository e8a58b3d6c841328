"""Trying an environment before training, for what would quietly spoil its scores."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

import gymnasium

from sequoia.core.errors import UsageError, shown
from sequoia.envs.base import EnvRequest
from sequoia.envs.common_spaces import padding_note
from sequoia.envs.gymnasium.actions import flat_space
from sequoia.envs.gymnasium.effects import Effects
from sequoia.envs.gymnasium.faults import Fault
from sequoia.envs.gymnasium.seeding import generators_in, users_layers
from sequoia.envs.gymnasium.sequence import TaskSequence
from sequoia.envs.gymnasium.task_env import TaskEnvRecipe, TaskRecipe
from sequoia.envs.gymnasium.trials import SPAN, Trial, find_breakage, stuck_keys
from sequoia.envs.suites import suite_of
from sequoia.parallel.process import Unportable

_WAYS_IN = {
    "smooth": "Drift at or just after",
    "hidden": "A hidden switch to",
    "announced": "A switch to",
}
#: An episode that lasts this long, with no limit, is taken to have no end.
PATIENCE = 5_000
# Chance makes this many plays alike about once in a million times.
_SEEDS_COMPARED = 6
_SEEDING_STEPS = 300
_SEEDING_ADVICE = "Draw from self.np_random, and call super().reset(seed=seed) in reset."


def inspect_tasks(sequence: TaskSequence, recipe: TaskEnvRecipe, request: EnvRequest) -> list[str]:
    """Return what a reader of the scores should know. Refuse a task that breaks its environment."""
    is_ordered = request.task_change in ("smooth", "stepwise")
    stages = len(request.schedule.starts if is_ordered else recipe.tasks)
    notes = [*sequence.notes.values(), _padding_note(sequence, request)]
    trial = Trial(request.timeout, in_worker=bool(request.num_workers))
    # The run will meet such a fault too, unless random actions are to blame for it.
    with closing(trial), suppress(Fault, Unportable):
        _check_switches(trial, sequence, replace(recipe, reports_success=False), stages)
        for note in _trial_notes(trial, sequence):
            notes.append(note)
    return list(dict.fromkeys(filter(None, notes)))


def _check_switches(
    trial: Trial, sequence: TaskSequence, recipe: TaskEnvRecipe, stages: int
) -> None:
    # The first test tries each task in a new environment, which is all that these ever get.
    if recipe.is_separate or not any(task.changes for task in recipe.tasks):
        return
    if broken := find_breakage(trial, recipe, stages, mid_episode=sequence.change != "announced"):
        raise UsageError(
            f"{_WAYS_IN[sequence.change]} task {broken.task}, "
            f"{shown(sequence.given[broken.task])}, breaks {sequence.bases[0].name}: it "
            f"{broken.fault.cause}. If it cannot change in that way once it is made, give a "
            "dataset for each task."
        )


def _trial_notes(trial: Trial, sequence: TaskSequence) -> Iterator[str | None]:
    for base in dict.fromkeys(sequence.bases):
        indices = [index for index, each in enumerate(sequence.bases) if each is base]
        own = {index: sequence.recipe.tasks[index] for index in indices}
        is_suite = suite_of(base.entry) is not None
        if not is_suite or any(sequence.given[index] for index in own):
            yield from Effects(trial, base, own).notes(sequence.given, besides=sequence.notes)
        if not is_suite:
            # Attributes seldom change how an environment is seeded, but arguments may.
            made = {each.constructor: each for each in reversed(own.values())}
            for find in (_mask_note, seeding_note):
                yield next(filter(None, (find(trial, each) for each in made.values())), None)
    unlimited = [index for index, limit in enumerate(sequence.limits) if limit is None]
    yield limit_note(trial, sequence.recipe, unlimited)
    if not sequence.recipe.is_separate and (stuck := stuck_keys(trial, sequence.recipe)):
        yield (
            f"A change of {', '.join(stuck)} has no effect on {sequence.bases[0].name} once it has "
            "run, as if it kept the first value in a cache. So training stays in the first task, "
            "while tests, which make new environments, do not. Give a dataset for each task."
        )


def _mask_note(trial: Trial, task: TaskRecipe) -> str | None:
    """Say so if the environment seems to offer a mask that no Method will get."""
    if (source := trial.look_at(task).unused_mask()) is None:
        return None
    return (
        f"{task.constructor.name} has {source}, and no action mask is taken from it, so Methods "
        "may choose any action. A mask is for discrete actions, as the outermost wrapper takes "
        'them, and comes from info["action_mask"], a method action_masks(), or a part '
        '"action_mask" of the observation whose space holds only 0 and 1.'
    )


def _padding_note(sequence: TaskSequence, request: EnvRequest) -> str | None:
    if not sequence.outline.pads_actions:
        return None
    return padding_note(flat_space(sequence.outline.action_space), request.shows_labels)


def limit_note(trial: Trial, recipe: TaskEnvRecipe, unlimited: Sequence[int]) -> str | None:
    """Say so if an episode may never end, in one of the tasks that have no limit."""
    for task in unlimited:
        name = recipe.tasks[task].constructor.name
        name += f", in task {task}," * (len(recipe.tasks) > 1)
        if cause := _why_endless(trial, recipe, task):
            return (
                f"{name} has no episode limit, and {cause}. A test episode that does not "
                "end stops the run, after a long wait. Set max_episode_steps."
            )
    return None


def _why_endless(trial: Trial, recipe: TaskEnvRecipe, task: int) -> str | None:
    if usual := _registered_limit(trial.look_at(recipe.tasks[task]).env):
        return f"needs one: Gymnasium registers it with {usual:,} steps"
    tried = [TaskEnvRecipe(tasks=[recipe.tasks[task]])]
    if recipe.task_change == "smooth" and task + 1 < len(recipe.tasks):
        # A length that is compared with a count is met only while it is a whole number.
        tried.append(replace(recipe, tasks=recipe.tasks[task : task + 2]))
    if all(_always_ends(trial, each) for each in tried):
        return None
    return f"an episode with one action throughout was not over after {PATIENCE:,} steps"


def _always_ends(trial: Trial, recipe: TaskEnvRecipe) -> bool:
    trial.open(recipe, len(recipe.tasks))
    trial.set_clock(SPAN // 3)
    trial.reset(0)
    for habit in trial.habits():
        for _ in range(PATIENCE):
            *_, terminated, truncated = trial.step(habit)
            if truncated:
                return True  # It has a limit of its own.
            if terminated:
                break
        else:
            return False
    return True


def _registered_limit(env: gymnasium.Env) -> int | None:
    """Return the limit of the id whose class this is, where nothing else could end an episode."""
    if len(users_layers(env)) > 1:
        return None
    stepping = next(kind for kind in type(env.unwrapped).__mro__ if "step" in vars(kind))
    path = f"{stepping.__module__}:{stepping.__name__}"
    specs = [spec for spec in gymnasium.registry.values() if spec.entry_point == path]
    is_gymnasiums = path.startswith("gymnasium.") and all(each.max_episode_steps for each in specs)
    return (
        max((each.max_episode_steps or 0 for each in specs), default=0) if is_gymnasiums else None
    )


def seeding_note(trial: Trial, task: TaskRecipe) -> str | None:
    """Say so if a seed does not fix the episodes, or if all seeds give the same ones."""
    name = task.constructor.name
    play = partial(trial.play, task, same_actions=True, steps=_SEEDING_STEPS)
    played = play(0)
    if played != play(0) or _shares_a_generator(trial, task) or _loses_its_seed(trial, task):
        return (
            f"{name} does not follow its seed: two copies with one seed and the same actions "
            "differ. So the run's seed may not reproduce it, and its tests do not start from the "
            f"same states. {_SEEDING_ADVICE}"
        )
    # Where episodes are all alike and nothing is drawn, one episode is the true score.
    varies = any(episode != played[0] for episode in played)
    if not (varies or _fixes_its_seed(trial, task)):
        return None
    if any(play(n) != played for n in range(1, _SEEDS_COMPARED)):
        return None
    cause = "though its later episodes differ" if varies else "since its reset fixes a seed"
    return (
        f"Every new copy of {name} begins with the same episode, whatever its seed, {cause}. So "
        f"the test episodes of a task may all be that one episode. {_SEEDING_ADVICE}"
    )


def _shares_a_generator(trial: Trial, task: TaskRecipe) -> bool:
    first, second = (generators_in(trial.look_at(task).env) for _ in range(2))
    return any(ours.parts is theirs.parts for ours in first for theirs in second)


def _loses_its_seed(trial: Trial, task: TaskRecipe) -> bool:
    """Tell whether a later reset makes a generator from no seed, however rarely that is used."""
    return trial.later_generator_states(task) != trial.later_generator_states(task)


def _fixes_its_seed(trial: Trial, task: TaskRecipe) -> bool:
    first, second = (trial.generator_states(task, seed) for seed in (1, 2))
    return any(ours == theirs for ours, theirs in zip(first, second, strict=False))
