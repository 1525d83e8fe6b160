"""Record profiled jobs, diagnose them, and compare: python -m lab.stragglers FOLDER PYTHON FIRST_SEED COUNT

PYTHON is an interpreter that has PyTorch. A job that is already in FOLDER is not run again.
"""

import argparse
import os
import subprocess
from collections import Counter
from pathlib import Path

from lab.stragglers.plan import Plan
from stallscope.analyzer import diagnose


def checks(plan: Plan, folder: Path) -> dict[str, bool]:
    diagnosis = diagnose(folder)
    assert diagnosis.pace is not None
    slow, named = diagnosis.pace.slow_ranks, diagnosis.verdict.culprit_ranks
    if not plan.slow_ranks:
        return {"balanced: nobody accused": not named, "balanced: nobody in a finding": not slow}
    held = {"slow: exactly those ranks named": named == plan.slow_ranks}
    if held["slow: exactly those ranks named"]:
        held |= {
            "named: right phase": slow[0].phase == plan.place,
            "named: right pattern": slow[0].pattern == plan.pattern,
        }
    return held | {"slow: no innocent rank named": set(named) <= set(plan.slow_ranks)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("python")
    parser.add_argument("first_seed", type=int)
    parser.add_argument("count", type=int)
    given = parser.parse_args()
    seeds = range(given.first_seed, given.first_seed + given.count)
    if lacking := [str(seed) for seed in seeds if not (given.folder / str(seed)).exists()]:
        command = [given.python, "-m", "lab.stragglers.train", given.folder, *lacking]
        variables = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "KINETO_LOG_LEVEL": "6"}
        subprocess.run(command, env=os.environ | variables, check=True)
    held, tried = Counter[str](), Counter[str]()
    for plan in map(Plan.of, seeds):
        results = checks(plan, given.folder / str(plan.seed))
        tried.update(results.keys())
        held.update(check for check, holds in results.items() if holds)
        if missed := [check for check, holds in results.items() if not holds]:
            print(f"seed {plan.seed} ({plan.layout}, {plan.pattern}, {plan.place}, {plan.slower_by:.0%}): {missed}")
    for check in sorted(tried):
        print(f"{check}: {held[check]} of {tried[check]}")


if __name__ == "__main__":
    main()
