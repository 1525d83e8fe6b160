"""The Steps page in a browser."""

import re

from command import SAMPLES
from make_traces import Job
from playwright.sync_api import expect


def test_from_the_evidence_to_one_step_to_two_runs(page, show, write):
    job = Job(size=4)
    show(write({f"trace_{rank}.json": job.trace(rank) for rank in range(4)}), "steps")
    baseline = re.search("runs/([^/]+)/", page.url)[1]
    show(SAMPLES / "slow-loader", "verdict")
    page.locator(".evidence").get_by_text("trace_2.json.gz").click()
    expect(page.locator("main")).to_contain_text("Rank 2, data loading")

    cells = page.locator(".card", has_text="by rank and step").locator(".nsewdrag")
    cells.hover(position={"x": 5, "y": 5}, force=True)
    expect(page.locator(".hovertext")).to_contain_text("step 3")
    cells.click(position={"x": 5, "y": 5}, force=True)
    expect(page.locator("main")).to_contain_text("Step 3, side by side")
    page.get_by_text("Later").click()
    expect(page.locator("main")).to_contain_text("Step 4, side by side")

    page.get_by_label("Compare with").select_option(baseline)
    expect(page.locator("h1")).to_contain_text("% slower")
    expect(page.locator(".facts")).to_contain_text("rank 2")
