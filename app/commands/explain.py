import re
import sys
from pathlib import Path

import click

from stallscope.app.commands import console

_MOST_PROBLEMS = 3


@click.command()
@click.argument("words", metavar="[CAUSE | TEXT]", nargs=-1)
@click.option("--rules", metavar="FILE", type=Path, help="A TOML file of your own causes and messages to include.")
def explain(words: tuple[str, ...], rules: Path | None) -> None:
    """Explain what a cause or an error means, and how to fix it.

    Give an error's TEXT to list the most similar known problems, or - to read the text from standard input. Give no
    argument to list all causes.
    """
    from stallscope.analyzer.catalogue.causes import unknown
    from stallscope.analyzer.catalogue.site import SiteRules, known_causes
    from stallscope.app import explanations

    with console.refusing_bad_input():
        causes = known_causes(rules)
    asked = sys.stdin.buffer.read().decode(errors="replace") if words == ("-",) else " ".join(words)
    if not words or asked in causes:
        console.write(explanations.describe(causes[asked]) if words else explanations.overview(causes.values()))
    elif re.fullmatch("[a-z-]+", asked):
        console.fail(unknown(asked, list(causes)))
    else:
        from stallscope.analyzer.catalogue.index import Index

        index = Index(SiteRules.read(rules).own if rules else ())
        console.write(explanations.problems(index.nearest(asked, _MOST_PROBLEMS)))
