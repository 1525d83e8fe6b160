"""Find the files behind paths and folders."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from stat import S_ISREG

from stallscope.parsers.errors import InputError, describe_error

_DEEPEST_FOLDER = 100
_OF_WANDB = re.compile(
    r"wandb/(?:latest-run|(?:.*/)?debug[\w.-]*\.log)$|logs/debug-core\.log$"
)  # links to its own logs
_CLUTTER = re.compile(
    r"(?:^|[/\\])(?:\.git|\.stallscope[^/\\]*|__MACOSX|\.DS_Store|\._[^/\\]*|\.ipynb_checkpoints|Thumbs\.db|desktop\.ini)(?:$|[/\\])|:Zone\.Identifier$"
)


@dataclass(frozen=True)
class Location:
    """A file on disk (or with no path its `data`, or else standard input) and the name that reports give it."""

    name: str
    path: Path | None
    error: str | None = None
    data: bytes | None = None
    taken_from: Path | None = None  # the file that it is a part or a member of
    damage: str | None = None  # that was met when it was taken from there
    is_lost: bool = True  # with an error: whether it may have been a log of the job

    @property
    def source(self) -> Path | None:
        """The user's file that holds it."""
        return self.taken_from or self.path

    @cached_property
    def size(self) -> int:
        """When it was first asked for, since a job can leave thousands of files. 0 unless it is a regular file."""
        with suppress(OSError):
            if self.path and S_ISREG((status := self.path.stat()).st_mode):
                return status.st_size
        return 0


def find_files(paths: Sequence[str], skip_folder: Callable[[Path], bool]) -> list[Location]:
    """Every file once, in a stable order."""
    found: dict[tuple[str, str] | str, Location] = {}
    real_folder = cache(os.path.realpath)

    def real(path: str) -> tuple[str, str]:
        folder, name = os.path.split(os.path.realpath(path) if os.path.islink(path) else path)  # noqa: PTH114
        return real_folder(folder), name

    for typed in paths:
        path = Path(typed)
        if typed == "-":
            locations = [Location("-", None)]
        elif not os.path.exists(typed):  # noqa: PTH110  (Path.exists raises where this says no)
            raise InputError(f"{typed}: no such file or folder")
        elif path.is_dir():
            locations = list(_walk(path, Path() if len(paths) == 1 else path, path.resolve(), skip_folder))
        else:
            is_device = path.is_char_device() or path.is_block_device()
            locations = [Location(printable(typed), path, "a device, not a file" if is_device else None)]
        for location in locations:
            key = real(str(location.path)) if location.path and not location.error else location.name
            found.setdefault(key, location)
    if not found:
        raise InputError(f"{', '.join(paths)}: the folder holds no files")
    return [
        replace(each, is_lost=False) if each.error and _loses_nothing(each, paths) else each for each in found.values()
    ]


def _loses_nothing(location: Location, paths: Sequence[str]) -> bool:
    """Whether it is a link to what is read anyway."""
    if not (location.path and os.path.islink(location.path)):  # noqa: PTH114  (never raises)
        return False
    target = Path(os.path.realpath(location.path))
    is_given = os.path.exists(target) and any(target.is_relative_to(os.path.realpath(each)) for each in paths)  # noqa: PTH110
    return is_given or bool(_OF_WANDB.search(location.path.absolute().as_posix()))


def is_clutter(path: str) -> bool:
    """What git, stallscope, Jupyter, macOS and Windows put among other people's files."""
    return bool(_CLUTTER.search(path))


def printable(name: str) -> str:
    return os.fsencode(name).decode("utf-8", "replace")


def _walk(folder: Path, shown_as: Path, root: Path, skip_folder: Callable[[Path], bool]) -> Iterator[Location]:
    try:
        with os.scandir(folder) as listing:
            entries = sorted((each.name, _is_regular(each)) for each in listing if not is_clutter(each.name))
    except OSError as error:
        yield Location(printable(shown_as.as_posix()), folder, describe_error(error))
        return
    above = (shown_as / "_").as_posix().removesuffix("_")
    for name, is_regular in entries:
        entry, shown = folder / name, printable(above + name)
        if is_regular:
            yield Location(shown, entry)
        elif reason := _why_not_followed(entry, root):
            yield Location(shown, entry, reason)
        elif entry.is_file():
            yield Location(shown, entry)
        elif len(shown_as.parts) >= _DEEPEST_FOLDER:
            yield Location(shown, entry, f"folders are nested more than {_DEEPEST_FOLDER} deep")
        elif not skip_folder(entry):
            yield from _walk(entry, shown_as / name, root, skip_folder)


def _is_regular(entry: os.DirEntry[str]) -> bool:
    """Most file systems tell it in the listing."""
    try:
        return entry.is_file(follow_symlinks=False)
    except OSError:
        return False


def _why_not_followed(entry: Path, root: Path) -> str | None:
    """With `os.path`, which says no where `Path` raises."""
    is_folder = os.path.isdir(entry)  # noqa: PTH112
    if not is_folder and not os.path.isfile(entry):  # noqa: PTH113
        return "not a regular file"
    if entry.is_symlink() and (is_folder or not entry.resolve().is_relative_to(root)):
        return f"a link {'to a folder' if is_folder else 'that leads out of the folder'}; give it as a PATH to read it"
    return None
