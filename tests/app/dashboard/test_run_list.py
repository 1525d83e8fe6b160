"""In a browser: finding and deleting runs."""

import re

import pytest
from command import run
from playwright.sync_api import expect
from workloads import many_jobs
from workloads.many_jobs import Job

from stallscope.analyzer.catalogue.causes import all_causes
from stallscope.app import run_search


def error(rank, text):
    return f"[rank{rank}]: Traceback (most recent call last):\n[rank{rank}]: {text}\n"


OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
LOGS = {
    "ada": error(2, OUT_OF_MEMORY),
    "bob": error(815, "KeyError: 'shard 2'"),
    "cyd": error(20, "KeyError: 'layout of the memory map'"),
    "dee": Job.of(1, "host-oom").log(),
    "eve": Job.of(4, "hang").log(),
    "fay": Job.of(3, "none").log(),
}
FOUND = {
    "rank 2": ["ada"],
    "Rank815": ["bob"],
    "rank 81": [],
    "out of memory": ["ada", "dee"],
    "CUDA out of memory.": ["ada"],
    "hung": ["eve"],
    "crashed": ["bob", "cyd"],
    "crash rank 20": ["cyd"],
    "completed": ["fay"],
    "[(": [],
}


@pytest.fixture(scope="module")
def listed(serving, write, tmp_path_factory):
    """The addresses of a dashboard and of an HTML report, with the same jobs."""
    folder = tmp_path_factory.mktemp("listed")
    logs = write({f"{name}/job.log": text for name, text in LOGS.items()})
    run("diagnose", "--each", *sorted(logs.iterdir()), "--store", folder / "store")
    run("diagnose", "--each", folder / "store", "-o", folder / "all.html")
    with serving("--store", folder / "store") as url:
        yield {"dashboard": url, "report": (folder / "all.html").as_uri()}


def search(page, query):
    page.get_by_label("Search").fill(query)
    page.keyboard.press("Enter")
    expect(page.locator("body.loading")).to_have_count(0)


@pytest.mark.parametrize("where", ["dashboard", "report"])
def test_plain_words_find_their_runs_and_no_others(page, listed, where):
    page.goto(listed[where])
    for query, names in FOUND.items():
        search(page, query)
        assert sorted(page.locator(".runs tbody tr:visible b").all_inner_texts()) == names, query


def test_every_cause_has_plain_words():
    assert run_search.CAUSE_WORDS.keys() == all_causes().keys()


def test_deleting_one_some_or_all_keeps_the_search(page, serving, tmp_path):
    jobs = [Job.of(number, "none" if number < 2 else "gpu-oom") for number in range(32)]
    run("diagnose", "--each", many_jobs.write(tmp_path / "logs", jobs), "--store", tmp_path / "store")
    status, dialog = page.locator(".pager [role=status]"), page.locator("#delete-dialog")

    def confirm(question, left):
        expect(dialog.locator("h2")).to_have_text(question)
        dialog.get_by_role("button", name="Delete permanently").click()
        expect(status).to_have_text(left)
        expect(page).to_have_url(re.compile(r"/\?q=oom$"))
        expect(page.get_by_label("Search")).to_have_value("oom")

    with serving("--store", tmp_path / "store") as url:
        page.goto(f"{url}&q=oom")
        page.get_by_role("button", name="Delete", exact=True).first.click()
        confirm("Delete this run?", "1-25 of 29")
        expect(page.get_by_label("Search")).to_be_focused()

        page.locator(".runs tbody a").first.click()
        page.locator(".top").get_by_role("button", name="Delete").click()
        confirm("Delete this run?", "1-25 of 28")

        expect(page.get_by_role("button", name="Delete selected")).to_be_hidden()
        names = page.locator(".runs tbody b").all_inner_texts()[:3]
        for name in names:
            page.get_by_role("checkbox", name=name).check()
        page.get_by_role("checkbox", name=names[1]).uncheck()
        page.get_by_role("button", name="Delete selected").click()
        expect(dialog.locator("b")).to_have_text(f"{names[0]}, {names[2]}")
        confirm("Delete 2 runs?", "1-25 of 26")
        expect(page.locator(".runs tbody b").first).to_have_text(names[1])

        page.get_by_role("button", name="Delete all 26").click()
        confirm("Delete 26 runs?", "No run matches.")
        expect(page.locator(".fleet h1")).to_have_text("0 of 2 jobs failed")
        page.goto("about:blank")
    assert len(list((tmp_path / "store").glob("run-*"))) == 2
