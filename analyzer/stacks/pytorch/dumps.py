"""Who waits on whom by the Flight Recorder. Waits are followed across groups, to the ranks that wait on no one."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

import polars as pl

from stallscope.analyzer.blame.standoff import Standoff, Wait
from stallscope.analyzer.printed.places import Place
from stallscope.analyzer.runs.store import Run
from stallscope.analyzer.stacks.pytorch.waits import (
    WORLD,
    Issued,
    call_of,
    conflict,
    is_collective,
    is_symmetric,
    wait_in,
)
from stallscope.parsers.formats.pytorch.flight_recorder import name_parts

_MOST_PENDING = 64  # for each rank and group


class Dumps:
    def __init__(self, run: Run, files: Mapping[int, str]) -> None:
        times = run.scan("calls").filter(pl.col("line").is_null()).group_by("file").agg(pl.col("time").max())
        # An earlier attempt's dump of the same rank is out of date.
        newest = run.scan("dumps").join(times, on="file", how="left").sort("time", "file").unique("rank", keep="last")
        self.files: dict[int, int] = dict(newest.select("rank", "file").sort("rank").collect().iter_rows())
        own = pl.col("file").is_in(list(self.files.values()))
        groups = run.table("groups").filter(own, pl.col("ranks").list.len() > 0).unique("group", keep="first")
        self._members = {name: frozenset(ranks) for name, ranks in groups.select("group", "ranks").iter_rows()}
        self._descriptions = dict(
            groups.filter(pl.col("description") != "undefined").select("group", "description").rows()
        )
        self.world_size = len(self._members.get(WORLD, ())) or None
        self.ranks = frozenset(self.files).union(*self._members.values())
        prefixes = {parts[0] for file in self.files.values() if (parts := name_parts(files[file]))}
        named = (name_parts(name) for name in files.values())
        self._damaged = frozenset(parts[1] for parts in named if parts and parts[0] in prefixes) - set(self.files)
        self._calls = run.scan("calls").filter(own)

    def standoff(self, ranks: frozenset[int]) -> Standoff | None:
        pending, last = self._open_calls()
        is_whole = ranks <= set(self.files)
        if disagreement := conflict([*(each for own in pending.values() for each in own), *last], is_whole):
            return disagreement
        if not pending:
            return None
        issued = {(each.call.group, each.rank): each.call.sequence or 0 for each in last}
        oldest: dict[str, dict[int, Issued]] = defaultdict(dict)
        for each in (each for own in pending.values() for each in own if is_collective(each.call)):
            oldest[each.call.group].setdefault(each.rank, each)
        lagging = _lagging(oldest, issued)
        lagging = lagging if 4 * len(lagging) <= max(4, len(pending)) else frozenset()  # else a transfer broke midway
        waits = [wait for name in oldest for wait in self._waits_of_group(name, oldest[name], issued, lagging, ranks)]
        to_peers = [
            self._wait_for_a_peer(own[0])
            for rank, own in pending.items()
            if rank not in lagging and not is_collective(own[0].call)
        ]
        waits += to_peers
        standoff = Standoff(ranks, tuple(waits), is_whole, lagging=lagging)
        # A rank with no dump may be dead, or only waiting. It is the suspect if no rank that has one is.
        unseen = standoff.absent - set(self.files)
        if standoff.absent - unseen or 4 * len(unseen) > max(4, len(self.files)) or unseen & self._damaged:
            standoff = replace(standoff, ranks=ranks - unseen)
        nearest = sorted(
            waits,
            key=lambda wait: (
                not standoff.missing_from(wait) & standoff.absent,
                wait in to_peers,
                wait.place.time or datetime.max,
            ),
        )
        return replace(standoff, waits=tuple(nearest))

    def _open_calls(self) -> tuple[dict[int, list[Issued]], list[Issued]]:
        """Each rank's unfinished calls, oldest first; and its last collective in each group."""
        sequence, group = pl.col("sequence"), ["group", "rank"]
        is_shared = ~pl.col("op").is_in(["send", "recv", "coalesced"])
        last = sequence.filter(is_shared).max().over(group)
        # Gloo retires a call that timed out, but nobody can have finished one that a peer never issued.
        is_ahead = (pl.col("backend") == "gloo") & is_shared & (sequence > last.min().over("group"))
        is_open = (pl.col("state") == "pending") | (is_ahead & (pl.col("state") != "completed"))
        rows = self._calls.with_columns(is_open=is_open, is_last=is_shared & (sequence == last))
        rows = rows.filter(
            (pl.col("is_open") & (pl.col("is_open").cum_sum().over(group) <= _MOST_PENDING)) | pl.col("is_last")
        )
        pending: dict[int, list[Issued]] = defaultdict(list)
        final: dict[tuple[str, int], Issued] = {}
        for row in rows.collect().iter_rows(named=True):
            called_at = f", called at {row['frame']}" if row["frame"] else ""
            quote = (
                f"{row['backend']}:{row['op']} {row['sequence']} in group {row['group']}, input "
                f"{row['sizes']}{called_at}"
            )
            place = Place(row["file"], None, quote, row["time"], is_utc=True)
            each = Issued(row["rank"], replace(call_of(row, row["group"]), peer=row["peer"]), place)
            if row["is_open"]:
                pending[each.rank].append(each)
            if row["is_last"]:
                final[each.call.group, each.rank] = each
        return dict(sorted(pending.items())), list(final.values())

    def _waits_of_group(
        self,
        name: str,
        oldest: Mapping[int, Issued],
        issued: Mapping[tuple[str, int], int],
        lagging: frozenset[int],
        ranks: frozenset[int],
    ) -> list[Wait]:
        seen = frozenset(rank for group, rank in issued if group == name)
        members = self._members.get(name) or (ranks if name == WORLD else seen)
        by_position: dict[int, list[Issued]] = defaultdict(list)
        for each in oldest.values():
            if each.rank not in lagging:
                by_position[each.call.sequence or 0].append(each)
        waits = []
        for position, own in sorted(by_position.items()):
            behind = {rank for rank in members if rank in lagging or issued.get((name, rank), 0) < position}
            waits.append(wait_in(own, frozenset(behind.union(each.rank for each in own)), self._descriptions.get(name)))
        return waits

    def _wait_for_a_peer(self, issued: Issued) -> Wait:
        members, peer = sorted(self._members.get(issued.call.group, ())), issued.call.peer
        awaited = members[peer : peer + 1] if peer is not None else []
        return wait_in([issued], frozenset([issued.rank, *awaited]), self._descriptions.get(issued.call.group))


def _lagging(oldest: Mapping[str, Mapping[int, Issued]], issued: Mapping[tuple[str, int], int]) -> frozenset[int]:
    """Ranks that have not finished a collective which a peer has finished. They wait for nobody but their own GPU."""
    finished: dict[str, int] = defaultdict(int)
    for (group, rank), last in issued.items():
        first_open = oldest.get(group, {}).get(rank)
        finished[group] = max(finished[group], (first_open.call.sequence or 0) - 1 if first_open else last)
    return frozenset(
        each.rank
        for group, own in oldest.items()
        for each in own.values()
        if is_symmetric(each.call) and (each.call.sequence or 0) <= finished[group]
    )
