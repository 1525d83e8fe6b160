"""For an issue, a pull request comment or a step summary. GitHub cuts a comment at 65,536 characters."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby

from stallscope.analyzer.result import Evidence
from stallscope.analyzer.wording import shortened
from stallscope.app import fleet_phrases, phrases
from stallscope.app.inert import INVISIBLE, inert, without_ci_commands
from stallscope.app.reports.blocks import Block, Fact, Item, Listing, Note, Priority, Quote, Report, Step
from stallscope.app.reports.contents import Contents
from stallscope.app.reports.layout import lay_out
from stallscope.parsers.own_reports import MARKER

_MOST_CHARACTERS = 58_000
_LONGEST_TEXT = 1000
_CUT = "*The rest was left out to fit; the JSON report has everything.*"


def render(contents: Contents) -> str:
    blocks = [MARKER, *(_overview(contents) if contents.is_survey else ())]
    for job in contents.examples_first:
        name = f"{_code(job.title or job.name)}: " if contents.is_survey else ""
        blocks += _job(lay_out(job.diagnosis), name, with_details=not contents.is_survey)
    return "\n\n".join(_fitting(map(without_ci_commands, blocks), _MOST_CHARACTERS)) + "\n"


def _fitting(blocks: Iterable[str], room: int) -> Iterator[str]:
    for block in blocks:
        if (room := room - len(block) - 2) < 0:
            yield _CUT
            return
        yield block


def text(plain: str) -> str:
    """A backslash stops markup. Mentions, references, emoji and bare links need their first character set apart."""
    escaped = re.sub(r"[\\`*_\[\]<>&|~$]", r"\\\g<0>", inert(shortened(plain, _LONGEST_TEXT)))
    return re.sub(r"@|[#!%](?=\w)|:(?=//)|(?<!\w):(?=[\w\\+-]+:)|(?i:www)(?=\.)", rf"\g<0>{INVISIBLE}", escaped)


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    text = inert(shortened(text, _LONGEST_TEXT))
    fence, space = _fence(text, 1), " " * ("`" in text)
    return f"{fence}{space}{text}{space}{fence}" if text else ""


def quoted(evidence: Evidence) -> str:
    fence = _fence(evidence.text, 3)
    return (
        f"{_code(phrases.where(evidence))} {text(evidence.note)}".rstrip()
        + f"\n\n{fence}text\n{inert(evidence.text)}\n{fence}"
    )


def with_commands(step: str) -> str:
    parts = (
        _code(part) if number % 2 else " " * part.startswith(" ") + text(part) + " " * part.endswith(" ")
        for number, part in enumerate(step.split("`"))
    )
    return "".join(parts)


def _job(report: Report, name: str, with_details: bool) -> Iterator[str]:
    yield f"## {name}{text(report.headline)}"
    yield f"**{text(report.label)}**"
    if report.summary:
        yield f"> {with_commands(report.summary) if report.has_code else text(report.summary)}"
    yield from _blocks(report.facts)
    for title, blocks in (*report.answer, *report.details) if with_details else report.answer:
        if shown := [each for each in blocks if with_details or each.priority is not Priority.VERBOSE]:
            yield from (f"### {text(title)}", *_blocks(shown))
    yield from _blocks(report.notes if with_details else ())


def _blocks(blocks: Sequence[Block]) -> Iterator[str]:
    """The items of one list are one paragraph."""
    for kind, own in groupby(blocks, type):
        drawn = [_block(block, number) for number, block in enumerate(own, 1)]
        yield from ["\n".join(drawn)] if kind in (Fact, Item, Step) else drawn


def _block(block: Block, number: int) -> str:
    match block:
        case Fact():
            return f"- **{block.label}:** {text(block.text)}"
        case Item():
            label = f"**{text(block.label)}** " if block.label else ""
            return " ".join([f"- {label}{text(block.text)}", *(_code(phrases.where(each)) for each in block.evidence)])
        case Step():
            return f"{number}. {with_commands(block.text) if block.is_trusted else text(block.text)}"
        case Note():
            return f"> {text(block.text)}"
        case Quote():
            return quoted(block.evidence)
        case Listing():
            fence, listing = _fence("".join(block.rows), 3), "\n".join(map(inert, block.rows))
            return f"{_code(block.file)}\n\n{fence}text\n{listing}\n{fence}"


def _overview(contents: Contents) -> Iterator[str]:
    overview, names = contents.overview, {job.path: job.name for job in contents.listed}
    yield f"# {text(overview.summary)}"
    yield from filter(None, [text(fleet_phrases.the_rest(overview.totals, len(contents.unreadable)))])
    yield from _table(
        "Incidents",
        ("Jobs", "Incident", "Action", *fleet_phrases.COST_HEADINGS, "Seen", "Example"),
        [
            (
                str(i.count),
                fleet_phrases.fault(i),
                i.action,
                *fleet_phrases.costs(i),
                fleet_phrases.seen(i),
                names[i.example],
            )
            for i in overview.incidents
        ],
    )
    hosts = {
        "Drain": [
            f"- **{text(d.host)}** {text(fleet_phrases.drained(d, names))} {_code(d.command)}" for d in overview.drain
        ],
        "Hosts to watch (not enough evidence to drain them)": [f"- {text(each.summary)}" for each in overview.watch],
    }
    for title, lines in ((title, lines) for title, lines in hosts.items() if lines):
        yield from (f"## {title}", "\n".join(_fitting(lines, _MOST_CHARACTERS // 8)))
    verdicts: list[Sequence[str]] = [
        (job.title or job.name, job.diagnosis.job.outcome, v.cause, v.confidence, phrases.culprit(v))
        for job in contents.jobs
        for v in [job.diagnosis.verdict]
    ]
    verdicts += [(each.path, "not read", "", "", each.error) for each in contents.unreadable]
    yield from _table("Verdicts", ("Job", "Outcome", "Cause", "Confidence", "Culprit"), verdicts)


def _table(title: str, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    lines = chain([headings, ("---",) * len(headings)], (tuple(map(text, row)) for row in rows))
    fitted = _fitting((without_ci_commands(f"| {' | '.join(cells)} |") for cells in lines), _MOST_CHARACTERS // 4)
    yield from (f"## {title}", "\n".join(fitted)) if rows else ()
