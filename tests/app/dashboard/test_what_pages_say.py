"""In a browser: each page says what the verdict and the files say."""

import itertools
import re

import pytest
import simulate
from command import ROOT, SAMPLES
from messes import counted_from_boot
from playwright.sync_api import expect

CASES = ROOT / "tests/cases"


def plotted(page, chart, expression):
    return page.locator(f"[id*={chart}] .js-plotly-plot").evaluate(f"plot => {expression}")


@pytest.mark.parametrize(
    ("query", "sign"),
    [
        ("rank=5", r"node02:4012:|\(pid: 4012\)"),
        ("rank=1", r"node01:4008:|\[rank1\]|\(pid: 4008\)"),
        ("host=node02", "^1: |^srun: error: node02"),
    ],
)
def test_logs_does_not_take_sruns_label_for_a_rank(page, show, query, sign):
    lines = (SAMPLES / "watchdog-timeout/slurm-4711.out").read_text().splitlines()
    show(SAMPLES / "watchdog-timeout", f"logs?{query}")
    numbers = [str(number) for number, line in enumerate(lines, 1) if re.search(sign, line)]
    expect(page.locator(".line .number")).to_have_text(numbers)


def test_logs_knows_pytorchs_severities(page, show, write):
    log = "I0304 10:10:20.9 calm\n[rank0]:[W1225 11:21:24.018 b.cpp:1] odd\n1: E0304 10:10:20.963000 39 bad\n"
    show(write(log), "logs?severity=warning")
    expect(page.locator(".line .text")).to_have_text([re.compile("odd$"), re.compile("bad$")])
    page.get_by_label("Severity").select_option("error")
    expect(page.locator(".line .text")).to_have_text([re.compile("bad$")])


def test_ranks_shows_a_process_sets_one_missing_rank_and_the_cut_list(page, show):
    show(CASES / "recorded/hvd-process-set-stuck-rank/input", "ranks")
    expect(page.locator(".tensors tr", has_text="allreduce.group1.loss").locator("td").last).to_have_text("rank 3")
    expect(page.locator("main")).to_contain_text("Horovod cut its list")
    expect(page.locator("main")).not_to_contain_text("A deadlock")


def test_a_bar_of_missing_ranks_is_as_long_as_the_timelines_wait(page, show):
    show(CASES / "recorded/hvd-two-stuck-ranks-of-six/input", "ranks")
    milliseconds = plotted(page, "absences", "[...plot._fullData.find((bars) => bars.name.includes('missing')).x]")
    assert max(milliseconds) == pytest.approx(25_300, abs=100)


def test_ranks_shows_each_tracebacks_line_and_each_ranks_own_exit(page, show):
    rows = page.locator(".standings tbody tr")
    show(SAMPLES / "torchrun-mismatch", "ranks")
    expect(rows).to_have_text(
        [re.compile("rank 2.*#17 .broadcast.*py:36"), re.compile("0-1, 3.*#17 .all_reduce.*py:37")]
    )
    show(SAMPLES / "watchdog-timeout", "ranks")
    expect(rows.first).to_have_text(re.compile("⚠ rank 5.*signal 15"))
    show(SAMPLES / "torchrun-stuck", "ranks")
    expect(rows.last.locator("td").last.locator("div")).to_have_text(
        [re.compile("^ranks 0-1: "), re.compile("^rank 3: ")]
    )


def test_ranks_draws_the_chain_across_process_groups(page, show):
    show(CASES / "written/three-d-parallel-log/input", "ranks")
    for text in ("rank 77", "TENSOR", "PIPELINE", "DATA"):
        expect(page.locator("[id*=waits-on]")).to_contain_text(text)


def test_negotiation_says_as_the_verdict_does_that_the_cache_hides_who_is_late(page, show):
    show(CASES / "recorded/hvd-slow-rank-hidden-by-cache/input", "negotiation")
    expect(page.locator("main")).to_contain_text("cache hides which rank is late")
    expect(page.locator("main")).not_to_contain_text("No rank is clearly slower")


def test_a_timeline_that_counts_from_the_hosts_boot_begins_at_its_first_event(page, show, write):
    late = counted_from_boot(simulate.Timeline().train(4, 20).text())
    show(write({"timeline.json": late}), "negotiation")
    begin, end = page.locator("#region .js-plotly-plot").evaluate("plot => plot.layout.xaxis.range")
    assert 10**6 <= begin < end < 10**6 + 100
    expect(page.locator("main")).not_to_contain_text("hours")


def test_a_log_with_nccls_lines_and_the_jobs_progress_is_the_jobs_output(page, show):
    show(SAMPLES / "cross-socket", "verdict")
    expect(page.locator("main")).to_contain_text("presentJob outputjob.log")


def test_gpus_marks_a_foreign_process_that_is_alone_on_its_gpu(page, show, write):
    files = simulate.two_host_oom()
    files["nvidia-smi-b.txt"] = re.sub(r".* 4012 .*\n", "", files["nvidia-smi-b.txt"])
    show(write(files), "gpus")
    marked = re.findall(r"([0-9]+) python [0-9,]+ MiB not a known rank", page.locator("main").text_content())
    assert marked == ["2291"]


def test_gpus_shows_a_gpu_that_only_the_kernel_names(page, show, write):
    show(write({"dmesg.txt": "NVRM: Xid (PCI:0000:5b:00): 79, GPU has fallen off the bus.\n"}), "gpus")
    expect(page.locator("main")).to_contain_text("⚠ GPU0000:5b:00.0")


def test_gpus_counts_the_rings_that_it_does_not_draw(page, show, write):
    orders = list(itertools.permutations("123"))
    rings = (
        simulate.nccl(0, f"NCCL INFO Channel 0{n}/06 :   0   {'   '.join(order)}") for n, order in enumerate(orders)
    )
    show(write("".join(rings) + "".join(simulate.nccl_init(rank, 4) for rank in range(4))), "gpus")
    expect(page.locator("main")).to_contain_text("Not drawn: 2 more rings")


@pytest.mark.parametrize("has_hops", [True, False])
def test_gpus_does_not_close_a_ring_whose_line_nccl_cut(page, show, write, has_hops):
    log = "".join(simulate.nccl_init(rank, 24) for rank in range(24)).replace("  20  21  22  23", "")
    show(write(log if has_hops else re.sub(r".*Channel 00/0 : 2[0-3].*\n", "", log)), "gpus")
    drawn = plotted(page, "rings", "plot._fullData.at(-1).text")
    assert drawn == list(map(str, [*range(24), 0] if has_hops else range(20)))
    assert ("printed only the first 20 ranks" in page.locator("main").text_content()) != has_hops
