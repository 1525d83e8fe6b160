"""Race `stallscope diagnose` against other tools, as whole processes, and check its verdicts.

FOLDER gets the simulated inputs (4 GB, and 35 GB more with --tenfold), which are made once. It needs GNU time; lnav and
duckdb are left out if they are missing.
"""

import argparse
import compileall
import importlib.util
import itertools
import json
import os
import random
import shlex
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
from workloads import flight_dumps, noisy_logs, timeout_storm

import stallscope

STALLSCOPE = str(Path(sys.executable).with_name("stallscope"))
CULPRIT = 5
LNAV = ["lnav", "-n", "-c", ":filter-in out of memory"]
DUCKDB = (
    "import duckdb, sys; duckdb.sql(f\"SELECT ph, count(*) FROM read_json('{sys.argv[1]}') GROUP BY ph\").fetchall()"
)
Command = list[str | Path]
Write = Callable[[Path, int], int | None]  # to a path, at a multiple of the usual size; returns the culprit


@dataclass(frozen=True)
class Work:
    name: str
    write: Write
    cause: str | None  # the planted one
    rival: str | None = None
    options: tuple[str, ...] = ()


def log(megabytes: float, ranks: int = 1024) -> Iterator[str]:
    return make_big_input.log(int(megabytes * 1e6), ranks, CULPRIT, random.Random(0))


def timeline(megabytes: int) -> Iterator[str]:
    return make_big_input.timeline(megabytes * 10**6, 16, CULPRIT, random.Random(0))


def of_text(parts: Callable[[int], Iterable[str]]) -> Write:
    def write(path: Path, times: int) -> int:
        with path.open("w") as out:
            out.writelines(parts(times))
        return CULPRIT

    return write


def repaired_timeline(times: int) -> Iterator[str]:
    """DuckDB refuses one that is cut off."""
    *whole, last, _cut_off = timeline(500 * times)
    yield from (*whole, last.removesuffix(",") + "]")


def a_file_for_each_rank(megabytes: int, ranks: int) -> Write:
    def write(folder: Path, times: int) -> int:
        folder.mkdir()
        lines = (line for part in log(megabytes * times, ranks) for line in part.splitlines(keepends=True))
        while some := list(itertools.islice(lines, 2_000_000)):
            by_rank: dict[str, list[str]] = defaultdict(list)
            for line in some:
                by_rank[line[3 : line.index("]")]].append(line)
            for rank, own in by_rank.items():
                with (folder / f"{rank}.log").open("a") as out:
                    out.writelines(own)
        return CULPRIT

    return write


def with_readings(folder: Path, times: int) -> int:
    folder.mkdir()
    (folder / "job.log").write_text("".join(log(0.002, 8)))
    noisy_logs.readings(folder / "nvidia-smi.csv", 100 * times)
    return CULPRIT


def repeated(source: Path) -> Write:
    files = [source] if source.is_file() else sorted(path for path in source.rglob("*") if path.is_file())
    text = "".join(path.read_bytes().decode("utf-8", "ignore").removesuffix("\n") + "\n" for path in files)
    return of_text(lambda times: itertools.repeat(text, max(1, times * 10**8 // len(text.encode()))))


def works(own: list[Path]) -> Iterator[Work]:
    plain = of_text(lambda times: log(1000 * times))
    yield Work("1 GB log", plain, "gpu-oom", "lnav")
    yield Work("1 GB log, --store", plain, "gpu-oom", options=("--store", "store"))
    yield Work("1 GB log, --output report.html", plain, "gpu-oom", options=("-o", "report.html", "-o", "-"))
    yield Work("200 MB mixed log", lambda path, times: noisy_logs.mixed(path, 200 * times), "gpu-oom", "lnav")
    yield Work("100 MB bar", lambda path, times: noisy_logs.one_bar(path, 100 * times), "gpu-oom")
    yield Work("5,120 timeouts", lambda path, times: timeout_storm.write(path, 5120 * times), "straggler", "lnav")
    yield Work("512 dumps", lambda path, times: flight_dumps.write(path, 512 * times), "straggler")
    yield Work("500 MB timeline", of_text(lambda times: timeline(500 * times)), "straggler", "duckdb")
    yield Work("100 MB line", of_text(lambda times: (part.replace("\n", " ") for part in log(100 * times))), "gpu-oom")
    yield Work("1 GB in 1,024 files", a_file_for_each_rank(1000, 1024), "gpu-oom")
    yield Work("10,000 files", a_file_for_each_rank(90, 10_000), "gpu-oom")
    yield Work("100 MB from nvidia-smi", with_readings, "gpu-oom")
    yield Work("14 kB log", of_text(lambda times: log(0.002 * times, 8)), "gpu-oom", "lnav")
    for path in own:
        yield Work(f"100 MB of {path}", repeated(path), None, "lnav")


def made(folder: Path, name: str, write: Write, times: int) -> tuple[Path, int | None]:
    path = folder / f"{zlib.crc32(name.partition(', --')[0].encode()):08x}-{times}"
    if not (truth := path.with_suffix(".culprit")).exists():
        shutil.rmtree(path, ignore_errors=True)
        truth.write_text(json.dumps(write(path, times)))
    return path, json.loads(truth.read_text())


def rival_of(work: Work, path: Path) -> Command | None:
    if work.rival == "lnav":
        return [*LNAV, path] if shutil.which("lnav") else None
    if work.rival == "duckdb" and importlib.util.find_spec("duckdb"):
        return [sys.executable, "-c", DUCKDB, made(path.parent, "repaired", of_text(repaired_timeline), 1)[0]]
    return None


def timed(command: Command) -> tuple[float, float, float, bytes]:
    """Seconds, CPU seconds, peak megabytes, and the output."""
    with tempfile.TemporaryDirectory() as scratch:
        timing = ["/usr/bin/time", "-f", "%e %U %S %M", "-o", "time"]
        done = subprocess.run(
            [*timing, *command], cwd=scratch, stdin=subprocess.DEVNULL, capture_output=True, check=True
        )
        seconds, user, system, kilobytes = map(float, Path(scratch, "time").read_text().split())
    return seconds, user + system, kilobytes / 1024, done.stdout


def race(work: Work, folder: Path, times: int, runs: int, release: str | None) -> str:
    path, culprit = made(folder, work.name, work.write, times)
    commands = {"stallscope": [STALLSCOPE, "diagnose", path, "--format", "json", *work.options]}
    if times == 1 and work.rival and (rival := rival_of(work, path)):
        commands[work.rival] = rival
    if times == 1 and release:
        commands["release"] = [*shlex.split(release), *commands["stallscope"][1:]]
    # In turns, so that a change in the machine's load falls on both alike.
    rounds = [[timed(command) for command in commands.values()] for _ in range(runs)]
    verdict = json.loads(rounds[0][0][-1])["verdict"]
    if work.cause and (verdict["cause"], verdict["culprit_ranks"]) != (work.cause, [culprit]):
        sys.exit(f"{work.name}: wrong verdict: {verdict['summary']}")
    figures = []
    for name, own in zip(commands, zip(*rounds, strict=True), strict=True):
        seconds, cpu, megabytes, _ = zip(*own, strict=True)
        median = statistics.median
        figures.append(f"{name:>10} {median(seconds):6.2f} s {median(cpu):6.2f} CPU s {max(megabytes):5.0f} MB")
    return f"{'  '.join(figures):88} {work.name}{f' x {times}' * (times > 1)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    parser.add_argument("words", metavar="WORD", nargs="*", help="run only the rows that have one in their name")
    parser.add_argument("--release", metavar="COMMAND", help="the `stallscope` of another release, to race")
    parser.add_argument("--repeat", metavar="LOG", nargs="+", type=Path, default=[], help="your own, repeated to size")
    parser.add_argument("--tenfold", action="store_true", help="ten times the size, and no rival")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    folder, words = arguments.folder.absolute(), arguments.words
    folder.mkdir(parents=True, exist_ok=True)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for root in filter(os.path.isdir, stallscope.__path__):
        compileall.compile_dir(root, quiet=1)
    for work in works(arguments.repeat):
        if not words or any(word in work.name for word in words):
            print(race(work, folder, 10 if arguments.tenfold else 1, arguments.runs, arguments.release), flush=True)


if __name__ == "__main__":
    main()
