"""What a benchmark fixes."""

import hashlib
import json
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from sequoia.config.fingerprints.bytecode import digest_of
from sequoia.config.fingerprints.state import State
from sequoia.config.fingerprints.walk import Walk, joined, settled
from sequoia.config.names import fold
from sequoia.config.options import Options, as_json, option
from sequoia.config.setting_options import DEFAULT_STEPS_PER_TASK, MOST_TASKS, Score
from sequoia.config.values import check_range, means_unset
from sequoia.core.errors import UsageError, shown
from sequoia.envs.registry import family_of, read_dataset, read_dataset_kwargs
from sequoia.envs.suites import extras_of
from sequoia.envs.tasks import split_schedule
from sequoia.settings.benchmarks.on_suites import ON_SUITES
from sequoia.settings.held_out import datasets_in, hold_out, read_test_tasks


@dataclass(frozen=True, kw_only=True, repr=False)
class Benchmark(Options):
    """A task sequence and its budget, for any Setting. No run's seed or batch size changes it.

    Its arguments are the fields below, as keywords. It needs `name`, `dataset` and, unless the
    dataset lists an environment for each task, `tasks`.
    """

    name: str = option("", "What Results and boards call it. End it in a version, such as -v1.")
    description: str = option("", "One line on what changes from task to task.")
    dataset: Any = option(None, "As a Setting's.")
    dataset_kwargs: Any = option(None, "As a Setting's.")
    tasks: Any = option(None, "A list with each task's attributes.")
    test_tasks: Any = option(None, "As a Setting's.")
    train_steps_per_task: int = option(DEFAULT_STEPS_PER_TASK, "As a Setting's.", at_least=1)
    cycles: int = option(1, "Passes through the tasks.", at_least=1, at_most=MOST_TASKS)
    full_test_every: int = option(1, "As a Setting's.", at_least=1, at_most=MOST_TASKS)
    max_episode_steps: int | None = option(None, "As a Setting's.", at_least=1)
    score: Score = option("return", "What an episode scores: its return, or success.")
    random_score: tuple[float, ...] | None = option(
        None, "A random policy's mean score, which normalises to 0: one, or one for each task."
    )
    solved_score: tuple[float, ...] | None = option(None, "The score that normalises to 1.")
    test_random_score: tuple[float, ...] | None = option(
        None, "The random_score of test_tasks. Unset: the tasks', if they all share one."
    )
    test_solved_score: tuple[float, ...] | None = option(None, "Likewise, their solved_score.")
    measures: Literal["retention", "plasticity"] = option(
        "retention", "The certificate that it is meant to earn."
    )
    certify_in: str = option("incremental_rl", "The Setting that its certificate is measured in.")
    certify_with: str = option("ppo", "The learner that its certificate is measured with.")
    published_score: tuple[float, ...] | None = option(
        None, "For tasks with no solution: published scores, which scratch must reach in the mean."
    )
    published_in: str = option("", "Where those come from, with their learner and budget.")
    presets: Any = option(None, "Options for learners and strategies, under their names.")
    untuned: tuple[str, ...] = option((), "The presets that were not tuned on this benchmark.")
    certificate: Any = option(None, "What `sequoia certify` wrote for it.")
    #: The value of `--benchmark` that finds it again. A changed copy does not inherit it.
    source: str = field(default="", init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.name.strip() or means_unset(self.dataset):
            raise UsageError("A benchmark needs a name and a dataset.")
        self._set("source", self.name)
        self._set("dataset_kwargs", read_dataset_kwargs(self.dataset_kwargs))
        self._set("test_tasks", tuple(read_test_tasks(self.test_tasks) or ()) or None)
        if self.name in ON_SUITES:
            # These are written as they would be read, so that they can be listed with no extra.
            self._set("tasks", tuple(self._given_tasks()))
        else:
            self._read_environment()
        self._read_scores()
        self._read_published()
        self._read_presets()
        self._check_test_scores()

    def __repr__(self) -> str:
        return f"<Benchmark {self.name}>"

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def fingerprint(self) -> str:
        """A digest of everything that a score depends on."""
        parts = [self.dataset, self.dataset_kwargs, self.tasks, self.test_tasks]
        if not (objects := _objects_in(parts)):
            return self.config_fingerprint

        def attempt(state: State) -> str:
            walk = Walk(state)
            return digest_of(walk.digest(objects), joined(walk.functions))

        return f"{self.config_fingerprint}-{settled(attempt)[:8]}"

    @property
    def config_fingerprint(self) -> str:
        """The part that a run stores, in which a Python object goes by its name.

        A run has fingerprints of its own for those, which tell an edit from another problem.
        """
        fixed = [self.dataset, self.tasks, self.train_steps_per_task, self.max_episode_steps]
        fixed += [self.random_score, self.solved_score]
        if (self.cycles, self.score) != (1, "return"):
            fixed += [self.cycles, self.score]
        if self.dataset_kwargs is not None:
            fixed.append({"dataset_kwargs": self.dataset_kwargs})
        if self.test_tasks:
            scores = [self.test_random_score, self.test_solved_score]
            fixed.append({"test_tasks": self.test_tasks, "scores": scores})
        text = json.dumps(as_json(fixed), sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    @property
    def valid_certificate(self) -> Mapping[str, Any] | None:
        """The certificate, unless it was measured on other tasks, budgets or constants."""
        if not isinstance(self.certificate, Mapping):
            return None
        # Certificates of the first release have only the shorter one.
        stored = self.certificate.get("fingerprint")
        return self.certificate if stored in (self.fingerprint, self.config_fingerprint) else None

    @property
    def extras(self) -> list[str]:
        """The extras that must be installed to run it."""
        datasets = [self.dataset, *datasets_in(self.test_tasks or ())]
        return list(dict.fromkeys(extra for each in datasets for extra in extras_of(each)))

    @property
    def test_scores(self) -> tuple[list[float], list[float]] | None:
        """The random and the solved score of each held-out task, if both are known."""
        tasks = self.test_tasks or ()
        # Another environment has another scale.
        may_share = not datasets_in(tasks) and not isinstance(self.dataset, tuple)

        def for_each(own: Any, of_trained: Any) -> list[float]:
            if own is None and may_share and len({*(of_trained or ())}) == 1:
                own = of_trained[:1]
            return list(own or ()) * (len(tasks) if len(own or ()) == 1 else 1)

        random = for_each(self.test_random_score, self.random_score)
        solved = for_each(self.test_solved_score, self.solved_score)
        return (random, solved) if random and solved else None

    def first_environments(self, count: int | None) -> Any:
        """Return the dataset of the first `count` tasks, or of all."""
        return self.dataset[:count] if isinstance(self.dataset, tuple) else self.dataset

    def first_tasks(self, count: int | None) -> list[Any]:
        """Return the first `count` tasks, or all."""
        if count is not None and count > len(self.tasks):
            advice = "give cycles"
            if not isinstance(self.dataset, tuple):
                advice += f", or sample one: give the dataset {as_json(self.dataset)} alone"
            raise UsageError(
                f"nb_tasks is {count}, but {self.name} has {len(self.tasks)} tasks. For a longer "
                f"sequence, {advice}."
            )
        return list(self.tasks[:count])

    def _read_environment(self) -> None:
        self._set("dataset", read_dataset(self.dataset))
        family = family_of(self.dataset, self.max_episode_steps, self.score, self.dataset_kwargs)
        self._set("dataset_kwargs", family.kwargs)
        tasks = [family.read_task(task, index) for index, task in enumerate(self._given_tasks())]
        self._set("tasks", tuple(tasks))
        if not isinstance(self.dataset, tuple):
            # Several environments each keep their own limit.
            limit = family.with_tasks(tasks, "announced").shared_episode_limit
            self._set("max_episode_steps", limit)
        if self.test_tasks:
            training = family.with_tasks(tasks, "announced")
            shared = training.shared_episode_limit, self.score, self.dataset_kwargs
            held_out = hold_out(
                self.test_tasks, self.dataset, tasks, training, lambda x: family_of(x, *shared)
            )
            self._set("test_tasks", held_out.tasks)

    def _given_tasks(self) -> list[Any]:
        if means_unset(self.tasks) and isinstance(self.dataset, tuple):
            return [{}] * len(self.dataset)
        if not isinstance(self.tasks, list | tuple) or not self.tasks:
            raise UsageError(f"The tasks of {self.name} must be a list, not {shown(self.tasks)}.")
        check_range("The number of tasks", len(self.tasks), at_most=MOST_TASKS)
        return split_schedule(self.tasks)[0]

    def _read_scores(self) -> None:
        if (self.random_score is None) != (self.solved_score is None):
            raise UsageError(f"{self.name} must give both random_score and solved_score, or none.")
        if self.random_score is None or self.solved_score is None:
            return
        for name in ("random_score", "solved_score"):
            self._spread_over_tasks(name)
        for task, (low, high) in enumerate(zip(self.random_score, self.solved_score, strict=True)):
            if high <= low:
                raise UsageError(
                    f"solved_score must be above random_score. In task {task} they are "
                    f"{high:g} and {low:g}."
                )

    def _read_published(self) -> None:
        if (self.published_score is None) == bool(self.published_in.strip()):
            raise UsageError(
                f"{self.name} must give both published_score and published_in, or none."
            )
        if self.published_score is None:
            return
        self._spread_over_tasks("published_score")
        lows = self.random_score or ()
        if not lows or any(map(operator.le, self.published_score, lows)):
            raise UsageError("published_score needs a random_score, and must be above it.")

    def _spread_over_tasks(self, name: str) -> None:
        scores, count = getattr(self, name), len(self.tasks)
        if len(scores) not in (1, count):
            raise UsageError(f"{name} has {len(scores)} numbers, for {count} tasks.")
        self._set(name, scores * (count // len(scores)))

    def _read_presets(self) -> None:
        presets = {} if means_unset(self.presets) else self.presets
        if not isinstance(presets, Mapping) or not all(
            isinstance(each, Mapping) for each in presets.values()
        ):
            raise UsageError(
                f"presets must hold options under names, as in {{ppo: {{lr: 0.001}}}}, "
                f"not {shown(presets)}."
            )
        self._set("presets", {fold(name): dict(options) for name, options in presets.items()})

    def _check_test_scores(self) -> None:
        given = {"test_random_score": self.test_random_score}
        given |= {"test_solved_score": self.test_solved_score}
        count = len(self.test_tasks or ())
        for name, scores in given.items():
            if scores is not None and not (count and self.random_score):
                raise UsageError(f"{name} needs test_tasks, and a random_score and solved_score.")
            if scores is not None and len(scores) not in (1, count):
                raise UsageError(f"{name} has {len(scores)} numbers, for {count} test_tasks.")
        if any(given.values()) and self.test_scores is None:
            raise UsageError(f"{self.name} must give both {' and '.join(given)}, or none.")
        for task, (low, high) in enumerate(zip(*self.test_scores or (), strict=True)):
            if high <= low:
                raise UsageError(
                    f"test_solved_score must be above test_random_score. In task {task} of "
                    f"test_tasks they are {high:g} and {low:g}."
                )

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)


def _objects_in(value: Any) -> list[Any]:
    """List the functions and other objects in some data. No file can hold one."""
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value, key=str)]
    if isinstance(value, list | tuple):
        return [each for item in value for each in _objects_in(item)]
    return [value] if callable(value) or hasattr(value, "__dict__") else []
