"""Ranks, lists and durations in words."""

from collections.abc import Collection, Iterable, Sequence
from itertools import groupby

_MOST_RANGES = 12
_MOST_RANGES_IN_A_SENTENCE = 4


def rank_ranges(ranks: Iterable[int]) -> str:
    """`0-863, 865-1023`, cut short if the ranks are scattered."""
    runs = [[rank for _, rank in run] for _, run in groupby(enumerate(sorted(set(ranks))), lambda at: at[1] - at[0])]
    shown = ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs[:_MOST_RANGES])
    hidden = sum(map(len, runs[_MOST_RANGES:]))
    return f"{shown} and {hidden} more" if hidden else shown


def name_ranks(ranks: Collection[int]) -> str:
    return f"rank{'s' if len(ranks) > 1 else ''} {rank_ranges(ranks)}"


def name_or_count_ranks(ranks: Collection[int], noun: str = "rank") -> str:
    """`ranks 0-3, 6`, or `39 ranks` where they are scattered."""
    named = name_ranks(ranks)
    return named if named.count(",") < _MOST_RANGES_IN_A_SENTENCE else counted(len(ranks), noun)


def some_of(names: Iterable[str], most: int = 3) -> str:
    unique = list(dict.fromkeys(names))
    return ", ".join(unique[:most]) + (f" and {len(unique) - most} more" if len(unique) > most else "")


def name_tensors(names: Sequence[str]) -> str:
    """The first, without its scopes. A warning prints only six names, so the rest are not counted."""
    return shortened(names[0].rpartition("/")[2], 60) + (" and others" if len(set(names)) > 1 else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"


def amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 or not value else f"{value:.1f}" if value >= 0.1 else "<0.1"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.1f} hours"


def milliseconds(ms: float) -> str:
    """To three digits or so, since step times differ by little."""
    return f"{ms:.1f} ms" if ms < 10 else f"{ms:,.0f} ms" if ms < 10_000 else f"{ms / 1000:,.1f} s"


def capitalized(text: str) -> str:
    return text[:1].upper() + text[1:]


def shortened(text: str, length: int) -> str:
    text = text.strip()
    return text if len(text) <= length else text[: length - 1] + "…"
