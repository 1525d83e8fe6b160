"""The id of a batch job in the name of its output."""

import re

_ID = r"[0-9]{5,12}(?:_[0-9]{1,7})?"
_OF_SLURM = re.compile(r"(?:^|/)slurm[-_.]([0-9]{1,12}(?:_[0-9]{1,7})?)(?![0-9])[^/]*$")
# `%x-%j.out`, or PBS's `train.o12345`. A rank's number is shorter.
_OF_OUTPUT = re.compile(r"\.(?:out|err)(?:\.\w+)?$")
_OF_PBS = re.compile(r"\.[oe]([0-9]{4,12})$")
_OF_SUBMITIT = re.compile(r"(?:^|/)([0-9]{1,12}(?:_[0-9]{1,7})?)_[0-9]{1,6}_log\.(?:out|err)$")  # then the task
_NUMBER = re.compile(rf"(?<![0-9]){_ID}(?![0-9])")
_DATE_OR_TIME = re.compile(
    r"(?<![0-9])(?:20[0-9]{2}[-_]?[01][0-9][-_]?[0-3][0-9](?:[-_T]?[0-9]{4,6})?|1[5-9][0-9]{8})(?![0-9])|[0-9a-f]{20,}"
)
_COUNTS_SOMETHING_ELSE = re.compile(
    r"(?i)(?<![a-z])(?:global|local|batch|seq)?"
    r"(?:rank|pid|proc(?:ess)?|worker|stack|steps?|iter(?:ation)?|checkpoint|ckpt|port|seed|nid|len|size)[-_.=]?$"
)


def slurm_id(name: str) -> str | None:
    found = _OF_SLURM.search(name)
    return found[1] if found else None


def scheduler_id(name: str) -> str | None:
    """The id in a name that Slurm, submitit or PBS gave."""
    found = _OF_SUBMITIT.search(name) or _OF_PBS.search(name)
    return slurm_id(name) or (found[1] if found else None)


def possible_id(name: str) -> str | None:
    """A long number in one file's or folder's name that is no date, step or rank. It can still be a pid."""
    name = _DATE_OR_TIME.sub("#", name)
    numbers = (found for found in _NUMBER.finditer(name) if not _COUNTS_SOMETHING_ELSE.search(name[: found.start()]))
    return next((found[0] for found in numbers if not found[0].startswith("0")), None)


def job_id(name: str) -> str | None:
    """The id in the name of a batch job's output."""
    return scheduler_id(name) or (possible_id(name.rpartition("/")[2]) if _OF_OUTPUT.search(name) else None)


def numbers_in(name: str) -> list[str]:
    """What could be an id, a task of an array before its array. Shorter ones number ranks, hosts and folders."""
    found = re.findall("(?<![0-9])([0-9]{3,12})(?![0-9])(_[0-9]{1,7})?", name)
    return [each for number, task in found for each in dict.fromkeys([number + task, number])]
