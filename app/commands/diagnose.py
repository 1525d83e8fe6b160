import sys
from functools import partial
from pathlib import Path

import click

from stallscope.app.commands import console, outputs

_CONFIDENCES = click.Choice(["low", "medium", "high"])


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@outputs.options
@click.option("--redact", is_flag=True, help="Replace host names, addresses, paths and tokens.")
@click.option("--fail-on", metavar="WHAT", multiple=True, help="Exit 1 on: failure, warning, or a list of causes.")
@click.option("--min-confidence", type=_CONFIDENCES, help="A less sure verdict does not meet --fail-on.")
@click.option("--exit-code", metavar="N", type=click.IntRange(-255, 2**32), help="How the job ended.")
@click.option("--each", is_flag=True, help="Treat every PATH as a job of its own.")
@click.option("--baseline", metavar="RUN", help="A good run to compare with: kept, or its logs.")
@click.option("--rules", metavar="FILE", type=Path, help="Your site's own messages and noise, in TOML.")
@click.option("--store", metavar="DIR", type=Path, help="Keep the run in a new folder in DIR.")
@click.option("--scheduler", metavar="ADDRESS", help="Parse on this Dask cluster.")
def diagnose(
    paths: tuple[str, ...],
    report_format: str | None,
    files: tuple[str, ...],
    redact: bool,
    fail_on: tuple[str, ...],
    min_confidence: str | None,
    exit_code: int | None,
    each: bool,
    baseline: str | None,
    rules: Path | None,
    store: Path | None,
    scheduler: str | None,
) -> None:
    """Name the cause, the rank at fault, the lines that prove it, and what to do next.

    PATH is a file, a folder, an archive, - for standard input, or one kept run.
    """
    from stallscope.app import gating, phrases, reports
    from stallscope.app.reports import gathering

    targets = outputs.targets(files, report_format)
    with console.refusing_bad_input():
        gate = gating.Gate(fail_on, min_confidence)
        with_charts = "html" in targets.values() and not redact
        options = gathering.Options(store, exit_code, baseline, with_charts, scheduler, rules)
        contents = gathering.gather(paths, each, options, console.tell)
    if redact:
        from stallscope.app.reports import redaction

        contents = redaction.redacted(contents)
    if targets.get("-") != "text":  # the text report lists them itself
        for job in contents.jobs:
            for problem in filter(None, [*phrases.problems(job.diagnosis), phrases.skipped(job.diagnosis.inputs)]):
                console.tell(f"{job.name}: " * each + problem)
    outputs.write(targets, partial(reports.render, contents))
    if gate.is_met(contents, console.tell):
        sys.exit(console.GATE_MET)
