"""The sample incidents that are installed with the package."""

import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import stallscope


@dataclass(frozen=True)
class Sample:
    name: str
    path: Path
    origin: str
    story: str


@cache
def all_samples() -> dict[str, Sample]:
    folder = next(found for root in stallscope.__path__ if (found := Path(root, "samples")).is_dir())
    listed = tomllib.loads((folder / "samples.toml").read_text(encoding="utf-8"))
    return {name: Sample(name, folder / name, **fields) for name, fields in listed.items()}
