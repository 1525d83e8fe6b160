from enum import StrEnum
from typing import Annotated

import typer

from stallscope.app.commands import console


class Layout(StrEnum):
    TEXT = "text"
    CSV = "csv"
    JSON = "json"


def query(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A kept run, or logs to read now.")],
    sql: Annotated[str | None, typer.Argument(metavar="[QUERY]", help="Leave out to list the tables.")] = None,
    layout: Annotated[Layout, typer.Option("--format")] = Layout.TEXT,
) -> None:
    """Run SQL on a run's tables."""
    from stallscope.analyzer import load
    from stallscope.app import query_results

    with console.refusing_bad_input(), load(run) as loaded:
        rows = query_results.tables_of(loaded) if sql is None else loaded.sql(sql)
        console.write(query_results.LAYOUTS[layout](rows))
