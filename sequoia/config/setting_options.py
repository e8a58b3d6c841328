"""The fields of every RL Setting, apart from it so that `--help` can list them without torch."""

from dataclasses import dataclass
from typing import Any, Literal

from sequoia.config.options import Options, option

Backend = Literal["auto", "eager", "compile", "graph", "recorded"]
Score = Literal["return", "success"]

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
        f"names the native ones and suites. Unset: the benchmark's, or {DEFAULT_DATASET}.",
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
