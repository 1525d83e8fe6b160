"""The causes, as `stallscope explain` prints them."""

from collections.abc import Iterable

from rich.console import RenderableType

from stallscope.analyzer.catalogue.causes import Cause
from stallscope.app.terminal import hanging, plain, to_string


def overview(causes: Iterable[Cause]) -> str:
    return to_string([hanging((plain(cause.id, "bold"), plain(cause.meaning)) for cause in causes)])


def describe(cause: Cause) -> str:
    parts: list[RenderableType] = [plain(cause.id, "bold"), plain(cause.meaning)]
    parts += ["", plain("How it is recognised", "cyan"), hanging([(plain(" "), plain(cause.recognised))])]
    if cause.fix:
        parts += ["", plain(f"How to fix it ({cause.action})", "cyan")]
        parts.append(hanging((plain("  -"), plain(step)) for step in cause.fix))
    return to_string(parts)
