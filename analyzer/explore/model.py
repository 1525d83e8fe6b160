"""What the charts show beyond the Diagnosis. It is small whatever the input, and no part of the public API."""

from dataclasses import dataclass, field, replace
from typing import Literal

from stallscope.analyzer.result import Evidence, Gpu, Host

# `diverged` made another call than most ranks, and `skipped` never made the call that the culprit made.
RankState = Literal["failed", "killed", "left", "missing", "diverged", "skipped", "waiting", "disconnected"]
State = Literal["running", "late", "waiting", "diverged", "skipped", "missing"]  # of a stretch of time
MarkKind = Literal["oom", "error", "exit", "stop", "peer-error"]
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
    evidence: Evidence  # of the row's first rank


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
    ranks: tuple[int, ...]  # none for processes whose ranks are unknown
    state: RankState | None
    waits_in: tuple[str, ...]
    process_groups: tuple[str, ...]


@dataclass(frozen=True)
class WaitsOn:
    waiter: int  # positions in `groups`
    awaited: int
    is_in_cycle: bool


@dataclass(frozen=True)
class StalledTensor:
    name: str
    ready: str  # empty where the ranks are unknown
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
    list_is_cut: bool  # by Horovod


@dataclass(frozen=True)
class Ending:
    ranks: tuple[int, ...]
    signal: int | None
    status: int | None
    is_cleanup: bool
    evidence: Evidence


@dataclass(frozen=True)
class Standing:
    """Ranks in one state, with one wait, one stack and one error."""

    ranks: tuple[int, ...]  # none for processes whose ranks are unknown
    count: int  # 0 if that is unknown too
    state: RankState | None
    waits_in: tuple[str, ...]
    wait: Evidence | None
    where: str | None
    activity: str | None
    stack: Evidence | None
    error: Evidence | None  # of their own, and not about a peer
    endings: tuple[Ending, ...]


@dataclass(frozen=True)
class LatencyBin:
    from_ms: float
    to_ms: float
    count: int


@dataclass(frozen=True)
class TimelineDetails:
    file: int
    name: str
    begin: float  # some count their seconds from the host's boot
    seconds: float
    latencies: tuple[LatencyBin, ...]
    step_ends: tuple[float, ...]  # step 0 ends at the first
    of_process_sets: tuple[int, ...]  # the tensors whose ticks number the ranks within a set


@dataclass(frozen=True)
class GpuUser:
    pid: int
    name: str | None
    memory_mib: float | None
    rank: int | None
    is_foreign: bool = False  # the pids of the job's ranks are known there, and this is none of them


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
    is_whole: bool  # otherwise the log has only its beginning, and the last rank has no hop


@dataclass(frozen=True)
class LogPiece:
    first_key: int
    last_key: int
    worst: int  # a position in SEVERITIES


@dataclass(frozen=True)
class Owners:
    """The ranks and hosts of lines whose tags do not give them. A line's key is made of its file and its number."""

    files_of_nodes: tuple[int, ...] = ()  # their tags number nodes
    by_line: dict[int, int] = field(default_factory=dict)
    shared_lines: dict[int, tuple[int, ...]] = field(default_factory=dict)
    by_worker: dict[str, int] = field(default_factory=dict)
    by_process: dict[str, int] = field(default_factory=dict)
    stacks: tuple[tuple[int, int, int], ...] = ()  # the first key, the last key and the rank
    by_file: dict[int, int] = field(default_factory=dict)
    host_by_label: dict[str, str] = field(default_factory=dict)
    host_by_file: dict[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class LogIndex:
    """It lets a search skip pieces of the lines table."""

    owners: Owners
    pieces: tuple[LogPiece, ...]


@dataclass(frozen=True)
class StepDetails:
    steps: tuple[int, ...]
    step_ms: tuple[float, ...]
    is_thinned: bool
    ranks: tuple[int | None, ...]
    usual_rows: tuple[int, ...]  # positions in `ranks`: the culprits, and others from all over the job
    columns: tuple[int, ...]  # the steps that have cells
    cells: dict[str, tuple[tuple[float | None, ...], ...]]  # milliseconds by figure, rank and column

    def drawn_with(self, rank: int | None) -> "StepDetails":
        """With the usual rows only, and that rank's."""
        rows = sorted(
            {*self.usual_rows, *([self.ranks.index(rank)] if rank is not None and rank in self.ranks else [])}
        )
        cells = {figure: tuple(own[row] for row in rows) for figure, own in self.cells.items()}
        return replace(
            self, ranks=tuple(self.ranks[row] for row in rows), usual_rows=tuple(range(len(rows))), cells=cells
        )


@dataclass(frozen=True)
class MetricLine:
    rank: int | None
    positions: tuple[float, ...]
    values: tuple[float, ...]
    not_finite: tuple[float, ...]  # the positions of NaNs and infinities


@dataclass(frozen=True)
class MetricSeries:
    figure: str  # a column of the table `metrics`
    axis: str  # what a position counts: step, epoch or line
    lines: tuple[MetricLine, ...]
    has_more_lines: bool


@dataclass(frozen=True)
class RecordedCall:
    """An entry of a Flight Recorder dump."""

    group: str
    sequence: int
    op: str
    sizes: str
    state: str  # `pending`, `completed` or `retired`
    frame: str | None
    time: float | None  # seconds since 1970


@dataclass(frozen=True)
class LastCall:
    ranks: tuple[int, ...]
    file: str  # of the first of them
    call: RecordedCall


@dataclass(frozen=True)
class DumpPart:
    file: str
    rank: int
    count: int  # of all its calls
    focus: int
    calls: tuple[tuple[int, RecordedCall], ...]  # numbered from 1


@dataclass(frozen=True)
class Recorder:
    files: dict[str, int]  # each dump's number in the store
    by_rank: dict[int, str]
    ranks_without: tuple[int, ...]
    group_names: dict[str, str]
    last_calls: tuple[LastCall, ...]
    last_calls_left_out: int
    cited: tuple[DumpPart, ...]  # by the verdict and the findings


@dataclass(frozen=True)
class Details:
    rank_count: int = 0  # a lower bound, where the world size is unknown
    is_pytorch: bool = False
    is_horovod: bool = False
    log_index: LogIndex = field(default_factory=lambda: LogIndex(Owners(), ()))
    outputs: tuple[str, ...] = ()  # the files in which the job printed its progress or an error
    standings: tuple[Standing, ...] = ()
    history: History = History("lines", None, (), ())
    waiting: Waiting | None = None
    recorder: Recorder | None = None
    timelines: tuple[TimelineDetails, ...] = ()
    machines: tuple[Machine, ...] = ()
    rings: tuple[RingPath, ...] = ()
    rings_left_out: int = 0
    steps: StepDetails | None = None
    metrics: tuple[MetricSeries, ...] = ()
