"""What the two ends of a file say about the job that wrote it. They are read before its job is known."""

import io
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from functools import cached_property

from stallscope.parsers.formats import sacct, table
from stallscope.parsers.intake import decoding
from stallscope.parsers.lines import patterns

_OF_A_HOST = r"(?i)(?:^|[/._-])(?:dmesg|syslog|journalctl|nvidia-smi|(kern(?:el)?|journal|messages))(?:$|[._-][^/]*$)"
# How dmesg and syslog begin a line: the uptime, a date in brackets, or a time, a host and a program.
_LINE_OF_A_HOST = (
    rb"(?m)^(?:\[ *[0-9]+\.[0-9]{6}\]|\[\w{3} \w{3} [ 0-9]{2} [0-9:]{8} [0-9]{4}\]|"
    rb"(?:\w{3} [ 0-9]{2} |[0-9-]{10}T)[0-9:]{8}\S* \S+ (?:kernel|[\w.-]+\[[0-9]+\]):) "
)
_JOB_ID = r"(?:\*\*\* (?:JOB|STEP) |StepId=|SLURM_JOB_?ID ?[=:] ?)([0-9]{1,12})\b"
_DATE = r"(20[0-9]{2})[-/]([01][0-9])[-/]([0-3][0-9])[ T_]([0-9]{2}:[0-9]{2}:[0-9]{2})"
_YEAR_LAST = r"([01][0-9])/([0-3][0-9])/(20[0-9]{2}) ([0-9]{2}:[0-9]{2}:[0-9]{2})"
_NO_YEAR = r"[IWEF](1[0-2]|0?[1-9])([0-3][0-9]) ([0-9]{2}:[0-9]{2}:[0-9]{2})\."
_RANK = r"\[rank([0-9]{1,6})\]:|[\[,]([0-9]{1,6})\]<std(?:out|err)>"
_NAMED_RANK = r"(?:rank|Rank|RANK)[ :=]{0,2}([0-9]{1,6})\b"
_COMMUNICATOR = rf"({patterns.HOST}):([0-9]+):[0-9]+ .* rank ([0-9]{{1,6}}) n[rR]anks ([0-9]{{1,6}}) .*busId (\w+)"
_EXIT = r"rank +: ([0-9]+) \(local_rank[^\n]*\n[^\n]*exitcode[^\n]*\(pid: ([0-9]+)"
_STEP = r"(?i)(?:step|iter(?:ation)?|epoch|batch)\D{0,8}([0-9][0-9,]{0,14})|([0-9]{1,12})/[0-9]"
_START_UP = r"NCCL (?:INFO|WARN)|torch[./]distributed|slurmstepd|srun: |mpirun"
_OF_THE_DEBUG_SERVER = f"{patterns.DEBUG_SERVER_HEADING}|PARTIAL DATA: |=== FR Trace ==="  # how its dumps begin
_LONGEST_LINE, _STAMP_REACH = 400, 64
NO_YEAR = 2000  # stands for the year of a date without one, and has a 29 February

Claims = dict[str, set[str]]


class JobSigns:
    """Each is worked out when it is first asked for, since the names of most files say enough."""

    def __init__(self, name: str, head: bytes, tail: bytes) -> None:
        self._name, self._head, self._tail = name, head, tail

    @cached_property
    def is_of_a_host(self) -> bool:
        """Whether it is the kernel's log or nvidia-smi's output. A job can be called `kernel` or `messages` too."""
        named = re.search(_OF_A_HOST, self._name)
        return bool(named and (not named[1] or re.search(_LINE_OF_A_HOST, self._head.replace(b"\0", b""))))

    @cached_property
    def _reading(self) -> table.Reading:
        if self.is_of_a_host:
            return table.Skipped(None)
        return table.recognise(self._name, decoding.decode(io.BytesIO(self._head), lambda _: None).head)[1]

    @property
    def is_recording(self) -> bool:
        """A timeline, a trace or a dump."""
        return self._reading is table.InPieces.TIMELINE or isinstance(self._reading, table.Whole | table.InTasks)

    @property
    def is_accounting(self) -> bool:
        return self._reading == table.Retold(sacct.retell)

    @cached_property
    def lines(self) -> list[str]:
        """Empty unless it is a log. Without its NULs, the ASCII of UTF-16 is that of UTF-8."""
        if self._reading not in (table.InPieces.LOG, table.NEWEST_FIRST):
            return []
        text = b"\n".join([self._head, self._tail]).replace(b"\0", b"").decode("utf-8", "replace")
        text = re.sub(patterns.ESCAPES, "", text) if "\x1b" in text or "\ufeff" in text else text
        return [line[:_LONGEST_LINE] for line in text.splitlines() if line]

    @cached_property
    def _text(self) -> str:
        return "\n".join(self.lines)

    @cached_property
    def is_output(self) -> bool:
        """Whether a job is seen to have printed it."""
        if re.match(_OF_THE_DEBUG_SERVER, self._text):
            return False
        if re.match(r"(?:Host: \S+\n)?Process [0-9]+: ", self._text):  # py-spy's dump
            return False
        return bool(self.steps or self.errors or self.ranks or re.search(_START_UP, self._text))

    def is_a_copy_of(self, other: "JobSigns") -> bool:
        """Whether the two begin alike for as long as both are known."""
        return self._head.startswith(other._head) or other._head.startswith(self._head)

    def has_pid(self, number: str) -> bool:
        return bool(re.search(rf"(?i:pid|process)\W{{0,3}}{number}\b|\w:{number}[:\]]", self._text))

    def has_host(self, name: str) -> bool:
        if name not in self._text:
            return False
        host = re.escape(name)
        if re.search(rf"{host}(?<![\w/.-]{host}):[0-9]", self._text):  # a search is quick if it begins with a literal
            return True
        is_there = re.compile(rf"{host}\b").match
        return any(is_there(self._text, at) for at in self._where_hosts_are_named)

    @cached_property
    def _where_hosts_are_named(self) -> list[int]:
        return [found.end() for found in re.finditer(r"(?i)host(?:name)?\W+|on ", self._text)]

    @cached_property
    def job_ids(self) -> frozenset[str]:
        return frozenset(re.findall(_JOB_ID, self._text))

    @cached_property
    def _step_lines(self) -> list[str]:
        """The first and the last."""
        is_progress = re.compile(patterns.PROGRESS).search
        return [line for lines in (self.lines, self.lines[::-1]) if (line := next(filter(is_progress, lines), None))]

    @cached_property
    def steps(self) -> list[int]:
        """The first and the last counter of progress."""
        found = (re.search(_STEP, re.sub(patterns.ANY_TIME, "", line)) for line in self._step_lines)
        return [int((each[1] or each[2]).replace(",", "")) for each in found if each]

    @cached_property
    def span(self) -> tuple[datetime, datetime] | None:
        """Its first and its last time stamp, as printed."""
        for read in (_dated, _yearless):
            ends = [next(filter(None, map(read, lines)), None) for lines in (self.lines, self.lines[::-1])]
            if times := sorted(filter(None, ends)):
                return times[0], times[-1]
        return None

    @cached_property
    def is_timed_to_its_end(self) -> bool:
        """Otherwise its steps have no stamps, and may have gone on for days after the last one."""
        last = self.lines[::-1].index(self._step_lines[-1]) if self._step_lines else len(self.lines)
        return any(_dated(line) or _yearless(line) for line in self.lines[-last - 1 :])

    @cached_property
    def _communicators(self) -> list[tuple[str, ...]]:
        lines = (line for line in self.lines if "busId" in line)
        return [found.groups() for line in lines if (found := re.search(rf"(?<![\w.-]){_COMMUNICATOR}", line))]

    @cached_property
    def members(self) -> Claims:
        """The host and pid of each rank of NCCL's widest communicator. That can be a subgroup."""
        widest = max((int(size) for *_, size, _ in self._communicators), default=0)
        return _gathered((rank, f"{host}:{pid}") for host, pid, rank, n, _ in self._communicators if int(n) == widest)

    @cached_property
    def ranks(self) -> frozenset[int]:
        """Those that a launcher or PyTorch tags, and NCCL's unless they are numbered otherwise."""
        tagged = frozenset(int(one or other) for one, other in re.findall(_RANK, self._text))
        members = frozenset(map(int, self.members))
        return members if tagged <= members else tagged

    @cached_property
    def writers(self) -> frozenset[int]:
        """The same, or else the one rank that a script's own logger names. That can be a local rank."""
        named = frozenset(map(int, re.findall(_NAMED_RANK, self._text))) if not self.ranks else self.ranks
        return named if self.ranks or len(named) == 1 else frozenset()

    @property
    def has_untagged_steps(self) -> bool:
        """As a whole job's output has, where only rank 0 prints them."""
        return not all(re.search(f"{_RANK}|{_NAMED_RANK}", line) for line in self._step_lines)

    @cached_property
    def pids(self) -> Claims:
        """The processes that trained on each GPU, and that the launcher reports for each rank."""
        on_gpus = ((f"{host} {bus}", pid) for host, pid, _, _, bus in self._communicators if self.steps)
        return _gathered([*on_gpus, *re.findall(_EXIT, self._text)])

    @cached_property
    def errors(self) -> Claims:
        """The exceptions of each rank. Those without a tag are under the empty name."""
        lines = (line for line in self.lines if "Error" in line or "Exception" in line)
        found = (re.search(rf"(?:(?:{_RANK})\W*|^)({patterns.EXCEPTION}.{{0,60}})", line) for line in lines)
        return _gathered((each[1] or each[2] or "", each[3].strip()) for each in found if each)


def _gathered(pairs: Iterable[tuple[str, str]]) -> Claims:
    claims: Claims = defaultdict(set)
    for name, value in pairs:
        claims[name].add(value)
    return dict(claims)


def _dated(line: str) -> datetime | None:
    with suppress(ValueError):
        if found := re.search(_DATE, start := line[:_STAMP_REACH]):
            return datetime.fromisoformat(found.expand(r"\1-\2-\3T\4"))
        if found := re.search(_YEAR_LAST, start):
            return datetime.fromisoformat(found.expand(r"\3-\1-\2T\4"))
        if found := re.search(patterns.OF_DATE, start):
            return datetime.strptime(found.expand(r"\1 \2"), "%b %d %H:%M:%S %Y")
    return None


def _yearless(line: str) -> datetime | None:
    with suppress(ValueError):
        if found := re.search(_NO_YEAR, line[:_STAMP_REACH]):
            return datetime.fromisoformat(f"{NO_YEAR}-{found[1]:0>2}-{found[2]}T{found[3]}")
    return None
