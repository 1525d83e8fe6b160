"""Uploads of several jobs, of one job twice, and of accounting, in a browser."""

import re

import pytest
from command import run
from layouts import ERRORS, log, packed, sacct, three
from playwright.sync_api import expect
from workloads import many_jobs
from workloads.many_jobs import Job

LAYOUTS = {
    "name-id-log": three("{name}-{id}.log"),
    "sacct-beside-logs": three("logs/slurm-{id}.out") | {"sacct.txt": sacct()},
    "users": three("{name}/slurm-{id}.out"),
    "subfolders": three("{name}/train.log", (None,) * 3) | {".DS_Store": "x"},
    "zip": {"week.zip": packed(three("week/{name}/slurm-{id}.out") | {"week/sacct.txt": sacct()}, "zip")},
}


@pytest.fixture
def send(page, serving, tmp_path, write):
    """Uploads a folder to a new store, from the page that is shown."""
    with serving("--store", tmp_path) as url:
        page.goto(url)

        def send_folder(files, from_the_first_page=True):
            if from_the_first_page:
                page.goto(url)
            expect(page.locator(".drop, .run-name")).to_be_visible()
            page.set_input_files("#folder", write({f"up/{name}": text for name, text in files.items()}) / "up")

        yield send_folder
        page.goto("about:blank")


def stored(store):
    return len(list(store.glob("run-*")))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_asks_and_then_counts_each_job_once(page, send, tmp_path, layout):
    for is_again in (False, True):
        send(LAYOUTS[layout])
        expect(page.locator("#jobs-dialog h2")).to_have_text("Are these 3 jobs?")
        page.get_by_role("button", name="Make a run of each").click()
        expect(page.locator(".fleet h1")).to_contain_text("3 of 3 jobs failed, in 3 distinct incidents")
        expect(page.locator(".runs tbody tr")).to_have_count(3)
        expect(page.get_by_text("3 of them stored before")).to_have_count(int(is_again))
    if layout in ("sacct-beside-logs", "zip"):
        expect(page.locator(".fleet h1")).to_contain_text("48 GPU-hours")
    assert stored(tmp_path) == 3


def test_one_jobs_nodes_are_one_run_however_often_they_come(page, send, tmp_path):
    files = {f"node0{n}/train.log": log(0, n, ERRORS[0], tag=f"[rank{n}]: ") for n in range(2)}
    addresses = []
    for _ in range(2):
        send(files)
        expect(page.locator(".title .badge")).to_contain_text("rank-crash, ")
        addresses.append(page.url)
    assert (len(set(addresses)), stored(tmp_path)) == (1, 1)


def test_the_question_waits_on_the_first_page_and_can_be_called_off(page, send, tmp_path):
    send(LAYOUTS["users"])
    expect(page.locator("#jobs-dialog")).to_be_visible()
    page.keyboard.press("Escape")
    page.get_by_role("link", name="Back to the runs").click()
    expect(page.locator(".drop")).to_be_visible()
    page.get_by_role("button", name="Choose", exact=True).click()
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("main .task")).to_have_count(0)
    assert [path for path in tmp_path.rglob("*") if path.is_file() and "lock" not in path.name] == []


def test_another_jobs_log_is_not_added_to_a_run_unasked(page, send, tmp_path):
    send({"slurm-7.out": log(0, 1, ERRORS[0])})
    expect(page.locator(".title .badge")).to_contain_text("rank-crash, ")
    send({"slurm-8.out": log(0, 2, ERRORS[1])}, from_the_first_page=False)
    page.get_by_role("button", name="Make a run of each").click()
    expect(page.locator(".title .badge")).to_contain_text("gpu-fault, ")
    assert stored(tmp_path) == 2


def test_a_table_that_comes_later_is_accounting_and_no_job(page, send, tmp_path):
    send({"sacct.txt": sacct()})
    expect(page.get_by_role("alert")).to_contain_text("add their logs first")
    send(LAYOUTS["name-id-log"])
    page.get_by_role("button", name="Make a run of each").click()
    expect(page.locator(".fleet h1")).to_contain_text("3 of 3 jobs failed")
    send({"sacct.txt": sacct()})
    expect(page.get_by_text("Added the sacct data to 3 runs.")).to_be_visible()
    expect(page.locator(".fleet h1")).to_contain_text("3 of 3 jobs failed, in 3 distinct incidents; 48 GPU-hours")
    assert stored(tmp_path) == 3


def test_a_sample_is_on_no_drain_list(page, send, tmp_path):
    page.locator(".sample", has_text="lost-gpu").click()
    expect(page.locator(".title .badge")).to_contain_text("gpu-fault, ")
    send(LAYOUTS["users"])
    page.get_by_role("button", name="Make a run of each").click()
    expect(page.locator(".fleet h1")).to_contain_text("3 of 3 jobs failed")
    expect(page.get_by_text("NodeName=node02")).to_have_count(0)
    expect(page.locator(".runs tbody tr")).to_have_count(4)
    page.locator(".totals a").first.click()
    expect(page.locator(".runs tbody tr")).to_have_count(3)
    assert (
        "node02"
        not in run("diagnose", "--each", tmp_path).stdout + run("query", tmp_path, "SELECT * FROM verdicts").stdout
    )


@pytest.mark.parametrize("is_a_file", [False, True])
def test_every_count_is_the_length_of_the_list_that_it_links_to(page, serving, tmp_path, is_a_file):
    jobs = [Job.of(n, fault) for n, fault in enumerate(["xid-79", "none", "key-labels", "none", "gpu-oom", "hang"] * 3)]
    logs, store, report = many_jobs.write(tmp_path / "logs", jobs), tmp_path / "store", tmp_path / "week.html"
    run("diagnose", "--each", logs, "--store", store)
    run("diagnose", logs / f"slurm-{jobs[0].id}.out", "--store", store)
    run("diagnose", "--each", store, "-o", report)
    with serving("--store", store) as url:
        page.goto(report.as_uri() if is_a_file else url)
        expect(page.locator(".js-plotly-plot .legendtext").first).to_be_visible()
        counts = page.locator(".totals a, .incidents td:first-child a, .days td a")
        linked = {link.evaluate("a => a.href"): int(re.match("[0-9]+", link.inner_text())[0]) for link in counts.all()}
        bars = "p => p.data.flatMap(b => b.y.map((y, n) => [new URL(b.customdata[n], document.baseURI).href, y]))"
        linked |= {href: count for href, count in page.locator(".js-plotly-plot").first.evaluate(bars) if count}
        assert len(linked) > 20
        for href, count in linked.items():
            page.goto(href)
            expect(page.locator(".runs tbody tr:visible")).to_have_count(count)
        page.goto("about:blank")
