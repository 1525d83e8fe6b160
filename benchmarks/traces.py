"""Race `stallscope diagnose` against Holistic Trace Analysis on simulated profiler traces of 64 ranks.

FOLDER gets the traces (11 GB with --tenfold), which are made once. It needs GNU time.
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


def timed(*command: str | Path) -> tuple[str, str]:
    """Its output, and what it took. The memory is that of its largest process."""
    with tempfile.NamedTemporaryFile("r") as figures:
        timing = ["/usr/bin/time", "-f", "%e %U %S %M", "-o", figures.name]
        output = subprocess.run([*timing, *command], capture_output=True, text=True, check=True).stdout
        wall, user, system, kilobytes = map(float, figures.read().split())
    return output, f"{wall:.1f} s, {user + system:.1f} s of CPU, {kilobytes * 1024 / 1e6:,.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--hta", metavar="PYTHON", help="an interpreter that has HolisticTraceAnalysis")
    parser.add_argument("--tenfold", action="store_true", help="also ten times as many steps, without HTA")
    given = parser.parse_args()
    for gigabytes in (1, 10)[: 1 + given.tenfold]:
        folder = made(given.folder, gigabytes)
        size = f"{sum(path.stat().st_size for path in folder.iterdir()) / 1e9:.2f} GB"
        report, took = timed(STALLSCOPE, "diagnose", folder, "--format", "json")
        named = json.loads(report)["verdict"]["culprit_ranks"]
        print(f"stallscope, {size}: {took}; names {named}", flush=True)
        if named != [CULPRIT]:
            sys.exit(f"the slow rank is {CULPRIT}")
        if given.hta and gigabytes == 1:
            output, took = timed(given.hta, "-c", HTA, folder)
            print(f"HTA, {size}: {took}; names {output.splitlines()[-1]}", flush=True)


if __name__ == "__main__":
    main()
