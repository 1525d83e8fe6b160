"""Call stacks: which frame is the user's own, and what the process was doing there."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby, starmap
from operator import itemgetter
from pathlib import PureWindowsPath
from typing import Any, Literal, NamedTuple

import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from stallscope.analyzer.records.locations import NO_FILE, Location, locations_in
from stallscope.parsers.lines.patterns import IN_COLLECTIVE, IN_COMPUTATION, LIBRARY_FILE, PASS_THROUGH
from stallscope.parsers.vocabulary import PATTERNS

_Frames = Sequence[dict[str, Any]]  # rows of the stacks table, innermost first
# A frame reads `function source`.
_COLLECTIVE, _COMPUTATION = re.compile(IN_COLLECTIVE), re.compile(IN_COMPUTATION)
_ACTIVITIES = {
    "data-loading": r"utils/data/|(?i:data_?loader|(?:next|load|get|fetch)_batch)|data/ops/",
    "checkpoint": (
        r"torch/serialization\.py|distributed/checkpoint/|(?i:(?:save|write)_?(?:checkpoint|ckpt|model|pretrained))"
    ),
    "lock": r"(?:^|\.)acquire |filelock|file_baton\.py",
    "evaluation": r"^(?:\w+\.)?_?(?:eval(?:uate|uation)?|validat(?:e|ion))(?:_\w+)? ",
}
_NOT_A_RANK = re.compile(r"^_worker_loop |^launch_agent |resource_tracker\.py|compile_worker|^main \S*launcher/")
_LIBRARY = re.compile(LIBRARY_FILE)
_BLOCKING = re.compile(
    r"barrier|all_?(?:reduce|gather|to_?all)|reduce_?scatter|broadcast|^i?(?:send|recv)|^(?:gather|scatter|reduce)|backward$|^wait_tensor"
)
_INSTALLED = re.compile(r"-packages[/\\](\w+)[/\\]")
_RAY_TRAIN = re.compile(r"worker_group/thread_runner\.py")
_THREAD = ("file", "thread", "rank")
_INNERMOST, _OUTERMOST = 3, 6
_CHECK = re.compile(r"(?:raise|assert)\b")
_DISPATCHER = re.compile(r"torch/_(?:ops\.py|library/)")  # it only passes an operator on


class Frame(NamedTuple):
    function: str
    source: str
    line: int
    code: str | None = None  # a traceback shows it


class CallStack(Struct, frozen=True):
    """Where a process's main thread stood."""

    rank: int | None
    host: str | None
    pid: int | None
    where: str  # the innermost frame of the user's own code
    location: Location  # of that frame
    call: str | None  # the library's function that blocks, or else the one that it called there
    innermost: str
    # A GPU's queue makes `backward` wait for collectives too. `gpu` is a rank that spins behind that queue, on a line
    # that need not communicate.
    waits_in: Literal["collective", "computation", "gpu"] | None
    activity: str | None
    is_users: bool = True  # otherwise no frame is the user's, and `where` is the innermost
    is_distributed: bool = False  # its innermost frame is of code that needs several processes
    shuts_down: bool = False  # its call ends the communication
    has_moved: bool = False  # since an earlier dump of the same process
    own_frames: tuple[Frame, ...] = ()  # the user's, innermost first
    frames: tuple[str, ...] = ()  # `function source` of each, innermost first
    code: str | None = None  # the innermost line, which a traceback shows
    library: str | None = None  # the installed package that its innermost frame is of
    ends_in_own_code: bool = False  # its innermost frame is the user's
    is_still: bool = False  # its last two dumps agree in every frame

    @property
    def is_a_check(self) -> bool:
        """Whether its innermost line is the user's own `raise` or `assert`."""
        return self.ends_in_own_code and bool(_CHECK.match(self.code or ""))

    @property
    def own_statement(self) -> Frame | None:
        """The user's innermost frame, if it has its code. A comment is there if the file was edited during the job."""
        return next((each for each in self.own_frames[:1] if each.code and not each.code.startswith("#")), None)

    @property
    def own_line(self) -> str | None:
        """`train.py:40`, of the user's innermost frame. A Windows path can have either separator, and so fits all."""
        return next((f"{PureWindowsPath(each.source).name}:{each.line}" for each in self.own_frames), None)


def threads(rows: pl.DataFrame) -> Iterator[_Frames]:
    ordered = rows.sort(_THREAD, maintain_order=True).iter_rows(named=True)
    return (list(frames) for _, frames in groupby(ordered, itemgetter(*_THREAD)))


def _names(frames: _Frames) -> list[str]:
    return [f"{frame['function']} {frame['source']}" for frame in frames]


def frames_in(rows: _Frames) -> tuple[Frame, ...]:
    return tuple(Frame(row["function"], row["source"], row["source_line"], row["code"]) for row in rows)


def stack_of(frames: _Frames, rank: int | None, host: str | None) -> CallStack:
    depth, stack = _of_code(frames_in(frames))
    return replace(stack, rank=rank, host=host, pid=frames[depth]["pid"], location=Location.of(frames[depth]))


def tracebacks(rows: pl.DataFrame) -> dict[tuple[int, int | None], tuple[CallStack, int | None, Location]]:
    """By the file and line of the exception: the stack of no process in particular, and its `pid` and `location`.

    Ranks fail in few places, so only one traceback of each is looked into.
    """
    if rows.is_empty():
        return {}
    rows = rows.sort(_THREAD, maintain_order=True)
    frames = rows.select("function", "source", "source_line", "code")
    numbered = rows.select(*_THREAD, frame=frames.hash_rows()).with_row_index("first")
    found = numbered.group_by(_THREAD, maintain_order=True).agg(pl.col("first").first(), "frame", count=pl.len())
    found = found.with_columns(place=pl.col("frame").hash())
    places = {
        place: _of_code(tuple(starmap(Frame, frames.slice(first, count).rows())))
        for place, first, count in found.unique("place").select("place", "first", "count").iter_rows()
    }
    stacks = [places[place] for place in found["place"]]
    own = rows[found["first"] + pl.Series([depth for depth, _ in stacks])]
    return {
        (location.file, thread): (stack, pid, location)
        for (_, stack), thread, pid, location in zip(stacks, own["thread"], own["pid"], locations_in(own), strict=True)
    }


@lru_cache(maxsize=256)  # thousands of ranks stand at the same place
def _of_code(frames: tuple[Frame, ...]) -> tuple[int, CallStack]:
    """The depth of the user's own frame, and the stack of no process in particular."""
    above = next((at for at, frame in enumerate(frames) if not _DISPATCHER.search(frame.source)), 0)
    frames = frames[above:]
    names, sources = [f"{function} {source}" for function, source, *_ in frames], [frame[1] for frame in frames]
    # py-spy shortens paths, so a library that is not listed shows only by having the collective.
    is_waiting = _COLLECTIVE.search(names[0]) or _COMPUTATION.search(names[0])
    package = sources[0].rpartition("/")[0].partition("/")[0] if is_waiting else ""
    is_librarys = [_LIBRARY.search(source) or (package and source.startswith(f"{package}/")) for source in sources]
    depth = next((depth for depth, it_is in enumerate(is_librarys) if not it_is), 0)
    (function, source, source_line, _), inner = frames[depth], names[: min(_INNERMOST, depth + 1)]
    in_collective, in_computation = (any(map(sign.search, inner)) for sign in (_COLLECTIVE, _COMPUTATION))
    called = (frame[0] for frame in reversed(frames[:depth]))
    doing = next((kind for name in names for kind, sign in _ACTIVITIES.items() if re.search(sign, name)), None)
    call = next((name for name in called if not re.fullmatch(PASS_THROUGH, name.rpartition(".")[2])), None)
    innermost = (frame.function.rpartition(".")[2] for frame in frames[: min(_INNERMOST, depth)])
    blocking = next((name.removeprefix("_engine_run_") for name in innermost if _BLOCKING.search(name)), None)
    return above + depth, CallStack(
        rank=None,
        host=None,
        pid=None,
        where=f"{function} ({PureWindowsPath(source).name}:{source_line})",
        location=Location(NO_FILE, None, ""),
        call=blocking or call,
        shuts_down=bool(re.search("(?i)shut_?down|destroy|finalize|teardown", call or "")),
        innermost=names[0],
        frames=tuple(names),
        code=frames[0].code,
        ends_in_own_code=not is_librarys[0],
        library=installed[1] if (installed := _INSTALLED.search(sources[0])) else None,
        waits_in="collective" if in_collective else "computation" if in_computation else None,
        is_users=not _LIBRARY.search(source),
        is_distributed=bool(re.search(PATTERNS["several-processes"], names[0])),
        activity=None if in_collective or in_computation else doing,
        own_frames=tuple(frame for frame, it_is in zip(frames, is_librarys, strict=True) if not it_is),
    )


def threads_of_ranks(rows: pl.DataFrame) -> Iterator[_Frames]:
    """Without background threads, a loader's workers and launchers. Ray Train's thread is not the main one."""
    dumped = [
        (frames, any(_RAY_TRAIN.search(frame["source"]) for frame in frames[-_OUTERMOST:])) for frames in threads(rows)
    ]
    of_ray = {(frames[0]["file"], frames[0]["pid"]) for frames, trains in dumped if trains}
    for frames, trains in dumped:
        if trains or ((frames[0]["file"], frames[0]["pid"]) not in of_ray and _is_a_main_thread(frames)):
            yield frames


def _is_a_main_thread(frames: _Frames) -> bool:
    return not (frames[-1]["source"].endswith("threading.py") or any(map(_NOT_A_RANK.search, _names(frames))))
