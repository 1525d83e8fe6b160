"""What every format says about two runs."""

from stallscope.analyzer.comparison.difference import Comparison, Side
from stallscope.analyzer.timing.model import SOURCES
from stallscope.analyzer.wording import counted, milliseconds, name_ranks, rank_ranges, some_of

PHASE_HEADINGS = ("Phase", "Baseline ms>", "New ms>", "Change>", "Ranks")
PHASES_TITLE = "Where the time changed"
PHASE_NAMES = {
    "data": "data loading",
    "forward": "forward",
    "backward": "backward",
    "optimizer": "optimizer",
    "regions": "named regions",
    "operators": "other operators",
    "gaps": "outside operators",
    "other": "rest of the step",
    "transfer": "transfer",
    "waiting": "waiting",
}
NO_CHANGES = "No other difference was found."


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
    if side.steps and side.step_ms and side.source:
        parts.append(f"{counted(side.steps, 'step')} of {milliseconds(side.step_ms)} (from {SOURCES[side.source]})")
    parts += [side.outcome] * (side.outcome != "unknown")
    return side.name + f": {', '.join(parts)}" * bool(parts)


def phase_rows(comparison: Comparison) -> list[tuple[str, ...]]:
    """The whole step as the headline has it, and then its phases. No rows where the whole step is all that is known."""
    good, new = comparison.good.step_ms, comparison.new.step_ms
    if len(comparison.phases) < 2 or good is None or new is None:
        return []
    phases = ((PHASE_NAMES[each.phase], each.good_ms, each.new_ms, each.ranks) for each in comparison.phases)
    return [
        (name, f"{before:,.1f}", f"{now:,.1f}", f"{now - before:+z,.1f}", rank_ranges(ranks) or "all")
        for name, before, now, ranks in (("whole step", good, new, ()), *phases)
    ]
