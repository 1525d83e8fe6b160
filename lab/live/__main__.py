"""Run real jobs under `stallscope run`, and count: python -m lab.live FOLDER --jobs 80 --seed 1000

FOLDER keeps the environments and each job's files. A job that is already there is not run again.
"""

import argparse
import json
import re
import shutil
import statistics
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from lab.frameworks.environment import installed
from lab.live import launch
from lab.live.plan import Plan

_HOROVOD = ("horovod=0.28.1=cpu*", "pytorch=2.1.*=cpu*", "numpy<2")
_IN_TIME_SECONDS = 60


def _result(seed: int, root: Path) -> tuple[Plan, dict[str, Any]]:
    plan, folder = Plan.of(seed), root / "live" / str(seed)
    if not (kept := folder / "result.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        environment = root / ("horovod" if plan.framework == "horovod" else "frameworks-environment")
        kept.write_text(json.dumps(launch.run(plan, environment, folder)))
    facts = json.loads(kept.read_text())
    verdict = facts.pop("verdict", None) or {"culprit_ranks": None, "summary": ""}
    if plan.hangs:
        facts["rank"] = verdict["culprit_ranks"] == [plan.rank]
        facts["names_line"] = "line" in facts and bool(re.search(rf"{facts['line']}\b", verdict["summary"]))
    print(seed, plan.framework, plan.event, f"{plan.size} ranks on {plan.hosts}", facts, flush=True)
    return plan, facts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    parser.add_argument("--jobs", metavar="N", type=int, default=80, help="half of them hang")
    parser.add_argument("--seed", metavar="N", type=int, default=0, help="the first one")
    parser.add_argument("--at-once", metavar="N", type=int, default=2)
    arguments = parser.parse_args()
    root = arguments.folder.absolute()
    installed(root / "frameworks-environment")
    if not (root / "horovod").exists():
        subprocess.run(
            ["micromamba", "create", "-yq", "-c", "conda-forge", "-p", root / "horovod", *_HOROVOD], check=True
        )
    with ThreadPoolExecutor(arguments.at_once) as pool:
        results = list(
            pool.map(lambda seed: _result(seed, root), range(arguments.seed, arguments.seed + arguments.jobs))
        )
    hangs = [facts for plan, facts in results if plan.hangs and "line" in facts]
    healthy = [facts for plan, facts in results if not plan.hangs and (facts["alarm"] or not any(facts["statuses"]))]
    delays = [facts["seconds"] for facts in hangs if "seconds" in facts]
    named = [facts for facts in hangs if facts["rank"] and facts["names_line"]]
    print(f"\n{len(results) - len(hangs) - len(healthy)} jobs failed by themselves, and are left out")
    print(f"{len(hangs)} hangs: {len(delays)} reported, {sum(facts['rank'] for facts in hangs)} with the rank")
    print(f"  {len(named)} with rank and line, {sum(f['seconds'] <= _IN_TIME_SECONDS for f in named)} of them in time")
    if delays:
        print(f"  from the hang to --notify: median {statistics.median(delays):.0f} s, longest {max(delays):.0f} s")
    print(f"{len(healthy)} healthy jobs: {sum(facts['alarm'] for facts in healthy)} with an alarm")
    print(f"load average: median {statistics.median(facts['load'] for _, facts in results):.1f}")


if __name__ == "__main__":
    main()
