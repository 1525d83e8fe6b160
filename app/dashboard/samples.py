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
    index = next(found for root in stallscope.__path__ if (found := Path(root, "samples/samples.toml")).is_file())
    folder = index.resolve().parent  # an editable install holds links, which would lead out of a sample's folder
    listed = tomllib.loads(index.read_text(encoding="utf-8"))
    return {name: Sample(name, folder / name, **fields) for name, fields in listed.items()}
