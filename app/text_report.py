"""The terminal report. The whole answer comes first; other findings and the inputs follow."""

import re
from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from stallscope.analyzer import Diagnosis
from stallscope.analyzer.wording import counted, shortened
from stallscope.app import phrases, terminal, text_details
from stallscope.app.terminal import hanging, plain

_FOLDERS = re.compile(r"(?<![\w/])(?:/[\w.+-]+){3,}/")
_MOST_FINDINGS = 8
_HEADLINE = {"healthy": "bold green", "inconclusive": "bold yellow"}


def render(diagnosis: Diagnosis, for_stdout: bool) -> str:
    return terminal.to_string(_parts(diagnosis, terminal.width(for_stdout)), for_stdout)


def _parts(diagnosis: Diagnosis, width: int) -> Iterator[RenderableType]:
    verdict = diagnosis.verdict
    yield Text.assemble(
        plain(verdict.cause, _HEADLINE.get(verdict.cause, "bold red")),
        plain(f" ({verdict.kind}), {verdict.confidence} confidence"),
    )
    yield plain(verdict.summary, "bold")
    facts = [("Culprit", phrases.culprit(verdict)), ("Job", phrases.job(diagnosis))]
    yield hanging((plain(f"{label:8}", "cyan"), plain(value)) for label, value in facts if value)
    if verdict.evidence:
        yield plain("Evidence", "cyan")
    for evidence in verdict.evidence:
        yield Text.assemble("  ", plain(phrases.where(evidence), "blue"), plain(f"  {evidence.note}", "dim"))
        yield plain(f"      {_fitted(evidence.text, width - 6)}")
    if verdict.next_steps:
        yield plain(f"Next steps ({verdict.action})", "cyan")
        yield hanging((plain(f"  {number}."), plain(step)) for number, step in enumerate(verdict.next_steps, 1))
    yield from text_details.story(diagnosis.story)
    yield from _other_findings(diagnosis)
    yield from text_details.timing(diagnosis.timelines)
    yield from text_details.hosts(diagnosis.topology)
    yield Text()
    kinds = {kind for each in diagnosis.inputs for kind in each.kinds}
    read = counted(sum(bool(each.kinds) for each in diagnosis.inputs), "file")
    yield plain(f"Read {read} ({', '.join(sorted(kinds))}). More: stallscope explain {verdict.cause}", "dim")
    yield from (plain(f"warning: {problem}", "yellow") for problem in phrases.problems(diagnosis))


def _fitted(quote: str, width: int) -> str:
    """Build paths go first: they would push the message off the line."""
    return shortened(quote if len(quote) <= width else _FOLDERS.sub("…/", quote), width)


def _other_findings(diagnosis: Diagnosis) -> Iterator[RenderableType]:
    others = [finding for finding in diagnosis.findings if finding.role != "root-cause"]
    if not others:
        return
    yield from text_details.heading("Other findings")
    rows = []
    for finding in others[:_MOST_FINDINGS]:
        attempt = f"Attempt {finding.attempt + 1}: " if finding.attempt != diagnosis.verdict.attempt else ""
        where = plain(f" {phrases.where(finding.evidence[0])}" if finding.evidence else "", "blue")
        rows.append((plain(f"  {finding.role}", "dim"), Text.assemble(plain(attempt + finding.summary), where)))
    yield hanging(rows)
    if len(others) > _MOST_FINDINGS:
        yield plain(f"  and {len(others) - _MOST_FINDINGS} more, listed in the JSON report", "dim")
