"""How far the job got, and its last checkpoint."""

from stallscope.analyzer.records.locations import Location
from stallscope.analyzer.records.output import Output
from stallscope.analyzer.result import Reached


def how_far(outputs: list[Output]) -> Reached:
    """The last attempt, and any checkpoint before it."""
    output = outputs[-1]
    latest = next(reversed(output.progress.training.ends), None)
    saved = last_checkpoint(outputs)
    return Reached(
        (latest.counted or None) if latest else None,
        output.evidence(latest.location, "the last step found") if latest else None,
        output.evidence(saved, "a checkpoint") if saved else None,
    )


def last_checkpoint(outputs: list[Output]) -> Location | None:
    """One that was only announced counts if training went on, or a result or an end followed."""
    saved = [
        event.location
        for each in outputs
        for event in each.events.about("checkpoint", "checkpoint-saved")
        if not event.says("may-save")
        if event.is_about("checkpoint-saved")
        or each.progress.went_on_after(event.location)
        or any(
            not mark.is_alarming and not mark.says("launcher")
            for mark in each.progress.statements_below(event.location, event.rank)
            if mark.says("result", "finished")
        )
    ]
    return saved[-1] if saved else None
