import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from stallscope.app.commands import console, model_options, outputs

_CONFIDENCES = click.Choice(["low", "medium", "high"])
_MOST_PROBLEMS = 20


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@outputs.options
@click.option("--verbose", "-v", is_flag=True, help="Print the whole report, and not only one screen.")
@click.option("--redact", is_flag=True, help="Hide host names, addresses, paths and user names in the report.")
@click.option("--fail-on", metavar="WHAT", multiple=True, help="Exit 1 on WHAT: failure, warning, or a list of causes.")
@click.option(
    "--min-confidence", type=_CONFIDENCES, help="Apply --fail-on only to a verdict with at least this confidence."
)
@click.option("--exit-code", metavar="N", type=click.IntRange(-255, 2**32), help="The job's exit code.")
@click.option("--each", is_flag=True, help="Diagnose many jobs: each PATH, and each job or stored run inside it.")
@click.option("--one-job", is_flag=True, help="Treat all files as one job (with --each, the files of each PATH).")
@click.option("--baseline", metavar="RUN", help="Compare with a good run: a stored run, or its logs.")
@click.option("--rules", metavar="FILE", type=Path, help="A TOML file of your own messages to recognise or ignore.")
@click.option(
    "--source", metavar="DIR", type=Path, help="The folder of the job's Python files, used to explain a hang."
)
@click.option("--store", metavar="DIR", type=Path, help="Store the run in a new folder in DIR.")
@click.option("--scheduler", metavar="ADDRESS", help="Run the analysis on the Dask cluster at ADDRESS.")
@model_options.options
def diagnose(
    paths: tuple[str, ...],
    report_format: str | None,
    files: tuple[str, ...],
    verbose: bool,
    redact: bool,
    fail_on: tuple[str, ...],
    min_confidence: str | None,
    exit_code: int | None,
    each: bool,
    one_job: bool,
    baseline: str | None,
    rules: Path | None,
    source: Path | None,
    store: Path | None,
    scheduler: str | None,
    model_url: str | None,
    model: str | None,
    model_timeout: float,
) -> None:
    """Show why a job failed, the rank at fault, the lines that prove it, and what to do next.

    PATH is a file, a folder, an archive, - for standard input, or one stored run.
    """
    from stallscope.app import gating, phrases, reports
    from stallscope.app.reports import gathering

    if source and each:
        raise click.UsageError("--source is for one job; with --each, put each job's .py files into its folder")
    if (endpoint := model_options.endpoint(model_url, model, model_timeout)) and each:
        raise click.UsageError("--model-url is for one job, and cannot be used with --each")
    targets = outputs.targets(files, report_format)
    with console.refusing_bad_input():
        gate = gating.Gate(fail_on, min_confidence, rules)
        with_charts = "html" in targets.values() and not redact
        options = gathering.Options(store, exit_code, baseline, with_charts, scheduler, rules, one_job, source)
        if endpoint:
            from stallscope.analyzer.digest.model import DEFAULT_CHARACTERS

            options = replace(options, digest_characters=DEFAULT_CHARACTERS)
        if each:
            from stallscope.app.reports.gathering_each import gather
        else:
            from stallscope.app.reports.gathering import gather
        contents = replace(gather(paths, options, console.tell), is_verbose=verbose)
    if redact:
        from stallscope.app.reports import redaction

        contents = redaction.redacted(contents)
    if endpoint:
        from stallscope.app.second_opinion.asking import with_opinion

        contents = replace(contents, jobs=(with_opinion(contents.jobs[0], endpoint, console.tell),))
    if each or targets.get("-") != "text":  # one job's text report lists them itself
        problems = [
            f"{job.name}: " * (each and not problem.startswith(job.name)) + problem
            for job in contents.jobs
            for problem in filter(
                None, [*phrases.problems(job.diagnosis), phrases.skipped(() if each else job.diagnosis.inputs)]
            )
        ]
        more = len(problems) - _MOST_PROBLEMS
        for problem in problems[:_MOST_PROBLEMS] + [f"and {more:,} more, listed in the JSON report"] * (more > 0):
            console.tell(problem)
    outputs.write(targets, partial(reports.render, contents), [*paths, baseline])
    if contents.has_own_fault:
        console.tell(console.PLEASE_REPORT)
        sys.exit(console.OWN_FAULT)
    if gate.is_met(contents, console.tell):
        sys.exit(console.GATE_MET)
    if fail_on and exit_code is None and any(job.diagnosis.other_jobs for job in contents.jobs):
        console.fail("--fail-on was not checked for the other jobs; use --each")
