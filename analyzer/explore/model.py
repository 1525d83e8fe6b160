"""What the charts show beyond the Diagnosis. It is small whatever the input, and no part of the public API."""

from dataclasses import dataclass
from typing import Literal

from stallscope.analyzer.result import Evidence, Gpu, Host

State = Literal["running", "waiting", "late", "elsewhere", "missing"]
MarkKind = Literal["oom", "error", "exit", "stop", "complaint"]
Axis = Literal["clock", "timeline", "lines"]


@dataclass(frozen=True)
class Period:
    state: State
    begin: float
    end: float


@dataclass(frozen=True)
class Mark:
    kind: MarkKind
    at: float | None  # None if it has no place on the axis
    is_estimate: bool  # its line has no time, so it stands at the last time before it
    evidence: Evidence


@dataclass(frozen=True)
class RankRow:
    ranks: tuple[int, ...]  # none for lines that name no rank
    periods: tuple[Period, ...]
    marks: tuple[Mark, ...]


@dataclass(frozen=True)
class History:
    """Ranks with the same history share a row."""

    axis: Axis  # seconds since 1970 on the story's clock, seconds into the timeline, or line numbers
    file: str | None  # whose lines they are
    rows: tuple[RankRow, ...]
    ranks_left_out: tuple[int, ...]


@dataclass(frozen=True)
class Group:
    ranks: tuple[int, ...]
    waits_in: tuple[str, ...]


@dataclass(frozen=True)
class WaitsOn:
    waiter: int  # positions in `groups`
    awaited: int
    is_in_cycle: bool


@dataclass(frozen=True)
class StalledTensor:
    name: str
    ready: str
    missing: str
    evidence: Evidence


@dataclass(frozen=True)
class Waiting:
    has_cleared: bool
    groups: tuple[Group, ...]
    edges: tuple[WaitsOn, ...]
    ranks_left_out: int
    tensors: tuple[StalledTensor, ...]
    tensors_left_out: int


@dataclass(frozen=True)
class StackGroup:
    where: str
    doing: str
    count: int
    ranks: tuple[int, ...]
    evidence: Evidence


@dataclass(frozen=True)
class LatencyBin:
    from_ms: float
    to_ms: float
    count: int


@dataclass(frozen=True)
class TimelineDetails:
    file: int
    name: str
    seconds: float
    latencies: tuple[LatencyBin, ...]


@dataclass(frozen=True)
class GpuUser:
    pid: int
    name: str | None
    memory_mib: float | None
    rank: int | None


@dataclass(frozen=True)
class Slot:
    gpu: Gpu
    users: tuple[GpuUser, ...]
    is_culprit: bool
    evidence: Evidence | None


@dataclass(frozen=True)
class Machine:
    label: str
    host: Host
    slots: tuple[Slot, ...]
    is_culprit: bool


@dataclass(frozen=True)
class RingPath:
    channel: int
    ranks: tuple[int, ...]
    transports: tuple[str | None, ...]  # from each rank to the next


@dataclass(frozen=True)
class LogPiece:
    first_key: int
    last_key: int
    worst: int  # a position in SEVERITIES


@dataclass(frozen=True)
class LogIndex:
    """It lets a search skip pieces of the lines table."""

    tags_are_ranks: bool
    pieces: tuple[LogPiece, ...]


@dataclass(frozen=True)
class Details:
    rank_count: int = 0  # a lower bound, where the world size is unknown
    is_pytorch: bool = False
    log_index: LogIndex = LogIndex(False, ())
    stacks: tuple[StackGroup, ...] = ()
    history: History = History("lines", None, (), ())
    waiting: Waiting | None = None
    timelines: tuple[TimelineDetails, ...] = ()
    machines: tuple[Machine, ...] = ()
    rings: tuple[RingPath, ...] = ()
