from typing import Annotated

import typer

from stallscope.app.commands import console


def explain(
    cause: Annotated[str | None, typer.Argument(metavar="CAUSE", help="Leave out to list all causes.")] = None,
) -> None:
    """Say what a cause means, how it is recognised and how to fix it."""
    from stallscope.analyzer.causes import all_causes
    from stallscope.app import explanations

    causes = all_causes()
    if cause is not None and cause not in causes:
        console.fail(explanations.unknown(cause, list(causes)))
    console.write(explanations.overview(causes.values()) if cause is None else explanations.describe(causes[cause]))
