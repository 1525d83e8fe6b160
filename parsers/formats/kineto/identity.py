"""Whose trace it is. The keys stand before or after the events, and any can be absent."""

import json
import re
from pathlib import PurePosixPath
from typing import Any

from stallscope.parsers import schema
from stallscope.parsers.schema import MOST_RANKS, Tables

_RANK_IN_NAME = re.compile(r"(?i)(?<!local)(?<!local[-_])rank[-_=.]?([0-9]{1,6})(?![0-9])")
_TENSORBOARD_NAME = re.compile(r"(?!rank|worker)([\w.-]+)_[0-9]+\.[0-9]{13,19}\.pt\.trace\.json")


def parse(file: int, name: str, text: str) -> Tables:
    job = _value(text, "distributedInfo", dict) or {}
    in_name, by_tensorboard = _RANK_IN_NAME.findall(name), _TENSORBOARD_NAME.match(PurePosixPath(name).name)
    rank, size = _number(job.get("rank", int(in_name[-1]) if in_name else None)), _number(job.get("world_size"))
    base = _value(text, "baseTimeNanoseconds", int) or 0
    row = {
        "file": file,
        "rank": rank,
        "world_size": size or None,
        "host": _text(_value(text, "host_name", str)) or (by_tensorboard[1] if by_tensorboard else None),
        "backend": _text(job.get("backend")),
        "nccl": _text(job.get("nccl_version")),
        "gpu": next((_text(gpu.get("name")) for gpu in _objects(_value(text, "deviceProperties", list))), None),
        "epoch_us": base // 1000 if 0 <= base < 2**63 else 0,
    }
    groups = [
        {
            "file": file,
            "group": _text(group.get("pg_name")),
            "description": _text(group.get("pg_desc")),
            "ranks": [rank for rank in group["ranks"] if _number(rank) is not None],
        }
        for group in _objects(job.get("pg_config"))
        if isinstance(group.get("ranks"), list)
    ]
    return {
        "profiles": schema.from_rows("profiles", [row]),
        "profile_groups": schema.from_rows("profile_groups", groups),
    }


def _value(text: str, key: str, kind: type) -> Any:
    found = re.search(rf'"{key}"\s*:\s*', text)
    try:
        value = json.JSONDecoder().raw_decode(text, found.end())[0] if found else None
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, kind) else None


def _objects(value: object) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _number(value: object) -> int | None:
    return value if type(value) is int and 0 <= value <= MOST_RANKS else None


def _text(value: object) -> str | None:
    return value[:200].encode(errors="replace").decode() if isinstance(value, str) and value else None
