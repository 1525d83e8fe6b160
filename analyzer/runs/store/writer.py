"""Collect a run's rows, and store them whole or not at all."""

import os
import secrets
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

import orjson
import polars as pl
from msgspec import to_builtins
from msgspec.structs import asdict

from stallscope.analyzer.catalogue.site import SiteRules
from stallscope.analyzer.runs.scratch import scratch_in
from stallscope.analyzer.runs.store.folder import FORMAT_VERSION, MANIFEST, part_path, read_manifest
from stallscope.analyzer.runs.store.run import Origin, Run, this_reader
from stallscope.parsers.errors import InputError, describe_error
from stallscope.parsers.intake import permissions
from stallscope.parsers.lines.style import Style
from stallscope.parsers.reading.parts import Part, of_no_rows, write
from stallscope.parsers.schema import SCHEMAS, Tables

_SPILL_BYTES = 24 << 20
# A diagnosis loads these whole, and in memory they share their text.
_READ_WHOLE = ("activity", "events", "stacks", "communicators", "interfaces")
_READ_OFTEN = ("spans", "ticks")  # and small even when not compressed


class RunWriter:
    """Collects rows. Without a store, a scratch folder is made only if a table outgrows memory."""

    def __init__(self, store: Path | None, *, scratch: Path | None = None, extending: Path | None = None) -> None:
        """`scratch` is where to work, on the store's file system. `extending` is a stored run to add the rows to."""
        self._store, self._scratch, self._extending = store, scratch or store, extending
        self._is_rewritten = False  # then no part of the run that it extends is used any more
        self._folder: Path | None = None
        self._cleanup = ExitStack()
        self._frames: dict[str, list[pl.DataFrame]] = defaultdict(list)
        self._parts: dict[str, list[Path]] = defaultdict(list)
        self._buffered: dict[str, float] = defaultdict(float)
        self._rows: dict[str, int] = dict.fromkeys(SCHEMAS, 0)
        self._unparsed: dict[int, Style] = {}
        self._created = datetime.now(UTC)
        self.sources: list[Path | None] = [extending / MANIFEST] if extending else []  # nobody else may read the run
        self.exit_code: int | None = None
        self.rules, self.origin = SiteRules(), Origin()
        self._read_with: str | None = this_reader()
        if extending:
            earlier = read_manifest(extending)
            self._created, self._rows, self.exit_code = earlier.created, earlier.rows, earlier.exit_code
            self._parts.update(earlier.parts)
            self.rules, self.origin = earlier.rules, earlier.origin
            self._read_with, self._unparsed = earlier.read_with, earlier.unparsed
        if store:
            self._working_folder()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def add(self, rows: Tables | Part) -> None:
        if isinstance(rows, Part):
            self._adopt(rows)
            return
        for name, frame in rows.items():
            if frame.is_empty():
                continue
            self._frames[name].append(frame)
            self._rows[name] += frame.height
            # A string takes a 16-byte view besides its text.
            self._buffered[name] += frame.estimated_size() + 16 * frame.height * frame.dtypes.count(pl.String())
            if self._buffered[name] > _SPILL_BYTES and name not in _READ_WHOLE:
                self._spill(name)

    def keep_only(self, names: Mapping[int, str]) -> None:
        """Leave out all other files, and give these their names. Files are numbered again, so every table is copied."""
        before, own = self.run, self._working_folder()
        numbers = {file: number for number, file in enumerate(sorted(names))}
        self._folder, self._is_rewritten = own.with_name(f"{own.name}-again"), True
        self._frames, self._parts, self._rows = defaultdict(list), defaultdict(list), dict.fromkeys(SCHEMAS, 0)
        self._unparsed = {numbers[file]: style for file, style in self._unparsed.items() if file in numbers}
        self._buffered.clear()
        with self._writing():
            self._folder.mkdir()
        for table in SCHEMAS:
            for piece in before.pieces(table):
                rows = piece.filter(pl.col("file").is_in(list(names)).fill_null(True))  # --source has no `file`
                if table == "files":
                    rows = rows.with_columns(name=pl.col("file").replace_strict(names, return_dtype=pl.String))
                self.add({table: rows.with_columns(pl.col("file").replace(numbers)).collect()})

    @contextmanager
    def inbox(self) -> Iterator[Path]:
        """A folder for the parts that others write."""
        folder = self._working_folder().absolute() / "inbox"
        with self._writing():
            folder.mkdir()
        yield folder
        shutil.rmtree(folder, ignore_errors=True)

    @property
    def run(self) -> Run:
        return Run(
            self._frames,
            {name: parts for name, parts in self._parts.items() if self._rows[name]},
            self.exit_code,
            self.rules,
            self._read_with,
            self.origin,
            self._unparsed,
        )

    def keep(self) -> Path:
        """One rename makes the new rows count, so that they are there whole or not at all."""
        from importlib.metadata import version  # slow to import

        assert self._store is not None
        for name in SCHEMAS:
            if self._frames[name] or not self._parts[name]:
                self._spill(name)
        manifest = {
            "format_version": FORMAT_VERSION,
            "written_by": f"stallscope {version('stallscope')}",
            "created": self._created.isoformat(timespec="seconds"),
            "exit_code": self.exit_code,
            "rules": self.rules.text,
            "read_with": self._read_with,
            "origin": asdict(self.origin),
            "unparsed": to_builtins(self._unparsed, str_keys=True),
            "tables": {name: {"rows": self._rows[name], "parts": len(self._parts[name])} for name in SCHEMAS},
        }
        folder = self._working_folder()
        kept = self._extending or self._store / f"run-{self._created:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
        with self._writing():
            (folder / MANIFEST).write_bytes(orjson.dumps(manifest, option=orjson.OPT_INDENT_2))
            permissions.restrict(folder, self.sources, kept)
            for file in (f"{parent}/{name}" for parent, _, names in os.walk(folder) for name in names):
                with open(file, "rb+", 0) as written:  # noqa: PTH123  (a Path would double the time)
                    os.fsync(written.fileno())
            if self._extending and self._is_rewritten:
                _exchange(kept, folder)
            elif self._extending:  # a part that the manifest does not list yet is never read
                permissions.restrict(kept, self.sources)
                for path in [*folder.glob("*/*.parquet"), folder / MANIFEST]:
                    (kept / path.parent.relative_to(folder)).mkdir(exist_ok=True)
                    path.replace(kept / path.relative_to(folder))
            else:
                folder.rename(kept)
        return kept

    def _working_folder(self) -> Path:
        if self._folder is None:
            with self._writing():
                parent = self._scratch or Path(tempfile.gettempdir())
                self._folder = self._cleanup.enter_context(scratch_in(parent)) / "run"
                self._folder.mkdir()
        return self._folder

    def _spill(self, name: str) -> None:
        with self._writing():
            if frames := self._frames.pop(name, []):
                write(pl.concat(frames), self._new_part(name), bool(self._store) or name not in _READ_OFTEN)
            else:
                self._new_part(name).write_bytes(of_no_rows(name))
        self._buffered[name] = 0

    def _adopt(self, part: Part) -> None:
        if self._frames.get(part.table):
            self._spill(part.table)
        with self._writing():
            part.move_to(path := self._new_part(part.table))
            if self._store:
                _begin_to_flush(path)
        self._unparsed |= part.unparsed
        self._rows[part.table] += part.rows

    def _new_part(self, name: str) -> Path:
        path = part_path(self._working_folder(), name, len(self._parts[name]))
        path.parent.mkdir(exist_ok=True)
        self._parts[name].append(path)
        return path

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pl.exceptions.ComputeError) as error:
            location = self._store or tempfile.gettempdir()
            raise InputError(f"{location}: cannot write there: {describe_error(error)}") from error


def _begin_to_flush(path: Path) -> None:
    """Linux then writes it to the disk while the rest is read, which leaves little for `fsync` to wait for."""
    if hasattr(os, "posix_fadvise"):
        with path.open("rb", 0) as file, suppress(OSError):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _exchange(kept: Path, rewritten: Path) -> None:
    """If the process dies halfway, the earlier run is still in the store, under another name."""
    for path in kept.iterdir():
        if path.is_file() and path.name != MANIFEST:
            shutil.copy(path, rewritten)
    earlier = kept.rename(kept.with_name(f"{kept.name}-{secrets.token_hex(3)}"))
    rewritten.rename(kept)
    shutil.rmtree(earlier.rename(rewritten), ignore_errors=True)
