"""Time the dashboard in Chromium on large inputs, and watch its memory during a large upload.

    python benchmarks/dashboard.py FOLDER

FOLDER gets the simulated inputs (3.5 GB, made once) and a store. Exits 1 if a target is missed. Linux only.
"""

import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from diagnose import STALLSCOPE, timed
from playwright.sync_api import Page, sync_playwright

MOST_SECONDS, MOST_BYTES, MOST_MEMORY = 1.0, 2e6, 1e9
MOST_TIMES_A_DIAGNOSIS = 1.5  # from the end of a log's upload to its verdict
INPUTS = {"job.log": ("log", 1000), "timeline.json": ("timeline", 500), "huge.log": ("log", 2000)}
PAGES = ["verdict", "ranks", "negotiation", "gpus", "logs"]
VISITS = {
    "job.log": [
        *PAGES,
        "gpus?rank=700",
        "logs?rank=865",
        "logs?host=node100",
        "logs?file=job.log&line=5000000",
        "logs?before=end",
        "logs?severity=error",
        "logs?severity=warning&context=5",
        "logs?find=OUT+OF+MEMORY",
        "logs?find=nowhere+to+be+found",
        "logs?find=loss+6.999&context=2",
        "logs?find=%5Cw%2BError&as=regex",
        "logs?rank=3&find=step+%5Cd%2B00+&as=regex",
    ],
    "timeline.json": [
        *PAGES,
        "negotiation?from=100&to=200",
        "negotiation?from=100&to=107&rank=14",
        "negotiation?tensor=layer3",
    ],
}
IS_DRAWN = """() => !document.body.matches('.loading')
    && [...document.querySelectorAll('.dash-graph')]
        .every(chart => chart.querySelector('.main-svg .trace, .main-svg image'))"""


def make_inputs(folder: Path) -> None:
    for name, (kind, megabytes) in INPUTS.items():
        if not (folder / name).exists():
            maker = Path(__file__).with_name("make_big_input.py")
            subprocess.run([sys.executable, maker, kind, folder / name, "--mb", str(megabytes)], check=True)


def upload(page: Page, root: str, file: Path) -> tuple[str, float]:
    """The run's address, and the seconds from the end of the upload to the verdict."""
    page.goto(root)
    page.wait_for_selector("main")
    page.set_input_files("#files", file)
    page.wait_for_url(re.compile("/tasks/"), timeout=600_000)
    sent = time.monotonic()
    page.wait_for_selector(".headline .summary", timeout=600_000)
    waited = time.monotonic() - sent
    page.wait_for_url(re.compile("verdict$"), timeout=600_000)
    print(f"{file.name}: its other pages open {time.monotonic() - sent:.1f} s after its upload", file=sys.stderr)
    return page.url.removesuffix("verdict"), waited


def visits(page: Page, url: str) -> Iterator[tuple[float, float, int]]:
    """Seconds until the server has answered, seconds until all is drawn, and bytes before compression."""
    for _ in range(3):
        began = time.monotonic()
        with page.expect_request_finished(lambda request: "update-component" in request.url) as asked:
            page.evaluate("url => navigation.go(url)", url)
        page.wait_for_function(IS_DRAWN)
        drawn, response = time.monotonic() - began, asked.value.response()
        assert response is not None
        assert response.ok
        yield asked.value.timing["responseEnd"] / 1000, drawn, len(response.body())


def measure(page: Page, root: str, folder: Path, server_pid: int) -> bool:
    is_met = True
    for name, paths in VISITS.items():
        plain = min(
            timed([STALLSCOPE, "diagnose", folder / name])[0] for _ in range(2)
        )  # the first fills the page cache
        run, waited = upload(page, root, folder / name)
        print(f"{name}: analysed in {waited:.1f} s after its upload; `diagnose` takes {plain:.1f} s")
        is_met &= INPUTS[name][0] != "log" or waited <= MOST_TIMES_A_DIAGNOSIS * plain
        print(f"  {'slowest answer':>14} {'median drawn':>13} {'sent':>9}")
        for path in paths:
            answered, drawn, sizes = zip(*visits(page, run + path), strict=True)
            paused = " (paused)" * page.get_by_text("The search paused").count()
            times = f"{max(answered):12.2f} s {statistics.median(drawn):11.2f} s"
            print(f"  {times} {max(sizes) / 1e3:6.0f} kB  {path}{paused}")
            is_met &= max(answered) < MOST_SECONDS and max(sizes) < MOST_BYTES
    upload(page, root, folder / "huge.log")
    peak = 1024 * int(re.findall(r"VmHWM:\s*([0-9]+)", Path(f"/proc/{server_pid}/status").read_text())[0])
    print(f"the server's peak memory over all of this: {peak / 1e6:.0f} MB")
    return is_met and peak < MOST_MEMORY


def main() -> None:
    folder = Path(sys.argv[1]).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    make_inputs(folder)
    with tempfile.TemporaryDirectory(dir=folder) as store:
        command = [STALLSCOPE, "serve", "--port", "0", "--store", store]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, sync_playwright() as playwright:
            try:
                assert server.stdout is not None
                browser = playwright.chromium.launch(
                    executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
                )
                page = browser.new_page(viewport={"width": 1366, "height": 768}, bypass_csp=True)
                is_met = measure(page, server.stdout.readline().strip(), folder, server.pid)
            finally:
                server.terminate()
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
