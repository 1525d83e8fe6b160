from pathlib import Path
from typing import Annotated

import typer

from stallscope.app.commands import console


def serve(
    paths: Annotated[list[str] | None, typer.Argument(metavar="[PATH]...", help="Logs to add as a run.")] = None,
    port: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=65535, help="Default: the first free one from 8050.")
    ] = None,
    host: Annotated[str, typer.Option(metavar="H", help="The address to listen on.")] = "127.0.0.1",
    store: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: in your data folder.")] = None,
    token: Annotated[
        str | None, typer.Option(metavar="T", envvar="STALLSCOPE_TOKEN", help="Default: a random one.")
    ] = None,
) -> None:
    """Start the dashboard, and print its URL."""
    from stallscope.app.dashboard import server

    def on_ready(url: str, runs: Path) -> None:
        console.tell(f"runs are kept in {runs}; Ctrl-C stops the dashboard")
        print(url, flush=True)

    with console.refusing_bad_input():
        server.serve(paths or [], host, port, store, token, on_ready)
