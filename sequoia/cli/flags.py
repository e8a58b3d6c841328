"""Reading a command's flags, which are the fields of its options.

Values stay text here, so that flags, files and Python all go through the one converter.
"""

from __future__ import annotations

import argparse
import dataclasses
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, Literal, NoReturn

from sequoia.config.converter import annotations_of
from sequoia.config.names import fold, resolve_name
from sequoia.config.options import Options, option_names, read_option
from sequoia.config.setting_options import RLSettingOptions, SLSettingOptions
from sequoia.core.errors import UsageError, shown

if TYPE_CHECKING:
    from sequoia.experiments.config_files import MethodChoice

_NAMED_BY_LIST = {"setting": "Settings", "method": "Methods"}


@dataclasses.dataclass(frozen=True)
class Command:
    """What a command takes, its help, and the function that carries it out."""

    name: str
    #: `module:function`, which takes the `Flags`. It loads late, since it may import torch.
    function: str
    _: dataclasses.KW_ONLY
    #: What it takes besides flags.
    operand: Literal["", "NAME", "[NAME]", "DIR", "DIR..."] = ""
    usage: str = ""
    summary: str
    #: A longer text than `summary`, for its own help.
    about: str = ""
    epilog: str | None = None
    options: type[Options] = Options
    #: A command that requires `method` takes the flags of that Method too.
    required: Collection[str] = ()
    #: The flags whose words are all kept as they are, however often the flag is given.
    repeatable: Collection[str] = ()
    #: The flags that take a name and its values each time, and so give a dict.
    grouped: Collection[str] = ()
    setting_options: Collection[str] = ()
    subcommands: Sequence[Command] = ()

    @property
    def program(self) -> str:
        return f"sequoia {self.name}".strip()

    @property
    def synopsis(self) -> str:
        return " ".join(filter(None, [self.program, self.operand, self.usage]))


@dataclasses.dataclass(frozen=True)
class Flags:
    """What a command was given. Options that were left out are absent."""

    operands: list[str]
    #: The command's own options, converted and checked.
    own: dict[str, Any]
    #: The text of the Setting's options.
    setting: dict[str, str]
    #: The text of the Methods' options, under names such as `ppo.lr`.
    method: dict[str, str]
    #: What `--method` named. A file is read once, since it may be a pipe.
    methods: list[MethodChoice]


class HelpWanted(Exception):
    """The arguments ask for the help, which is this exception's text."""


def parse(command: Command, arguments: Sequence[str]) -> Flags:
    """Read the words that follow a command's name."""
    parser = _Parser(command)
    # A first pass finds the Methods, whose flags cannot be known before.
    first, _ = parser.parse_known_intermixed_args(parser.spell(arguments, strict=False))
    methods = _chosen_methods(command, first)
    classes = {name: each for choice in methods for name, each in choice.hparams_classes.items()}
    for prefix, hparams in classes.items():
        parser.add_flags(prefix, hparams, option_names(hparams), f"{prefix}.")
    if first.help:
        raise HelpWanted(parser.format_help().rstrip())
    if "method" in command.required and not methods:
        # A misspelt --method is the likelier mistake, so that is named before --ppo.lr is.
        parser.spell([each for each in arguments if "." not in each.partition("=")[0]])
        raise _missing(command, "method")

    parsed = vars(parser.parse_intermixed_args(parser.spell(arguments)))
    operands = _operands(command, _unspaced(parsed["operands"]))
    groups = {name: _groups(name, parsed.pop(name)) for name in command.grouped if name in parsed}
    words = {name: _unspaced(each) for name, each in parsed.items() if name in parser.types}
    texts = {name: _text_of(name, each, parser.types[name]) for name, each in words.items()}
    own = {
        name: _own_value(command, name, words[name], texts.pop(name))
        for name in option_names(command.options)
        if name in words
    }
    for name in command.required:
        if name not in own:
            raise _missing(command, name)
    setting = {name: texts.pop(name) for name in command.setting_options if name in texts}
    return Flags(operands, own | groups, setting, texts, methods)


def describe(field: dataclasses.Field[Any]) -> str:
    """Return an option's help, with its default."""
    default = field.default
    if isinstance(default, bool):
        default = str(default).lower()
    elif isinstance(default, tuple):
        default = ",".join(map(str, default))
    has_default = default not in (None, "", dataclasses.MISSING)
    return (
        f"{field.metadata.get('help', '')}{f' Default: {default}.' if has_default else ''}".strip()
    )


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def _format_action_invocation(self, action: argparse.Action) -> str:
        return ", ".join(action.option_strings)


class _Parser(argparse.ArgumentParser):
    def __init__(self, command: Command) -> None:
        about = command.about or command.summary
        if command.subcommands:
            rows = (f"\n  {each.name:<13}{each.summary}" for each in command.subcommands)
            about += f"\n\ncommands, each with its own --help:{''.join(rows)}"
        super().__init__(
            prog=command.program,
            usage=command.synopsis,
            description=about,
            epilog=command.epilog,
            formatter_class=_Formatter,
            add_help=False,
            allow_abbrev=False,
        )
        self._command = command
        #: The annotation of each flag's option.
        self.types: dict[str, Any] = {}
        self.add_argument("operands", nargs="*", default=[], help=argparse.SUPPRESS)
        self.add_argument("-h", "--help", action="store_true", help="Show this help.")
        self.add_flags(command.name or "run", command.options, option_names(command.options))
        self.add_flags("setting", RLSettingOptions, command.setting_options)
        supervised = {*command.setting_options} - {*option_names(RLSettingOptions)}
        self.add_flags("supervised setting", SLSettingOptions, supervised)

    def add_flags(self, title: str, options: type, names: Collection[str], start: str = "") -> None:
        """Add a flag for each of the options that are named."""
        if not names:
            return
        group, required = self.add_argument_group(title, options.__doc__), self._command.required
        fields = [each for each in dataclasses.fields(options) if each.name in names]
        for field in sorted(fields, key=lambda each: start + each.name not in required):
            name = start + field.name
            self.types[name] = annotations_of(options)[field.name]
            how: dict[str, Any] = {"nargs": "*"}
            if name in self._command.repeatable:
                how["action"] = "extend"
            elif name in self._command.grouped:
                how["action"] = "append"
            elif self._command.operand == "DIR...":
                # A folder may follow any flag, so each takes one word or none.
                switch = {"action": "store_const", "const": []}
                how = switch if self.types[name] is bool else {"type": lambda word: [word]}
            help = describe(field).replace("%", "%%")
            group.add_argument(f"--{name}", dest=name, default=argparse.SUPPRESS, help=help, **how)

    def spell(self, arguments: Sequence[str], *, strict: bool = True) -> list[str]:
        """Give each flag the spelling that argparse knows. If `strict`, refuse an unknown one."""
        known = [f"--{name}" for name in self.types]
        by_spelling = {fold(each): each for each in [*known, "--help"]}
        words = []
        for argument in arguments:
            flag, equals, value = argument.partition("=")
            flag = "--help" if flag in ("-h", "-H") else f"-{flag}" if f"-{flag}" in known else flag
            if not flag.startswith("--"):
                # The space stops argparse from taking a value such as -1e-3 for a flag.
                words.append(f" {argument}")
                continue
            if strict:
                resolve_name(flag, known, "flag")
            words.append(by_spelling.get(fold(flag), "--unknown"))
            words += [f" {value}"] if equals else []
        return words

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{' '.join(message.split())}. See `{self.prog} --help`.")


def _unspaced(words: list[str]) -> list[str]:
    return [word.removeprefix(" ") for word in words]


def _groups(flag: str, given: list[list[str]]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for words in map(_unspaced, given):
        if len(words) < 2:
            raise UsageError(f"--{flag} takes an option and its values, and got {shown(words)}.")
        groups.setdefault(words[0], []).extend(words[1:])
    return groups


def _chosen_methods(command: Command, parsed: argparse.Namespace) -> list[MethodChoice]:
    names = [name for name in _unspaced(getattr(parsed, "method", [])) if name]
    if "method" not in command.required or not names:
        return []
    from sequoia.experiments.config_files import choose_method

    return [choose_method(name) for name in names[: None if "method" in command.repeatable else 1]]


def _missing(command: Command, name: str) -> UsageError:
    advice = f"See `{command.program} --help`."
    if name in _NAMED_BY_LIST:
        advice = f"`sequoia list` names the {_NAMED_BY_LIST[name]}."
    return UsageError(f"--{name} is required. {advice}")


def _text_of(name: str, words: list[str], annotation: Any) -> str:
    if not words and annotation in (bool, bool | None):
        return "true"
    if not "".join(words).strip():
        raise UsageError(f"--{name} needs a value.")
    # The shell splits a list, or a schedule that holds spaces.
    # A comma shows that `4 800` came as two numbers.
    return (", " if "[float" in str(annotation) else " ").join(words)


def _own_value(command: Command, name: str, words: list[str], text: str) -> Any:
    if name in command.repeatable:
        return words
    if len(words) > 1 and "tuple" not in str(annotations_of(command.options)[name]):
        raise UsageError(f"--{name} takes one value, and got {shown(words)}.")
    return read_option(command.options, name, text, f"--{name}")


def _operands(command: Command, words: list[str]) -> list[str]:
    if command.operand == "DIR" and not "".join(words).strip():
        raise UsageError(f"The run folder comes first: {command.synopsis}")
    if command.operand not in ("", "[NAME]") and not words:
        raise UsageError(
            f"An argument is required: {command.operand.rstrip('.')}, as in `{command.synopsis}`."
        )
    if len(words) > bool(command.operand) and command.operand != "DIR...":
        raise UsageError(f"Expected `{command.synopsis}`, and got {shown(words)}.")
    return words
