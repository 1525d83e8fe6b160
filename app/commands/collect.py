import sys
from pathlib import Path

import click

from stallscope.app.commands import console

_SECONDS = click.FloatRange(min=0)


@click.command()
@click.option(
    "--output",
    "-o",
    metavar="DIR",
    default="stallscope-collect",
    show_default=True,
    help="It gets a folder for this host. With -, a tar.gz on stdout.",
)
@click.option(
    "--interval", metavar="SECONDS", type=_SECONDS, default=5, show_default=True, help="Between the two snapshots."
)
@click.option("--timeout", metavar="SECONDS", type=_SECONDS, default=20, show_default=True, help="For each probe.")
@click.option("--match", metavar="TEXT", default="", help="Only processes with this in their command line.")
@click.option("--script", is_flag=True, help="Print the collector, which needs only Python 3.6.")
def collect(output: str, interval: float, timeout: float, match: str, script: bool) -> None:
    """Save this host's GPUs, kernel lines, limits, processes and stacks, while a job hangs."""
    if script:
        console.write((Path(__file__).parents[1] / "collector.py").read_text(encoding="utf-8"))
        return
    from stallscope.app import collector

    options = {"output": output, "interval": interval, "timeout": timeout, "match": match}
    sys.exit(collector.main([f"--{name}={value}" for name, value in options.items()]))
