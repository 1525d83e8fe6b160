from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

import click

from stallscope.app.commands import console


@click.command()
@click.argument("roots", metavar="[ROOT]...", nargs=-1, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--skill", is_flag=True, help="Print the Agent Skill (SKILL.md), and exit.")
def mcp(roots: tuple[Path, ...], skill: bool) -> None:
    """Serve read-only tools to a coding agent, over MCP on standard input and output.

    The server reads only files under the ROOT folders. Default: the current folder.
    """
    if skill:
        console.write((files("stallscope.app.agent") / "stallscope" / "SKILL.md").read_text(encoding="utf-8"))
        return
    if find_spec("mcp") is None:
        console.fail("this command needs the `mcp` extra: run `pip install '.[mcp]'` in stallscope's folder")
    from stallscope.app.agent import server

    server.create(roots or [Path()]).run()
