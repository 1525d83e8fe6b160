"""Steps of advice. One that suits only some jobs names them by the tags of contexts.toml."""

import re
from collections.abc import Callable, Collection, Iterable

from msgspec import Struct, field
from msgspec.structs import replace

PHASES = frozenset(["start-up", "training"])


class Step(Struct, frozen=True, forbid_unknown_fields=True):
    text: str = field(name="step")
    tags: tuple[str, ...] = field(name="with", default=())
    without: tuple[str, ...] = ()  # jobs that have a step of their own for the same thing

    def __str__(self) -> str:
        return self.text + (f" (For: {', '.join(self.tags)}.)" if self.tags else "")


Advice = tuple[str | Step, ...]


def suits(tags: Collection[str], context: Collection[str]) -> bool:
    """Whether the job is in the phase that the tags name, and shows one of their other tags."""
    others = set(tags) - PHASES
    return PHASES.intersection(tags) <= set(context) and (not others or not others.isdisjoint(context))


def suitable(advice: Iterable[str | Step], context: Callable[[], Collection[str]]) -> list[str]:
    """The steps for this job. Its context is worked out only if a step depends on it."""
    return [
        step if isinstance(step, str) else step.text
        for step in advice
        if isinstance(step, str) or (suits(step.tags, context()) and set(step.without).isdisjoint(context()))
    ]


def reworded(advice: Advice, change: Callable[[str], str]) -> Advice:
    return tuple(change(step) if isinstance(step, str) else replace(step, text=change(step.text)) for step in advice)


def is_repeat(step: str | Step, earlier: Iterable[str | Step]) -> bool:
    """Whether it has most of its words in one of the earlier ones."""
    words = _words(step)
    return any(2 * len(words & _words(each)) > len(words) for each in earlier)


def _words(step: str | Step) -> set[str]:
    return set(re.findall(r"\w{4,}", (step if isinstance(step, str) else step.text).lower()))
