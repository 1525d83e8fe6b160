"""A run's tables: in memory while they are small, on Parquet when they are large or the run is kept."""

import os
import secrets
import shutil
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import orjson
import polars as pl
from msgspec import Struct, convert, to_builtins
from msgspec.structs import asdict

from stallscope.analyzer import catalogue
from stallscope.analyzer.catalogue.site import SiteRules
from stallscope.analyzer.runs.scratch import PREFIX, scratch_in
from stallscope.parsers import schema, vocabulary
from stallscope.parsers.errors import InputError, describe_error
from stallscope.parsers.intake import permissions
from stallscope.parsers.lines.style import Style
from stallscope.parsers.reading.parts import Part, of_no_rows, write
from stallscope.parsers.schema import SCHEMAS, Tables

if TYPE_CHECKING:
    from stallscope.analyzer.runs.unparsed import Saved, Unparsed

FORMAT_VERSION = 7
_READER_VERSION = 11  # raise it when the parsers make other rows of the same lines
_ADDED_IN_FORMAT_2 = ("calls", "dumps", "groups", "stacks")
MANIFEST = "stallscope-run.json"
_SPILL_BYTES = 24 << 20
# A diagnosis loads these whole, and in memory they share their text.
_READ_WHOLE = ("activity", "events", "stacks", "communicators", "interfaces")
_READ_OFTEN = ("spans", "ticks")  # and small even when not compressed


class Origin(Struct, frozen=True):
    """The logs that a run was read from."""

    path: str = ""
    # By these `--each` knows a job again: digests of its files' sizes and times, and of its accounting.
    files: str = ""
    rows: str = ""
    read_at: float = 0

    @property
    def name(self) -> str:
        return Path(self.path).name


class Run:
    def __init__(
        self,
        frames: Mapping[str, Sequence[pl.DataFrame]],
        parts: Mapping[str, Sequence[Path]],
        exit_code: int | None,
        rules: SiteRules,
        read_with: str | None,
        origin: Origin,
        unparsed: Mapping[int, Style],
    ) -> None:
        self._frames, self._parts, self.rules, self._read_with = frames, parts, rules, read_with
        self.origin = origin
        self.unparsed = unparsed  # the large logs, whose stored lines have no ranks
        self.exit_code = exit_code  # the job's, if the user gave it
        self.other_jobs = 0  # in the input, which were left out
        self.may_be_several_jobs = False
        # The stored `collectives` of a large log are only those that the prefilter let through.
        self.every_call: Callable[[], pl.LazyFrame] = self._calls_in_lines
        self.saved: Saved = lambda name, make: make()  # may keep what is read from those lines for the next process

    @property
    def is_current(self) -> bool:
        """Whether its tables are what this release would make of its lines."""
        return self._read_with == _this_reader()

    @property
    def has_only_logs(self) -> bool:
        """Whether its reader skipped scripts, settings and notes, so that every file with lines was meant as a log."""
        return self._read_with is not None  # from format 5 on

    def with_tables(self, other: "Run", names: Collection[str]) -> "Run":
        """With those tables taken from the other."""
        frames = {name: (other if name in names else self)._frames.get(name, ()) for name in SCHEMAS}
        parts = {name: (other if name in names else self)._parts.get(name, ()) for name in SCHEMAS}
        return Run(frames, parts, self.exit_code, self.rules, other._read_with, self.origin, self.unparsed)

    def pieces(self, table: str) -> list[pl.LazyFrame]:
        """The stored rows in order, in pieces that each fit into memory."""
        on_disk = [_scan(table, [part]) for part in self._parts.get(table, ())]
        return on_disk + ([pl.concat(self._frames[table]).lazy()] if self._frames.get(table) else [])

    def scan(self, table: str) -> pl.LazyFrame:
        """The stored rows, of a table that can be larger than memory."""
        parts = self._parts.get(table)
        on_disk = _scan(table, parts) if parts else schema.empty(table).lazy()
        return pl.concat([on_disk, *(frame.lazy() for frame in self._frames.get(table, ()))])

    def scan_in_full(self, table: str) -> pl.LazyFrame:
        """With the ranks and the calls that are still to be read from the lines of large logs."""
        if table == "collectives":
            return self.every_call()
        return self._on_demand.lines() if table == "lines" and self.unparsed else self.scan(table)

    def table(self, table: str) -> pl.DataFrame:
        """In full."""
        if self._parts.get(table) or (self.unparsed and table in ("lines", "collectives")):
            return self.scan_in_full(table).collect()
        frames = self._frames.get(table) or [schema.empty(table)]
        return frames[0] if len(frames) == 1 else pl.concat(frames)

    def has(self, table: str) -> bool:
        return bool(self._parts.get(table) or self._frames.get(table))

    def _calls_in_lines(self) -> pl.LazyFrame:
        stored = self.scan("collectives")
        if not self.unparsed:
            return stored
        return pl.concat([stored.filter(~pl.col("file").is_in(list(self.unparsed))), self._on_demand.collectives()])

    @cached_property
    def _on_demand(self) -> "Unparsed":
        from stallscope.analyzer.runs.unparsed import Unparsed  # a plain report is spared its start-up

        return Unparsed(self.pieces("lines"), self.unparsed, self.saved)


@cache
def _this_reader() -> str:
    known = repr((catalogue.patterns(catalogue.messages()), vocabulary.PATTERNS))
    return f"{_READER_VERSION}-{zlib.crc32(known.encode()):08x}"


def _scan(table: str, parts: Sequence[Path]) -> pl.LazyFrame:
    """A column that a later format added is null."""
    return pl.scan_parquet(list(parts), glob=False, schema=SCHEMAS[table], missing_columns="insert")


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
        self._read_with: str | None = _this_reader()
        if extending:
            earlier = _read_manifest(extending)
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
        path = _part_path(self._working_folder(), name, len(self._parts[name]))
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


def _part_path(folder: Path, table: str, number: int) -> Path:
    return folder / table / f"part-{number:05}.parquet"


def is_run_folder(folder: Path) -> bool:
    return folder.name.startswith(PREFIX) or os.path.isfile(folder / MANIFEST)  # noqa: PTH113  (never raises)


def runs_in(store: Path) -> list[Path]:
    try:
        with os.scandir(store) as entries:
            names = [each.name for each in entries if os.path.isfile(f"{each.path}/{MANIFEST}")]  # noqa: PTH113
    except OSError:
        return []
    return [store / name for name in sorted(names) if not name.startswith(".")]


def is_store(folder: Path) -> bool:
    """It holds runs, and nothing else but reports on them."""
    try:
        entries = (entry for entry in folder.iterdir() if not entry.name.startswith("."))
        return all(e.suffix in (".html", ".md") or is_run_folder(e) for e in entries) and bool(runs_in(folder))
    except OSError:
        return False


def find_kept_run(folder: Path) -> Path | None:
    """The folder itself if it is a stored run, or the one run of a store."""
    if os.path.isfile(folder / MANIFEST):  # noqa: PTH113
        return folder
    if len(runs := runs_in(folder) if is_store(folder) else []) > 1:
        raise InputError(f"{folder}: this store holds {len(runs)} runs; use --each, or give one, such as {runs[-1]}")
    return runs[0] if runs else None


def open_run(folder: Path, is_checked: bool = True) -> Run:
    manifest = _read_manifest(folder)
    rows, parts = manifest.rows, manifest.parts
    with _reading(folder):
        for name in (name for name in SCHEMAS if is_checked and (parts[name] or rows[name])):
            if _scan(name, parts[name]).select(pl.len()).collect().item() != rows[name]:
                raise ValueError(f"table {name} does not have the rows that the manifest lists")
    return Run(
        {},
        {name: paths for name, paths in parts.items() if rows[name]},
        manifest.exit_code,
        manifest.rules,
        manifest.read_with,
        manifest.origin,
        manifest.unparsed,
    )


def heading_of(folder: Path, text: bytes) -> tuple[datetime, Origin]:
    """When it was kept, and from where, by the text of its manifest."""
    with _reading(folder):
        manifest = orjson.loads(text)
        if manifest["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{folder}: kept in format {manifest['format_version']}, and this release reads up to "
                f"{FORMAT_VERSION}; upgrade stallscope"
            )
        return datetime.fromisoformat(manifest["created"]).astimezone(UTC), Origin(**manifest.get("origin", {}))


class _Manifest(Struct, frozen=True):
    created: datetime
    exit_code: int | None
    rules: SiteRules
    read_with: str | None
    origin: Origin
    unparsed: dict[int, Style]
    rows: dict[str, int]
    parts: dict[str, list[Path]]


def _read_manifest(folder: Path) -> _Manifest:
    with _reading(folder):
        text = (folder / MANIFEST).read_bytes()
        (created, origin), manifest = heading_of(folder, text), orjson.loads(text)
        lacking: tuple[str, ...] = _ADDED_IN_FORMAT_2 if manifest["format_version"] < 2 else ()
        lacking += tuple(name for name in (*schema.OF_PROFILES, "sources") if name not in manifest["tables"])
        listed = {name: {"rows": 0, "parts": 0} if name in lacking else manifest["tables"][name] for name in SCHEMAS}
        return _Manifest(
            created,
            manifest.get("exit_code"),
            SiteRules(manifest.get("rules", "")),
            manifest.get("read_with"),
            origin,
            convert(manifest.get("unparsed", {}), dict[int, Style], str_keys=True),
            {name: entry["rows"] for name, entry in listed.items()},
            {name: [_part_path(folder, name, n) for n in range(entry["parts"])] for name, entry in listed.items()},
        )


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, pl.exceptions.PolarsError) as error:
        raise InputError(f"{folder}: the stored run is damaged ({str(error).splitlines()[0]})") from error
