"""How far the job got, and its last checkpoint."""

import re

from stallscope.analyzer.printed.output import Output
from stallscope.analyzer.printed.places import Place
from stallscope.analyzer.printed.progress import COUNTER
from stallscope.analyzer.result import Reached

_A_COUNT = re.compile(r"[A-Za-z]+\W{0,4}[0-9]+(?:\.[0-9]+)?|[0-9]+ ?/ ?[0-9]+")  # and not `iteration (ms): 60.3`


def how_far(outputs: list[Output]) -> Reached:
    """The last attempt, and any checkpoint before it."""
    output = outputs[-1]
    latest = output.progress.latest
    saved = last_checkpoint(outputs)
    counts = _counts(latest.text) if latest else []
    return Reached(
        ", ".join(counts[:2]) or None,
        output.evidence(latest.place, "the last progress") if latest else None,
        output.evidence(saved, "the last checkpoint") if saved else None,
    )


def _counts(text: str) -> list[str]:
    """Without a record's quotes. The number after a bar's name is a percentage."""
    counters = (found[0] for found in COUNTER.finditer(text) if not text.startswith("%", found.end()))
    plain = (" ".join(re.sub("['\"]", "", counter).split()) for counter in counters)
    return list(filter(_A_COUNT.fullmatch, plain))


def last_checkpoint(outputs: list[Output]) -> Place | None:
    """One that was only announced counts if training went on."""
    saved = [
        event.place
        for each in outputs
        for event in each.events.about("checkpoint", "checkpoint-saved")
        if event.is_about("checkpoint-saved") or each.progress.went_on_after(event.place)
    ]
    return saved[-1] if saved else None
