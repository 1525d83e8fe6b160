import click

from stallscope.app.commands import console


@click.command()
@click.argument("cause", required=False)
def explain(cause: str | None) -> None:
    """Say what a cause means, how it is recognised and how to fix it.

    Without CAUSE, all are listed.
    """
    from stallscope.analyzer.catalogue.causes import all_causes, unknown
    from stallscope.app import explanations

    causes = all_causes()
    if cause is not None and cause not in causes:
        console.fail(unknown(cause, list(causes)))
    console.write(explanations.overview(causes.values()) if cause is None else explanations.describe(causes[cause]))
