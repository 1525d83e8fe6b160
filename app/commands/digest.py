from pathlib import Path

import click

from stallscope.app.commands import console


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option(
    "--max-chars",
    metavar="N",
    type=click.IntRange(1500, 10_000_000),
    default=12_000,
    show_default=True,
    help="The maximum length of the digest, in characters.",
)
@click.option(
    "--redact", is_flag=True, help="Hide host names, addresses, paths and user names, and leave out source code."
)
@click.option("--exit-code", metavar="N", type=click.IntRange(-255, 2**32), help="The job's exit code.")
@click.option("--one-job", is_flag=True, help="Treat all files as one job, even if they look like several.")
@click.option("--rules", metavar="FILE", type=Path, help="A TOML file of your own messages to recognise or ignore.")
@click.option(
    "--source", metavar="DIR", type=Path, help="The folder of the job's Python files, used to show code in stacks."
)
def digest(
    paths: tuple[str, ...],
    max_chars: int,
    redact: bool,
    exit_code: int | None,
    one_job: bool,
    rules: Path | None,
    source: Path | None,
) -> None:
    """Print the most important lines of the input, to paste into a chat or a bug report.

    PATH is a file, a folder, an archive, - for standard input, or one stored run.
    """
    from stallscope.app.inert import inert_lines
    from stallscope.app.reports import gathering

    options = gathering.Options(None, exit_code, None, False, None, rules, one_job, source, digest_characters=max_chars)
    with console.refusing_bad_input():
        contents = gathering.gather(paths, options, console.tell)
    if redact:
        from stallscope.app.reports import redaction

        contents = redaction.redacted(contents)
    found = contents.jobs[0].digest
    assert found is not None
    console.write(inert_lines(found.text(max_chars))[:max_chars])
