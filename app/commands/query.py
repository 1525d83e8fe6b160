import click

from stallscope.app.commands import console


@click.command()
@click.argument("run")
@click.argument("sql", metavar="[QUERY]", required=False)
@click.option("--format", "layout", type=click.Choice(["text", "csv", "json"]), default="text", show_default=True)
def query(run: str, sql: str | None, layout: str) -> None:
    """Run SQL on the tables of one or more runs.

    RUN is a stored run, a folder of stored runs, or log files. Leave out QUERY to list the tables.
    """
    from stallscope.analyzer import load
    from stallscope.app import query_results

    with console.refusing_bad_input(), load(run) as loaded:
        rows = query_results.tables_of(loaded) if sql is None else loaded.sql(sql)
        console.write(query_results.LAYOUTS[layout](rows))
