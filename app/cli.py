"""The `stallscope` command."""

import gc
import os
import signal
import sys
import traceback

import click

from stallscope.app import memory_limit
from stallscope.app.commands import collect, compare, console, diagnose, digest, explain, live, mcp, query, serve

COMMANDS = (
    diagnose.diagnose,
    digest.digest,
    live.run,
    live.watch,
    compare.compare,
    serve.serve,
    collect.collect,
    query.query,
    explain.explain,
    mcp.mcp,
)


@click.group(commands=COMMANDS, context_settings={"max_content_width": 120})
@click.version_option(package_name="stallscope", message="stallscope %(version)s")
@click.pass_context
def app(context: click.Context) -> None:
    """Find out why a distributed training job hung or died."""
    if context.invoked_subcommand not in ("run", "watch", "collect"):  # they load no native library
        memory_limit.supervise()


def main() -> None:
    gc.set_threshold(500_000)  # imports and large jobs make many objects, and few cycles
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy's would start with it, and never be used
    # The allocator of polars would hold on to freed memory for 1.5 s, in which a large log's pieces pile up.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:100,muzzy_decay_ms:0")
    for stop in (signal.SIGTERM, signal.SIGHUP):  # an exit removes temporary folders, and the default does not
        if signal.getsignal(stop) != signal.SIG_IGN:  # as under nohup
            signal.signal(stop, lambda number, _: sys.exit(128 + number))
    try:
        sys.exit(app(standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(console.USAGE_ERROR)
    except (click.Abort, KeyboardInterrupt):
        sys.exit(console.INTERRUPTED)
    except SystemExit:
        raise
    except BaseException as error:  # a panic in polars is not an Exception
        memory_limit.refuse_if_the_reason(error)
        traceback.print_exc()
        console.tell(console.PLEASE_REPORT)
        sys.exit(console.OWN_FAULT)
    finally:
        gc.freeze()  # spares a last collection at exit
