import sys
from collections.abc import Callable
from pathlib import Path

import click

from stallscope.app.commands import console, model_options

_Pauses = tuple[tuple[str, float], ...]


def _options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option(
            "--notify",
            metavar="COMMAND",
            help="Run COMMAND in a shell when a hang starts or ends, the job fails, or the loss becomes NaN.",
        ),
        click.option(
            "--pause",
            "pauses",
            metavar="TEXT SECONDS",
            type=(str, click.FloatRange(min=1)),
            multiple=True,
            help="Do not report a hang for SECONDS after the job prints TEXT. Can be repeated.",
        ),
        click.option(
            "--silence",
            metavar="SECONDS",
            type=click.FloatRange(min=1),
            help="Suspect a hang after this long without progress. Default: based on the job's step time.",
        ),
        click.option(
            "--output",
            "-o",
            metavar="DIR",
            type=Path,
            help="Write reports to DIR. Default: a new folder in stallscope-runs.",
        ),
    ):
        command = option(command)
    return command


@click.command(context_settings={"allow_interspersed_args": False})
@_options
@click.option(
    "--kill-after",
    metavar="SECONDS",
    type=click.FloatRange(min=0),
    help="Stop the job this long after a hang is reported, and exit 124. Default: never.",
)
@click.option("--gloo-dumps", is_flag=True, help="Add a thread to each rank that saves its Gloo collectives on a hang.")
@model_options.options
@click.argument("command", metavar="-- COMMAND...", nargs=-1, required=True)
def run(
    command: tuple[str, ...],
    output: Path | None,
    silence: float | None,
    pauses: _Pauses,
    kill_after: float | None,
    notify: str | None,
    gloo_dumps: bool,
    model_url: str | None,
    model: str | None,
    model_timeout: float,
) -> None:
    """Run a job, and diagnose it while it hangs.

    The job's input, output, signals and exit status are passed through unchanged.
    """
    _require_linux()
    from stallscope.app.live import running

    named = [f"--model-url={model_url}", f"--model={model}", f"--model-timeout={model_timeout}"]
    asks, folder = model_options.are_given(model_url, model), output or running.default_folder(command)
    running.run(command, folder, silence, pauses, kill_after, notify, gloo_dumps, named if asks else ())


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@_options
def watch(
    paths: tuple[str, ...], output: Path | None, silence: float | None, pauses: _Pauses, notify: str | None
) -> None:
    """Follow the logs of a running job, and report a hang or a failure.

    PATH is a file or a folder. The command runs until you stop it.
    """
    _require_linux()
    from stallscope.app.live import following, running

    for path in paths:
        if path == "-" or (Path(path).exists() and not (Path(path).is_file() or Path(path).is_dir())):
            console.fail(f"{path}: only files and folders can be followed; send the stream to a file")
    folder = output or running.default_folder(paths)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        console.fail(f"cannot write to {folder}: {error.strerror}")
    following.watch(paths, folder, silence, pauses, notify)


def _require_linux() -> None:
    if not sys.platform.startswith("linux"):
        console.fail("this command needs Linux")
