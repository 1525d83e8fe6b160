"""What a Flight Recorder dump holds, as plain data. It imports no polars, so a process for it starts quickly."""

import re
from array import array
from functools import cache
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import orjson

from stallscope.parsers.formats.pytorch import plain_pickle
from stallscope.parsers.lines.patterns import LIBRARY_FILE

_RANK_IN_NAME = re.compile(r"(.*?)([0-9]{1,7})((?:\.[A-Za-z][A-Za-z0-9]*)*)", re.DOTALL)
_LONGEST_REMARK = 500  # a prompt, or words and a Markdown fence around a pasted dump
BEFORE_JSON = re.compile(rb'(?s)(?:.{0,%d}?\n)??(?=\s*+(?:\[\s*+)?\{\s*+")' % _LONGEST_REMARK)
_MOST_GROWTH = 64  # a pickle can give one long list of ranks to any number of groups, at a few bytes each
_BETWEEN_TWO = ("send", "recv")
_Shapes = tuple[tuple[Any, ...], ...]
_Frame = tuple[object, Any]
_Kind = tuple[object, object, object, _Shapes, object, str, _Frame | None]


class Kind(NamedTuple):
    """What the repeats of a call have in common."""

    group: str
    backend: str
    op: str
    sizes: str
    state: str
    frame: str | None
    peer: int | None


class Group(NamedTuple):
    name: str
    description: str
    ranks: str | list[int]  # PyTorch writes the list as text


class Dump(NamedTuple):
    rank: int
    kinds: list[Kind]
    entries: "array[int]"  # three numbers each: its place in `kinds`, its sequence number, and its microsecond or 0
    groups: list[Group]


def name_parts(name: str) -> tuple[str, int] | None:
    """The file's prefix, and the rank, which is nowhere else."""
    found = _RANK_IN_NAME.fullmatch(re.sub(r" \([0-9]+\)", "", PurePosixPath(name).name))
    return (found[1], int(found[2])) if found else None


def read(name: str, data: bytes) -> Dump:
    """Raises ValueError, with the reason."""
    dump: Any = plain_pickle.loads(data) if plain_pickle.is_pickle(data) else _of_json(data)
    if not (parts := name_parts(name)):
        raise ValueError("its name does not end in its rank")
    try:
        dump = {"entries": dump} if isinstance(dump, list) else dump
        return Dump(parts[1], *_calls(dump.get("entries") or []), _groups(dump.get("pg_config") or {}, len(data)))
    except (AttributeError, KeyError, IndexError, TypeError, OverflowError) as error:
        raise ValueError("its entries do not have the known form") from error


def read_each(files: list[tuple[str, bytes]]) -> list[Dump | str]:
    """For each name and content, its dump or the reason why it has none."""
    dumps: list[Dump | str] = []
    for name, data in files:
        try:
            dumps.append(read(name, data))
        except ValueError as error:
            dumps.append(str(error))
    return dumps


def _of_json(data: bytes) -> object:
    before = BEFORE_JSON.match(data)
    data, _, after = data[before.end() if before else 0 :].partition(b"\n```")
    if len(after) > _LONGEST_REMARK:
        raise ValueError("other text follows it; save the dump and that text as two files")
    return orjson.loads(data)


def _calls(entries: list[dict[str, Any]]) -> "tuple[list[Kind], array[int]]":
    """A job repeats a few kinds of call, so only the first entry of each kind is worked out."""
    is_own = cache(lambda filename: not re.search(LIBRARY_FILE, _text(filename)))
    is_named_as_p2p = cache(lambda name: _call_name(name)[1] in _BETWEEN_TWO)
    kinds: dict[_Kind, int] = {}
    numbers: list[int] = []
    for entry in entries:
        own_frame = None
        if frames := entry.get("frames"):
            for frame in frames[:64]:
                if is_own(filename := frame.get("filename")):
                    own_frame = filename, frame.get("line", 0)
                    break
        name, group, dtypes = entry.get("profiling_name"), entry.get("process_group"), entry.get("input_dtypes")
        is_p2p = entry.get("is_p2p") or is_named_as_p2p(name)
        # A call that timed out under Gloo is retired, and one that is coalesced never leaves `scheduled`.
        state = "completed" if entry.get("state") == "completed" else "retired" if entry.get("retired") else "pending"
        shapes: _Shapes = ()
        for shape in entry.get("input_sizes", ())[:4]:
            shapes += (tuple(shape[:8]),)
        group = group[0] if group else str(int(entry.get("pg_id", 0)))
        kind = group, name, is_p2p, shapes, dtypes[0] if dtypes else None, state, own_frame
        counter = "p2p_seq_id" if is_p2p else "collective_seq_id"
        numbers += (
            kinds.setdefault(kind, len(kinds)),
            int(entry.get(counter if counter in entry else "seq_id") or 0),
            int(entry.get("time_created_ns") or 0) // 1000,
        )
    return [_described(*kind) for kind in kinds], array("q", numbers)


def _described(
    group: object, name: object, is_p2p: object, shapes: _Shapes, dtype: object, state: str, frame: _Frame | None
) -> Kind:
    backend, op, direction = _call_name(name)
    peer = re.search(r"(?:->|<-)([0-9]{1,7})$", direction)
    sizes = ["x".join(str(int(length)) for length in shape) or "1" for shape in shapes]
    return Kind(
        _text(group),
        backend,
        "coalesced" if is_p2p and op not in _BETWEEN_TWO else op,
        " ".join(sizes if dtype is None else [*sizes, _text(dtype)]),
        state,
        frame and f"{PurePosixPath(_text(frame[0])).name}:{int(frame[1])}",
        int(peer[1]) if peer else None,
    )


def _call_name(name: object) -> tuple[str, str, str]:
    """Of `nccl:send 0->1`."""
    backend, _, call = _text(name).rpartition(":")
    op, _, direction = call.partition(" ")
    return backend, op, direction


def _text(value: object) -> str:
    """Never `str(value)`: a few bytes of pickle can nest a list into gigabytes."""
    return value[:200].encode(errors="replace").decode() if isinstance(value, str) else ""


def _groups(config: dict[object, dict[str, Any]], file_bytes: int) -> list[Group]:
    listed = [(name, group.get("desc"), group.get("ranks") or "") for name, group in config.items()]
    if sum(len(ranks) for _, _, ranks in listed) > _MOST_GROWTH * file_bytes:
        raise ValueError("its process groups list too many ranks for a file of its size")
    return [
        Group(_text(name), _text(about), ranks if isinstance(ranks, str) else list(map(int, ranks)))
        for name, about, ranks in listed
    ]
