"""Sort files into jobs: first by the ids and stems of their names, and then folder by folder, from the innermost."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import cached_property
from itertools import pairwise, product, takewhile

from msgspec import Struct

from stallscope.analyzer.jobs import relation
from stallscope.analyzer.jobs.inventory import File
from stallscope.analyzer.jobs.relation import Relation
from stallscope.parsers.formats.project_files import ROTATION, is_named_as_a_log, kind_of
from stallscope.parsers.intake.job_ids import job_id, numbers_in, possible_id, scheduler_id

_STREAM_OR_ATTEMPT = re.compile(
    rf"(?:[._-]?std(?:out|err)(?:\.log|\.txt)?|\.(?:out|err|log)){ROTATION}$|[._-]?(?:(?:attempt|restart)[._-]?[0-9]+|previous)"
)
_SAMPLE, _NEIGHBOURS, _COMPARED = 8, 8, 3


class Group:
    """Files that are taken to be of one job."""

    def __init__(self, files: list[File], ids: Iterable[str] = ()) -> None:
        self.files, self.ids = files, frozenset(ids)

    @cached_property
    def outputs(self) -> list[File]:
        """The few files by which it is compared with others."""
        likely = sorted(self.files, key=lambda file: not is_named_as_a_log(file.name))[: 4 * _SAMPLE]
        own = (
            [file for file in likely if file.signs.is_output]
            or [file for file in likely if file.signs.is_recording]
            or [file for file in likely if file.name.endswith((".log", ".out")) and file.signs.lines]  # died at once
        )
        return sorted(own, key=lambda file: not file.signs.steps)[:_COMPARED]

    @cached_property
    def stated_ids(self) -> frozenset[str]:
        return frozenset(each for file in self.outputs for each in file.signs.job_ids)

    @cached_property
    def is_named_by_a_scheduler(self) -> bool:
        return any(scheduler_id(file.name) in self.ids for file in self.files)

    @cached_property
    def began(self) -> datetime | None:
        return min((file.signs.span[0] for file in self.outputs if file.signs.span), default=None)

    @cached_property
    def folders(self) -> list[str]:
        """Those that hold all of it."""
        levels = zip(*(file.name.split("/")[:-1] for file in self.files), strict=False)
        return [names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)]

    @property
    def main_name(self) -> str:
        by_id = (file.name for file in self.files if job_id(file.name))
        return min([*by_id] or [file.name for file in self.outputs or self.files], key=lambda n: (n[-4:] != ".out", n))


class Split(Struct, frozen=True):
    jobs: list[Group]
    strays: list[File] = []  # of none of several jobs
    may_be_more: bool = False  # names suggest that a job is several, and nothing shows it

    @property
    def last(self) -> Group:
        """By their times, or else by their ids or names."""
        is_timed = all(job.began for job in self.jobs)
        return max(self.jobs, key=lambda job: (is_timed and job.began, _in_natural_order(job.main_name)))

    @property
    def names(self) -> list[str]:
        """A job is called after its output, or after a folder that it has to itself."""
        owners: dict[str, set[Group]] = defaultdict(set)
        for job in self.jobs:
            for folder in {each for file in job.files for each in _folders(file.name)}:
                owners[folder].add(job)

        def name(job: Group) -> str:
            own = (each for each in _folders(job.main_name)[: len(job.folders)] if len(owners[each]) == 1)
            has_an_id = not job.ids.isdisjoint([job_id(job.main_name), *numbers_in(job.main_name.rpartition("/")[2])])
            return job.main_name if has_an_id else next(own, job.main_name)

        return list(map(name, self.jobs))


def split(files: Sequence[File], trusts_names: bool = False) -> Split:
    """The jobs in these files. With `trusts_names`, files that are only named like several jobs are several."""
    if len(files) < 2:
        return Split([Group(list(files))])
    looked_at, followers = list(files), defaultdict[File, list[File]](list)
    for family_of in (lambda name: (name.rpartition("/")[0], relation.shape(name)), relation.shape):
        looked_at = _sampled(looked_at, family_of, followers)
    found = _in_folder(by_names(looked_at), 0, trusts_names)
    order = {file: number for number, file in enumerate(files)}

    def with_followers(own: list[File]) -> list[File]:
        every = list(own)
        for file in every:
            every += followers.get(file, ())
        return sorted(every, key=order.__getitem__)

    jobs = sorted((Group(with_followers(job.files), job.ids) for job in found.jobs), key=lambda j: order[j.files[0]])
    return Split(jobs, with_followers(found.strays), found.may_be_more)


def _sampled(files: list[File], family_of: Callable[[str], object], followers: dict[File, list[File]]) -> list[File]:
    """Of thousands of files that differ in a number, a few are opened. If those are one job, the rest follow them."""
    families: dict[object, list[File]] = defaultdict(list)
    for file in files:
        families[family_of(file.name)].append(file)
    kept: list[File] = []
    for family in families.values():
        family.sort(key=lambda file: _in_natural_order(file.name))
        sample = list(dict.fromkeys([*family[:: max(1, len(family) // _SAMPLE)], family[-1]]))
        if len(sample) < len(family) and not any(scheduler_id(file.name) for file in sample):
            found = _in_folder(by_names(sample), 0, trusts_names=True)
            # A file that no job printed goes by its own name, which may have a job's id.
            if len(found.jobs) == 1 and (sample[0].signs.is_output or not any(possible_id(f.name) for f in sample)):
                followers[sample[0]] += set(family) - set(sample)
                family = sample
        kept += family
    return kept


def by_names(files: Sequence[File]) -> list[Group]:
    """Files with one job's id are together, and so are the streams, rotations and attempts of one log."""
    ids = {file: found for file in files if (found := _id_in_name(file))}
    known, groups = set(ids.values()), defaultdict[tuple[bool, str], list[File]](list)
    for file in files:
        mentioned = [scheduler_id(file.name), *numbers_in(file.name)] if known else []
        own = ids.get(file) or next((each for each in mentioned if each in known), None)
        own = own or (min(known & file.signs.job_ids, default=None) if known else None)
        groups[bool(own), own or _STREAM_OR_ATTEMPT.sub("", file.name)].append(file)
    return [Group(own, [key] if is_an_id else []) for (is_an_id, key), own in groups.items()]


def _id_in_name(file: File) -> str | None:
    if kind_of(file.name, b""):
        return None
    if found := scheduler_id(file.name):
        return found
    found = next(filter(None, map(possible_id, reversed(file.name.split("/")))), None)
    is_output = found and (job_id(file.name) or file.signs.is_output)
    return found if found and is_output and not file.signs.has_pid(found) else None


def _in_folder(groups: list[Group], depth: int, trusts_names: bool) -> Split:
    here, subfolders = list[Group](), defaultdict[str, list[Group]](list)
    for group in groups:
        (subfolders[group.folders[depth]] if len(group.folders) > depth else here).append(group)
    inner = [_in_folder(own, depth + 1, trusts_names) for own in subfolders.values()]
    if len(inner) == 1 and not here:
        return inner[0]
    found = _among([*here, *(job for each in inner for job in each.jobs)], trusts_names)
    strays = [*found.strays, *(file for each in inner for file in each.strays)]
    if len(found.jobs) == 1:
        jobs = [_joined([*found.jobs, Group(strays)])]
        return Split(jobs, [], found.may_be_more or any(each.may_be_more for each in inner))
    return Split(found.jobs, strays)


def _among(groups: list[Group], trusts_names: bool) -> Split:
    """One job, unless two of the groups cannot be of one. Then a group joins another only on evidence."""
    if len(groups) == 1:
        return Split(groups)
    candidates = sorted((group for group in groups if group.ids or group.outputs), key=_in_order)
    are_pids, jobs = _are_processes([group for group in candidates if group.ids]), list[list[Group]]()
    found: dict[int, set[Relation]] = defaultdict(set)  # of each job, to the others
    for group in candidates:
        recent = range(max(0, len(jobs) - _NEIGHBOURS), len(jobs))
        to = {n: _to_a_job(jobs[n], group, are_pids) for n in recent}
        own = max(reversed(to), key=lambda n: (to[n] is Relation.PARTS, to[n] is Relation.NEAR), default=None)
        if own is None or to[own] not in (Relation.PARTS, Relation.NEAR):
            own = len(jobs)
            jobs.append([])
        jobs[own].append(group)
        for number in to.keys() - {own}:
            found[number].add(to[number])
            found[own].add(to[number])
    seen = set[Relation]().union(*found.values())
    if not seen & {Relation.APART, Relation.LATER} and not (trusts_names and Relation.ALIKE in seen):
        return Split([_joined(groups)], [], Relation.ALIKE in seen)
    has_ids = any(group.ids for group in candidates)

    def is_a_job(number: int) -> bool:
        first = jobs[number][0]
        is_told_apart = found[number] & {Relation.APART, Relation.LATER, Relation.ALIKE}
        return bool(first.ids or is_told_apart or (not has_ids and first.outputs[0].signs.steps))

    several = [_joined(own) for number, own in enumerate(jobs) if is_a_job(number)]
    taken = {file for job in several for file in job.files}
    return Split(several, [file for group in groups for file in group.files if file not in taken])


def _to_a_job(job: list[Group], group: Group, are_pids: bool) -> Relation:
    """What began with a batch job's output is of that job, however much it looks like another of its folders."""
    first, last = _between(job[0], group, are_pids), _between(job[-1], group, are_pids) if job[1:] else Relation.UNKNOWN
    return first if job[0].ids and (first, last) == (Relation.NEAR, Relation.ALIKE) else max(first, last)


def _between(one: Group, other: Group, are_pids: bool) -> Relation:
    if one.ids and other.ids and one.is_named_by_a_scheduler and other.is_named_by_a_scheduler:
        return Relation.PARTS if one.ids & other.ids else Relation.APART
    # Slurm's notices give a task of an array an id that is not in its name.
    ours, theirs = (
        each.stated_ids or {n for n in each.ids if each.is_named_by_a_scheduler and "_" not in n}
        for each in (one, other)
    )
    if ours and theirs:
        return Relation.PARTS if ours & theirs else Relation.APART
    if one.ids and other.ids:
        is_of_tasks = {each.partition("_")[0] for each in one.ids} == {each.partition("_")[0] for each in other.ids}
        return Relation.PARTS if are_pids or (is_of_tasks and _are_processes([one, other])) else Relation.APART
    return max((relation.between(*pair) for pair in product(one.outputs, other.outputs)), default=Relation.UNKNOWN)


def _are_processes(groups: Sequence[Group]) -> bool:
    """Whether different ranks wrote them at one time. The numbers in their names are then pids or tasks, not jobs."""
    if len(groups) < 2 or not all(not group.is_named_by_a_scheduler and group.outputs for group in groups):
        return False
    signs = [group.outputs[0].signs for group in groups]
    return (
        all(relation.have_other_ranks(*pair) for pair in pairwise(signs))
        and sum(len(each.writers) for each in signs) == len({rank for each in signs for rank in each.writers})
        and sum(each.has_untagged_steps for each in signs) < 2
    )


def _joined(groups: Sequence[Group]) -> Group:
    if len(filled := [group for group in groups if group.files]) == 1:
        return filled[0]
    return Group([file for group in groups for file in group.files], (each for group in groups for each in group.ids))


def _in_order(group: Group) -> tuple[object, ...]:
    """Neighbours in it are those that are likeliest to be of one job."""
    if group.ids:
        return 0, _in_natural_order(min(group.ids))
    return 1, group.began or datetime.max, _in_natural_order(group.outputs[0].name.rpartition("/")[2])


def _in_natural_order(name: str) -> str:
    return re.sub("[0-9]+", lambda number: number[0].zfill(12), name)


def _folders(name: str) -> list[str]:
    return [name[: slash.start()] for slash in re.finditer("(?<=.)/", name)]
