"""The fields of the Settings, apart from them so that `--help` can list them without torch."""

from dataclasses import dataclass, field
from typing import Any, Literal

from sequoia.config.options import Options, option, option_names

Backend = Literal["auto", "eager", "compile", "graph", "recorded"]
Score = Literal["return", "success"]

DEFAULT_BLUR = 0.1
DEFAULT_DATASET = "CartPole-v1"
DEFAULT_NB_TASKS = 5
DEFAULT_STEPS_PER_TASK = 100_000
DEFAULT_VALID_PERCENT = 10
TEST_EPISODES = 20
MOST_TASKS = 1000
MOST_PERIODIC_TESTS = 10_000
MOST_ROWS = 2**24


@dataclass(frozen=True, kw_only=True)
class RLSettingOptions(Options):
    """The options of a Setting."""

    benchmark: Any = option(
        None, "A benchmark's name or YAML file. It gives the tasks, the budget and tuned presets."
    )
    dataset: Any = option(
        None,
        "A Gymnasium id or a factory's package.module:name, or one for each task. `sequoia list` "
        f"names the native ones and suites. Unset: the benchmark's, or {DEFAULT_DATASET}. For a "
        "supervised Setting: mnist, fashion_mnist, cifar10 or cifar100.",
    )
    dataset_kwargs: Any = option(
        None,
        "Arguments of the environment's constructor, as in '{is_slippery: false}'. They are laid "
        "over the benchmark's, and a task's over them.",
    )
    nb_tasks: int | None = option(
        None,
        f"The number of tasks. Unset: as many as the schedule has, or {DEFAULT_NB_TASKS}.",
        at_least=1,
        at_most=MOST_TASKS,
    )
    train_steps_per_task: int | None = option(
        None,
        "Training transitions for each task, over all parallel environments. "
        f"Unset: the spacing of the schedule's steps, or {DEFAULT_STEPS_PER_TASK:,}.",
        at_least=1,
    )
    cycles: int | None = option(
        None,
        "Passes through the tasks, each with the whole budget. A task keeps its label. "
        "Unset: the benchmark's, or 1.",
        at_least=1,
        at_most=MOST_TASKS,
    )
    valid_steps_per_task: int | None = option(
        None, "The cap on validation transitions for each task. Unset: 10% of training.", at_least=0
    )
    test_episodes_per_task: int = option(
        TEST_EPISODES,
        "Test episodes for each task, at each evaluation.",
        at_least=1,
        at_most=MOST_ROWS,
    )
    score: Score | None = option(
        None,
        "What an episode scores: its return, or success, which is 1 if any step's info had a true "
        "`success` or `is_success`. Unset: the benchmark's, or return.",
    )
    eval_every: int | None = option(
        None, "Training steps between extra tests on all tasks. Unset: none.", at_least=1
    )
    full_test_every: int | None = option(
        None,
        "Test all tasks only after every so many, and after the last. After the others, test the "
        "task just trained and the next. Unset: the benchmark's, or 1.",
        at_least=1,
        at_most=MOST_TASKS,
    )
    reset_every: int | None = option(
        None,
        "Cut off all training episodes after every so many steps, and score them as they stand, as "
        "some papers' loops do. For native environments. Unset: never.",
        at_least=1,
    )
    batch_size: int | None = option(
        None,
        "Parallel environments. Unset: the Method's preference.",
        at_least=1,
        at_most=MOST_ROWS,
    )
    max_episode_steps: int | None = option(
        None, "Steps after which an episode is truncated. Unset: the environment's.", at_least=1
    )
    train_task_schedule: Any = option(
        None,
        "The tasks' attributes or arguments, as a list, '[{length: 0.5}, {length: 1}]', or by the "
        "step at which each starts, '{0: {length: 0.5}, 50000: {length: 1}}'. Unset: sampled.",
    )
    task_order: Any = option(
        None,
        "The order in which the tasks are trained: their numbers, as in '[2, 0, 1]', or shuffled "
        "by the seed. Unset: as they are listed.",
    )
    test_tasks: Any = option(
        None,
        "Tasks that are tested and never trained, as in '[{length: 2}]'. One may name its own "
        "dataset. Unset: the benchmark's, or none.",
    )
    num_workers: int | None = option(
        None,
        "Processes that step a Gymnasium environment; 0 for none. Unset: as many as are faster.",
        at_least=0,
    )
    env_timeout: float | None = option(
        60.0, "Seconds that a Gymnasium environment may take to step or reset, or none.", above=0
    )
    seed: int = option(0, "The seed from which every random stream is derived.", at_least=0)
    device: str = option("auto", "cpu, cuda, cuda:N, or auto: CUDA where there is one.")
    backend: Backend = option(
        "auto", "How captured functions run: auto, eager, compile, graph or recorded."
    )


def _as_in_rl(name: str) -> Any:
    shared = RLSettingOptions.__dataclass_fields__[name]
    return field(default=shared.default, metadata=shared.metadata)


@dataclass(frozen=True, kw_only=True)
class SLSettingOptions(Options):
    """The options of a supervised Setting."""

    dataset: Any = option(
        "mnist",
        "mnist, fashion_mnist, cifar10 or cifar100; in Python, also a (train, test) pair of torch "
        "Datasets.",
    )
    data_dir: str | None = option(
        None,
        "The folder that has the data's files, or gets them by a download. "
        "Unset: SEQUOIA_DATA_DIR, or ~/.cache/sequoia/data.",
    )
    task_kind: Literal["split", "permuted"] = option(
        "split", "split gives each task some classes, and permuted its own order of the pixels."
    )
    nb_tasks: int | None = option(
        None,
        f"The number of tasks. Unset: as increment gives, or at most {DEFAULT_NB_TASKS}.",
        at_least=1,
        at_most=MOST_TASKS,
    )
    increment: int | None = option(
        None, "The classes of each split task. Unset: an equal share of all.", at_least=1
    )
    class_order: Any = option(
        None,
        "The classes in the order that tasks take them, as in '[8, 9, 0, 1]', or shuffled by the "
        "seed. Unset: from 0.",
    )
    epochs_per_task: int = option(1, "Passes over each task's examples.", at_least=1, at_most=10**4)
    blur: float | None = option(
        None,
        "For continual_sl: the deviation of an example from its place in the stream, as a share of "
        f"a task. Unset: {DEFAULT_BLUR}.",
        at_least=0,
        at_most=100,
    )
    score: Literal["accuracy"] = option("accuracy", "What a test scores.")
    eval_every: int | None = _as_in_rl("eval_every")
    full_test_every: int | None = _as_in_rl("full_test_every")
    batch_size: int | None = option(
        None, "Examples in a batch. Unset: the Method's preference.", at_least=1, at_most=2**16
    )
    seed: int = _as_in_rl("seed")
    device: str = _as_in_rl("device")
    backend: Backend = _as_in_rl("backend")


#: Those of both branches.
SETTING_OPTION_NAMES = list(
    dict.fromkeys([*option_names(RLSettingOptions), *option_names(SLSettingOptions)])
)
