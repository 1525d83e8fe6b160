"""Time `diagnose --each` on 1,000 simulated Slurm jobs, a second pass, and the dashboard's first page with 5,000 runs.

FOLDER gets the jobs and their stores. It needs Linux and Chromium.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from playwright.sync_api import sync_playwright
from workloads import many_jobs

STALLSCOPE = str(Path(sys.executable).with_name("stallscope"))
JOBS, RUNS = 1000, 5000


def megabytes(pid: int) -> float:
    """Of a process and its descendants, with what they share counted once."""
    with suppress(OSError, IndexError):
        own = int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("\nPss:")[1].split()[0]) / 1024
        children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children"))
        return own + sum(megabytes(int(child)) for child in children.split())
    return 0


def timed(name: str, jobs: list[many_jobs.Job], *arguments: str | Path) -> None:
    began, peak = time.monotonic(), 0.0
    with tempfile.TemporaryFile() as output:
        with subprocess.Popen(
            [STALLSCOPE, "diagnose", "--each", *arguments, "--format=json"], stdout=output
        ) as command:
            while command.poll() is None:
                peak = max(peak, megabytes(command.pid))
                with suppress(subprocess.TimeoutExpired):
                    command.wait(0.5)
        seconds = time.monotonic() - began
        output.seek(0)
        report = json.load(output)
    failed = [job for job in jobs if job.fault != "none"]
    found = len(report["incidents"]), round(report["totals"]["gpu_hours"]), [each["host"] for each in report["drain"]]
    if found != (len({job.fault for job in failed}), round(sum(job.gpu_hours for job in failed)), ["node02"]):
        sys.exit(f"{name}: wrong answer: {report['summary']}")
    print(f"{seconds:6.1f} s {peak:5.0f} MB  {name}", flush=True)


def first_page(store: Path) -> None:
    began = time.monotonic()
    with subprocess.Popen(
        [STALLSCOPE, "serve", "--port=0", "--store", store], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            url = server.stdout.readline().strip()
            print(f"{time.monotonic() - began:6.1f} s  until the server listens")
            with sync_playwright() as playwright:
                options = {"executable_path": shutil.which("chromium"), "args": ["--disable-background-networking"]}
                page = playwright.chromium.launch(**options).new_page()
                page.goto("about:blank")
                time.sleep(3)
                for name, query, times in (("first visit", "", 1), ("again", "", 5), ("a search", "&q=labels", 5)):
                    shown, drawn = [], []
                    for _ in range(times):
                        page.goto("about:blank")
                        page.goto(url + query, wait_until="commit")
                        for selector, seconds in ((".runs tbody tr", shown), (".main-svg", drawn)):
                            now = f"() => document.querySelector('{selector}') && performance.now()"
                            seconds.append(page.wait_for_function(now).json_value() / 1000)
                    print(f"{statistics.median(shown):6.2f} s  {name}; {statistics.median(drawn):.2f} s with its chart")
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    root = parser.parse_args().folder
    jobs, store = [many_jobs.Job.of(number) for number in range(RUNS)], root / "store"
    for folder in (store, root / "jobs"):
        shutil.rmtree(folder, ignore_errors=True)
    logs = many_jobs.write(root / "jobs", jobs[:JOBS])
    timed("1,000 jobs", jobs[:JOBS], logs)
    timed("1,000 jobs, --store", jobs[:JOBS], logs, "--store", store)
    timed("the same command again", jobs[:JOBS], logs, "--store", store)
    timed("their store", jobs[:JOBS], store)
    timed("4,000 more, --store", jobs, many_jobs.write(logs, jobs[JOBS:], jobs), "--store", store)
    first_page(store)


if __name__ == "__main__":
    main()
