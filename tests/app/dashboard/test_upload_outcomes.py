"""In a browser: what the user is told when an upload ends, and where that leaves them."""

import re
import time

import pytest
from command import SAMPLES
from layouts import three
from playwright.sync_api import expect
from workloads import many_jobs
from workloads.many_jobs import Job

from stallscope.app.dashboard.worker import Order

JUNK = bytes(range(256)) * 9


def wait_until(is_done):
    deadline = time.monotonic() + 120
    while not is_done():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def slow_upload(page, url, show, write):
    """Begins an upload on the first page, and gives a function that lets it finish."""

    def begin(name, content):
        show(write("step 1\n"), "verdict")
        page.get_by_role("link", name="stallscope").click()
        expect(page.locator(".runs")).to_be_visible()
        held_back = []
        page.route("**/_api/uploads/*/0", lambda route: held_back.append(route), times=1)
        page.set_input_files("#files", {"name": name, "mimeType": "text/plain", "buffer": content})
        while not held_back:
            page.wait_for_timeout(50)
        return held_back[0].continue_

    return begin


def test_a_finished_upload_leaves_the_user_on_their_page(page, slow_upload):
    finish = slow_upload("elsewhere.log", b"step 7\n")
    page.locator(".runs tbody a").first.click()
    expect(page.locator(".run-name")).to_be_visible()
    address = page.url
    finish()
    expect(page.locator("#activity")).to_contain_text("The diagnosis is ready.")
    assert page.url == address
    page.locator("#activity").get_by_role("button", name="Open").click()
    expect(page.locator(".run-name")).to_have_text("elsewhere.log")


def test_a_finished_upload_keeps_what_is_typed_and_ticked(page, slow_upload):
    finish = slow_upload("typing.log", b"step 8\n")
    ticked = page.get_by_role("checkbox").first.get_attribute("data-run")
    page.get_by_role("checkbox").first.check()
    page.get_by_label("Search").fill("typ.log")
    for _ in ".log":
        page.keyboard.press("ArrowLeft")
    finish()
    expect(page.get_by_role("row", name="typing.log")).to_be_visible()
    expect(page.get_by_role("checkbox", checked=True)).to_have_attribute("data-run", ticked)
    page.keyboard.type("ing")
    expect(page.get_by_label("Search")).to_have_value("typing.log")
    page.keyboard.press("Enter")
    expect(page.locator(".runs tbody tr")).to_have_count(1)


def test_a_failed_upload_and_its_dismissal_keep_the_search(page, slow_upload):
    finish = slow_upload("core", JUNK)
    page.get_by_label("Search").fill("job")
    page.keyboard.press("Enter")
    finish()
    expect(page.get_by_role("alert")).to_contain_text("core: not a text file")
    page.get_by_role("button", name="Dismiss").click()
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(page).to_have_url(re.compile(r"/\?q=job$"))


def test_a_batch_that_leaves_something_out_has_not_failed(page, url, write):
    files = three("slurm-{id}.out") | {"slurm-410009.out": JUNK, "dmesg.txt": "nothing of note\n"}
    page.goto(url)
    expect(page.locator(".drop")).to_be_visible()
    page.set_input_files("#folder", write(files))
    page.get_by_role("button", name="Make a run of each").click()
    card = page.locator("main .task.warn")
    expect(card).to_contain_text(re.compile(r"Analysed 3 jobs.* 1 job: slurm-410009.out \(.*Skipped 1 file.*dmesg.txt"))
    expect(page.locator(".task.bad")).to_have_count(0)


def test_a_batch_that_the_server_did_not_finish_is_reported_until_dismissed(page, serving, tmp_path):
    logs, store = many_jobs.write(tmp_path / "week", [Job.of(number) for number in range(60)]), tmp_path / "store"
    with serving("--store", store, logs) as url:
        page.goto(url)
        page.get_by_role("button", name="Make a run of each").click()
        expect(page.locator("main .task progress")).to_be_visible()
        page.goto("about:blank")
        wait_until(lambda: any('"batch_size":60' in each.read_text() for each in store.glob(".stallscope-unfinished*")))
    with serving("--store", store) as url:
        page.goto(url)
        expect(page.get_by_role("alert")).to_contain_text("weekInterrupted: the server stopped. Some of its 60 jobs")
        page.get_by_role("button", name="Dismiss").click()
        expect(page.get_by_role("alert")).to_have_count(0)
        page.goto("about:blank")
    assert not list(store.glob(".stallscope-unfinished*"))


def test_a_batch_whose_process_is_killed_is_interrupted(held, ended, tmp_path):
    logs = many_jobs.write(tmp_path / "week", [Job.of(number) for number in range(60)])
    task = held.tasks.start(Order("week", paths=(str(logs),), each=True))
    wait_until(lambda: task.batch_size)
    next(iter(held.tasks._processes)).kill()
    assert "killed by signal 9, perhaps for lack of memory. Some of its 60 jobs" in ended(task.id).error
    held.tasks.forget_ended()
    assert held.tasks.listed() == [task]


def test_a_changed_sample_is_kept_and_its_button_opens_the_original(page, url):
    def open_sample():
        page.goto(url)
        page.locator(".sample", has_text="two-host-oom").click()
        expect(page.locator(".run-name")).to_have_text("Sample: two-host-oom")
        page.get_by_role("button", name="Remove a file").click()
        expect(page.get_by_label("File to remove").locator("option")).to_have_count(len(files))

    files = list((SAMPLES / "two-host-oom").iterdir())
    open_sample()
    page.get_by_role("button", name="Remove", exact=True).click()
    expect(page.locator(".run-name")).to_have_text("Sample: two-host-oom (changed)")
    changed = page.url
    open_sample()
    assert page.url != changed
