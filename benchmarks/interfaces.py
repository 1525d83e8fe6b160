"""Time every command and interface on your own logs, in seconds, to find the slowest.

    python benchmarks/interfaces.py LOG...

Commands and the Python API are timed as whole processes. MCP tools and pages are timed on a running server, and each
only once, since a repeat may come from a cache.
"""

import asyncio
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dashboard
import mcp
from diagnose import STALLSCOPE, Command, timed
from playwright.sync_api import sync_playwright

COUNT = "SELECT rank, count(*) FROM lines GROUP BY rank"
DIAGNOSE = "import sys; from stallscope.analyzer import diagnose; diagnose(sys.argv[1])"
LOAD = "import sys; from stallscope.analyzer import load\nwith load(sys.argv[1]) as run: run.steps, run.metrics"
TOOLS: dict[str, dict[str, Any]] = {
    "diagnose": {},
    "digest": {},
    "search": {"text": "error"},
    "read_lines": {"first": 20},
    "ranks": {},
    "query": {"sql": COUNT},
}
PAGES = ("verdict", "ranks", "steps", "gpus", "logs", "logs?severity=error", "logs?find=loss")
Timed = tuple[str, float]


def commands(log: Path) -> Iterator[Timed]:
    formats = ("text", "json", "markdown", "junit", "html")
    named: dict[str, Command] = {f"diagnose, {each}": ["diagnose", log, "--format", each] for each in formats}
    named |= {
        "diagnose --store": ["diagnose", log, "--store", "store"],
        "diagnose --each": ["diagnose", "--each", log],
        "digest": ["digest", log],
        "compare": ["compare", log, log],
        "query": ["query", log, COUNT],
    }
    yield from ((name, timed([STALLSCOPE, *arguments])[0]) for name, arguments in named.items())
    for name, program in (("diagnose()", DIAGNOSE), ("load()", LOAD)):
        yield f"Python {name}", timed([sys.executable, "-c", program, log])[0]


async def tools(log: Path) -> list[Timed]:
    times = []
    async with mcp.Client(mcp.StdioServerParameters(command=STALLSCOPE, args=["mcp", str(log.parent)])) as client:
        for name, arguments in TOOLS.items():
            began = time.monotonic()
            answer = await client.call_tool(name, {"path": str(log), **arguments})
            times.append((f"MCP {name}", time.monotonic() - began))
            if answer.is_error:
                sys.exit(f"{log}: MCP {name}: {answer.content}")
    return times


def pages(log: Path) -> Iterator[Timed]:
    with (
        tempfile.TemporaryDirectory() as store,
        subprocess.Popen([STALLSCOPE, "serve", "--port", "0", "--store", store], stdout=subprocess.PIPE) as server,
        sync_playwright() as playwright,
    ):
        try:
            assert server.stdout is not None
            page = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
            ).new_page(bypass_csp=True)
            run, waited = dashboard.upload(page, server.stdout.readline().decode().strip(), log)
            yield "upload to verdict", waited
            yield from ((f"page {path}", next(dashboard.visits(page, run + path))[1]) for path in PAGES)
        finally:
            server.terminate()


def main() -> None:
    logs = [Path(each).absolute() for each in sys.argv[1:]] or sys.exit(__doc__)
    columns = [dict([*commands(log), *asyncio.run(tools(log)), *pages(log)]) for log in logs]
    print(f"{'MB':26}", *(f"{log.stat().st_size / 1e6:7.2f}" for log in logs))
    for name in columns[0]:
        print(f"{name:26}", *(f"{column[name]:7.2f}" for column in columns))


if __name__ == "__main__":
    main()
