"""The folder of a stored run: how to find it, what its manifest says, and how to open it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import orjson
import polars as pl
from msgspec import Struct, convert

from stallscope.analyzer.catalogue.site import SiteRules
from stallscope.analyzer.runs.scratch import PREFIX
from stallscope.analyzer.runs.store.run import Origin, Run, scan_parts
from stallscope.parsers import schema
from stallscope.parsers.errors import InputError
from stallscope.parsers.lines.style import Style
from stallscope.parsers.schema import SCHEMAS

FORMAT_VERSION = 7
_ADDED_IN_FORMAT_2 = ("calls", "dumps", "groups", "stacks")
MANIFEST = "stallscope-run.json"


def part_path(folder: Path, table: str, number: int) -> Path:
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
    manifest = read_manifest(folder)
    rows, parts = manifest.rows, manifest.parts
    with _reading(folder):
        for name in (name for name in SCHEMAS if is_checked and (parts[name] or rows[name])):
            if scan_parts(name, parts[name]).select(pl.len()).collect().item() != rows[name]:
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


class Manifest(Struct, frozen=True):
    created: datetime
    exit_code: int | None
    rules: SiteRules
    read_with: str | None
    origin: Origin
    unparsed: dict[int, Style]
    rows: dict[str, int]
    parts: dict[str, list[Path]]


def read_manifest(folder: Path) -> Manifest:
    with _reading(folder):
        text = (folder / MANIFEST).read_bytes()
        (created, origin), manifest = heading_of(folder, text), orjson.loads(text)
        lacking: tuple[str, ...] = _ADDED_IN_FORMAT_2 if manifest["format_version"] < 2 else ()
        lacking += tuple(name for name in (*schema.OF_PROFILES, "sources") if name not in manifest["tables"])
        listed = {name: {"rows": 0, "parts": 0} if name in lacking else manifest["tables"][name] for name in SCHEMAS}
        return Manifest(
            created,
            manifest.get("exit_code"),
            SiteRules(manifest.get("rules", "")),
            manifest.get("read_with"),
            origin,
            convert(manifest.get("unparsed", {}), dict[int, Style], str_keys=True),
            {name: entry["rows"] for name, entry in listed.items()},
            {name: [part_path(folder, name, n) for n in range(entry["parts"])] for name, entry in listed.items()},
        )


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, pl.exceptions.PolarsError) as error:
        raise InputError(f"{folder}: the stored run is damaged ({str(error).splitlines()[0]})") from error
