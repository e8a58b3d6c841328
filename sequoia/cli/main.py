"""The entry point: picks the command, and turns errors into messages and exit codes."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

import sequoia
from sequoia.cli import flags
from sequoia.core.errors import RunError, UsageError
from sequoia.core.names import resolve_name

#: Each is a function of its arguments, in the module of its name.
_COMMANDS = ("bench", "leaderboard", "certify", "sweep", "evaluate", "gif")
_CATALOG_HELP = {
    "list": "usage: sequoia list\n\n"
    "Name the Settings, benchmarks, Methods, strategies and environments.",
    "info": "usage: sequoia info NAME\n\nDescribe anything that `sequoia list` names.",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0 for success, 2 for a mistake of the user's, and 1 for any other failure."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    # As under `python -m`, a Method's module may lie in the working folder.
    sys.path.append(os.getcwd())
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _tell(f"note: {message}")
            _dispatch(arguments)
    except UsageError as error:
        _tell(f"error: {error}")
        return 2
    except RunError as error:
        _tell(f"error: {error}")
        return 1
    except KeyboardInterrupt as interruption:
        _tell(f"interrupted. {interruption}" if str(interruption) else "interrupted")
        return getattr(interruption, "exit_code", 130)
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return 0


def _dispatch(arguments: list[str]) -> None:
    # The commands are imported late, since they load torch and the help does not need it.
    if arguments == ["--version"]:
        print(f"sequoia {sequoia.__version__}")
    elif arguments and not arguments[0].startswith("-"):
        command = resolve_name(arguments[0], [*_CATALOG_HELP, *_COMMANDS], "command")
        if command in _COMMANDS:
            getattr(import_module(f"sequoia.cli.{command}"), command)(arguments[1:])
        else:
            _look_up(command, arguments[1:])
    elif not arguments or (flags.wants_help(arguments) and not flags.value_of("method", arguments)):
        print(flags.help_text())
    else:
        from sequoia.cli.run import run

        run(arguments)


def _look_up(command: str, names: list[str]) -> None:
    if flags.wants_help(names):
        print(_CATALOG_HELP[command])
        return
    from sequoia.cli import catalog

    if command == "list" and not names:
        catalog.list_all()
    elif command == "info" and len(names) == 1:
        catalog.describe(names[0])
    else:
        raise UsageError(f"Expected `list` or `info NAME`, not `{' '.join([command, *names])}`.")


def _tell(message: str) -> None:
    print(f"sequoia: {message}", file=sys.stderr)
