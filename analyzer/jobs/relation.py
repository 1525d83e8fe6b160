"""Whether two files were written by one job, as far as their names and their ends show."""

import os
import re
from datetime import timedelta
from enum import IntEnum, auto

from stallscope.analyzer.jobs.inventory import File
from stallscope.parsers.formats.job_signs import NO_YEAR, Claims, JobSigns

_PART = (
    r"(?:rank|node|host|worker|master|launcher|chief|pod|task|proc(?:ess)?|pid|gpu|server|machine|compute|algo|dgx|"
    r"nid|cn|ip|attempt|checkpoint|ckpt|stdout|stderr)"
)
_NAMES_A_PART = re.compile(rf"(?i)(?<![a-z]){_PART}s?(?:[-_.]?[a-z]?[0-9]|$|\.[a-z]+$)")
_NAMES_A_ROLE = re.compile(r"(?i)(?:std)?(?:out(?:put)?|err(?:or)?|log|nccl|wandb|ray|dump|trace|console|backup)s?")
_NAMES_A_RUN = re.compile(r"(?i)(?:run|exp(?:eriment)?|trial|seed|sweep|version|job|try|lr|fold)[-_.=]?[0-9]")
_AT_ONCE = timedelta(seconds=1)
_TOGETHER, _PAUSE, _ZONES = timedelta(minutes=2), timedelta(minutes=30), timedelta(hours=15)


class Relation(IntEnum):
    """Between two sets of files, the highest of any pair counts."""

    UNKNOWN = auto()
    LATER = auto()  # one began long after the other ended
    NEAR = auto()  # they began together, or one as the other ended
    ALIKE = auto()  # named as two jobs would be, and nothing more is known
    PARTS = auto()  # of one job, for each rank or node
    APART = auto()


def shape(name: str) -> str:
    return re.sub("[0-9]+", "0", name)


def have_other_ranks(one: JobSigns, other: JobSigns) -> bool:
    """Whether each has only ranks that the other lacks, and they can have run at one time."""
    if not (one.writers and other.writers) or one.writers & other.writers:
        return False
    lead = _lead(one, other)
    return lead is None or abs(lead) <= _PAUSE or _is_a_zone(lead)


def between(one: File, other: File) -> Relation:
    first, second = one.signs, other.signs
    if (lead := _lead(first, second)) and lead < timedelta():
        first, second, lead = second, first, -lead
    is_a_copy, named_as = first.is_a_copy_of(second), _by_names(one, other)
    both_train = bool(first.steps and second.steps)
    if _differ(first.pids, second.pids) or (both_train and _differ(first.errors, second.errors)):
        return Relation.APART
    if both_train and named_as not in ("parts", "number") and _differ(first.members, second.members):
        return Relation.APART
    are_parts = named_as == "parts" or have_other_ranks(first, second)
    if lead is not None and not (are_parts and _is_a_zone(lead)) and (found := _by_times(first, second, named_as)):
        return found
    if named_as == "parts":
        return Relation.PARTS
    if named_as == "jobs" and not is_a_copy and (first.ranks & second.ranks or _end_far_apart(first, second)):
        return Relation.UNKNOWN if are_parts else Relation.APART
    are_peers = bool(first.members and second.members) and lead is not None and lead <= _AT_ONCE
    are_whole = first.has_untagged_steps and second.has_untagged_steps and not are_peers
    is_near = lead is not None and lead <= _TOGETHER
    if named_as in ("jobs", "folders") and not (are_parts and is_near and not are_whole):
        return Relation.ALIKE
    return Relation.NEAR if is_near else Relation.UNKNOWN


def _by_names(one: File, other: File) -> str | None:
    """How the names differ: as those of `parts` of a job, of `jobs`, only in a `number`, or as unrelated `folders`."""
    ours, theirs = one.name.split("/"), other.name.split("/")
    differing = [(own, its) for own, its in zip(ours, theirs, strict=False) if own != its]
    if not differing:
        return None

    def is_of_a_part(own: str, its: str) -> bool:
        if _NAMES_A_PART.search(own) and _NAMES_A_PART.search(its):
            return True
        return one.signs.has_host(own.partition(".")[0]) and other.signs.has_host(its.partition(".")[0])

    def is_numbered(own: str, its: str) -> bool:
        has_a_date = re.search("[0-9]{4}|[0-9]{2}-[0-9]{2}-", own)
        return shape(own) == shape(its) and not has_a_date and not _NAMES_A_RUN.search(own)

    own, its = differing[0]
    # Pods are named after their job, and then their part: `bert-worker-0`.
    job, other_job = (_NAMES_A_PART.split(name)[0] for name in (own, its))
    if job and other_job and job not in (other_job, own) and other_job != its and shape(job) != shape(other_job):
        is_one_part = _NAMES_A_PART.findall(own)[0] == _NAMES_A_PART.findall(its)[0]
        return "jobs" if is_one_part else None
    if _are_hosts_of_one_run(one, other) or (len(ours) == len(theirs) and all(is_of_a_part(*p) for p in differing)):
        return "parts"
    is_a_file = (own, its) == (ours[-1], theirs[-1])
    if is_of_a_part(own, its) or _NAMES_A_ROLE.fullmatch(own) or _NAMES_A_ROLE.fullmatch(its):
        return None
    if shape(ours[-1]) == shape(theirs[-1]):
        is_of_torchrun = all("/attempt_" in name for name in (one.name, other.name))  # each agent has a folder
        return "number" if is_numbered(own, its) or is_of_torchrun else "jobs"
    if is_a_file:
        return "folders" if own.endswith(".out") and its.endswith(".out") else None
    are_of_jobs = all(each.signs.is_output or each.signs.is_recording for each in (one, other))
    return "folders" if are_of_jobs and own != ours[-1] and its != theirs[-1] and not is_numbered(own, its) else None


def _are_hosts_of_one_run(one: File, other: File) -> bool:
    """Whether they are in the folders that `stallscope run` made for two hosts."""
    paths = [each.location.path for each in (one, other) if each.member is None and each.location.path]
    states = [path.parent.with_name(".stallscope") / f"{path.parent.name}.json" for path in paths if path.parent.name]
    return len(states) == 2 and states[0].parent == states[1].parent and all(map(os.path.exists, states))


def _by_times(first: JobSigns, second: JobSigns, named_as: str | None) -> Relation | None:
    """What follows if the second began after the first had ended."""
    assert first.span is not None
    assert second.span is not None
    gap, are_alike = second.span[0] - first.span[1], named_as in ("jobs", "number")
    if gap <= timedelta() or (not first.is_timed_to_its_end and gap < _ZONES):
        return None
    # One stream of a job can be silent for hours, so both must show a whole run, or be named alike.
    if not (first.steps and second.steps):
        is_a_run = all(each.steps or each.errors for each in (first, second))
        return Relation.APART if is_a_run and named_as == "jobs" and gap > _PAUSE else None
    if gap > _PAUSE:
        is_one_on_two_clocks = not are_alike and all(
            map(_is_a_zone, (b - a for a, b in zip(first.span, second.span, strict=True)))
        )
        return None if is_one_on_two_clocks else Relation.APART if are_alike else Relation.LATER
    if first.steps[0] < second.steps[0] >= first.steps[-1]:  # a log that was cut in two
        return Relation.PARTS
    if named_as == "parts" or have_other_ranks(first, second) or second.span[0] - first.span[0] <= _TOGETHER:
        return None
    return Relation.APART if are_alike or first.errors else Relation.NEAR


def _lead(one: JobSigns, other: JobSigns) -> timedelta | None:
    """How much earlier the one began."""
    if not (one.span and other.span) or (one.span[0].year == NO_YEAR) != (other.span[0].year == NO_YEAR):
        return None
    return other.span[0] - one.span[0]


def _is_a_zone(offset: timedelta) -> bool:
    half_hour = timedelta(minutes=30)
    return _TOGETHER < abs(offset) < _ZONES and (offset + _TOGETHER) % half_hour <= 2 * _TOGETHER


def _differ(ours: Claims, theirs: Claims) -> bool:
    """Whether both speak of some rank or GPU, and agree on none."""
    shared = (ours.keys() & theirs.keys()) - {""}
    return bool(shared) and all(ours[name].isdisjoint(theirs[name]) for name in shared)


def _end_far_apart(one: JobSigns, other: JobSigns) -> bool:
    """The ranks of one job keep step."""
    if not (one.steps and other.steps):
        return False
    behind, ahead = sorted([one.steps[-1], other.steps[-1]])
    return ahead - behind > 2 + ahead // 10
