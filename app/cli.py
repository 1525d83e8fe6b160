"""The `stallscope` command. The analyzer is imported late, so that `--help` does not load polars."""

import os
import sys
import traceback
from enum import StrEnum
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from stallscope.app.inert import inert

USAGE_ERROR = 2
OWN_FAULT = 3

app = typer.Typer(
    help="Find out why a distributed training job hung or died.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"stallscope {version('stallscope')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def diagnose(
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH", help="Files, folders, archives, - for stdin, or one kept run.")
    ],
    report_format: Annotated[
        Format | None, typer.Option("--format", help="Default: text, or json if FILE ends in .json.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write the report here, not to stdout.")
    ] = None,
    store: Annotated[Path | None, typer.Option(metavar="DIR", help="Keep the run in a new folder in DIR.")] = None,
) -> None:
    """Name the cause, the rank at fault, the lines that prove it, and what to do next."""
    from stallscope import analyzer
    from stallscope.app import json_report, phrases, progress_bar, text_report

    try:
        with progress_bar.on_stderr() as on_progress:
            diagnosis = analyzer.diagnose(
                paths, store=store, on_progress=on_progress, on_kept=lambda run: _tell(f"kept the run in {run}")
            )
    except analyzer.InputError as error:
        _fail(str(error))
    as_json = report_format == Format.JSON or (
        report_format is None and output is not None and output.suffix == ".json"
    )
    if as_json or output:  # the text report on a terminal lists them itself
        for problem in phrases.problems(diagnosis):
            _tell(problem)
    report = json_report.render(diagnosis) if as_json else text_report.render(diagnosis, for_stdout=output is None)
    if output is None:
        _write(report)
        return
    try:
        output.write_text(report, encoding="utf-8")
    except OSError as error:
        _fail(f"{output}: cannot write the report: {error.strerror}")


@app.command()
def serve(
    paths: Annotated[list[str] | None, typer.Argument(metavar="[PATH]...", help="Logs to add as a run.")] = None,
    port: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=65535, help="Default: the first free one from 8050.")
    ] = None,
    host: Annotated[str, typer.Option(metavar="H", help="The address to listen on.")] = "127.0.0.1",
    store: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: in your data folder.")] = None,
    token: Annotated[
        str | None, typer.Option(metavar="T", envvar="STALLSCOPE_TOKEN", help="Default: a random one.")
    ] = None,
) -> None:
    """Start the dashboard, and print its URL."""
    from stallscope.analyzer import InputError
    from stallscope.app.dashboard import server

    def on_ready(url: str, runs: Path) -> None:
        _tell(f"runs are kept in {runs}; Ctrl-C stops the dashboard")
        print(url, flush=True)

    try:
        server.serve(paths or [], host, port, store, token, on_ready)
    except InputError as error:
        _fail(str(error))


@app.command()
def explain(
    cause: Annotated[str | None, typer.Argument(metavar="CAUSE", help="Leave out to list all causes.")] = None,
) -> None:
    """Say what a cause means, how it is recognised and how to fix it."""
    from stallscope.analyzer.causes import all_causes
    from stallscope.app import explanations

    causes = all_causes()
    if cause is not None and cause not in causes:
        _fail(explanations.unknown(cause, list(causes)))
    _write(explanations.overview(causes.values()) if cause is None else explanations.describe(causes[cause]))


def _write(report: str) -> None:
    try:
        sys.stdout.buffer.write(report.encode())
        sys.stdout.flush()
    except BrokenPipeError:  # `| head` has seen enough; keep the flush at exit quiet too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _tell(message: str) -> None:
    print(f"stallscope: {inert(message)}", file=sys.stderr)


def _fail(message: str) -> NoReturn:
    _tell(message)
    raise typer.Exit(USAGE_ERROR)


def main() -> None:
    try:
        app()
    except (SystemExit, KeyboardInterrupt):
        raise
    except BaseException:  # a panic in polars is not an Exception
        traceback.print_exc()
        _tell("this is a fault in stallscope, not in your input; please report it with the lines above")
        sys.exit(OWN_FAULT)
