from pathlib import Path
from typing import Annotated

import typer

from stallscope.app.commands import console


def collect(
    output: Annotated[
        str,
        typer.Option(
            "--output", "-o", metavar="DIR", help="It gets a folder for this host. With -, a tar.gz on stdout."
        ),
    ] = "stallscope-collect",
    interval: Annotated[float, typer.Option(metavar="SECONDS", min=0, help="Between the two snapshots.")] = 5,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", min=0, help="For each probe.")] = 20,
    match: Annotated[str, typer.Option(metavar="TEXT", help="Only processes with this in their command line.")] = "",
    script: Annotated[bool, typer.Option("--script", help="Print the collector, which needs only Python 3.6.")] = False,
) -> None:
    """Save this host's GPUs, kernel lines, limits, processes and stacks, while a job hangs."""
    if script:
        console.write((Path(__file__).parents[1] / "collector.py").read_text(encoding="utf-8"))
        return
    from stallscope.app import collector

    options = {"output": output, "interval": interval, "timeout": timeout, "match": match}
    raise typer.Exit(collector.main([f"--{name}={value}" for name, value in options.items()]))
