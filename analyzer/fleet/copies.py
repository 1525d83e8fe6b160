"""Find the runs of a store that are of one job, so that it counts once. Nothing is deleted for it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache as remembered
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from stallscope.analyzer.fleet import cache
from stallscope.analyzer.result import Accounting
from stallscope.analyzer.runs import digests
from stallscope.analyzer.runs.digests import Digests
from stallscope.analyzer.runs.store import open_run
from stallscope.parsers.errors import InputError

if TYPE_CHECKING:
    from stallscope.analyzer.fleet.kept import Kept

_PACKED = re.compile(r"(?:\.(?:zip|tar|tgz|gz|bz2|xz|zst))+$")
_NEIGHBOURS = 4


def replacements(runs: Sequence["Kept"]) -> dict[str, "Kept"]:
    """For each run that another has made needless, the one that counts in its place."""
    digests_of, by_key = remembered(_digests), defaultdict[object, list["Kept"]](list)
    for run in sorted(runs, key=lambda run: (run.origin.read_at, run.id)):
        for key in _keys(run):
            by_key[key].append(run)
    found: dict[str, Kept] = {}
    for alike in (alike for alike in by_key.values() if len(alike) > 1):
        standing: list[Kept] = []
        by_content: dict[Digests | None, Kept] = {}
        for newer in (run for run in alike if run.id not in found):
            own = digests_of(newer.folder)
            twin = by_content.get(own) if own else None
            for older in [*standing[-_NEIGHBOURS:], *filter(None, [twin])]:
                if older.id not in found and newer.id not in found:
                    found |= _needless(older, digests_of(older.folder), newer, own)
            if newer.id not in found:
                standing.append(newer)
                by_content[own] = newer

    def last(run: "Kept") -> "Kept":
        return last(found[run.id]) if run.id in found else run

    return {name: last(run) for name, run in found.items()}


def holds_all_of(run: Path, other: Path) -> bool:
    """Whether it has every one of the other's files, unchanged. Tables of sacct aside."""
    ours, theirs = _digests(run), _digests(other)
    has_its_logs = ours is not None and theirs is not None and ours.hold(theirs, may_have_grown=False)
    return has_its_logs and _source(run) >= _source(other)


def _source(run: Path) -> set[str]:
    """The texts of its Python files."""
    with suppress(InputError):
        return set(open_run(run).table("sources")["text"])
    return set()


def _has_source(run: "Kept") -> bool:
    with suppress(InputError):
        return open_run(run.folder, is_checked=False).has("sources")
    return False


def _keys(run: "Kept") -> Iterator[object]:
    """Only runs that share one are compared."""
    job = run.record.accounting if run.record else None
    if job and job.job_id:
        yield "id", job.job_id
    if run.origin.path:
        yield "name", _path(run)[-1:], job and job.started, job and job.job_id
    if run.origin.files:
        yield "path", run.origin.path


def _path(run: "Kept") -> tuple[str, ...]:
    return PurePosixPath(_PACKED.sub("", run.origin.path)).parts


def _needless(older: "Kept", before: Digests | None, newer: "Kept", now: Digests | None) -> dict[str, "Kept"]:
    """The one of the two that is, if any."""
    if _was_read_again(older, newer):
        return {older.id: newer}
    first, second = (run.record.accounting if run.record else None for run in (older, newer))
    is_known = bool(first and second and _is_one_job(first, second))
    is_one_place = all(a == b for a, b in zip(_path(older)[::-1], _path(newer)[::-1], strict=False))
    if before is None or now is None or not (is_known or is_one_place):
        return {}
    was_running = bool(older.record and older.record.state == "unknown")
    has_all, had_all = now.hold(before, is_known or was_running), before.hold(now, is_known)
    lost_its_accounting = first and second and first.source == "scheduler" != second.source
    if had_all and (not has_all or lost_its_accounting or (_has_source(older) and not _has_source(newer))):
        return {newer.id: older}
    return {older.id: newer} if has_all else {}


def _is_one_job(first: Accounting, second: Accounting) -> bool:
    """Whether their ids say so, or for want of two ids their starts."""
    if first.job_id and second.job_id:
        return first.job_id == second.job_id
    return first.started is not None and first.started == second.started


def _was_read_again(older: "Kept", newer: "Kept") -> bool:
    """Whether `--each` read one path twice, and found the same job there. Its logs may have been rotated."""
    if not (older.origin.files and newer.origin.files and older.origin.path == newer.origin.path):
        return False
    if older.origin.files == newer.origin.files:
        return True
    if not (older.record and newer.record):
        return False
    before, now = older.record.accounting, newer.record.accounting
    shows_nothing = not (before.job_id and now.job_id) and before.started is None and now.started is None
    return _is_one_job(before, now) or (shows_nothing and older.record.state == "unknown")


def _digests(run: Path) -> Digests | None:
    if found := cache.load(run, Digests):
        return found
    with suppress(InputError):
        found = digests.of(open_run(run))
        with suppress(OSError):
            cache.save(run, found)
    return found
