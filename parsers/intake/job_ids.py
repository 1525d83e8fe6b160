"""The id of a batch job in the name of its output."""

import re

_OF_SLURM = re.compile(r"(?:^|/)slurm[-_.]([0-9]{1,12}(?:_[0-9]{1,7})?)(?![0-9])[^/]*$")
# `%x-%j.out`, or PBS's `train.o12345`. A rank's number is shorter.
_OF_ANY = re.compile(
    r"(?<![0-9])([0-9]{5,12}(?:_[0-9]{1,7})?)(?:\D[^/]*)?\.(?:out|err)(?:\.\w+)?$|\.[oe]([0-9]{4,12})$"
)


def slurm_id(name: str) -> str | None:
    found = _OF_SLURM.search(name)
    return found[1] if found else None


def job_id(name: str) -> str | None:
    found = _OF_ANY.search(name)
    return slurm_id(name) or (found and (found[1] or found[2]))


def numbers_in(name: str) -> list[str]:
    """What could be an id, a task of an array before its array. Shorter ones number ranks, hosts and folders."""
    found = re.findall("(?<![0-9])([0-9]{3,12})(?![0-9])(_[0-9]{1,7})?", name)
    return [each for number, task in found for each in dict.fromkeys([number + task, number])]
