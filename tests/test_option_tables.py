"""The manual's tables give every option, with the default that the code has.

A table of options has a column `Default`, or a column for each component, headed by its name in
backticks. A row may name several options, and then gives as many defaults. A cell may also give one
for each component, as in "`ewc` 30, `mas` 0.03". Words may stand for a default that is None.
"""

import re
from collections import defaultdict

import pytest

from sequoia import UsageError
from sequoia.config.options import as_json, option_names, read_option
from sequoia.config.stored import defaults_of
from sequoia.methods import SAC, PolicyHead, RandomMethod
from sequoia.methods.registry import METHODS
from sequoia.methods.strategies.strategy import STRATEGIES
from sequoia.settings import IncrementalRLSetting, RLSetting, SLSetting
from sequoia.settings.plan import plan_run
from tests.helpers import ROOT

CLASSES = {
    name: found.HParams
    for registry in (METHODS, STRATEGIES)
    for name in registry.names()
    if (found := registry.find(name)).__module__.startswith("sequoia.")
} | {"setting": RLSetting, "sl": SLSetting, "PolicyHead": PolicyHead.HParams}
#: Whose options the tables are, by page or by the start of a heading.
OWNERS = {
    "settings": "setting",
    "networks": "ppo pqn appo base sac dqn mbpo mapo",
    "supervised": "sl",
    "supervised#The": "classifier",
    "supervised#Strategies": "lwf der er_ace",
    "ppo": "ppo",
    "pqn": "pqn",
    "appo": "appo",
    "appo#CLEAR": "clear",
    "base-method": "base",
    "base-method#PolicyHead": "PolicyHead",
    "off-policy": "sac dqn mbpo mapo",
    "sac": "sac mbpo mapo",
    "dqn": "dqn",
    "mbpo": "mbpo mapo",
    "mapo": "mapo",
    "sb3": "sb3_ppo sb3_a2c sb3_dqn sb3_sac sb3_td3",
    "strategies": " ".join(STRATEGIES.names()),
    "strategies#Anchors": "ewc mas l2",
    "strategies#Rehearsal": "clone agem",
    "strategies#replay": "replay",
}
LITERAL = re.compile(r"`[^`]*`|true|false|[-\d][\d,.e-]*")


def tables_in(text):
    """Yield the first word of each table's heading, its header and its rows."""
    heading = ""
    for found in re.finditer(r"^#+ (\w+)|(?:^\|.*\n)+", text, re.MULTILINE):
        heading = found[1] or heading
        if not found[1]:
            lines = found[0].replace("\N{MINUS SIGN}", "-").splitlines()
            cells = [[cell.strip() for cell in re.split(r"(?<!\\)\|", ln)[1:-1]] for ln in lines]
            yield heading, cells[0], cells[2:]


def claims_in(page, text):
    """Yield each component, option and text of a default. A row that fits none has no component."""
    for heading, header, rows in tables_in(text):
        owners = OWNERS.get(f"{page}#{heading}", OWNERS[page]).split()
        columns = {at: [each.strip("`")] for at, each in enumerate(header) if each[1:-1] in owners}
        if "Default" in header:
            columns = {header.index("Default"): owners}
        for row in rows if columns else ():
            names = re.findall(r"`(?:(\w+)\.)?(\w+)`", row[0])
            for place, (prefix, name) in enumerate(names):
                found = [
                    (owner, name, default_in(row, at, owner, name, place, len(names)))
                    for at, of_column in columns.items()
                    for owner in of_column
                    if prefix in ("", owner) and name in option_names(CLASSES[owner])
                ]
                yield from found or [(None, name, "")]


def default_in(row, column, owner, name, place, count):
    cell = row[column]
    if not cell and "As for PPO" in row[-1]:
        return f"`{defaults_of(CLASSES['ppo'])[name]}`"
    if named := re.findall(r"((?:`\w+`(?:, | and )?)+) (?!and )([^ ;]+?)(?=[,;] |$)", cell):
        by_owner = {each: text for group, text in named for each in re.findall(r"\w+", group)}
        if by_owner.keys() & CLASSES.keys():
            return by_owner.get(owner, "")
    parts = cell.split("; " if "; " in cell else ", ")
    return parts[place] if len(parts) == count else cell


@pytest.fixture(scope="module")
def unset_means():
    """What a Setting's options become when they are left unset."""
    stored = plan_run(IncrementalRLSetting(), RandomMethod()).config["setting"]
    return {"setting": stored | {"cycles": 1, "score": "return"}}


def verdict(owner, name, text, unset_means):
    """Tell whether the text is the option's default. Return None if it is only words."""
    default, options = defaults_of(CLASSES[owner])[name], CLASSES[owner]
    text = text.removesuffix(" s")
    if default is None and not LITERAL.fullmatch(text):
        return True if text else None
    if text in ("unset", "none") and default != text:
        return False
    plain = text.strip("`") if isinstance(default, list) else re.sub(r"`|,(?=\d{3}\b)", "", text)
    try:
        value = as_json(read_option(options, name, plain))
    except UsageError:
        return False if LITERAL.fullmatch(text) else None
    expected = unset_means.get(owner, {}).get(name) if default is None else default
    return value == expected if LITERAL.fullmatch(text) or value == expected else None


def problems_in(pages, unset_means):
    problems, documented = [], defaultdict(set)
    for page, text in pages.items():
        for owner, name, claim in claims_in(page, text):
            if owner is None:
                problems.append(f"{page}.md: {name} is no option")
            elif is_right := verdict(owner, name, claim, unset_means):
                documented[owner].add(name)
            elif is_right is False:
                problems.append(f"{page}.md: the default of {owner}.{name} is not {claim}")
    return problems + [
        f"no table gives {owner}.{name} and its default"
        for owner, options in CLASSES.items()
        for name in option_names(options)
        if name not in documented[owner]
    ]


@pytest.fixture
def pages():
    paths = (path for path in ROOT.glob("docs/reference/*.md") if path.stem in OWNERS)
    return {path.stem: path.read_text(encoding="utf-8") for path in paths}


def test_the_tables_give_every_option_and_its_default(pages, unset_means):
    problems = problems_in(pages, unset_means)
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize(
    ("page", "right", "wrong", "problem"),
    [
        ("ppo", "| 4, 4 |", "| 4, 8 |", "ppo.md: the default of ppo.minibatches is not 8"),
        ("ppo", "`vf_coef` |", "`vf_coeff` |", "ppo.md: vf_coeff is no option"),
        (
            "ppo",
            "| `clip` | 0.2 |",
            "| `clip` | small |",
            "no table gives ppo.clip and its default",
        ),
        (
            "strategies",
            "`mas` 0.03",
            "`mas` 3",
            "strategies.md: the default of mas.strength is not 3",
        ),
        ("settings", "| 100,000 |", "| 10,000 |", "setting.train_steps_per_task is not 10,000"),
        ("sb3", "| 32 | 5 |", "| 32 | 6 |", "sb3.md: the default of sb3_a2c.n_steps is not 6"),
    ],
)
def test_a_wrong_table_is_noticed(pages, unset_means, page, right, wrong, problem):
    pages[page] = pages[page].replace(right, wrong)
    assert any(each.endswith(problem) for each in problems_in(pages, unset_means))


def test_the_defaults_that_follow_sacs_actions(pages):
    ((header, rows),) = [each[1:] for each in tables_in(pages["sac"]) if each[1][0] == "Actions"]
    for is_discrete, row in zip((False, True), rows, strict=True):
        given = {name.strip("`"): text.strip("`") for name, text in zip(header, row, strict=True)}
        del given["Actions"]
        assert SAC.HParams(**given) == SAC.HParams().for_actions(is_discrete)
