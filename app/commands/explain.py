from pathlib import Path

import click

from stallscope.app.commands import console


@click.command()
@click.argument("cause", required=False)
@click.option("--rules", metavar="FILE", type=Path, help="Know your site's own causes too.")
def explain(cause: str | None, rules: Path | None) -> None:
    """Say what a cause means, how it is recognised and how to fix it.

    Without CAUSE, all are listed.
    """
    from stallscope.analyzer.catalogue.causes import unknown
    from stallscope.analyzer.catalogue.site import known_causes
    from stallscope.app import explanations

    with console.refusing_bad_input():
        causes = known_causes(rules)
    if cause is not None and cause not in causes:
        console.fail(unknown(cause, list(causes)))
    console.write(explanations.overview(causes.values()) if cause is None else explanations.describe(causes[cause]))
