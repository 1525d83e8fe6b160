"""The result of an analysis. Its fields are the JSON report's: docs/report.schema.json describes them."""

from dataclasses import dataclass, field
from html import escape
from typing import Literal

BASELINE = "baseline"  # the kind of the finding that says what was compared with it
REGRESSION = "regression-"  # begins the kind of a finding that is worse than in the baseline
CALLER = "the last call outside installed packages"  # the note on a traceback's frame
LONGEST_CODE_LINE = 200
SCHEMA_VERSION = 1

Confidence = Literal["high", "medium", "low"]
Role = Literal["root-cause", "consequence", "contributing", "harmless"]
Outcome = Literal["completed", "hung", "failed", "unknown"]
StepSource = Literal["profile", "timeline", "log"]


@dataclass(frozen=True)
class Evidence:
    file: str
    line: int | None
    text: str
    note: str
    time: float | None = None  # where there is no line: seconds into a timeline, or since 1970 in a dump


@dataclass(frozen=True)
class GpuId:
    host: str | None
    index: int | None
    bus_id: str | None
    uuid: str | None


@dataclass(frozen=True)
class Gpu(GpuId):
    name: str | None
    driver: str | None
    memory_used_mib: float | None
    memory_total_mib: float | None
    utilization: float | None
    pids: tuple[int, ...]
    ranks: tuple[int, ...]


@dataclass(frozen=True)
class RunnerUp:
    cause: str
    decided_by: str  # the one observation that tells it from the verdict's cause


@dataclass(frozen=True)
class Link:
    """Ranks in the chain from the root to the last that suffered from it."""

    ranks: tuple[int, ...]
    state: str  # `failed`, `killed`, `left`, `absent`, `diverged` or `waited`
    call: str | None
    group: str | None
    evidence: Evidence | None


@dataclass(frozen=True)
class Suspect:
    ranks: tuple[int, ...]
    reason: str


@dataclass(frozen=True)
class CodeLine:
    file: str
    line: int
    text: str
    note: str  # empty for a line that only stands beside another
    ranks: tuple[int, ...]  # that stood there
    is_cause: bool


@dataclass(frozen=True)
class Code:
    """The user's own code, where the ranks stood and where they parted. Without source, the line in a traceback."""

    reason: str | None  # `rank-condition`, `skipped-collective`, `lock` or `uneven-loop`
    lines: tuple[CodeLine, ...]
    files: tuple[str, ...]  # all that were used
    ignored: tuple[str, ...]  # that differ from the files that ran


@dataclass(frozen=True)
class Resemblance:
    """The known problem that a line is similar to."""

    problem: str  # its id in the catalogue
    source: str | None  # where its fix was confirmed


@dataclass(frozen=True)
class Verdict:
    cause: str
    kind: str
    confidence: Confidence
    attempt: int
    culprit_ranks: tuple[int, ...]
    culprit_hosts: tuple[str, ...]
    culprit_gpus: tuple[GpuId, ...]
    action: str
    summary: str
    evidence: tuple[Evidence, ...]
    next_steps: tuple[str, ...]
    runner_up: RunnerUp | None
    chain: tuple[Link, ...] = ()
    suspects: tuple[Suspect, ...] = ()  # where no rank is named; the likeliest first
    signature: str = ""  # the fault, without what differs from one job to the next
    fingerprint: str = ""  # of the signature
    code: Code | None = None
    resembles: Resemblance | None = None
    rule_template: str | None = None  # for `--rules`, if a line that no entry knows decided the verdict
    headline: str = ""  # the verdict in a few words


@dataclass(frozen=True)
class LastWords:
    """Of ranks that ended on one kind of line, at one step."""

    ranks: tuple[int, ...]
    step: str | None
    line: Evidence


@dataclass(frozen=True)
class Clues:
    """How the ranks' output differs, where no known message explains the end."""

    suspects: tuple[int, ...]
    only_suspects: tuple[Evidence, ...]
    all_but_suspects: tuple[Evidence, ...]
    last_words: tuple[LastWords, ...]  # the smallest groups first


@dataclass(frozen=True)
class Finding:
    role: Role
    cause: str | None
    kind: str
    attempt: int
    ranks: tuple[int, ...]
    hosts: tuple[str, ...]
    summary: str
    evidence: tuple[Evidence, ...]
    looks_alarming: bool = False  # it is harmless, and its line reads like an error


@dataclass(frozen=True)
class Attempt:
    outcome: Outcome
    world_size: int | None


@dataclass(frozen=True)
class Stalls:
    missing_ranks: tuple[int, ...]
    warnings: int


@dataclass(frozen=True)
class Latency:
    count: int
    p50_ms: float
    p90_ms: float
    p99_ms: float
    max_ms: float


@dataclass(frozen=True)
class TensorLatency:
    tensor: str
    latency: Latency


@dataclass(frozen=True)
class LatencyWindow:
    begin_seconds: float
    latency: Latency


@dataclass(frozen=True)
class StepSplit:
    """Of the mean step."""

    waiting_ms: float
    queueing_ms: float
    copying_ms: float
    transfer_ms: float
    other_ms: float


@dataclass(frozen=True)
class Lateness:
    rank: int
    pattern: str
    period_steps: int | None
    late_steps: int
    cost_ms: float
    median_lag_ms: float
    lost_seconds: float
    share_of_run: float


@dataclass(frozen=True)
class Timing:
    """Warm-up is left out of every figure that does not name it."""

    steps: int
    warm_up_steps: int
    warm_up_seconds: float
    step_ms: float
    cycle_ms: float | None
    split: StepSplit
    bytes_per_step: int
    bandwidth_bytes_per_second: int | None
    latency: Latency | None
    warm_up_latency: Latency | None
    slowest_tensors: tuple[TensorLatency, ...]
    latency_over_time: tuple[LatencyWindow, ...]
    ranks: tuple[Lateness, ...]
    late_ranks: tuple[int, ...]  # those whose cost stands out from jitter


@dataclass(frozen=True)
class Timeline:
    file: str
    tensors: int
    events: int
    open_negotiations: int
    timing: Timing | None


@dataclass(frozen=True)
class Trace:
    """Of PyTorch's profiler."""

    file: str
    rank: int | None
    world_size: int | None
    events: int
    steps: int
    kernels: int
    nccl_kernels: int


@dataclass(frozen=True)
class RankPace:
    """Of its mean step."""

    rank: int | None
    step_ms: float
    own_ms: float | None
    phases_ms: dict[str, float]  # those that the source shows, `waiting` among them


@dataclass(frozen=True)
class SlowRank:
    rank: int | None
    pattern: str
    period_steps: int | None
    first_step: int
    late_steps: int
    extra_ms: float
    phase: str
    share_of_run: float


@dataclass(frozen=True)
class Slowdown:
    step: int
    before_ms: float
    after_ms: float


@dataclass(frozen=True)
class Pace:
    """Step times, from the most exact source. Warm-up is left out."""

    source: StepSource
    steps: int
    step_ms: float
    ranks: tuple[RankPace, ...]
    slow_ranks: tuple[SlowRank, ...]  # a timeline's are in its own `timing`
    slowdown: Slowdown | None


@dataclass(frozen=True)
class GpuLink:
    source: str
    target: str
    path: str


@dataclass(frozen=True)
class Host:
    name: str | None
    ranks: tuple[int, ...]
    adapters: tuple[str, ...]
    interfaces: tuple[str, ...]
    transports: tuple[str, ...]
    driver: str | None
    cuda: str | None
    nccl: str | None
    links: tuple[GpuLink, ...]


@dataclass(frozen=True)
class RankPlace:
    rank: int
    host: str | None
    pid: int | None
    gpu_index: int | None
    bus_id: str | None


@dataclass(frozen=True)
class Ring:
    channel: int
    ranks: tuple[int, ...]


@dataclass(frozen=True)
class Topology:
    hosts: tuple[Host, ...]
    ranks: tuple[RankPlace, ...]
    rings: tuple[Ring, ...]


@dataclass(frozen=True)
class Moment:
    time: str | None
    text: str
    file: str
    line: int | None
    order_is_known: bool  # whether it surely follows the one before


@dataclass(frozen=True)
class Story:
    moments: tuple[Moment, ...]
    clock: Literal["local", "utc"]
    utc_offset_minutes: int | None
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Problem:
    line: int | None
    text: str


@dataclass(frozen=True)
class Input:
    file: str
    kinds: tuple[str, ...]
    problems: tuple[Problem, ...]
    skipped: bool = False  # it is whole, and no job or host printed it


@dataclass(frozen=True)
class Reached:
    """How far the job got."""

    step: str | None = None
    last_progress: Evidence | None = None
    last_checkpoint: Evidence | None = None


@dataclass(frozen=True)
class Accounting:
    """Whose job it was, and what it cost. What the input does not say is None."""

    scheduler: Literal["slurm", "kubernetes"] | None = None
    source: Literal["scheduler", "log"] | None = None  # of the elapsed time
    job_id: str | None = None
    name: str | None = None
    user: str | None = None
    hosts: tuple[str, ...] = ()
    gpus: int | None = None
    started: str | None = None
    ended: str | None = None
    elapsed_seconds: float | None = None
    hung_seconds: float | None = None
    seconds_since_checkpoint: float | None = None
    gpu_hours: float | None = None


@dataclass(frozen=True)
class SeenBefore:
    """The earlier runs of its store that have the verdict's fingerprint."""

    count: int
    first_seen: str
    last_seen: str
    runs: tuple[str, ...]  # the folders of the latest few


@dataclass(frozen=True)
class SecondOpinion:
    """What the user's language model made of the digest. Only its quotes are checked."""

    model: str
    cause: str
    culprit_ranks: tuple[int, ...]
    summary: str
    evidence: tuple[Evidence, ...]  # those of its quotes that are in the input
    next_steps: tuple[str, ...]
    false_quotes: int  # that were left out


@dataclass(frozen=True)
class Diagnosis:
    schema_version: int
    verdict: Verdict
    findings: tuple[Finding, ...]
    clues: Clues | None
    job: Attempt
    attempts: tuple[Attempt, ...]
    stalls: Stalls
    timelines: tuple[Timeline, ...]
    gpus: tuple[Gpu, ...]
    topology: Topology
    story: Story
    inputs: tuple[Input, ...]
    reached: Reached = field(default_factory=Reached)
    profiles: tuple[Trace, ...] = ()
    pace: Pace | None = None
    accounting: Accounting = field(default_factory=Accounting)
    seen_before: SeenBefore | None = None
    other_jobs: int = 0  # in the input, which this report leaves out
    second_opinion: SecondOpinion | None = None

    def _repr_html_(self) -> str:
        """For notebooks, which would take text between dollar signs for a formula."""
        verdict = self.verdict
        locations = (each.file + f":{each.line}" * bool(each.line) for each in verdict.evidence)
        quotes = (f"{location}: {each.text}" for location, each in zip(locations, verdict.evidence, strict=True))
        others = (f"{each.role}: {each.summary}" for each in self.findings if each.role != "root-cause")
        lists = {"Evidence": ("code", quotes), "Next steps": ("span", verdict.next_steps), "Findings": ("span", others)}
        parts = [
            f"<h3>{escape(verdict.headline)}</h3>",
            f"<p>{escape(f'{verdict.cause}, {verdict.confidence} confidence')}</p>",
            f"<p>{escape(verdict.summary)}</p>",
        ]
        for title, (tag, texts) in lists.items():
            if items := "".join(f"<li><{tag}>{escape(text)}</{tag}></li>" for text in texts):
                parts.append(f"<b>{title}</b><ul>{items}</ul>")
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
