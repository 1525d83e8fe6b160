"""The `stallscope` command."""

import gc
import os
import sys
import traceback
from typing import Annotated

import typer

from stallscope.app.commands import collect, console, diagnose, explain, query, serve

app = typer.Typer(
    help="Find out why a distributed training job hung or died.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (diagnose.diagnose, serve.serve, collect.collect, query.query, explain.explain):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"stallscope {version('stallscope')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    gc.set_threshold(100_000)  # imports and large jobs make many objects, and few cycles
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy's would start with it, and never be used
    try:
        app()
    except (SystemExit, KeyboardInterrupt):
        raise
    except BaseException:  # a panic in polars is not an Exception
        traceback.print_exc()
        console.tell("this is a fault in stallscope, not in your input; please report it with the lines above")
        sys.exit(console.OWN_FAULT)
    finally:
        gc.freeze()  # spares a last collection at exit
