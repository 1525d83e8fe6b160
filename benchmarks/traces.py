"""Race `stallscope diagnose` against Holistic Trace Analysis on simulated profiler traces of 64 ranks.

FOLDER gets the traces (21 GB with --tenfold), which are made once. It needs GNU time.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from make_traces import Job

STALLSCOPE = str(Path(sys.executable).with_name("stallscope"))
RANKS, CULPRIT, LAYERS, STEPS_IN_A_GIGABYTE = 64, 37, 250, 10
HTA = (
    "import sys; from hta.trace_analysis import TraceAnalysis; "
    "print(TraceAnalysis(trace_dir=sys.argv[1]).get_potential_stragglers())"
)


def made(root: Path, gigabytes: int) -> Path:
    folder = root / f"traces-{gigabytes}"
    if not folder.exists():
        job = Job(RANKS, gigabytes * STEPS_IN_A_GIGABYTE, LAYERS)
        job.extra = lambda rank, step, phase: 40 * (rank == CULPRIT and phase == "data")
        (unfinished := folder.with_suffix(".part")).mkdir(parents=True, exist_ok=True)
        for rank in range(RANKS):
            (unfinished / f"trace_{rank}.json").write_text(job.trace(rank))
        unfinished.rename(folder)
    return folder


def with_ten_times_the_ranks(traces: Path) -> Path:
    """Copies under other numbers. The culprit's are of its neighbour."""
    folder = traces.with_name("traces-many")
    if not folder.exists():
        (unfinished := folder.with_suffix(".part")).mkdir(exist_ok=True)
        for rank in range(10 * RANKS):
            like = rank % RANKS + (rank % RANKS == CULPRIT != rank)
            header, events = (traces / f"trace_{like}.json").read_bytes().split(b'"traceEvents"', 1)
            header = header.replace(b'"rank": %d' % like, b'"rank": %d' % rank)
            header = header.replace(b'"world_size": %d' % RANKS, b'"world_size": %d' % (10 * RANKS))
            header = header.replace(b'"node', b'"rack%d-node' % (rank // RANKS))
            with (unfinished / f"trace_{rank}.json").open("wb") as out:
                out.writelines([header, b'"traceEvents"', events])
        unfinished.rename(folder)
    return folder


def timed(*command: str | Path) -> tuple[str, str]:
    """Its output, and what it took. The memory is that of its largest process."""
    with tempfile.NamedTemporaryFile("r") as figures:
        timing = ["/usr/bin/time", "-f", "%e %U %S %M", "-o", figures.name]
        output = subprocess.run([*timing, *command], capture_output=True, text=True, check=True).stdout
        wall, user, system, kilobytes = map(float, figures.read().split())
    return output, f"{wall:.1f} s, {user + system:.1f} s of CPU, {kilobytes * 1024 / 1e6:,.0f} MB"


def diagnose(folder: Path) -> None:
    report, took = timed(STALLSCOPE, "diagnose", folder, "--format", "json")
    named, size = json.loads(report)["verdict"]["culprit_ranks"], sum(path.stat().st_size for path in folder.iterdir())
    print(f"stallscope, {folder.name}, {size / 1e9:.2f} GB: {took}; names {named}", flush=True)
    if named != [CULPRIT]:
        sys.exit(f"the slow rank is {CULPRIT}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--hta", metavar="PYTHON", help="an interpreter that has HolisticTraceAnalysis")
    parser.add_argument("--tenfold", action="store_true", help="also ten times the ranks, and the steps, without HTA")
    given = parser.parse_args()
    diagnose(traces := made(given.folder, 1))
    if given.hta:
        output, took = timed(given.hta, "-c", HTA, traces)
        print(f"HTA: {took}; names {output.splitlines()[-1]}", flush=True)
    if given.tenfold:
        diagnose(with_ten_times_the_ranks(traces))
        diagnose(made(given.folder, 10))


if __name__ == "__main__":
    main()
