"""Every command's flags and help. Nothing here may import torch: `--help` has to answer at once."""

from dataclasses import dataclass

from sequoia.cli.flags import Command
from sequoia.config.options import Options, option
from sequoia.config.setting_options import SETTING_OPTION_NAMES
from sequoia.experiments.grid.options import (
    BOARD_SEEDS,
    CERTIFY_OPTIONS,
    REPRODUCE_OPTIONS,
    SETTING_OPTIONS,
    WorkerOptions,
)

_RANKING = "final_performance, generalization, online_performance, learning_curve_area or cl_score."


@dataclass(frozen=True, kw_only=True)
class _EachRunOptions(Options):
    checkpoint_every: int | None = option(
        None,
        "Training steps between checkpoints, beside one after each task. Unset: about a minute.",
        at_least=1,
    )
    logger: tuple[str, ...] = option((), "Also log to tensorboard, wandb, or both.")
    gif: bool = option(False, "Film the trained Method on each task.")
    diagnostics: tuple[str, ...] = option(
        (),
        "Also log and plot weight_norm, effective_rank, dormant_share, or package.module:function.",
    )


@dataclass(frozen=True, kw_only=True)
class RunOptions(_EachRunOptions):
    """What to run, and where to keep it."""

    setting: str | None = option(None, "A Setting's name, or a YAML file.")
    method: str | None = option(
        None, "A Method, with any strategies as in ppo+ewc; a YAML file; or package.module:Class."
    )
    output: str = option("", "The run folder. Unset: a new one under runs/.")


@dataclass(frozen=True, kw_only=True)
class BenchOptions(_EachRunOptions, WorkerOptions):
    """The grid, and where it trains."""

    setting: tuple[str, ...] | None = option(None, "Settings' names or YAML files.")
    benchmark: tuple[str, ...] | None = option(
        None, "Benchmarks' names or YAML files. Unset: the Setting's file's, or --dataset."
    )
    method: tuple[str, ...] | None = option(
        None, "Methods, as in ppo+ewc; YAML files; or package.module:Class."
    )
    seeds: int = option(BOARD_SEEDS, "The number of seeds.")
    first_seed: int = option(0, "The first of them.")
    vary: tuple[str, ...] | None = option(
        None,
        "An option and its values, as in ewc.strength 1 10 100: a row for each. Repeat the flag "
        "for each combination of several.",
    )
    output: str | None = option(None, "The grid's folder.")


@dataclass(frozen=True, kw_only=True)
class CertifyOptions(_EachRunOptions, WorkerOptions):
    """What to certify, and where its runs train."""

    benchmark: str | None = option(None, "A benchmark's name or YAML file.")
    setting: str | None = option(
        None, "incremental_rl or task_incremental_rl. Unset: the benchmark's certify_in."
    )
    seeds: int = option(5, "The number of seeds. Fewer than 5 earn no certificate.")
    first_seed: int = option(0, "The first of them.")
    output: str | None = option(None, "The grid's folder. Unset: runs/certify_BENCHMARK.")
    candidates: tuple[str, ...] | None = option(
        None,
        "The Methods to measure headroom against, as in ppo+clone, or none. Unset: the learner "
        "with each retention strategy that applies and has a tuned preset.",
    )


@dataclass(frozen=True, kw_only=True)
class ReproduceOptions(_EachRunOptions, WorkerOptions):
    """How many seeds, and where they train."""

    seeds: int | None = option(None, "The number of seeds. Unset: the table's.")
    first_seed: int = option(0, "The first of them.")
    output: str | None = option(None, "The grid's folder. A table needs one.")


@dataclass(frozen=True, kw_only=True)
class SweepOptions(_EachRunOptions, WorkerOptions):
    """What to tune, and where its runs train."""

    setting: str | None = option(None, "A Setting's name, or a YAML file.")
    benchmark: str | None = option(None, "A benchmark's name or YAML file.")
    method: str | None = option(
        None, "A Method, as in ppo+ewc; a YAML file; or package.module:Class."
    )
    trials: int | None = option(None, "The number of trials, with those that the folder holds.")
    search: tuple[str, ...] | None = option(
        None,
        "What to search: a component such as ewc, an option such as ppo.lr, or any option with a "
        "range or choices, as in ppo.gamma=0.9:0.999 or ppo.epochs=[2,4]. Unset: all that declare "
        "a search.",
    )
    rank_by: str = option("final_performance", f"The metric that scores a trial: {_RANKING}")
    seeds: int = option(2, "The number of validation seeds that score each trial.")
    first_seed: int = option(100, "The first of them.")
    output: str | None = option(None, "The sweep's folder.")


@dataclass(frozen=True, kw_only=True)
class _StoredRunOptions(Options):
    seed: int | None = option(
        None, "The seed of the episodes, and never of the tasks. Unset: the run's.", at_least=0
    )
    method: str | None = option(None, "package.module:Class, where the Method is not built in.")
    device: str | None = option(None, "Unset: the run's, or the CPU where that is missing.")


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(_StoredRunOptions):
    """How to test."""

    test_episodes_per_task: int | None = option(None, "Unset: as in the run.", at_least=1)


@dataclass(frozen=True, kw_only=True)
class GifOptions(_StoredRunOptions):
    """What to film, and where to keep it."""

    tasks: tuple[int, ...] | None = option(None, "Task numbers, from 0. Unset: all.", at_least=0)
    output: str | None = option(None, "The folder for the GIFs. Unset: the run's.")


@dataclass(frozen=True, kw_only=True)
class TransferOptions(Options):
    """What to compare with."""

    reference: str | None = option(
        None,
        "A folder of runs from scratch: of one task each, or of a learner with reset. "
        "Unset: such runs of the same learner under DIR.",
    )


@dataclass(frozen=True, kw_only=True)
class LeaderboardOptions(Options):
    """How to rank, and where to keep the boards."""

    output: str = option(
        "", "Where to write the page, the tables, runs.csv and the figures. Unset: only print."
    )
    rank_by: str = option("final_performance", _RANKING)
    merge_edits: bool = option(
        False, "Pool the runs from before and after an edit to your code, or keep them apart."
    )
    rows: tuple[str, ...] = option((), "Keep only these rows, by label or by Method. Unset: all.")
    rename: tuple[str, ...] = option((), "New names for rows or Methods, as in ppo+ewc=EWC.")
    columns: tuple[str, ...] = option(
        (), "The metrics and costs of leaderboard.tex, as in forgetting state_bytes. Unset: all."
    )


_COMMANDS = (
    Command(
        "list",
        "sequoia.cli.catalog:list_command",
        summary="Name the Settings, benchmarks, Methods, strategies and environments.",
    ),
    Command(
        "info",
        "sequoia.cli.catalog:info_command",
        operand="NAME",
        summary="Describe one of them.",
        about="Describe anything that `sequoia list` names.",
    ),
    Command(
        "bench",
        "sequoia.cli.experiments:bench",
        usage="--setting S... --benchmark B... --method M... --output DIR [options]",
        summary="Run a grid of Settings, benchmarks, Methods and seeds.",
        about="""\
Train each Method on each Setting and benchmark, for each seed, and print the boards.
A failed run is recorded and the rest go on. The same command later runs only what is missing.""",
        epilog="""\
A flag such as --ppo.lr applies to each Method that has that component. For example:

  sequoia bench --setting incremental_rl --benchmark cartpole-sensors-v1 \\
      --method ppo ppo+ewc ppo+clone --seeds 5 --output runs/sensors""",
        options=BenchOptions,
        required=("setting", "method", "output"),
        repeatable=("setting", "benchmark", "method"),
        grouped=("vary",),
        setting_options=SETTING_OPTIONS,
    ),
    Command(
        "leaderboard",
        "sequoia.cli.experiments:leaderboard",
        operand="DIR...",
        usage="[--output DIR] [--rank_by METRIC] [options]",
        summary="Rank the runs in some folders.",
        about="""\
Rank the runs under the folders, to any depth, with a board for each Setting, benchmark version
and budget. Each row has its mean and interquartile mean with 95% bootstrap intervals,
forgetting, transfer, steps and time. Ties, and failed and missing seeds, are shown.""",
        epilog="For example:\n\n  sequoia leaderboard runs/laptop runs/cluster --output board",
        options=LeaderboardOptions,
        repeatable=("rows", "rename", "columns"),
    ),
    Command(
        "transfer",
        "sequoia.cli.experiments:transfer",
        operand="DIR",
        usage="[--reference DIR]",
        summary="Give Continual World's forward transfer and forgetting for a folder's runs.",
        about="""\
Print Continual World's performance, forgetting and forward transfer for the runs under a
folder. They need --eval_every, with five or more tests in each task.""",
        epilog="For example, after a bench of ppo, ppo+clone and ppo+reset:\n\n"
        "  sequoia transfer runs/grid",
        options=TransferOptions,
    ),
    Command(
        "certify",
        "sequoia.cli.experiments:certify",
        usage="--benchmark B [options]",
        summary="Measure whether a benchmark shows forgetting, headroom or lost plasticity.",
        about="""\
Measure whether a benchmark shows what it is meant to, by training its learner with its presets.
Retention: training from scratch and joint training reach 0.8, and fine-tuning ends 0.3 below joint.
Plasticity: on the later tasks a fresh learner beats fine-tuning, with intervals apart.
Headroom: the best retention strategy, tuned, ends 0.15 below scratch, with intervals apart.""",
        epilog="A certificate that is not earned is a result too, and exits 0. For example:\n\n"
        "  sequoia certify --benchmark my_benchmark.yaml",
        options=CertifyOptions,
        required=("benchmark",),
        repeatable=("candidates",),
        setting_options=CERTIFY_OPTIONS,
    ),
    Command(
        "reproduce",
        "sequoia.cli.experiments:reproduce",
        operand="[NAME]",
        usage="[--seeds N] --output DIR [options]",
        summary="Train a published table, and set our figures beside its own.",
        about="""\
Train the runs of a published table, given by its name or as a YAML file. Print our figures beside
the published ones, with the known differences of protocol, and write DIR/reproduction.json.
The same command later runs only what is missing. With no name, list the tables.""",
        epilog="For example:\n\n  sequoia reproduce c-chain-cartpole --output runs/c_chain",
        options=ReproduceOptions,
        setting_options=REPRODUCE_OPTIONS,
    ),
    Command(
        "sweep",
        "sequoia.cli.experiments:sweep",
        usage="--setting S --method M --trials N --output DIR [options]",
        summary="Search for a Method's best options.",
        about="""\
Search the options of a Method and its strategies, and write the best as
DIR/best.yaml. The same command later goes on from where it stopped.""",
        epilog="""\
An option that a flag or the Method's file gives is held fixed. For example:

  sequoia sweep --setting incremental_rl --benchmark cartpole-sensors-v1 \\
      --method ppo+ewc --search ewc --trials 12 --output runs/tuning""",
        options=SweepOptions,
        required=("setting", "method", "trials", "output"),
        repeatable=("search",),
        setting_options=SETTING_OPTIONS,
    ),
    Command(
        "evaluate",
        "sequoia.cli.experiments:evaluate",
        operand="DIR",
        usage="[options]",
        summary="Test the trained Method of a run folder again.",
        about="Test a run's trained Method again on each of its tasks. The folder stays as it is.",
        epilog="For example:\n\n  sequoia evaluate runs/ewc --seed 1 --test_episodes_per_task 100",
        options=EvaluateOptions,
    ),
    Command(
        "gif",
        "sequoia.cli.experiments:gif",
        operand="DIR",
        usage="[options]",
        summary="Film the trained Method of a run folder on each task.",
        about="Film a run's trained Method for an episode of each task, up to 25 tasks to a GIF.",
        epilog="For example:\n\n  sequoia gif runs/ewc --tasks 0 4",
        options=GifOptions,
    ),
)
#: The command that needs no name.
RUN = Command(
    "",
    "sequoia.cli.run:run",
    usage="[run] --setting SETTING --method METHOD [options]\n       sequoia COMMAND ...",
    summary="Train a Method through a Setting's tasks, and keep its scores, log and plots.",
    epilog="""\
A Method's flags carry its name, as in --ppo.lr; `sequoia info ppo` lists them.
Flags override files. For example:

  sequoia --setting incremental_rl --method ppo --dataset CartPole-v1 --nb_tasks 5""",
    options=RunOptions,
    required=("method", "setting"),
    setting_options=SETTING_OPTION_NAMES,
    subcommands=_COMMANDS,
)
COMMANDS = {"run": RUN} | {each.name: each for each in _COMMANDS}
