from pathlib import Path

import click

from stallscope.app.commands import console, model_options


@click.command()
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@click.option(
    "--port",
    metavar="N",
    type=click.IntRange(0, 65535),
    help="The port to listen on. Default: the first free port from 8050.",
)
@click.option("--host", metavar="H", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--store", metavar="DIR", type=Path, help="Store runs in DIR. Default: in your data folder.")
@click.option(
    "--token",
    metavar="T",
    envvar="STALLSCOPE_TOKEN",
    show_envvar=True,
    help="The access token. Default: a random token.",
)
@click.option("--rules", metavar="FILE", type=Path, help="A TOML file of your own messages to recognise or ignore.")
@model_options.options
def serve(
    paths: tuple[str, ...],
    port: int | None,
    host: str,
    store: Path | None,
    token: str | None,
    rules: Path | None,
    model_url: str | None,
    model: str | None,
    model_timeout: float,
) -> None:
    """Start the dashboard, and print its URL.

    Each PATH is added as a run.
    """
    from stallscope.app.dashboard import server
    from stallscope.app.dashboard.opinions import Opinions

    endpoint = model_options.endpoint(model_url, model, model_timeout)

    def on_ready(url: str, runs: Path) -> None:
        console.tell(f"runs are stored in {runs}; Ctrl-C stops the dashboard")
        print(url, flush=True)

    with console.refusing_bad_input():
        server.serve(list(paths), host, port, store, token, rules, on_ready, Opinions(endpoint) if endpoint else None)
