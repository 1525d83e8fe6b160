"""The report of `stallscope compare`, in each format. Each loads only what it needs."""

from collections.abc import Iterator
from dataclasses import dataclass

from stallscope.analyzer.comparison.difference import Comparison
from stallscope.analyzer.comparison.examination import Examination
from stallscope.analyzer.result import REGRESSION
from stallscope.app import comparison_phrases as phrases
from stallscope.app.inert import without_ci_commands
from stallscope.app.phrases import where
from stallscope.app.reports import json, junit, markdown
from stallscope.parsers.own_reports import MARKER

_HEADINGS = tuple(heading.removesuffix(">") for heading in phrases.PHASE_HEADINGS)


@dataclass(frozen=True)
class TwoRuns:
    comparison: Comparison
    good: Examination
    new: Examination
    allowed_percent: float

    def render(self, report_format: str, for_stdout: bool) -> str:
        match report_format:
            case "json":
                return json.of(self.comparison)
            case "markdown":
                return "\n\n".join(map(without_ci_commands, _markdown(self.comparison))) + "\n"
            case "junit":
                return _junit(self.comparison, self.allowed_percent)
            case "html":
                from stallscope.app.reports import html
                from stallscope.app.views.comparison import page

                return html.of_page(phrases.title(self.comparison), page(self.comparison, self.good, self.new))
        return _text(self.comparison, for_stdout)


def _text(comparison: Comparison, for_stdout: bool) -> str:
    from rich.console import RenderableType
    from rich.table import Column, Table

    from stallscope.app.terminal import hanging, plain, to_string

    colour = "yellow" if comparison.reason else "red" if comparison.is_slower_by_more_than(0) else "green"
    parts: list[RenderableType] = [
        plain(phrases.title(comparison), f"bold {colour}"),
        plain(comparison.summary, "bold"),
        hanging((plain(f"{label:8}", "cyan"), plain(value)) for label, value in phrases.facts(comparison)),
    ]
    if rows := phrases.phase_rows(comparison):
        columns = (Column(h.removesuffix(">"), justify="right" if ">" in h else "left") for h in phrases.PHASE_HEADINGS)
        table = Table(*columns, box=None, header_style="dim", padding=(0, 0, 0, 2))
        for row in rows:
            table.add_row(*map(plain, row))
        parts += [plain(phrases.PHASES_TITLE, "cyan"), table]
    parts.append(plain("What else changed", "cyan") if comparison.changes else plain(phrases.NO_CHANGES, "dim"))
    for change in comparison.changes:
        parts.append(hanging([(plain(" "), plain(change.summary))]))
        parts += (hanging([(plain(f"    {where(each)}", "blue"), plain(each.text))]) for each in change.evidence)
    if comparison.next_steps:
        steps = ((plain(f"  {number}."), plain(step)) for number, step in enumerate(comparison.next_steps, 1))
        parts += [plain("Next steps", "cyan"), hanging(steps)]
    return without_ci_commands(to_string(parts, for_stdout))


def _markdown(comparison: Comparison) -> Iterator[str]:
    yield from (MARKER, f"## {phrases.title(comparison)}", f"> {markdown.text(comparison.summary)}")
    yield "\n".join(f"- **{name}:** {markdown.text(value)}" for name, value in phrases.facts(comparison))
    if rows := phrases.phase_rows(comparison):
        yield f"### {phrases.PHASES_TITLE}"
        yield "\n".join(f"| {' | '.join(cells)} |" for cells in (_HEADINGS, ("---",) * len(_HEADINGS), *rows))
    yield "### What else changed" if comparison.changes else phrases.NO_CHANGES
    for change in comparison.changes:
        yield from (markdown.text(change.summary), *map(markdown.quoted, change.evidence))
    if comparison.next_steps:
        yield "### Next steps"
        yield "\n".join(f"{n}. {markdown.with_commands(step)}" for n, step in enumerate(comparison.next_steps, 1))


def _junit(comparison: Comparison, allowed_percent: float) -> str:
    slower = "failure" if comparison.is_slower_by_more_than(allowed_percent) else None
    lines = [comparison.summary, *(f"Next: {step}" for step in comparison.next_steps)]
    cases = [("step time", "skipped" if comparison.reason else slower, comparison.summary, lines)]
    for number, change in enumerate(comparison.changes, 1):
        quotes = [f"{where(each)}: {each.text}" for each in change.evidence]
        result = "skipped" if change.kind.startswith(REGRESSION) else None
        cases.append((f"change {number}: {change.kind}", result, change.summary, [change.summary, *quotes]))
    return junit.of_cases(f"{comparison.new.name} against {comparison.good.name}", cases)
