"""The report on one job as a tree of blocks: what it says, in which order, and what matters most."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from stallscope.analyzer import Diagnosis
from stallscope.analyzer.catalogue.steps import is_repeat
from stallscope.analyzer.diagnosis import headline
from stallscope.analyzer.result import (
    BASELINE,
    CALLER,
    REGRESSION,
    Clues,
    Code,
    CodeLine,
    SecondOpinion,
    Verdict,
)
from stallscope.analyzer.wording import counted, name_ranks
from stallscope.app import phrases
from stallscope.app.reports import layout_details
from stallscope.app.reports.blocks import Fact, Listing, Note, Priority, Quote, Report, Section, Step

_OF_THE_WHOLE_JOB = ("launch-config", "version-mismatch", "numerical")  # the rank that fails first is rarely to blame
_QUOTES = (Priority.ALWAYS, Priority.HIGH, Priority.HIGH, Priority.LOW)


def tone(cause: str) -> str:
    return {"healthy": "good", "inconclusive": "warn"}.get(cause, "bad")


def lay_out(diagnosis: Diagnosis) -> Report:
    verdict = diagnosis.verdict
    answer = [
        Section("Evidence", list(_quotes(verdict))),
        Section(
            "Your code" if verdict.code and verdict.code.files else "Code",
            list(_code(verdict.code)) if verdict.code else (),
        ),
        Section("What to do", [Step(step) for step in verdict.next_steps]),
        *([second_opinion(diagnosis.second_opinion)] if diagnosis.second_opinion else ()),
        *(_clues(diagnosis.clues, verdict) if diagnosis.clues else ()),
    ]
    return Report(
        verdict.headline,
        f"{verdict.cause}, {verdict.confidence} confidence",
        tone(verdict.cause),
        verdict.summary.removeprefix(f"{verdict.headline}.").lstrip(),
        bool(verdict.code and verdict.code.files),
        [fact for fact in _facts(diagnosis) if fact.text],
        [section for section in answer if section.blocks],
        [section for section in layout_details.sections(diagnosis) if section.blocks],
        list(_notes(diagnosis)),
    )


def _facts(diagnosis: Diagnosis) -> Iterator[Fact]:
    verdict, saved = diagnosis.verdict, diagnosis.reached.last_checkpoint
    worse = " ".join(each.summary for each in diagnosis.findings if each.kind.startswith(REGRESSION))
    yield Fact("Worse", worse, Priority.ALWAYS)
    compared = " ".join(each.summary for each in diagnosis.findings if each.kind == BASELINE)
    yield Fact("Baseline", compared, Priority.VERBOSE if worse else Priority.HIGH)
    label = "Seen on" if verdict.cause in _OF_THE_WHOLE_JOB else "Culprit"
    yield Fact(label, phrases.culprit(verdict), Priority.HIGH, min(verdict.culprit_ranks, default=None))
    suspects = (f"{name_ranks(each.ranks)} ({each.reason.rstrip('.')})" for each in verdict.suspects)
    yield Fact("Suspects", "; then ".join(suspects), Priority.HIGH)
    job = phrases.job(diagnosis)
    yield Fact("Job", job, Priority.VERBOSE if job == diagnosis.job.outcome else Priority.HIGH)
    progress = [diagnosis.reached.step, f"last checkpoint at {phrases.where(saved)}" if saved else None]
    yield Fact("Progress", "; ".join(filter(None, progress)), Priority.LOW)
    yield Fact("Cost", phrases.cost(diagnosis.accounting), Priority.LOW)
    yield Fact("Seen", phrases.seen_before(diagnosis.seen_before), Priority.HIGH)
    yield Fact("See also", (verdict.resembles and verdict.resembles.source) or "")
    if other := verdict.runner_up:
        is_news = verdict.confidence == "low" and not is_repeat(other.decided_by, verdict.next_steps)
        words = f"{headline.of_cause(other.cause)}. {other.decided_by}"
        yield Fact("Or perhaps", words, Priority.LOW if is_news else Priority.VERBOSE)


def _quotes(verdict: Verdict) -> Iterator[Quote]:
    """A line is left out by default if it repeats an earlier one, or does so with other numbers and no note.

    So is a traceback's frame whose code is shown.
    """
    priorities, seen = iter(_QUOTES), set[str]()
    for each in verdict.evidence:
        without_numbers = re.sub("[0-9][0-9a-f]*", "", each.text)
        is_shown_already = (each.text if each.note else without_numbers) in seen
        is_shown_already |= each.note == CALLER and bool(verdict.code and verdict.code.lines)
        yield Quote(each, Priority.VERBOSE if is_shown_already else next(priorities, Priority.VERBOSE))
        seen |= {each.text, without_numbers}


def _code(code: Code) -> Iterator[Listing | Note]:
    for file, lines in groupby(code.lines, lambda line: line.file):
        own = list(lines)
        priority = Priority.ALWAYS if not code.reason or any(each.is_cause for each in own) else Priority.HIGH
        yield Listing(file, _rows(own), priority, _rows([each for each in own if each.note] or own))
    for name in code.ignored:
        yield Note(f"{name} differs from the file that ran, and was not used.", Priority.HIGH, is_warning=True)


def _rows(lines: Sequence[CodeLine]) -> list[str]:
    """Numbered, each with its note below."""
    indents = [len(each.text.expandtabs(4)) - len(each.text.expandtabs(4).lstrip()) for each in lines]
    width, common, rows = len(str(lines[-1].line)), min(indents), []
    for each, indent, above in zip(lines, indents, [lines[0].line, *(line.line + 1 for line in lines)], strict=False):
        rows += ["...".rjust(width)] if each.line != above else []
        rows.append(f"{each.line:>{width}} | {each.text.expandtabs(4)[common:]}")
        rows += [f"{'':{width}} | {'':{indent - common}}^ {each.note}"] if each.note else []
    return rows


def second_opinion(opinion: SecondOpinion) -> Section:
    """Its steps are not trusted: a log can tell the model what to write."""
    ranks = f", {name_ranks(opinion.culprit_ranks)}" if opinion.culprit_ranks else ""
    claim = f"{opinion.cause}{ranks}: {opinion.summary}"
    if opinion.false_quotes:
        claim += f" (Left out: {counted(opinion.false_quotes, 'quote')} that the input lacks.)"
    return Section(
        f"Second opinion of {opinion.model}, a language model. Only its quotes are checked",
        [
            Note(claim, Priority.ALWAYS),
            *(Quote(each, Priority.ALWAYS) for each in opinion.evidence),
            *(Step(step, is_trusted=False) for step in opinion.next_steps),
        ],
    )


def _clues(clues: Clues, verdict: Verdict) -> Iterator[Section]:
    """Where the cause is unknown, the last line that only the suspects printed is the best lead."""
    leads = [
        each
        for each in clues.only_suspects[-1:]
        if verdict.cause == "inconclusive" and not phrases.is_cited(each, verdict)
    ]
    suspects = name_ranks(clues.suspects)
    last = (
        replace(each.line, note=name_ranks(each.ranks) + (f", after {each.step}" if each.step else ""))
        for each in clues.last_words
    )
    yield Section(
        f"Printed only by {suspects}",
        [Quote(each, Priority.HIGH if each in leads else Priority.VERBOSE) for each in clues.only_suspects],
    )
    yield Section(f"Printed by all ranks except {suspects}", [Quote(each) for each in clues.all_but_suspects])
    yield Section("The ranks' last lines", [Quote(each) for each in last])


def _notes(diagnosis: Diagnosis) -> Iterator[Note]:
    kinds = sorted({kind for each in diagnosis.inputs for kind in each.kinds})
    yield Note(f"Read {counted(sum(bool(each.kinds) for each in diagnosis.inputs), 'file')} ({', '.join(kinds)}).")
    yield Note(f"For scripts, the cause is {diagnosis.verdict.cause} and its kind is {diagnosis.verdict.kind}.")
    if skipped := phrases.skipped(diagnosis.inputs):
        yield Note(skipped, Priority.HIGH)
    for number, problem in enumerate(phrases.problems(diagnosis)):
        yield Note(f"warning: {problem}", Priority.VERBOSE if number else Priority.HIGH, is_warning=True)
