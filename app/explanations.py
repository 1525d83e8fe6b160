"""The causes and the known problems, as `stallscope explain` prints them."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich.console import RenderableType

from stallscope.analyzer.catalogue.causes import Cause
from stallscope.app.terminal import hanging, plain, to_string

if TYPE_CHECKING:
    from stallscope.analyzer.catalogue.index import Hit

_WITHOUT_A_CAUSE = {"victim": "caused by another process's failure", "harmless": "harmless"}


def overview(causes: Iterable[Cause]) -> str:
    return to_string([hanging((plain(cause.id, "bold"), plain(cause.meaning)) for cause in causes)])


def describe(cause: Cause) -> str:
    parts: list[RenderableType] = [plain(cause.id, "bold"), plain(cause.meaning)]
    parts += ["", plain("How it is recognised", "cyan"), hanging([(plain(" "), plain(cause.recognised))])]
    if cause.fix:
        parts += ["", plain(f"How to fix it ({cause.action})", "cyan")]
        parts.append(hanging((plain("  -"), plain(str(step))) for step in cause.fix))
    return to_string(parts)


def problems(hits: Sequence["Hit"]) -> str:
    if not hits:
        return to_string([plain("No known problem matches that text. Run `stallscope diagnose` on the whole log.")])
    parts: list[RenderableType] = []
    for hit in hits:
        problem = hit.problem.for_reading()
        what = problem.cause or _WITHOUT_A_CAUSE.get(problem.role, problem.role)
        rows = [
            ("Symptom", problem.symptoms[hit.symptom]),
            *(("Only with", ", ".join(problem.tags)),) * bool(problem.tags),
        ]
        rows += [(f"Step {number}", str(step)) for number, step in enumerate(problem.advice, 1)]
        rows += [("Source", problem.source)] if problem.source else []
        parts += [
            plain(f"{what}: {problem.meaning}", "bold"),
            plain(f"  Your text matches {hit.share:.0%} of this symptom.", "dim"),
        ]
        parts += [hanging((plain(f"  {label}", "cyan"), plain(text)) for label, text in rows), ""]
    return to_string(parts[:-1])
