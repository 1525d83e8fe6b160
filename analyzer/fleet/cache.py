"""What was worked out from each stored run, so that it need not be analysed again. It can be deleted at any time."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import orjson
import polars as pl

from stallscope.analyzer.comparison.examination import Examination
from stallscope.analyzer.fleet.records import Record
from stallscope.analyzer.result import Diagnosis
from stallscope.analyzer.runs.digests import Digests
from stallscope.analyzer.runs.scratch import locked_if_possible
from stallscope.analyzer.runs.store import MANIFEST
from stallscope.parsers import masking
from stallscope.parsers.intake import permissions

_T = TypeVar("_T")
_FOLDER = ".stallscope-cache"


@dataclass(frozen=True)
class Report:
    diagnosis: Diagnosis
    hosts: tuple[str, ...]  # every name in the input, for redaction


@dataclass(frozen=True)
class Refusal:
    """Why a run cannot be analysed."""

    error: str


def folder_of(run: Path) -> Path:
    return run.parent / _FOLDER / run.name


def locked(run: Path) -> AbstractContextManager[bool]:
    """Held while the run is changed."""
    folder_of(run).mkdir(parents=True, exist_ok=True)
    return locked_if_possible(folder_of(run))


def key_of(run: Path, manifest: bytes | None = None) -> str:
    """It changes when files are added to the run, and with the code that analyses it."""
    return hashlib.sha256(_code_fingerprint() + (manifest or (run / MANIFEST).read_bytes())).hexdigest()[:16]


@cache
def _code_fingerprint() -> bytes:
    digest = hashlib.sha256(pl.__version__.encode())  # its hashes differ between releases
    for path in (*sorted(Path(__file__).parents[1].rglob("*")), Path(masking.__file__)):
        if path.suffix in (".py", ".toml"):
            digest.update(path.read_bytes())
    return digest.digest()


def save(run: Path, *results: Report | Examination | Refusal | Digests, is_new: bool = False) -> None:
    """A run that has just been kept gets them in its own folder. No other's is changed."""
    key, folder = key_of(run).encode(), run if is_new else folder_of(run)
    records = [Record.of(each.diagnosis) for each in results if isinstance(each, Report)]
    folder.mkdir(parents=True, exist_ok=True)
    for each in (*results, *records):
        data = (
            _adapter(cast(type, type(each))).dump_json(each)
            if isinstance(each, Examination | Digests)
            else orjson.dumps(each)
        )
        unfinished = folder / f".{secrets.token_hex(4)}"
        unfinished.touch()
        permissions.restrict(unfinished, [run / MANIFEST])
        unfinished.write_bytes(b"%s\n%s" % (key, data))
        unfinished.replace(folder / _name(type(each)))


def load(run: Path, kind: type[_T], key: str | None = None) -> _T | None:
    """With an empty key, also what an earlier release worked out."""
    for saved_key, data in _saved(run, kind):
        with suppress(OSError, ValueError):
            if saved_key.startswith((key_of(run) if key is None else key).encode()):
                found: _T = _adapter(cast(type, kind)).validate_json(data)
                return found
    return None


def _saved(run: Path, kind: type) -> Iterator[tuple[bytes, bytes]]:
    store, name = os.path.split(run)
    for folder in (f"{store or '.'}/{_FOLDER}/{name}", run):
        with suppress(OSError), open(f"{folder}/{_name(kind)}", "rb", 0) as file:  # noqa: PTH123  (thrice as quick)
            key, _, data = file.read().partition(b"\n")
            yield key, data


def _name(kind: type) -> str:
    return f".{kind.__name__.lower()}"


@cache
def _adapter(kind: type) -> Any:
    from pydantic import TypeAdapter  # slow to import

    return TypeAdapter(kind)


def forget(run: Path) -> None:
    shutil.rmtree(folder_of(run), ignore_errors=True)


def has_any(run: Path) -> bool:
    store, name = os.path.split(run)
    return os.path.isdir(f"{store or '.'}/{_FOLDER}/{name}")  # noqa: PTH112
