"""The entries that are recognised by similarity. They are in problems/; docs/catalogue.md describes the fields."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.resources import files
from typing import Literal, get_args

import msgspec
import rtoml
from msgspec import Struct, field
from msgspec.structs import replace

from stallscope.analyzer import catalogue, commands
from stallscope.analyzer.catalogue import Message
from stallscope.analyzer.catalogue.steps import Advice, reworded
from stallscope.parsers.formats.messages import CAPTURES

Role = Literal[
    "fault",
    "suspect",
    "victim",
    "harmless",
    "stop",
    "stuck",  # no exception: a retry or a wait, which is the failure if the log ends on it
    "slow",  # no exception: a fallback that costs time
]
GAP = "<*>"  # in a symptom, a part that varies
PREFIX = "problems/"  # of an id, which tells it from a message's
_WORDS_OF_A_PHRASE = 4
_FOLDER = files("stallscope.analyzer.catalogue") / "problems"
_ROLES: dict[str, Role] = {
    **{role: role for role in get_args(Role)},
    "host": "fault",
    "survivable": "suspect",
}


class Problem(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    id: str = ""
    symptoms: tuple[str, ...]
    role: Role
    meaning: str
    advice: Advice
    cause: str | None = None
    kind: str | None = None
    source: str | None = None
    tags: tuple[str, ...] = field(name="with", default=())
    raised_in: tuple[str, ...] = ()  # one of these is in some frame of the traceback
    raised_by: tuple[str, ...] = ()  # or in its innermost one
    classes: tuple[str, ...] = ()  # the exception's name ends in one of these
    unless: tuple[str, ...] = ()  # words that rule it out
    is_general: bool = field(name="general", default=False)  # a few plain words, which must all be there
    needs_own_code: bool = field(name="own_code", default=False)  # the innermost frame is not a library's
    is_routine: bool = field(name="routine", default=False)  # healthy jobs print the line too, some many times
    is_only_listed: bool = False  # by `explain`, and never in a report

    @property
    def is_a_message(self) -> bool:
        return not self.id.startswith(PREFIX)

    def for_reading(self, quoted: str | None = None) -> "Problem":
        """With `{quoted}` filled in, and `HOST` for `{host}` and the like, which only a message captures."""

        def filled(words: str) -> str:
            return commands.advice(words, quoted=quoted, **dict.fromkeys(CAPTURES))

        return replace(self, meaning=filled(self.meaning), advice=reworded(self.advice, filled))

    @property
    def area(self) -> str:
        """The name of its file."""
        return self.id.removeprefix(PREFIX).partition(".")[0]


@cache
def in_area(area: str) -> dict[str, Problem]:
    entries = rtoml.loads((_FOLDER / f"{area}.toml").read_text(encoding="utf-8"))
    named = [fields | {"id": f"{PREFIX}{area}.{name}"} for name, fields in entries.items()]
    return {problem.id: problem for problem in msgspec.convert(named, list[Problem])}


def by_id(name: str) -> Problem:
    if name.startswith(PREFIX):
        return in_area(name.removeprefix(PREFIX).partition(".")[0])[name]
    return next(from_messages([catalogue.messages()[name]]))


def all_problems() -> list[Problem]:
    areas = sorted(path.name.removesuffix(".toml") for path in _FOLDER.iterdir() if path.name.endswith(".toml"))
    own = [problem for area in areas for problem in in_area(area).values()]
    return [*own, *from_messages(catalogue.messages().values())]


def from_messages(messages: Iterable[Message]) -> Iterator[Problem]:
    """A message's longer literals can be printed in other words too. One that needs its pattern is only listed."""
    for message in (each for each in messages if each.role in _ROLES):
        phrases = tuple(each for each in message.literals if len(each.split()) >= _WORDS_OF_A_PHRASE)
        is_plain = (
            not (message.fallback or message.pattern or "{" in message.meaning) and message.role == _ROLES[message.role]
        )
        examples = tuple(re.sub(r"\S*[0-9/]\S*(?: \S*[0-9/]\S*)*", GAP, text) for text in message.examples)
        yield Problem(
            id=message.id,
            symptoms=phrases
            if is_plain and phrases
            else tuple(each for each in examples if each != GAP) or message.literals,
            role=_ROLES[message.role],
            meaning=message.meaning,
            advice=message.advice,
            cause=message.cause,
            kind=message.kind,
            source=message.source,
            is_only_listed=not (is_plain and phrases),
        )
