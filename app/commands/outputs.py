"""Where a command's reports go, and in which formats."""

from collections.abc import Callable
from pathlib import Path

import click

from stallscope.app.commands import console

_BY_EXTENSION = {
    ".txt": "text",
    ".json": "json",
    ".md": "markdown",
    ".markdown": "markdown",
    ".html": "html",
    ".htm": "html",
    ".xml": "junit",
}
_FORMATS = click.Choice(list(dict.fromkeys(_BY_EXTENSION.values())))


def options(command: Callable[..., None]) -> Callable[..., None]:
    files = click.option(
        "--output", "-o", "files", metavar="FILE", multiple=True, help="Write here; - is stdout. Repeatable."
    )
    asked = click.option("--format", "report_format", type=_FORMATS, help="Default: by FILE's extension, or text.")
    return asked(files(command))


def targets(outputs: tuple[str, ...], asked: str | None) -> dict[str, str]:
    """With several files, --format is for those whose extension says nothing."""
    formats = {}
    for output in outputs or ("-",):
        if not Path(output).parent.is_dir():  # before an analysis that may take minutes
            console.fail(f"{output}: cannot write the report: its folder does not exist")
        by_name = _BY_EXTENSION.get(Path(output).suffix.lower())
        formats[output] = (asked or by_name if len(outputs) <= 1 else by_name or asked) or "text"
    return formats


def write(targets: dict[str, str], render: Callable[[str, bool], str]) -> None:
    """`render` takes the format, and whether it is for stdout."""
    failures = []
    for target, chosen in targets.items():
        report = render(chosen, target == "-")
        try:
            console.write(report) if target == "-" else console.save(report, Path(target))
        except OSError as error:
            failures.append(f"{target}: cannot write the report: {error.strerror}")
    if failures:
        console.fail("; ".join(failures))
