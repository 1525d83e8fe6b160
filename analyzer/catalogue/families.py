"""Families of exceptions, for those that no entry knows. They never choose the root. The data is in families.toml."""

import re
from functools import cache
from importlib.resources import files

import rtoml
from msgspec import Struct

from stallscope.analyzer import commands

# The classes with which code turns down what it was given. A KeyError in the same place is a bug.
_REFUSAL = re.compile(
    r"[\w.]*?(?:(?:Value|Assertion|NotImplemented|Runtime|Validation|Usage|[Cc]onfig\w*)(?:Error|Exception))\b|Exception:"
)
_LONGEST_TEXT = 600


class Family(Struct, frozen=True):
    id: str
    advice: str
    examples: tuple[str, ...]
    says: str = ""
    raised_in: str = ""  # on `function file` of the innermost frame
    unless: str | None = None
    is_refusal: bool = False
    is_at_start: bool = False  # settings that let the job train were not refused
    cause: str | None = None  # None where the family only knows what to do
    kind: str = ""
    meaning: str = ""

    def fits(self, text: str, raised_in: str, has_trained: bool) -> bool:
        if (self.is_at_start and has_trained) or (self.is_refusal and not _REFUSAL.match(text)):
            return False
        is_excepted = self.unless is not None and re.search(self.unless, text)
        return not is_excepted and bool(re.search(self.says, text) and re.search(self.raised_in, raised_in))

    def advice_for(self, text: str) -> str:
        found = re.search(self.says, _trimmed(text))
        return commands.advice(self.advice, **(found.groupdict() if found else {}))


@cache
def all_families() -> list[Family]:
    entries = rtoml.loads((files("stallscope.analyzer.catalogue") / "families.toml").read_text(encoding="utf-8"))
    return [Family(name, **entry | {"examples": tuple(entry["examples"])}) for name, entry in entries.items()]


def family_of(text: str, raised_in: str, has_trained: bool) -> Family | None:
    return next((family for family in all_families() if family.fits(_trimmed(text), raised_in, has_trained)), None)


def _trimmed(text: str) -> str:
    return text.strip()[:_LONGEST_TEXT]
