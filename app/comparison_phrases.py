"""What every format says about two runs."""

from stallscope.analyzer.comparison.difference import Comparison, Side
from stallscope.analyzer.wording import counted, milliseconds, name_ranks, rank_ranges, some_of

PHASE_HEADINGS = ("Phase", "Baseline ms>", "New ms>", "Change>", "Ranks")
NO_CHANGES = "Nothing else that both inputs show has changed."


def title(comparison: Comparison) -> str:
    if (ratio := comparison.step_time_ratio) is None:
        return "step time unknown"
    if not comparison.is_beyond_noise:
        return "no clear difference"
    return f"{abs(ratio - 1):.0%} {'slower' if ratio > 1 else 'faster'}"


def facts(comparison: Comparison) -> list[tuple[str, str]]:
    hosts = f" on {some_of(comparison.culprit_hosts)}" * bool(comparison.culprit_hosts)
    culprit = [("Culprit", name_ranks(comparison.culprit_ranks) + hosts)] * bool(comparison.culprit_ranks)
    return [*culprit, ("Baseline", _side(comparison.good)), ("New", _side(comparison.new))]


def _side(side: Side) -> str:
    parts = [counted(side.world_size, "rank")] if side.world_size else []
    if side.steps and side.step_ms:
        parts.append(f"{counted(side.steps, 'step')} of {milliseconds(side.step_ms)} by its {side.source}")
    parts += [side.outcome] * (side.outcome != "unknown")
    return side.name + f": {', '.join(parts)}" * bool(parts)


def phase_rows(comparison: Comparison) -> list[tuple[str, ...]]:
    """None where the whole step is all that is known."""
    return [
        (
            "the rest" if each.phase == "other" else each.phase,
            f"{each.good_ms:,.1f}",
            f"{each.new_ms:,.1f}",
            f"{each.new_ms - each.good_ms:+,.1f}",
            rank_ranges(each.ranks) or "all",
        )
        for each in comparison.phases
        if len(comparison.phases) > 1
    ]
