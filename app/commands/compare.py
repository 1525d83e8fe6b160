import math
import sys
from pathlib import Path

import click

from stallscope.app.commands import console, outputs


@click.command()
@click.argument("good")
@click.argument("new")
@outputs.options
@click.option(
    "--fail-above", metavar="PERCENT", help="Exit 1 if a step is more than PERCENT slower, after allowing for noise."
)
@click.option("--rules", metavar="FILE", type=Path, help="A TOML file of your own messages to recognise or ignore.")
@click.option("--one-job", is_flag=True, help="Treat GOOD and NEW as one job each, even if they look like several.")
def compare(
    good: str,
    new: str,
    report_format: str | None,
    files: tuple[str, ...],
    fail_above: str | None,
    rules: Path | None,
    one_job: bool,
) -> None:
    """Show how much slower a run is than a good run, in which part of the step, and what else changed.

    GOOD and NEW are each a file, a folder, an archive, or a stored run.
    """
    from stallscope.app import phrases
    from stallscope.app.reports import gathering_details
    from stallscope.app.reports.two_runs import TwoRuns

    percent, targets = 0 if fail_above is None else _percent(fail_above), outputs.targets(files, report_format)
    if good == new == "-":
        console.fail("only one of the two runs can come from standard input")
    with console.refusing_bad_input():
        both = TwoRuns(*gathering_details.two_runs(good, new, rules, "html" in targets.values(), one_job), percent)
    comparison = both.comparison
    for side, run in ((comparison.good, both.good), (comparison.new, both.new)):
        for problem in phrases.problems(run.diagnosis):
            console.tell(f"{side.name}: {problem}")
    outputs.write(targets, both.render, [good, new])
    if fail_above is not None and comparison.reason:
        console.tell(f"--fail-above could not be checked. {comparison.reason}")
    elif fail_above is not None and comparison.is_slower_by_more_than(percent):
        console.tell(f"--fail-above is met: a step takes {comparison.step_time_ratio:.2f} times as long")
        sys.exit(console.GATE_MET)


def _percent(typed: str) -> float:
    try:
        percent = float(typed.strip().removesuffix("%"))
    except ValueError:
        percent = math.nan
    if not 0 <= percent < math.inf:
        console.fail(f"--fail-above takes a percentage such as 10, not {typed!r}")
    return percent
