"""A run's tables: in memory while they are small, on Parquet when they are large or the run is kept."""

import os
import secrets
import shutil
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Self

import orjson
import polars as pl

from stallscope.analyzer import catalogue
from stallscope.analyzer.catalogue.site import SiteRules
from stallscope.analyzer.runs.scratch import PREFIX, scratch_in
from stallscope.parsers import schema
from stallscope.parsers.errors import InputError, describe_error
from stallscope.parsers.reading.parts import Part, write
from stallscope.parsers.schema import SCHEMAS, Tables

FORMAT_VERSION = 5
_READER_VERSION = 3  # raise it when the parsers make other rows of the same lines
_ADDED_IN_FORMAT_2 = ("calls", "dumps", "groups", "stacks")
MANIFEST = "stallscope-run.json"
_SPILL_BYTES = 24 << 20
_READ_OFTEN = ("spans", "ticks")  # and small even when not compressed


class Run:
    def __init__(
        self,
        frames: Mapping[str, Sequence[pl.DataFrame]],
        parts: Mapping[str, Sequence[Path]],
        exit_code: int | None,
        rules: SiteRules,
        read_with: str | None,
    ) -> None:
        self._frames, self._parts, self.rules, self._read_with = frames, parts, rules, read_with
        self.exit_code = exit_code  # the job's, if the user gave it
        # The `collectives` of a large log are only those that the sieve let through, unless its lines were kept.
        self.every_call: Callable[[], pl.LazyFrame] = lambda: self.scan("collectives")

    @property
    def is_current(self) -> bool:
        """Whether its tables are what this release would make of its lines."""
        return self._read_with == _this_reader()

    def with_tables(self, other: "Run", names: Collection[str]) -> "Run":
        """With those tables taken from the other."""
        frames = {name: (other if name in names else self)._frames.get(name, ()) for name in SCHEMAS}
        parts = {name: (other if name in names else self)._parts.get(name, ()) for name in SCHEMAS}
        return Run(frames, parts, self.exit_code, self.rules, other._read_with)

    def pieces(self, table: str) -> list[pl.LazyFrame]:
        """The table's rows in order, in pieces that each fit into memory."""
        on_disk = [_scan(table, [part]) for part in self._parts.get(table, ())]
        return on_disk + ([pl.concat(self._frames[table]).lazy()] if self._frames.get(table) else [])

    def scan(self, table: str) -> pl.LazyFrame:
        """For tables that can be larger than memory."""
        parts = self._parts.get(table)
        on_disk = _scan(table, parts) if parts else schema.empty(table).lazy()
        return pl.concat([on_disk, *(frame.lazy() for frame in self._frames.get(table, ()))])

    def table(self, table: str) -> pl.DataFrame:
        if self._parts.get(table):
            return self.scan(table).collect()
        return pl.concat(self._frames.get(table) or [schema.empty(table)])

    def has(self, table: str) -> bool:
        return bool(self._parts.get(table) or self._frames.get(table))


@cache
def _this_reader() -> str:
    known = repr(catalogue.patterns(catalogue.messages()))
    return f"{_READER_VERSION}-{zlib.crc32(known.encode()):08x}"


def _scan(table: str, parts: Sequence[Path]) -> pl.LazyFrame:
    """A column that a later format added is null."""
    return pl.scan_parquet(list(parts), glob=False, schema=SCHEMAS[table], missing_columns="insert")


class RunWriter:
    """Collects rows. Without a store, a scratch folder is made only if a table outgrows memory."""

    def __init__(self, store: Path | None, *, scratch: Path | None = None, extending: Path | None = None) -> None:
        """`scratch` is where to work, on the store's file system. `extending` is a kept run to add the rows to."""
        self._store, self._scratch, self._extending = store, scratch or store, extending
        self._is_rewritten = False  # then no part of the run that it extends is used any more
        self._folder: Path | None = None
        self._cleanup = ExitStack()
        self._frames: dict[str, list[pl.DataFrame]] = defaultdict(list)
        self._parts: dict[str, list[Path]] = defaultdict(list)
        self._buffered: dict[str, float] = defaultdict(float)
        self._rows: dict[str, int] = dict.fromkeys(SCHEMAS, 0)
        self._created = datetime.now(UTC)
        self.exit_code: int | None = None
        self.rules = SiteRules()
        self._read_with: str | None = _this_reader()
        if extending:
            earlier = _read_manifest(extending)
            self._created, self._rows, self.exit_code = earlier.created, earlier.rows, earlier.exit_code
            self._parts.update(earlier.parts)
            self.rules = earlier.rules
            self._read_with = self._read_with if earlier.read_with == self._read_with else None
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
            if self._buffered[name] > _SPILL_BYTES:
                self._spill(name)

    def keep_only(self, names: Mapping[int, str]) -> None:
        """Leave out all other files, and give these their names. Files are numbered again, so every table is copied."""
        before, own = self.run, self._working_folder()
        numbers = {file: number for number, file in enumerate(sorted(names))}
        self._folder, self._is_rewritten = own.with_name(f"{own.name}-again"), True
        self._frames, self._parts, self._rows = defaultdict(list), defaultdict(list), dict.fromkeys(SCHEMAS, 0)
        self._buffered.clear()
        with self._writing():
            self._folder.mkdir()
        for table in SCHEMAS:
            for piece in before.pieces(table):
                rows = piece.filter(pl.col("file").is_in(list(names)))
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
            "tables": {name: {"rows": self._rows[name], "parts": len(self._parts[name])} for name in SCHEMAS},
        }
        folder = self._working_folder()
        kept = self._extending or self._store / f"run-{self._created:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
        with self._writing():
            (folder / MANIFEST).write_bytes(orjson.dumps(manifest, option=orjson.OPT_INDENT_2))
            for path in (path for path in folder.rglob("*") if path.is_file()):
                with path.open("rb+") as written:
                    os.fsync(written.fileno())
            if self._extending and self._is_rewritten:
                _exchange(kept, folder)
            elif self._extending:  # a part that the manifest does not list yet is never read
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
        rows = pl.concat(self._frames.pop(name, []) or [schema.empty(name)])
        with self._writing():
            write(rows, self._new_part(name), is_compressed=bool(self._store) or name not in _READ_OFTEN)
        self._buffered[name] = 0

    def _adopt(self, part: Part) -> None:
        if self._frames.get(part.table):
            self._spill(part.table)
        with self._writing():
            part.path.rename(self._new_part(part.table))
        self._rows[part.table] += part.rows

    def _new_part(self, name: str) -> Path:
        path = _part_path(self._working_folder(), name, len(self._parts[name]))
        path.parent.mkdir(exist_ok=True)
        self._parts[name].append(path)
        return path

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pl.exceptions.ComputeError) as error:
            place = self._store or tempfile.gettempdir()
            raise InputError(f"{place}: cannot write there: {describe_error(error)}") from error


def _exchange(kept: Path, rewritten: Path) -> None:
    """If the process dies halfway, the earlier run is still in the store, under another name."""
    for path in kept.iterdir():
        if path.is_file() and path.name != MANIFEST:
            shutil.copy(path, rewritten)
    earlier = kept.rename(kept.with_name(f"{kept.name}-{secrets.token_hex(3)}"))
    rewritten.rename(kept)
    shutil.rmtree(earlier.rename(rewritten), ignore_errors=True)


def _part_path(folder: Path, table: str, number: int) -> Path:
    return folder / table / f"part-{number:05}.parquet"


def is_run_folder(folder: Path) -> bool:
    return folder.name.startswith(PREFIX) or os.path.isfile(folder / MANIFEST)  # noqa: PTH113  (never raises)


def find_kept_run(folder: Path) -> Path | None:
    """The folder itself if it is a kept run, or the run in a store that holds nothing else."""
    try:
        if (folder / MANIFEST).is_file():
            return folder
        entries = [entry for entry in folder.iterdir() if not entry.name.startswith(".")]
    except OSError:
        return None
    if not entries or not all(map(is_run_folder, entries)):
        return None
    if len(entries) > 1:
        raise InputError(f"{folder}: this store holds {len(entries)} runs; give one of them, such as {max(entries)}")
    return entries[0]


def open_run(folder: Path) -> Run:
    manifest = _read_manifest(folder)
    rows, parts = manifest.rows, manifest.parts
    with _reading(folder):
        for name in (name for name in SCHEMAS if parts[name] or rows[name]):
            if _scan(name, parts[name]).select(pl.len()).collect().item() != rows[name]:
                raise ValueError(f"table {name} does not have the rows that the manifest lists")
    return Run(
        {},
        {name: paths for name, paths in parts.items() if rows[name]},
        manifest.exit_code,
        manifest.rules,
        manifest.read_with,
    )


def time_kept(folder: Path) -> datetime:
    return _read_manifest(folder).created


@dataclass(frozen=True)
class _Manifest:
    created: datetime
    exit_code: int | None
    rules: SiteRules
    read_with: str | None
    rows: dict[str, int]
    parts: dict[str, list[Path]]


def _read_manifest(folder: Path) -> _Manifest:
    with _reading(folder):
        manifest = orjson.loads((folder / MANIFEST).read_bytes())
        if manifest["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{folder}: kept in format {manifest['format_version']}, and this release reads up to "
                f"{FORMAT_VERSION}; upgrade stallscope"
            )
        lacking: tuple[str, ...] = _ADDED_IN_FORMAT_2 if manifest["format_version"] < 2 else ()
        lacking += tuple(name for name in schema.OF_PROFILES if name not in manifest["tables"])
        listed = {name: {"rows": 0, "parts": 0} if name in lacking else manifest["tables"][name] for name in SCHEMAS}
        return _Manifest(
            datetime.fromisoformat(manifest["created"]).astimezone(UTC),
            manifest.get("exit_code"),
            SiteRules(manifest.get("rules", "")),
            manifest.get("read_with"),
            {name: entry["rows"] for name, entry in listed.items()},
            {name: [_part_path(folder, name, n) for n in range(entry["parts"])] for name, entry in listed.items()},
        )


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, pl.exceptions.PolarsError) as error:
        raise InputError(f"{folder}: the kept run is damaged ({str(error).splitlines()[0]})") from error
