import sys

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
    help="Create a folder for this host in DIR. Use - to write a tar.gz to stdout.",
)
@click.option(
    "--interval", metavar="SECONDS", type=_SECONDS, default=5, show_default=True, help="Time between the two snapshots."
)
@click.option(
    "--timeout", metavar="SECONDS", type=_SECONDS, default=20, show_default=True, help="Time limit for each check."
)
@click.option("--match", metavar="TEXT", default="", help="Collect only processes whose command line contains TEXT.")
@click.option("--script", is_flag=True, help="Print the collector as one script that needs only Python 3.6.")
def collect(output: str, interval: float, timeout: float, match: str, script: bool) -> None:
    """Save this host's GPU state, kernel messages, limits, processes and stacks while a job hangs."""
    if script:
        console.write(_as_one_file())
        return
    from stallscope.app import collector

    options = {"output": output, "interval": interval, "timeout": timeout, "match": match}
    sys.exit(collector.main([f"--{name}={value}" for name, value in options.items()]))


def _as_one_file() -> str:
    """The collector's source, with that of each module of ours in place of its import."""
    import re
    from inspect import getsource

    from stallscope.app import collector

    an_import, included = r"(?m)^from (stallscope\.\S+) import (?:\([^)]*\)|.*)$", set()

    def source_of(name: str) -> str:
        if name in included:
            return ""
        included.add(name)
        return re.sub(an_import, lambda found: source_of(found[1]), getsource(sys.modules[name]))

    return source_of(collector.__name__)
