"""A Flight Recorder dump, as a pickle or as JSON: one rank's most recent collectives."""

import re
from pathlib import PurePosixPath
from typing import Any

import orjson
import polars as pl

from stallscope.parsers import schema
from stallscope.parsers.formats.pytorch import plain_pickle
from stallscope.parsers.schema import Tables

_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_OWN_KEYS = re.compile(rb"pg_config|pg_status|profiling_name")
_OWN_JSON_KEYS = re.compile(rb'"(?:pg_config|pg_status|profiling_name)"\s*:')
_RANK_IN_NAME = re.compile(r"(.*?)([0-9]{1,7})((?:\.[A-Za-z][A-Za-z0-9]*)*)", re.DOTALL)


def is_pickle(head: bytes) -> bool:
    return bool(_PICKLE.match(head))


def is_dump(head: bytes) -> bool:
    if is_pickle(head):
        return bool(_OWN_KEYS.search(head))
    return bool(re.match(rb'\s*(?:\[\s*)?\{\s*"', head) and _OWN_JSON_KEYS.search(head))


def name_parts(name: str) -> tuple[str, int] | None:
    """The file's prefix, and the rank, which is nowhere else."""
    found = _RANK_IN_NAME.fullmatch(re.sub(r" \([0-9]+\)", "", PurePosixPath(name).name))
    return (found[1], int(found[2])) if found else None


def parse(file: int, name: str, data: bytes) -> Tables:
    """Raises ValueError, with the reason."""
    dump: Any = plain_pickle.loads(data) if is_pickle(data) else orjson.loads(data)
    if not (parts := name_parts(name)):
        raise ValueError("its name does not end in its rank")
    try:
        dump = {"entries": dump} if isinstance(dump, list) else dump
        rows = [_call(entry) for entry in dump.get("entries") or ()]
        groups = [
            {"file": file, "group": _text(key), "description": _text(group.get("desc")), "ranks": _members(group)}
            for key, group in (dump.get("pg_config") or {}).items()
        ]
        calls = pl.DataFrame(rows, schema=_CALL_COLUMNS, orient="row")
    except (AttributeError, KeyError, IndexError, TypeError, OverflowError, pl.exceptions.PolarsError) as error:
        raise ValueError("its entries do not have the known form") from error
    own = {"file": pl.lit(file), "rank": pl.lit(parts[1]), "utc": pl.lit(True)}
    return {
        "dumps": schema.from_rows("dumps", [{"file": file, "rank": parts[1], "entries": len(rows)}]),
        "groups": schema.from_rows("groups", groups),
        "calls": schema.conform("calls", calls.with_columns(**own, time=pl.from_epoch("time", "ns"))),
    }


_CALL_COLUMNS = {
    **dict.fromkeys(["group", "backend", "op", "sizes", "state", "frame"], pl.String),
    **dict.fromkeys(["sequence", "peer", "time"], pl.Int64),
}


def _call(entry: dict[str, Any]) -> tuple[str | int | None, ...]:
    backend, _, name = _text(entry.get("profiling_name")).rpartition(":")
    op, _, direction = name.partition(" ")
    is_p2p = entry.get("is_p2p") or op in ("send", "recv")
    sequence = entry.get("p2p_seq_id" if is_p2p else "collective_seq_id", entry.get("seq_id"))
    # A call that timed out under Gloo is retired, and one that is coalesced never leaves `scheduled`.
    state = "completed" if entry.get("state") == "completed" else "retired" if entry.get("retired") else "pending"
    peer = re.search(r"(?:->|<-)([0-9]{1,7})$", direction)
    group = entry.get("process_group") or [str(int(entry.get("pg_id", 0)))]
    return (
        _text(group[0]),
        backend,
        "coalesced" if is_p2p and op not in ("send", "recv") else op,
        _sizes(entry),
        state,
        _own_frame(entry.get("frames") or []),
        int(sequence or 0),
        int(peer[1]) if peer else None,
        int(entry.get("time_created_ns") or 0) or None,
    )


def _text(value: object) -> str:
    """Never `str(value)`: a few bytes of pickle can nest a list into gigabytes."""
    return value[:200].encode(errors="replace").decode() if isinstance(value, str) else ""


def _sizes(entry: dict[str, Any]) -> str:
    shapes = ["x".join(str(int(length)) for length in shape[:8]) or "1" for shape in entry.get("input_sizes", ())[:4]]
    return " ".join([*shapes, *map(_text, entry.get("input_dtypes", ())[:1])])


def _own_frame(frames: list[dict[str, Any]]) -> str | None:
    own = (frame for frame in frames[:64] if not re.search(r"/torch/|^<", _text(frame.get("filename"))))
    return next((f"{PurePosixPath(_text(f.get('filename'))).name}:{int(f.get('line', 0))}" for f in own), None)


def _members(group: dict[str, Any]) -> list[int]:
    ranks = group.get("ranks") or ""
    listed = re.findall("[0-9]{1,7}", ranks) if isinstance(ranks, str) else ranks
    return [int(rank) for rank in listed]
