"""Everything that the rules may ask about one attempt of the job."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import UTC
from functools import cached_property

import polars as pl

from stallscope.analyzer import wording
from stallscope.analyzer.facts import hang, stack_groups
from stallscope.analyzer.facts.exits import SIGABRT, SIGKILL, SIGTERM, STOP_SIGNALS, Exit, load_exits
from stallscope.analyzer.facts.finish import announced_finish, clean_exit
from stallscope.analyzer.facts.hang import Hang
from stallscope.analyzer.printed.events import Event, load_events, printers
from stallscope.analyzer.printed.places import Place
from stallscope.analyzer.printed.progress import Progress
from stallscope.analyzer.printed.rotation import Rotation
from stallscope.analyzer.printed.timeline_end import OpenSpan, TimelineEnd, newest
from stallscope.analyzer.result import Evidence, GpuId
from stallscope.analyzer.runs.store import Run
from stallscope.analyzer.stacks.horovod.stall_warnings import StallWarnings
from stallscope.analyzer.stacks.pytorch.dumps import Dumps
from stallscope.analyzer.stacks.pytorch.hangs import from_calls
from stallscope.analyzer.stacks.pytorch.timeouts import Timeouts, Witnesses
from stallscope.analyzer.timing.measure import Measured, measure
from stallscope.analyzer.timing.slowness import LateRanks
from stallscope.analyzer.who import census, cluster, identity, torchrun
from stallscope.analyzer.who.attempts import Attempts
from stallscope.analyzer.who.gpus import Gpus

_LONGEST_QUOTE = 400
_ALSO_FROM_CULPRITS = ("pytorch.store-lost", "pytorch.dump-signal")  # a thread prints them, wherever the rank is


class Job:
    def __init__(
        self, run: Run, tables: Mapping[str, pl.DataFrame], rotation: Rotation, attempts: Attempts, attempt: int
    ) -> None:
        """`tables` are the run's small tables, with copies removed."""
        self.run, self.attempt, self.start = run, attempt, attempts.starts[attempt]
        self.is_last = attempt == len(attempts.starts) - 1
        self.exit_code = run.exit_code if self.is_last else None
        self.files, self.locate = rotation.names, rotation.locate
        own = {name: attempts.rows_of(attempt, rows) for name, rows in tables.items()}
        self.communicators, self.interfaces, self.links = own["communicators"], own["interfaces"], own["links"]
        self.rings = own["rings"]
        self.progress = Progress(own["activity"])
        self.timeline: TimelineEnd | None = newest(run) if self.is_last else None
        self.dumps = Dumps(run, self.files) if self.is_last and run.has("dumps") else None
        self.timeouts, self._stacks = Timeouts(own["calls"]), own["stacks"]
        events = cluster.without_other_jobs(
            torchrun.with_workers_named(load_events(own["events"], run.rules.messages)), self.files.values()
        )
        events, self.nodes = cluster.with_pods(events)
        seen = pl.concat(own[name].select("host", "pid", "rank") for name in ("links", "interfaces", "callers"))
        self.processes = identity.identify(self.communicators, self.links, seen, events)
        self.events = [self.processes.attributed(event) for event in events]
        self.exits: list[Exit] = load_exits(self.events)
        self._by_topic: dict[str | None, list[Event]] = defaultdict(list)
        self.events_by_printer: dict[int | None, list[Event]] = defaultdict(list)
        for event in self.events:
            self._by_topic[event.topic].append(event)
            self.events_by_printer[event.rank].append(event)
        self.previous: Job | None = None
        self.world_size, self.ranks = census.count_ranks(self, own)
        self.warnings = StallWarnings(own["waits"], self.ranks, self.world_size is not None)

    def follow(self, previous: "Job") -> None:
        self.previous = previous
        # A second init that hangs prints nothing new, and the job has not changed its size.
        if self.start.reason == "re-init" and self.world_size is None and len(self.ranks) <= len(previous.ranks):
            self.world_size, self.ranks = previous.world_size, previous.ranks

    @cached_property
    def gpus(self) -> Gpus:
        return Gpus(self.run, self.files, self.processes)

    @cached_property
    def world_communicator(self) -> pl.DataFrame:
        """NCCL's lines about communicators that hold every rank."""
        return self.communicators.filter(pl.col("size") == (self.world_size or 0))

    def on(self, *topics: str) -> list[Event]:
        if len(topics) == 1:
            return self._by_topic.get(topics[0], [])
        return [event for event in self.events if event.topic in topics]

    def in_role(self, *roles: str) -> list[Event]:
        return [event for event in self.events if event.role in roles]

    @cached_property
    def victims(self) -> list[Event]:
        """Complaints about a peer, which training did not outlive."""
        return [event for event in self.in_role("victim") if not self.outlived(event)]

    @cached_property
    def victim_ranks(self) -> frozenset[int]:
        return printers(self.victims)

    @cached_property
    def last_errors(self) -> dict[int | None, Event]:
        return {event.rank: event for event in self.events if event.role == "fault" or event.topic == "exception"}

    @cached_property
    def ranks_with_status_1(self) -> frozenset[int | None]:
        """With None among them if there are any, for lines that have no tag."""
        return frozenset(rank for ended in self.exits if ended.status == 1 for rank in (None, *ended.ranks))

    @cached_property
    def stop(self) -> Event | None:
        """The line that ended the job from outside. srun cancels a step by itself when a task fails."""
        failures = [ended.event for ended in self.exits if ended.signal not in STOP_SIGNALS]
        for event in self.in_role("stop"):
            is_cleanup = event.message.kind == "cancelled" and any(
                before.place.is_before(event.place) for before in (*self.on("cleanup")[:1], *failures[:1])
            )
            if not is_cleanup:
                return event
        return None

    @cached_property
    def has_failed(self) -> bool:
        """A launcher, a shell or the user says so."""
        by_slurm = any(event.code == "FAILED" for event in self.on("accounting"))
        return bool(
            self.exit_code
            or by_slurm
            or self.exits
            or self.on("job-failed", "ci-failed", "stopping-worker")
            or self.in_role("stop")
        )

    @cached_property
    def finish(self) -> Event | None:
        """The line that says that the job ran to its end, if nothing says otherwise."""
        if self.on("success") and not self.exit_code:
            return self.on("success")[-1]
        if (
            self.exit_code == 0
            and not self.has_failed
            and (given := clean_exit(self.events, self.progress, self.warnings.all))
        ):
            return announced_finish(self.events, self.progress, self.warnings.all) or given
        if self.has_failed or (self.timeline and self.timeline.has_waited):
            return None
        return announced_finish(self.events, self.progress, self.warnings.all)

    def outlived(self, event: Event) -> bool:
        """An error that is followed by progress is not the cause, unless that was only flushed late."""
        return self.finish is not None or (
            not event.is_uncaught and self.progress.went_on_after(event.place, event.rank)
        )

    @cached_property
    def stopped_pids(self) -> frozenset[int | None]:
        """The workers that torchrun found still running, and stopped."""
        return frozenset(event.size for event in self.on("stopping-worker"))

    def is_cleaned_up(self, ended: Exit) -> bool:
        """It ended after the launcher began to kill what was left."""
        if ended.signal in (SIGTERM, SIGKILL) and ended.event.pid in self.stopped_pids:
            return True
        return any(cleanup.place.is_before(ended.event.place) for cleanup in self.on("cleanup")[:1])

    def is_aftermath(self, event: Event) -> bool:
        """Printed after the job was told to stop, or by a rank that was only waiting when a stall began."""
        if self.stop and self.stop.place.is_before(event.place):
            return event.message.cause != "host-oom"
        if self.hang is None or self.hang.standoff is None:
            return False
        was_waiting = event.rank in self.hang.standoff.waiting and event.rank not in self.suspects
        return was_waiting and self.hang.began_by(event.place)

    @cached_property
    def hang(self) -> Hang | None:
        finish = self.finish.place if self.finish else None
        if self.warnings.all:
            return hang.from_warnings(self.warnings, self.progress, finish, self.timeline)
        if self.is_pytorch and not finish and (found := self._hang_in_calls()):
            return found
        # Later tensors queue up behind a transfer that never ends.
        if self.timeline is None or finish or self.stuck_transfer:
            return None
        return hang.from_timeline(self.timeline, self.ranks, self.world_size is not None, self.progress, self.events)

    def _hang_in_calls(self) -> Hang | None:
        if self.timeouts.first and self.progress.went_on_after(self.timeouts.first) and not self.has_failed:
            return None
        aborted = (ended.ranks for ended in self.exits if ended.signal == SIGABRT)
        stopped = (ended.ranks for ended in self.exits if ended.signal in (SIGTERM, SIGKILL))
        complaining = [e for e in (*self.victims, *self.in_role("suspect")) if e.message.id not in _ALSO_FROM_CULPRITS]
        witnesses = Witnesses(
            ranks=self.ranks,
            size_is_known=self.world_size is not None,
            troubled=printers(e for e in complaining if e.message.kind != "watchdog-stuck").union(*aborted),
            heard=self.progress.ranks.union(printers(self.events), *stopped),
            lines_are_merged=self.lines_are_merged,
        )
        return from_calls(self.dumps, self.timeouts, self.on("names-absent"), witnesses)

    @cached_property
    def lines_are_merged(self) -> bool:
        """Ray drops lines that differ only in their numbers, so that silence proves nothing."""
        return any("x across cluster]" in event.text for event in self.events)

    @cached_property
    def is_pytorch(self) -> bool:
        """It uses PyTorch's own distributed layer, and not Horovod."""
        own = ("pytorch.", "torchrun.", "python.watchdog", torchrun.FIRST_FAILURE)
        return bool(self.dumps or self.timeouts.first or any(event.message.id.startswith(own) for event in self.events))

    @cached_property
    def odd_stacks(self) -> stack_groups.OddStacks | None:
        return stack_groups.odd_ones(self.stacks)

    @cached_property
    def stacks(self) -> list[stack_groups.Stack]:
        # A crash prints stacks too, of processes that are not waiting.
        crashed = [event.place.file for event in self.on("signal") if "Fatal Python error" in event.text]
        frames = self._stacks.filter(~pl.col("file").is_in(crashed))
        return stack_groups.main_stacks(frames, self.files, self.processes)

    @cached_property
    def stuck_transfer(self) -> OpenSpan | None:
        return (
            hang.stuck_transfer(self.timeline, self.progress, self.events)
            if self.timeline and not self.finish
            else None
        )

    @property
    def has_failed_or_hung(self) -> bool:
        return bool(self.has_failed or self.victims or self.hang or self.stuck_transfer)

    @cached_property
    def measured(self) -> Measured | None:
        return measure(self.run, self.timeline.file, self.timeline.size) if self.timeline else None

    @cached_property
    def late(self) -> LateRanks | None:
        return self.measured.late if self.measured else None

    @cached_property
    def suspects(self) -> frozenset[int]:
        """The ranks that the others wait for."""
        standoff = self.hang.standoff if self.hang else None
        return standoff.absent - standoff.doubtful or standoff.odd_ones_out if standoff else frozenset()

    @property
    def is_elastic(self) -> bool:
        return bool(self.on("elastic", "elastic-reset", "elastic-start"))

    def gpu_of(self, rank: int) -> GpuId | None:
        """As nvidia-smi shows it, or else as the rank's own lines name it."""
        if gpu := self.gpus.of_rank(rank):
            return gpu.id
        process = self.processes.by_rank.get(rank)
        if process and (process.bus_id or process.gpu_index is not None):
            return GpuId(process.host, process.gpu_index, process.bus_id, None)
        return None

    def evidence(self, place: Place, note: str = "") -> Evidence:
        quote = wording.shortened(place.quote, _LONGEST_QUOTE)
        in_a_dump = place.time.replace(tzinfo=UTC).timestamp() if place.time and place.line is None else None
        return Evidence(*self.locate(place.file, place.line), quote, note, in_a_dump or place.seconds)

    def describe(self, ranks: Collection[int]) -> str:
        """`rank 5 (node02, GPU 1)`, or `a process` for none."""
        if not ranks:
            return "a process"
        known = [self.processes.by_rank[rank] for rank in sorted(ranks) if rank in self.processes.by_rank]
        hosts = [process.host for process in known if process.host]
        where = [wording.some_of(hosts, 2)] if len(hosts) == len(ranks) else []
        if len(ranks) == 1 and known:
            gpu = self.gpu_of(min(ranks))
            where += [f"GPU {gpu.index}"] if gpu and gpu.index is not None else []
        return wording.name_ranks(ranks) + (f" ({', '.join(where)})" if where else "")
