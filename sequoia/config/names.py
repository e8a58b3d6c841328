"""Matching the names that users type to those that exist, and what to say of an unknown one.

A name that only looks alike is never offered.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from difflib import SequenceMatcher
from typing import NamedTuple, TypeVar

from sequoia.core.errors import UsageError, shown

Value = TypeVar("Value")
_MOST_NAMES_LISTED = 16
_Words = tuple[str, ...]
_LONGEST_NAME = 200
_MOST_OFFERED = 4
_DIGITS_AS_LETTERS = str.maketrans("01", "ol")

#: Built-in names that the first release left free, so that a user's class may have taken one.
LATER_NAMES = (
    *("pqn", "si", "prognet", "hat", "progress_compress"),
    *("cbp", "parseval", "trac", "c_chain", "upgd", "weight_clip"),
    *("classifier", "lwf", "der", "er_ace"),
)


def fold(name: str) -> str:
    """Return the spelling that names are compared by: case and hyphens make no difference."""
    return name.strip().lower().replace("-", "_")


def resolve_name(name: object, known: Iterable[str], kind: str) -> str:
    """Return the known name that `name` spells, or raise an error that offers the nearest."""
    by_spelling = {fold(candidate): candidate for candidate in known}
    spelling = fold(str(name))
    if spelling in by_spelling:
        return by_spelling[spelling]

    message = f"Unknown {kind} {shown(name)}. {hint_for(str(name), by_spelling.values())}".rstrip()
    if 0 < len(by_spelling) <= _MOST_NAMES_LISTED:
        message += f" Choose from: {', '.join(by_spelling.values())}."
    raise UsageError(message)


def resolve_keys(given: Mapping[str, Value], known: Iterable[str], kind: str) -> dict[str, Value]:
    """Return `given` under its keys' known names. Two spellings of one name are an error."""
    known = list(known)
    resolved: dict[str, Value] = {}
    for key, value in given.items():
        name = resolve_name(key, known, kind)
        if name in resolved:
            raise UsageError(f"The {kind} {name!r} is given twice.")
        resolved[name] = value
    return resolved


class _Name(NamedTuple):
    """A name in parts: `--ppo.max_grad_norm` has the owner `ppo`, and `Ant-v5` the version 5."""

    text: str
    owner: str
    words: _Words
    version: int

    @classmethod
    def of(cls, text: str) -> "_Name":
        owner, _, own = text[:_LONGEST_NAME].lower().strip("-_ ").rpartition(".")
        versioned = re.fullmatch(r"(.+)[-_]v([0-9]+)", own)
        own, version = versioned.groups() if versioned else (own, -1)
        return cls(text, owner.replace("-", "_"), _words_of(own), int(version))

    @property
    def all_words(self) -> _Words:
        return _words_of(self.owner) + self.words


def hint_for(name: str, known: Iterable[str]) -> str:
    """Return a sentence that helps with an unknown `name`, or "" if none is sure to."""
    given, names = _Name.of(name), [_Name.of(each) for each in known]
    if not given.words:
        return ""
    if (advice := _advice_on(given, names)) is not None:
        return advice
    meant = _matching(given, names, _is_respelt, owner_too=True)
    meant = meant or _matching(given, names, _is_misspelt, owner_too=True)
    longer = [] if meant else _matching(given, names, _is_cut_short)
    # A Setting's two branches count as one name.
    if len({re.sub(r"_[rs]l$", "", each) for each in longer}) == 1:
        meant = longer
    if meant:
        return f"Did you mean {' or '.join(map(repr, meant[:_MOST_OFFERED]))}?"
    found = _matching(given, names, _is_part)
    return f"It is a part of: {', '.join(found)}." if 0 < len(found) <= _MOST_OFFERED else ""


def _advice_on(given: _Name, names: list[_Name]) -> str | None:
    """Say what stands here for another library's name."""
    for beside, others, ours, advice in OTHER_NAMES:
        if "_".join(given.words) not in others.split():
            continue
        if not any(each.words == _words_of(beside) for each in names):
            continue
        if not ours:
            return advice
        # A Setting's option has no owner, even where the user took it for a Method's.
        is_settings = beside == "nb_tasks"
        for each in names:
            fits = not each.owner if is_settings else given.owner in ("", each.owner)
            if fits and each.words == _words_of(ours):
                return advice.format(repr(each.text))
    return None


def _matching(
    given: _Name,
    names: list[_Name],
    matches: Callable[[_Words, _Words], bool],
    *,
    owner_too: bool = False,
) -> list[str]:
    """Return the names that match, in one version each. With `owner_too`, the owner may be off."""
    best: dict[_Words, _Name] = {}
    for each in sorted(names, key=lambda each: (each.version == given.version, each.version)):
        is_same_owner = given.owner in ("", each.owner)
        if (is_same_owner and matches(given.words, each.words)) or (
            owner_too and matches(given.all_words, each.all_words)
        ):
            best[each.all_words] = each
    return [each.text for each in best.values()]


def _is_respelt(given: _Words, known: _Words) -> bool:
    return "".join(given) == "".join(known)


def _is_misspelt(given: _Words, known: _Words) -> bool:
    """Word by word, since a short word such as `sl` or `max` changes what a long name means."""
    return len(given) == len(known) and all(map(_is_typo, given, known))


def _is_cut_short(given: _Words, known: _Words) -> bool:
    return given == known[: len(given)]


def _is_part(given: _Words, known: _Words) -> bool:
    part = "_".join(given)
    return len(part) > 2 and f"_{part}" in f"_{'_'.join(known)}"


def _is_typo(given: str, known: str) -> bool:
    if known in (given, given.translate(_DIGITS_AS_LETTERS)) or given == f"{known}s":
        return True
    if re.findall(r"\d+", given) != re.findall(r"\d+", known):
        return False
    # One letter more or less at the start makes another name: gem and agem, relu and prelu.
    if given[0] != known[0] and len(known) < 6:
        return False
    if abs(len(given) - len(known)) > (2 if len(known) >= 8 else 1):
        return False
    if sorted(given) == sorted(known) or _without_doubles(given) == _without_doubles(known):
        return True
    least = 0.75 if len(given) == len(known) == 4 else 0.8
    return len(known) > 3 and SequenceMatcher(None, given, known).ratio() >= least


def _without_doubles(word: str) -> str:
    return re.sub(r"(.)\1+", r"\1", word)


def _words_of(text: str) -> _Words:
    return tuple(re.findall(r"[^\W_]+", text))


class OtherNames(NamedTuple):
    """Names from the original Sequoia or another library, and what stands for them here.

    `others` get `advice` wherever `beside` is a known name. Its {} stands for `ours`.
    """

    beside: str
    others: str
    ours: str
    advice: str = "Did you mean {}?"


def _setting(others: str, *advice: str) -> OtherNames:
    return OtherNames("nb_tasks", others, *advice)


def _method(others: str, *advice: str) -> OtherNames:
    return OtherNames("ppo", others, *advice)


def _option(others: str, ours: str) -> OtherNames:
    return OtherNames(ours, others, ours)


OTHER_NAMES = (
    _setting("steps_per_task", "train_steps_per_task"),
    _setting("num_envs n_envs nb_envs", "batch_size"),
    _setting("num_tasks n_tasks", "nb_tasks"),
    _setting("env env_id env_name environment", "dataset"),
    _setting("env_kwargs env_config", "dataset_kwargs"),
    _setting("task_schedule", "train_task_schedule"),
    _setting("log_dir output_dir", "output"),
    _setting(
        "max_steps train_max_steps train_steps total_steps total_timesteps",
        "train_steps_per_task",
        "The budget is given for each task, as {}.",
    ),
    _setting(
        "test_steps test_max_steps test_steps_per_task",
        "test_episodes_per_task",
        "Tests count episodes, not steps: see {}.",
    ),
    _setting(
        "test_task_schedule valid_task_schedule val_task_schedule",
        "",
        "Tests and validation use the training tasks, and have no schedule of their own.",
    ),
    _setting("max_episodes", "", "Training is limited in steps, not in episodes."),
    _setting("monitor_training_performance", "", "Training is always scored."),
    _setting("checkpoint resume", "output", "A run resumes from the folder given as {}."),
    _setting("seeds", "seed", "A run has one seed, {}. `sequoia bench` runs several."),
    OtherNames(
        "first_seed", "seed", "seeds", "Did you mean {}? It is a count, which starts at first_seed."
    ),
    _method("random_baseline", "random"),
    _method("baseline base_method", "base"),
    _method("a2c", "sb3_a2c"),
    _method("td3", "sb3_td3"),
    _method("experience_replay", "", "Replay is a strategy, which follows a learner: sac+replay."),
    _method("ddqn double_dqn", "dqn", "Double Q-learning is the option `double` of {}."),
    # Published algorithms that are one letter from one of ours.
    _method("mpo mappo mopo sacd", "", ""),
    _option("learning_rate", "lr"),
    _option("lr", "learning_rate"),
    _option("discount discount_factor", "gamma"),
    _option("clip_range clip_coef clip_param", "clip"),
    _option("n_epochs num_epochs update_epochs", "epochs"),
    _option("num_minibatches", "minibatches"),
    _option("entropy_coef entropy_coeff", "ent_coef"),
    _option("net_arch", "hidden"),
    _option("buffer_size", "capacity"),
)
