"""The known problem that a line resembles, in the light of its traceback and of what the job runs with."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from stallscope.analyzer.catalogue import contexts, steps
from stallscope.analyzer.records.backend import is_without_nccl
from stallscope.analyzer.records.events import Event
from stallscope.analyzer.records.frames import CallStack
from stallscope.analyzer.records.output import Output
from stallscope.analyzer.records.sampled_lines import SampledLine

if TYPE_CHECKING:
    from stallscope.analyzer.catalogue.index import Hit, Index
    from stallscope.analyzer.catalogue.known_problems import Problem

# docs/catalogue.md says how these were chosen. A word that only one problem has weighs 100.
LEAST_SHARE, _LEAST_FOREIGN_SHARE, _LEAST_NARROWER_SHARE = 0.7, 0.85, 0.9
_LEAST_WEIGHT, _LEAST_PARTIAL_WEIGHT = 50, 150
_NARROWER = 300  # what a named framework or frame adds
_LINES_OF_A_MESSAGE = 8
_LINES_OF_CONTEXT = 1000  # of each kind
_CLASS = re.compile(r"\s*([\w.]+)(?::|$)")
_QUOTED = re.compile(r"'([^']+)'")

Line = Event | SampledLine


class Match(NamedTuple):
    problem: "Problem"
    score: float
    share: float  # of its symptom, that the line has
    line: Line

    @property
    def advice(self) -> steps.Advice:
        """`{quoted}` becomes what the line has in quotes."""
        advice = self.problem.for_reading(next(iter(_QUOTED.findall(self.line.text)), None)).advice
        own = contexts.shown_by(self.problem.area)  # a library's own error shows that the job uses it
        return tuple(
            replace(step, tags=()) if isinstance(step, steps.Step) and steps.suits(step.tags, own) else step
            for step in advice
        )


class KnownProblems:
    """For one attempt. Nothing is loaded until a line is looked up."""

    def __init__(self, output: Output) -> None:
        self._output = output

    def context(self) -> frozenset[str]:
        """The job's tags."""
        return self._tags

    @cached_property
    def _tags(self) -> frozenset[str]:
        output = self._output
        texts = (output.tables["stacks"]["source"], *(output.tables[name]["quote"] for name in ("events", "activity")))
        distinct = (own.drop_nulls().unique(maintain_order=True).tail(_LINES_OF_CONTEXT) for own in texts)
        text = "\n".join(line for own in distinct for line in own.str.head(300))
        tags = contexts.tags_in(text, output.events.files) | {"training" if output.progress.recent else "start-up"}
        return tags - {"nccl"} if "nccl" in tags and is_without_nccl(output) else tags

    @cached_property
    def _index(self) -> "Index":
        from stallscope.analyzer.catalogue.index import Index  # a job with no error is spared its start-up

        return Index(self._output.run.rules.own)

    def resembled(self, lines: Sequence[tuple[Line, CallStack | None]]) -> Iterator[Match]:
        """The best match of each line that has one."""
        wholes = [self._whole_message(line, stack) for line, stack in lines]
        texts = list(dict.fromkeys([*(line.text for line, _ in lines), *wholes]))
        found = dict(zip(texts, self._index.search(texts, LEAST_SHARE), strict=True)) if lines else {}
        for (line, stack), whole in zip(lines, wholes, strict=True):
            hits = [
                *(hit for hit in found[line.text] if hit.problem.is_general),
                *(hit for hit in found[whole] if not hit.problem.is_general),
            ]
            matches = [
                Match(hit.problem, _score(hit, stack is not None), hit.share, line)
                for hit in hits
                if self._fits(hit, line, stack)
            ]
            if matches:
                yield max(matches, key=lambda match: match.score)

    def _whole_message(self, line: Line, stack: CallStack | None) -> str:
        """An exception's text can go on in the next lines, and a bare assertion says nothing but its code."""
        if not isinstance(line, Event):
            return line.text
        last = (line.location.line or 0) + _LINES_OF_A_MESSAGE
        below = self._output.progress.kinds_below(line.location, line.rank)
        following = (mark.text for mark in takewhile(lambda mark: (mark.location.line or 0) <= last, below))
        return "\n".join([line.text, *following, (stack and stack.code) or ""])

    def _is_narrower(self, hit: "Hit") -> bool:
        """Whether it can add to a line that a message's literal has matched."""
        problem = hit.problem
        is_foreign = contexts.is_foreign(problem.area, self._tags) and hit.weight < 2 * _NARROWER
        return hit.share >= _LEAST_NARROWER_SHARE and not (problem.is_a_message or problem.is_general or is_foreign)

    def _fits(self, hit: "Hit", line: Line, stack: CallStack | None) -> bool:
        problem, frames = hit.problem, stack.frames if stack else ()
        named = _CLASS.match(line.text)
        if problem.is_only_listed or not hit.has_the_names:
            return False
        if problem.needs_own_code and stack and not stack.ends_in_own_code:
            return False
        if problem.classes and not (named and named[1].endswith(problem.classes)):
            return False
        is_known = isinstance(line, Event) and line.role != "context"
        if is_known and not self._is_narrower(hit):
            return False
        if problem.raised_by and not _is_in(problem.raised_by, frames[:1]):
            return False
        if problem.raised_in and not _is_in(problem.raised_in, (*frames, line.text)):
            # With no traceback to rule it out, only a whole and rare symptom will do.
            return not (is_known or frames) and hit.share == 1 and hit.weight >= _NARROWER and not problem.tags
        if problem.is_general:
            is_close = hit.share == 1 and isinstance(line, Event)
        elif contexts.is_foreign(problem.area, self._tags) and not problem.raised_in:
            is_close = hit.share >= _LEAST_FOREIGN_SHARE and hit.weight >= _LEAST_PARTIAL_WEIGHT
        else:
            is_whole = hit.share == 1 and (hit.weight >= _LEAST_WEIGHT or bool(problem.raised_in or problem.tags))
            is_close = is_whole or hit.weight >= _LEAST_PARTIAL_WEIGHT
        return is_close and steps.suits(problem.tags, self._tags)


def _is_in(parts: Sequence[str], frames: Sequence[str]) -> bool:
    return any(part in frame for part in parts for frame in frames)


def _score(hit: "Hit", has_frames: bool) -> float:
    """A problem that also names the job's framework, or a frame, is the narrower one."""
    problem = hit.problem
    if problem.is_general:
        return hit.score / 1000
    return hit.score + _NARROWER * (bool(problem.raised_in and has_frames) + bool(set(problem.tags) - steps.PHASES))
