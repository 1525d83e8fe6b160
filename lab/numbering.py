"""Another numbering of a job's ranks, under which the same incident can be told again."""

from itertools import pairwise


def numbers(size: int, per_host: int, is_renumbered: bool) -> list[int]:
    """Ranks that share a host still do. The first and the last keep their numbers: one reports, one shows the size."""
    if not is_renumbered:
        return list(range(size))
    edges = sorted({0, 1, per_host, size - per_host, size - 1, size})
    return [rank for first, end in pairwise(edges) for rank in reversed(range(first, end))]
