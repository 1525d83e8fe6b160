"""Where a command's reports go, and in which formats."""

import errno
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import click

from stallscope.app.commands import console
from stallscope.parsers import own_reports
from stallscope.parsers.errors import InputError
from stallscope.parsers.formats.project_files import is_named_as_a_log
from stallscope.parsers.intake import permissions

_BY_EXTENSION = {
    ".txt": "text",
    ".json": "json",
    ".md": "markdown",
    ".markdown": "markdown",
    ".html": "html",
    ".htm": "html",
    ".xml": "junit",
}
_STREAMS = ("/dev/std", "/dev/fd/", "/proc/")
_NOT_OURS = "that file is not a stallscope report, and would be overwritten; remove it, or use another name"
_FORMATS = click.Choice(list(dict.fromkeys(_BY_EXTENSION.values())))


def options(command: Callable[..., None]) -> Callable[..., None]:
    files = click.option(
        "--output",
        "-o",
        "files",
        metavar="FILE",
        multiple=True,
        help="Write the report to FILE, or - for stdout. Can be repeated.",
    )
    asked = click.option(
        "--format",
        "report_format",
        type=_FORMATS,
        help="The report's format. Default: from FILE's extension, otherwise text.",
    )
    return asked(files(command))


def targets(outputs: tuple[str, ...], asked: str | None) -> dict[str, str]:
    """With several files, --format is for those whose extension says nothing."""
    formats = {}
    for output in outputs or ("-",):
        if not Path(output).parent.is_dir():  # before an analysis that may take minutes
            console.fail(f"{output}: cannot write the report: its folder does not exist")
        if output != "-" and _must_stay(Path(output)):
            console.fail(f"{output}: cannot write the report: {_NOT_OURS}")
        by_name = _BY_EXTENSION.get(Path(output).suffix.lower())
        formats[output] = (asked or by_name if len(outputs) <= 1 else by_name or asked) or "text"
    return formats


def write(targets: dict[str, str], render: Callable[[str, bool], str], inputs: Sequence[str | None]) -> None:
    """`render` takes the format, and whether it is for stdout. A file is no more readable than the `inputs`."""
    failures, files = [], {Path(target).resolve() for target in targets if target != "-"}
    sources = _files_behind(inputs, files) if files else []
    for target, chosen in targets.items():
        report = render(chosen, target == "-")
        try:
            console.write(report) if target == "-" else _save(report, Path(target), sources)
        except OSError as error:
            failures.append(f"{target}: cannot write the report: {error.strerror}")
    if failures:
        console.fail("; ".join(failures))


def _files_behind(paths: Sequence[str | None], reports: set[Path]) -> list[Path]:
    """The regular files that the reports are made from. A pipe has no readers to go by."""
    from stallscope.parsers.intake.locations import find_files

    files: list[Path] = []
    for path in filter(None, paths):
        with suppress(InputError):  # an empty folder among many
            files += (each.path for each in find_files([path], lambda _: False) if each.path and not each.error)
    names = {each.name for each in reports}  # to resolve 100,000 paths takes seconds
    return [each for each in files if each.is_file() and not (each.name in names and each.resolve() in reports)]


def _must_stay(path: Path) -> bool:
    """Whether it is another's file. An empty log is too, since a running job may have it open."""
    if str(path).startswith(_STREAMS):
        return False
    is_an_empty_log = os.path.isfile(path) and not path.stat().st_size and is_named_as_a_log(path.name)  # noqa: PTH113
    return is_an_empty_log or own_reports.is_foreign(path)


def _save(report: str, path: Path, sources: Sequence[Path]) -> None:
    """An earlier report stays until the new one is whole, wherever a file can be put in its place."""
    if _must_stay(path):  # it came during the analysis
        raise OSError(errno.EEXIST, _NOT_OURS)
    if str(path).startswith(_STREAMS) or (path.exists() and not (path.is_file() and os.access(path, os.W_OK))):
        with path.open("a", encoding="utf-8") as stream:  # /dev/stdout may be a log that the shell appends to
            stream.write(report)
        return
    target = path.resolve()
    unfinished = target.with_name(f".stallscope-{os.urandom(6).hex()}")
    try:
        unfinished.touch()
        if target.exists():
            unfinished.chmod(target.stat().st_mode)
        permissions.restrict(unfinished, sources)
        unfinished.write_text(report, encoding="utf-8")
        unfinished.replace(target)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY):  # another's folder, or a mount
            raise
        target.touch()
        permissions.restrict(target, sources)
        target.write_text(report, encoding="utf-8")
    finally:
        with suppress(OSError):
            unfinished.unlink()
