from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from stallscope.app.commands import console


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"
    HTML = "html"
    JUNIT = "junit"


class Least(StrEnum):
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"


_BY_EXTENSION = {
    ".txt": Format.TEXT,
    ".json": Format.JSON,
    ".md": Format.MARKDOWN,
    ".markdown": Format.MARKDOWN,
    ".html": Format.HTML,
    ".htm": Format.HTML,
    ".xml": Format.JUNIT,
}


def diagnose(
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH", help="Files, folders, archives, - for stdin, or one kept run.")
    ],
    report_format: Annotated[
        Format | None, typer.Option("--format", help="Default: by FILE's extension, or text.")
    ] = None,
    outputs: Annotated[
        list[str] | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write here; - is stdout. Can be repeated."),
    ] = None,
    redact: Annotated[bool, typer.Option("--redact", help="Replace host names, addresses, paths and tokens.")] = False,
    fail_on: Annotated[
        list[str] | None,
        typer.Option(metavar="WHAT", help="Exit 1 on: failure, warning, or causes with commas between."),
    ] = None,
    min_confidence: Annotated[Least | None, typer.Option(help="A less sure verdict does not meet --fail-on.")] = None,
    exit_code: Annotated[int | None, typer.Option(metavar="N", min=-255, max=2**32, help="How the job ended.")] = None,
    each: Annotated[bool, typer.Option("--each", help="Treat every PATH as a job of its own.")] = False,
    baseline: Annotated[
        str | None, typer.Option(metavar="RUN", help="A good run to compare with: kept, or its logs.")
    ] = None,
    store: Annotated[Path | None, typer.Option(metavar="DIR", help="Keep the run in a new folder in DIR.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Parse on this Dask cluster.")] = None,
) -> None:
    """Name the cause, the rank at fault, the lines that prove it, and what to do next."""
    from stallscope.app import gating, phrases, reports
    from stallscope.app.reports import gathering, redaction

    targets = _targets(outputs or ["-"], report_format)
    with console.refusing_bad_input():
        gate = gating.Gate(fail_on or [], min_confidence)
        options = gathering.Options(store, exit_code, baseline, Format.HTML in targets.values(), scheduler)
        contents = gathering.gather(paths, each, options, console.tell)
    if redact:
        contents = redaction.redacted(contents)
    if targets.get("-") != Format.TEXT:  # the text report lists them itself
        for job in contents.jobs:
            for problem in phrases.problems(job.diagnosis):
                console.tell(f"{job.name}: " * each + problem)
    failures = []
    for target, chosen in targets.items():
        report = reports.render(contents, chosen, for_stdout=target == "-")
        try:
            console.write(report) if target == "-" else Path(target).write_text(report, encoding="utf-8")
        except OSError as error:
            failures.append(f"{target}: cannot write the report: {error.strerror}")
    if failures:
        console.fail("; ".join(failures))
    if gate.is_met(contents, console.tell):
        raise typer.Exit(console.GATE_MET)


def _targets(outputs: list[str], asked: Format | None) -> dict[str, Format]:
    """With several files, --format is for those whose extension says nothing."""
    targets = {}
    for output in outputs:
        if not Path(output).parent.is_dir():  # before an analysis that may take minutes
            console.fail(f"{output}: cannot write the report: its folder does not exist")
        by_name = _BY_EXTENSION.get(Path(output).suffix.lower())
        targets[output] = (asked or by_name if len(outputs) == 1 else by_name or asked) or Format.TEXT
    return targets
