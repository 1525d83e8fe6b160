"""The Steps page in a browser."""

import re

import pytest
from command import SAMPLES
from make_traces import Job
from playwright.sync_api import expect
from simulate import Timeline

from tests.app.dashboard.test_what_pages_say import plotted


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
    expect(page.locator("main")).to_contain_text("Step 3, by phase")
    page.get_by_text("Later").click()
    expect(page.locator("main")).to_contain_text("Step 4, by phase")

    page.get_by_label("Compare with").select_option(baseline)
    expect(page.locator("h1")).to_contain_text("% slower")
    expect(page.locator(".facts")).to_contain_text("rank 2")


def wide_log(extra=lambda rank, step: 0, size=100):
    """`extra` is the seconds that a rank's data loader takes longer. The others wait for it."""
    lines = []
    for step in range(1, 21):
        longest = max(extra(rank, step) for rank in range(size))
        for rank in range(size):
            own = extra(rank, step)
            times = f"step_time {0.1 + longest:.3f} data_time {0.01 + own:.3f} wait_time {0.005 + longest - own:.3f}"
            lines.append(f"[rank{rank}]: step {step} loss {rank + 1 / step:.3f} {times}\n")
    return "".join(lines)


def test_a_wide_jobs_charts_have_the_culprit_and_the_chosen_rank(page, show, write):
    show(
        write(wide_log() + "[rank71]: RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB\n"), "steps?rank=58"
    )
    for chart in ("steps-by-rank", "phases", "one-step"):
        labels = plotted(page, chart, "plot.layout.yaxis.ticktext")
        assert ({"▶ rank 58", "⚠ rank 71"} <= set(labels), len(labels) < 50) == (True, True)
    assert plotted(page, "loss", "plot._fullData.slice(0, 2).map((line) => [line.name, line.y[0]])") == [
        ["▶ rank 58", 59],
        ["⚠ rank 71", 72],
    ]


@pytest.mark.parametrize("baseline_size", [8, 64])
def test_a_wide_comparison_has_one_culprit_and_one_set_of_figures(page, show, write, baseline_size):
    show(write(wide_log(size=baseline_size)), "steps")
    baseline = re.search("runs/([^/]+)/", page.url)[1]
    # One long step, as of a checkpoint, counts in none of the figures.
    slow = wide_log(lambda rank, step: 0.04 * (rank == 37) + 3 * (step == 12), size=64)
    show(write(slow), f"steps?baseline={baseline}")
    expect(page.locator(".summary")).to_contain_text("140 ms against 100 ms. Rank 37 spends 40 ms more")
    expect(page.locator("tbody tr").nth(0)).to_have_text("whole step100.0140.0+40.0all")
    expect(page.locator("tbody tr", has_text="data loading")).to_have_text("data loading10.050.0+40.037")
    assert plotted(page, "by-phase", "plot.layout.yaxis.ticktext") == [
        f"{ranks}, {run}" for ranks in ("⚠ rank 37", "ranks 0-36, 38-63") for run in ("baseline", "new")
    ]
    bars = dict(plotted(page, "by-phase", "plot._fullData.map((bars) => [bars.name, [...bars.x]])"))
    assert bars["data loading"] == pytest.approx([10, 50, 10, 10])
    assert list(map(sum, zip(*bars.values(), strict=True))) == pytest.approx([100, 140, 100, 140])


def test_spans_have_the_step_numbers_of_the_steps_page(page, show, write):
    timeline = Timeline().train(4, 12, late=lambda step, rank: 300 * (step == 7 and rank == 2))
    show(write({"timeline.json": timeline.text()}), "steps")
    expect(page.locator("main")).to_contain_text("Step 7, by phase")
    page.get_by_role("link", name="Negotiation").click()
    expect(page.locator("[id*=spans] .annotation", has_text="step 7")).to_be_visible()
    texts = plotted(page, "spans", "plot._fullData.flatMap((trace) => trace.hovertext)")
    assert {text.rpartition(", ")[2] for text in texts if re.search(r"NEGOTIATE.* (29|30)[0-9]\.", text or "")} == {
        "step 7"
    }


def test_a_rank_within_a_process_set_is_not_taken_for_a_global_one(page, show, write):
    timeline = Timeline()
    for _ in range(4):  # the set is that of ranks 0 and 2, which it numbers 0 and 1
        agreed = timeline.train(4, 1).negotiate("allreduce.pair", {0: timeline.now + 10, 1: timeline.now + 20})
        timeline.now = timeline.transfer(["allreduce.pair"], agreed, {"NCCL_ALLREDUCE": 100})
    show(write({"timeline.json": timeline.text()}), "negotiation?rank=1")
    rows = plotted(page, "spans", "[...plot._fullData.find((trace) => trace.name == 'rank 1 is ready').y]")
    names = plotted(page, "spans", "plot.layout.yaxis.ticktext")
    assert set(names) - {names[row] for row in rows} == {"allreduce.pair"}
    expect(page.locator("main")).to_contain_text("not marked for the tensors of a process set")
