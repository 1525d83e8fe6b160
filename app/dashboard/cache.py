"""What was worked out from each kept run, so that a page need not analyse it again. It can be deleted at any time."""

import hashlib
import secrets
import shutil
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from stallscope import analyzer
from stallscope.analyzer.analysis import Examination
from stallscope.analyzer.runs.store import MANIFEST
from stallscope.app import phrases

_T = TypeVar("_T")


@dataclass(frozen=True)
class Summary:
    cause: str
    confidence: str
    culprit: str
    job: str


_SUMMARY, _EXAMINATION = TypeAdapter(Summary), TypeAdapter(Examination)


def folder_of(run: Path) -> Path:
    return run.parent / ".stallscope-cache" / run.name


def key_of(run: Path) -> str:
    """It changes when files are added to the run, and with the code that analyses it."""
    return hashlib.sha256(_code_fingerprint() + (run / MANIFEST).read_bytes()).hexdigest()[:16]


@cache
def _code_fingerprint() -> bytes:
    digest = hashlib.sha256()
    for path in sorted(Path(analyzer.__file__).parents[1].glob("a*/**/*")):
        if path.suffix in (".py", ".toml"):
            digest.update(path.read_bytes())
    return digest.digest()


def save(run: Path, examination: Examination) -> None:
    verdict, folder, key = examination.diagnosis.verdict, folder_of(run), key_of(run)
    summary = Summary(verdict.cause, verdict.confidence, phrases.culprit(verdict), phrases.job(examination.diagnosis))
    folder.mkdir(parents=True, exist_ok=True)
    for stale in folder.glob("*.json"):
        stale.unlink(missing_ok=True)
    for name, data in (("examination", _EXAMINATION.dump_json(examination)), ("summary", _SUMMARY.dump_json(summary))):
        unfinished = folder / f"unfinished-{secrets.token_hex(4)}.json"
        unfinished.write_bytes(data)
        unfinished.replace(folder / f"{name}-{key}.json")


def summary(run: Path) -> Summary | None:
    return _load(run, "summary", _SUMMARY)


def examination(run: Path) -> Examination | None:
    return _load(run, "examination", _EXAMINATION)


def _load(run: Path, name: str, adapter: TypeAdapter[_T]) -> _T | None:
    with suppress(OSError, ValueError):
        return adapter.validate_json((folder_of(run) / f"{name}-{key_of(run)}.json").read_bytes())
    return None


def forget(run: Path) -> None:
    shutil.rmtree(folder_of(run), ignore_errors=True)
