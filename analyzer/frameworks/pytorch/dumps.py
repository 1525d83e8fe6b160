"""Who waits for whom by the Flight Recorder, which has each rank's calls in every group."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime

import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from stallscope.analyzer import wording
from stallscope.analyzer.evidence import wait_graph
from stallscope.analyzer.evidence.common import Facts
from stallscope.analyzer.evidence.model import Anomaly, Issued, Observation, Reported, Stall, Strength, Wait
from stallscope.analyzer.frameworks.pytorch.calls import call_of, is_symmetric, number_of, wait_in
from stallscope.analyzer.identity.roster import Roster
from stallscope.analyzer.identity.torchrun import WORLD
from stallscope.analyzer.records.groups import groups_of
from stallscope.analyzer.records.locations import Cited, Location
from stallscope.analyzer.records.output import Output
from stallscope.parsers.formats.pytorch.dump_entries import name_parts

_SOURCE = "flight recorder"
_MOST_PENDING = 64  # for each rank and group
_IS_SHARED = ~pl.col("op").is_in(["send", "recv", "coalesced"])
_LOOK_AT_THE_GPU = (
    "Look for a CUDA error in that rank's log, and for a GPU driver error (Xid) in `dmesg -T` on its host."
)


class _Entry(Struct, frozen=True):
    rank: int
    group: str
    peer: int | None  # within the group
    issued: Issued


def read(output: Output, facts: Facts, reported: Reported) -> None:
    if not output.has_dumps:
        return
    dumps = _Dumps(output, facts.roster)
    calls = [entry.issued for entry in (*(e for own in dumps.pending.values() for e in own), *dumps.last)]
    waits, lagging = dumps.waits()
    absent, (sides, _) = wait_graph.heads(waits), wait_graph.conflict(calls)
    # A dump alone may be of a job that was running, with calls in flight.
    if not (sides or absent or wait_graph.cycle(waits) or reported.stalls):
        what = "The Flight Recorder dumps show no rank behind the others, and no calls that differ."
        reported.anomalies.append(
            Anomaly(None, "dumps-agree", what, tuple(Cited(each.location, "a last call") for each in calls[-1:]))
        )
        return
    reported.calls += calls
    reported.waits += waits
    if sides or waits:
        reported.stalls.append(Stall(sides[0].location if sides else waits[0].location, _SOURCE))
    if lagging:
        what = "had a GPU that never finished a collective which the peers finished"
        stalled = Observation(
            "gpu-stalled", lagging, what, (), Strength.RECORDED, advice=(_LOOK_AT_THE_GPU,), action="collect"
        )
        reported.observations.append(stalled)
    if unseen := absent.difference(dumps.files):
        reported.observations.append(
            Observation("stuck", unseen, "left no dump, as when a rank is dead or frozen", (), None)
        )
    elif unseen := facts.roster.ranks.difference(dumps.files):
        what = f"Nothing is known of {wording.name_ranks(unseen)}, with no dump that could be read."
        reported.anomalies.append(Anomaly(None, "dumps-missing", what, ()))


class _Dumps:
    def __init__(self, output: Output, roster: Roster) -> None:
        run, names, self._roster = output.run, output.files.names, roster
        # Millions of calls: both passes stream, and only what is open or last is held.
        calls = run.scan("calls").filter(pl.col("line").is_null()).drop("line")
        in_groups = calls.with_columns(last=pl.when(_IS_SHARED).then("sequence")).group_by("file", "group")
        latest = in_groups.agg(pl.col("time", "last").max()).collect(engine="streaming").lazy()
        times = latest.group_by("file").agg(pl.col("time").max())
        # An earlier attempt's dump of the same rank is out of date.
        newest = run.scan("dumps").join(times, on="file", how="left").sort("time", "file").unique("rank", keep="last")
        self.files: dict[int, int] = dict(
            newest.select("rank", "file").sort("rank").collect(engine="streaming").iter_rows()
        )
        own = pl.col("file").is_in(list(self.files.values()))
        groups = groups_of(run, own)
        self._members = {name: frozenset(ranks) for name, ranks in groups.select("group", "ranks").iter_rows()}
        described = groups.filter(pl.col("description") != "undefined").select("group", "description")
        prefixes = {parts[0] for file in self.files.values() if (parts := name_parts(names[file]))}
        named = (name_parts(name) for name in names.values())
        self._damaged = frozenset(parts[1] for parts in named if parts and parts[0] in prefixes) - set(self.files)
        self._is_whole = roster.ranks <= set(self.files)
        lasts = latest.filter(own).drop("time").collect()
        self.pending, self.last = self._open_calls(calls.filter(own), lasts, dict(described.iter_rows()))

    def waits(self) -> tuple[list[Wait], frozenset[int]]:
        """The oldest first; and the ranks that wait for nobody but their own GPU."""
        issued = {(entry.group, entry.rank): number_of(entry.issued.call) for entry in self.last}
        oldest: dict[str, dict[int, Issued]] = defaultdict(dict)
        for entry in (entry for own in self.pending.values() for entry in own if entry.issued.call.position):
            oldest[entry.group].setdefault(entry.rank, entry.issued)
        lagging = _lagging(oldest, issued)
        lagging = lagging if self._roster.are_few(lagging) else frozenset()  # else a transfer broke midway
        waits = [wait for name, own in oldest.items() for wait in self._waits_of_group(name, own, issued, lagging)]
        waits.sort(key=lambda wait: wait.location.time or datetime.max)
        waits += (
            self._wait_for_a_peer(own[0])
            for rank, own in self.pending.items()
            if rank not in lagging and own[0].issued.call.purpose == "between-two"
        )
        # A rank with no dump may be dead, or only waiting. It is the suspect if no rank that has one is.
        unseen = (absent := wait_graph.heads(waits)).difference(self.files)
        if unseen and (absent - unseen or not self._roster.are_few(unseen) or unseen & self._damaged):
            waits = [replace(wait, missing=wait.missing - unseen) for wait in waits]
        return waits, lagging

    def _open_calls(
        self, calls: pl.LazyFrame, lasts: pl.DataFrame, descriptions: Mapping[str, str]
    ) -> tuple[dict[int, list[_Entry]], list[_Entry]]:
        """Each rank's unfinished calls, oldest first; and its last collective in each group, which `lasts` numbers."""
        sequence, group = pl.col("sequence"), ["group", "file"]
        calls = calls.filter((pl.col("state") != "completed") | sequence.is_in(lasts["last"].unique().implode()))
        lasts = lasts.with_columns(reached_by_all=pl.col("last").min().over("group"))
        calls = calls.join(lasts.lazy(), on=group, how="left", maintain_order="left")
        # Gloo retires a call that timed out, but nobody can have finished one that a peer never issued.
        is_ahead = (pl.col("backend") == "gloo") & _IS_SHARED & (sequence > pl.col("reached_by_all"))
        is_open = (pl.col("state") == "pending") | (is_ahead & (pl.col("state") != "completed"))
        rows = calls.with_columns(is_open=is_open, is_last=_IS_SHARED & (sequence == pl.col("last")))
        rows = rows.filter(pl.col("is_open") | pl.col("is_last")).collect(engine="streaming").lazy()
        rows = rows.filter(
            (pl.col("is_open") & (pl.col("is_open").cum_sum().over(group) <= _MOST_PENDING)) | pl.col("is_last")
        )
        pending: dict[int, list[_Entry]] = defaultdict(list)
        final: dict[tuple[str, int], _Entry] = {}
        for row in rows.collect().iter_rows(named=True):
            called_at = f", called at {row['frame']}" if row["frame"] else ""
            quote = f"{row['backend']}:{row['op']} {row['sequence']} in group {row['group']}, input {row['sizes']}"
            location = Location(row["file"], None, quote + called_at, row["time"], is_utc=True)
            call = call_of(row, descriptions.get(row["group"]))
            waits_at = row["frame"] if row["is_open"] and row["rank"] not in pending else None
            issued = Issued(
                call, frozenset([row["rank"]]), location, _SOURCE, is_whole=self._is_whole, waits_at=waits_at
            )
            entry = _Entry(row["rank"], row["group"], row["peer"], issued)
            if row["is_open"]:
                pending[entry.rank].append(entry)
            if row["is_last"]:
                final[entry.group, entry.rank] = entry
        return dict(sorted(pending.items())), list(final.values())

    def _waits_of_group(
        self, name: str, oldest: Mapping[int, Issued], issued: Mapping[tuple[str, int], int], lagging: frozenset[int]
    ) -> list[Wait]:
        members = self._members.get(name) or (
            self._roster.ranks if name == WORLD else frozenset(rank for group, rank in issued if group == name)
        )
        by_position: dict[int, list[Issued]] = defaultdict(list)
        for rank, each in oldest.items():
            if rank not in lagging:
                by_position[number_of(each.call)].append(each)
        waits = []
        for position, own in sorted(by_position.items()):
            behind = frozenset(rank for rank in members if rank in lagging or issued.get((name, rank), 0) < position)
            waits.append(wait_in(own, behind, Strength.RECORDED, self._is_whole))
        return waits

    def _wait_for_a_peer(self, entry: _Entry) -> Wait:
        members = sorted(self._members.get(entry.group, ()))
        awaited = frozenset(members[entry.peer : entry.peer + 1] if entry.peer is not None else [])
        return wait_in([entry.issued], awaited - {entry.rank}, Strength.RECORDED, self._is_whole)


def _lagging(oldest: Mapping[str, Mapping[int, Issued]], issued: Mapping[tuple[str, int], int]) -> frozenset[int]:
    """Ranks that have not finished a collective which a peer has finished."""
    finished: dict[str, int] = defaultdict(int)
    for (group, rank), last in issued.items():
        first_open = oldest.get(group, {}).get(rank)
        finished[group] = max(finished[group], number_of(first_open.call) - 1 if first_open else last)
    return frozenset(
        rank
        for group, own in oldest.items()
        for rank, each in own.items()
        if is_symmetric(each.call) and number_of(each.call) <= finished[group]
    )
