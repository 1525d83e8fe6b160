"""The terminal report. By default it fits on one screen; --verbose shows every block."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from unicodedata import east_asian_width

import click

from stallscope.analyzer import Diagnosis
from stallscope.analyzer.catalogue.causes import all_causes
from stallscope.analyzer.wording import counted
from stallscope.app import phrases, screen
from stallscope.app.inert import inert, without_ci_commands
from stallscope.app.reports.blocks import Block, Fact, Item, Listing, Note, Priority, Quote, Report, Section, Step
from stallscope.app.reports.contents import Contents
from stallscope.app.reports.layout import lay_out
from stallscope.parsers.lines.shortening import shortened_quote, without_prefixes

_MOST_LINES, _MOST_COLUMNS = 30, 100
_COLOURS = {"good": "green", "warn": "yellow", "bad": "red"}
_QUOTE_LINES, _TIGHT_QUOTE_LINES = 3, 2
# Stand-ins while a text is wrapped: the second column of a wide character, and a space within a command.
_WIDE, _TIE = "\0", "\1"


def render(contents: Contents, for_stdout: bool) -> str:
    if contents.is_survey:
        from stallscope.app import terminal  # one job's report is spared the start-up of rich
        from stallscope.app.reports import text_overview

        return without_ci_commands(
            terminal.to_string(text_overview.parts(contents, screen.width(for_stdout)), for_stdout)
        )
    diagnosis, width = contents.jobs[0].diagnosis, min(screen.width(for_stdout), _MOST_COLUMNS)
    lines = _verbose(diagnosis, width) if contents.is_verbose else _one_screen(diagnosis, width)
    text = "".join(f"{line}\n" for line in lines)
    return without_ci_commands(text if screen.has_colours(for_stdout) else click.unstyle(text))


def _verbose(diagnosis: Diagnosis, width: int) -> Iterator[str]:
    yield from _Page(width, is_verbose=True).lines(lay_out(diagnosis), ())
    if diagnosis.verdict.rule_template:
        yield from ("", click.style("When you know what that line means, add this to a --rules file", "cyan"))
        yield inert(diagnosis.verdict.rule_template)


def _one_screen(diagnosis: Diagnosis, width: int) -> list[str]:
    """Blocks are left out, the least important first, until the rest fit. A second opinion is extra."""
    report = lay_out(diagnosis)
    blocks = [*report.facts, *(b for each in (*report.answer, *report.details) for b in each.blocks), *report.notes]
    hidden = [block for block in blocks if block.priority is Priority.VERBOSE]
    optional = sorted((b for b in blocks if Priority.ALWAYS < b.priority < Priority.VERBOSE), key=lambda b: b.priority)
    page = _Page(width)
    while True:
        with_hint = report._replace(notes=[*report.notes, _hint(diagnosis.verdict.cause, hidden)])
        if len(lines := list(page.lines(with_hint, hidden))) <= _MOST_LINES or diagnosis.second_opinion:
            return lines
        if optional and (page.is_tight or optional[-1].priority is Priority.LOW):
            hidden.append(optional.pop())
        elif not page.is_tight:
            page = _Page(width, is_tight=True)
        else:
            return [line for line in lines if line]


def _hint(cause: str, hidden: Sequence[Block]) -> Note:
    warnings = sum(isinstance(each, Note) and each.is_warning for each in hidden)
    more = f"For details and {counted(warnings, 'more warning')}" if warnings else "For details"
    explain = f", or run `stallscope explain {cause}`" if cause in all_causes() and cause != "healthy" else ""
    return Note(f"{more}, add --verbose{explain}.", Priority.ALWAYS)


@dataclass(frozen=True)
class _Page:
    width: int
    is_verbose: bool = False
    is_tight: bool = False  # shorter quotes, and no lines of code around those that matter

    def lines(self, report: Report, hidden: Sequence[Block]) -> Iterator[str]:
        yield from (click.style(each, _COLOURS[report.tone], bold=True) for each in self._wrapped(report.headline))
        yield click.style(inert(report.label), dim=True)
        facts = [each for each in report.facts if each not in hidden]
        if summary := [*self._wrapped(report.summary), *self._blocks(facts, "")]:
            yield from ("", *summary)
        for title, blocks in (*report.answer, *report.details, Section("", report.notes)):
            if shown := [each for each in blocks if each not in hidden]:
                yield from ("", *(click.style(line, "cyan", bold=True) for line in self._wrapped(title)))
                yield from self._blocks(shown, "  " if title else "")

    def _blocks(self, blocks: Sequence[Block], indent: str) -> Iterator[str]:
        room = max((len(each.label) + 2 for each in blocks if isinstance(each, Fact | Item) and each.label), default=0)
        steps = 0
        for block in blocks:
            match block:
                case Fact():
                    yield from self._wrapped(block.text, f"{indent}{block.label:{room}}", "cyan")
                case Item():
                    text = " ".join([block.text, *(f"[{phrases.where(each)}]" for each in block.evidence[:1])])
                    yield from self._wrapped(text, f"{indent}{block.label:{room}}", "cyan")
                case Step():
                    yield from self._wrapped(block.text, f"{indent}{(steps := steps + 1)}. ")
                case Note():
                    colour = "yellow" if block.is_warning else None
                    lines = self._wrapped(block.text, indent)
                    yield from (click.style(line, colour, dim=not (colour or indent)) for line in lines)
                case Quote():
                    yield from self._quote(block)
                case Listing():
                    yield from self._wrapped(self._path(block.file), "  --> ", "blue")
                    rows = block.marked_rows if self.is_tight else block.rows
                    yield from map(self._code_row, rows)

    def _path(self, path: str) -> str:
        """Without the first folders, if it would not fit on one line."""
        end = path[-(self.width - 7) :]
        return path if self.is_verbose or end == path else "…" + end[max(end.find("/"), 0) :]

    def _code_row(self, row: str) -> str:
        """Cut and not wrapped, so that a note stays under its line."""
        first, *rest = self._wrapped(row, "  ", "", "   ")
        return first + "…" if rest else first

    def _quote(self, quote: Quote) -> Iterator[str]:
        evidence, text = quote.evidence, quote.evidence.text.strip()
        note = f"  ({evidence.note})" if evidence.note else ""
        yield from self._wrapped(phrases.where(evidence) + note, "  --> ", "blue")
        if not self.is_verbose and len(text) > self.width - 6:
            text, most = without_prefixes(text), _TIGHT_QUOTE_LINES if self.is_tight else _QUOTE_LINES
            is_whole = quote.priority is Priority.ALWAYS and not self.is_tight
            if not is_whole and len(list(self._wrapped(text, "    | "))) > most:
                text = shortened_quote(text, most * (self.width - 16))
        yield from self._wrapped(text, "    | ", "blue", "    | ")

    def _wrapped(self, text: str, first: str = "", colour: str = "", later: str | None = None) -> Iterator[str]:
        """Lines that begin with `first`, and then with `later` or spaces. A command stays on one line if it can."""
        room, later = self.width - max(len(first), len(later or "")), " " * len(first) if later is None else later
        text = re.sub(
            "`[^`]*`", lambda found: found[0].replace(" ", _TIE) if len(found[0]) < room - 2 else found[0], inert(text)
        )
        if not text.isascii():
            text = "".join(each + _WIDE if east_asian_width(each) in "WF" else each for each in text)
        is_a_link = self.is_verbose and text.startswith("https://")
        for number, line in enumerate(
            textwrap.wrap(text, room, break_on_hyphens=False, break_long_words=not is_a_link)
        ):
            lead = later if number else inert(first)
            yield (click.style(lead, colour) if colour else lead) + line.replace(_WIDE, "").replace(_TIE, " ")
