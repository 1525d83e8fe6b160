"""Time `stallscope diagnose` beside other tools, as whole processes, and check its verdict.

FOLDER gets the simulated inputs (20 GB for all rows), which are made once. It needs GNU time; lnav, rg, duckdb and
pandas are left out if they are missing.
"""

import argparse
import compileall
import importlib.util
import itertools
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import make_big_input

import stallscope

STALLSCOPE = str(Path(sys.executable).with_name("stallscope"))
RUNS = 3
CULPRIT = 5
DUCKDB = (
    "import duckdb, sys; duckdb.sql(f\"SELECT ph, count(*) FROM read_json('{sys.argv[1]}') GROUP BY ph\").fetchall()"
)

PANDAS = "import orjson, pandas, sys; pandas.DataFrame(orjson.loads(open(sys.argv[1], 'rb').read()))"


@dataclass(frozen=True)
class Row:
    name: str
    command: Callable[[], list[str | Path]]
    cause: str | None = None  # the planted one


def log(megabytes: float, ranks: int = 1024) -> Iterator[str]:
    return make_big_input.log(int(megabytes * 1e6), ranks, CULPRIT, random.Random(0))


def timeline(megabytes: int) -> Iterator[str]:
    return make_big_input.timeline(megabytes * 10**6, 16, CULPRIT, random.Random(0))


def repeated(path: Path, megabytes: int) -> Iterator[str]:
    text = path.read_bytes().decode("utf-8", "ignore").removesuffix("\n") + "\n"
    return itertools.repeat(text, max(1, megabytes * 10**6 // len(text)))


def rows(folder: Path, own_files: list[Path]) -> Iterator[Row]:
    def made(name: str, parts: Callable[[], Iterable[str]]) -> Path:
        if not (folder / name).exists():
            with (folder / "unfinished").open("w") as out:
                out.writelines(parts())
            (folder / "unfinished").rename(folder / name)
        return folder / name

    def diagnosing(name: str, parts: Callable[[], Iterable[str]], *options: str) -> Callable[[], list[str | Path]]:
        return lambda: [STALLSCOPE, "diagnose", made(name, parts), "--format", "json", *options]

    def many_files() -> list[str | Path]:
        """One for each rank."""
        by_rank: dict[str, list[str]] = defaultdict(list)
        for line in "".join(log(90, 10_000)).splitlines(keepends=True):
            by_rank[line[3 : line.index("]")]].append(line)
        (folder / "files").mkdir(exist_ok=True)
        for rank, lines in by_rank.items():
            (folder / f"files/{rank}.log").write_text("".join(lines))
        return [STALLSCOPE, "diagnose", folder / "files", "--format", "json"]

    def repaired() -> Iterator[str]:
        *whole, last, _cut_off = timeline(500)
        yield from (*whole, last.removesuffix(",") + "]")

    def for_a_day() -> Iterator[str]:
        *before, header, missing = log(100)
        yield from (*before, *[header, missing] * 1440)

    def warnings() -> Iterator[str]:
        yield (
            "[1,3]<stdout>:node000:4003:4093 [3] misc/ibvwrap.cc:11 NCCL WARN Failed to open libibverbs.so[.1]\n"
            * 10**6
        )
        yield from log(1)

    yield Row("1 GB log", diagnosing("1000.log", lambda: log(1000)), "gpu-oom")
    yield Row("1 GB log, --store", diagnosing("1000.log", lambda: log(1000), "--store", "store"), "gpu-oom")
    for tool, *arguments in (["lnav", "-n", "-c", ":filter-in out of memory"], ["rg", "-c", "out of memory"]):
        if shutil.which(tool):
            yield Row(
                f"1 GB log, {tool}", lambda start=(tool, *arguments): [*start, made("1000.log", lambda: log(1000))]
            )
    yield Row("500 MB timeline", diagnosing("500.json", lambda: timeline(500)), "straggler")
    if importlib.util.find_spec("duckdb"):
        yield Row("500 MB timeline, DuckDB", lambda: [sys.executable, "-c", DUCKDB, made("repaired.json", repaired)])
    if importlib.util.find_spec("pandas"):
        yield Row("500 MB timeline, pandas", lambda: [sys.executable, "-c", PANDAS, made("repaired.json", repaired)])
    yield Row("10 GB log", diagnosing("10000.log", lambda: log(10_000)), "gpu-oom")
    yield Row("5 GB timeline", diagnosing("5000.json", lambda: timeline(5000)), "straggler")
    for path in own_files:
        name = f"{zlib.crc32(path.read_bytes()):x}.log"
        yield Row(f"100 MB of {path}", diagnosing(name, lambda path=path: repeated(path, 100)))
    yield Row("100 MB log", diagnosing("100.log", lambda: log(100)), "gpu-oom")
    yield Row("100 MB log, 16,384 ranks", diagnosing("wide.log", lambda: log(90, 16384)), "gpu-oom")
    yield Row("100 MB log, 10,000 files", many_files, "gpu-oom")
    yield Row("100 MB log, a day of stall warnings", diagnosing("day.log", for_a_day), "gpu-oom")
    yield Row("100 MB log, a million WARN lines", diagnosing("warnings.log", warnings), "gpu-oom")
    yield Row("small log", diagnosing("small.log", lambda: log(0.002, 8)), "gpu-oom")
    yield Row("small: --help", lambda: [STALLSCOPE, "--help"])
    yield Row("small: import polars", lambda: [sys.executable, "-c", "import polars"])


def timed(command: list[str | Path], cause: str | None) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    with tempfile.TemporaryDirectory() as scratch:
        timing = ["/usr/bin/time", "-f", "%e %M", "-o", "time"]
        done = subprocess.run(
            [*timing, *command], cwd=scratch, stdin=subprocess.DEVNULL, capture_output=True, check=True
        )
        seconds, kilobytes = map(float, Path(scratch, "time").read_text().split())
    if cause:
        verdict = json.loads(done.stdout)["verdict"]
        if (verdict["cause"], verdict["culprit_ranks"]) != (cause, [CULPRIT]):
            sys.exit(f"wrong verdict: {verdict['summary']}")
    return seconds, kilobytes / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    parser.add_argument("words", metavar="WORD", nargs="*", help="run only the rows that have one in their name")
    parser.add_argument("--repeat", metavar="LOG", nargs="+", type=Path, default=[], help="your own, repeated to size")
    arguments = parser.parse_args()
    folder, words = arguments.folder.absolute(), arguments.words
    folder.mkdir(parents=True, exist_ok=True)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for root in filter(os.path.isdir, stallscope.__path__):
        compileall.compile_dir(root, quiet=1)
    chosen = [row for row in rows(folder, arguments.repeat) if not words or any(word in row.name for word in words)]
    commands = [(row.command(), row.cause) for row in chosen]
    # In turns, so that a change in the machine's load falls on all rows alike.
    rounds = [[timed(*each) for each in commands] for _ in range(RUNS)]
    for row, runs in zip(chosen, zip(*rounds, strict=True), strict=True):
        seconds, megabytes = zip(*runs, strict=True)
        print(f"{statistics.median(seconds):7.2f} s {max(megabytes):6.0f} MB  {row.name}")


if __name__ == "__main__":
    main()
