"""The view of many runs, and their list."""

import re

import pytest
from command import run
from playwright.sync_api import expect
from workloads import many_jobs
from workloads.many_jobs import Job

JOBS = [Job.of(number, fault) for number, fault in enumerate(["xid-79", *["key-labels", "none", "gpu-oom"] * 10])]


@pytest.fixture(scope="module")
def week(serving, tmp_path_factory):
    store = tmp_path_factory.mktemp("week")
    run("diagnose", "--each", many_jobs.write(tmp_path_factory.mktemp("logs"), JOBS), "--store", store)
    with serving("--store", store) as url:
        yield url


def test_it_opens_with_the_answer_and_leads_to_the_runs(page, week):
    page.goto(week)
    expect(page.locator("h1")).to_contain_text("21 of 31 jobs failed, in 3 distinct incidents")
    expect(page.locator(".command").first).to_contain_text("NodeName=node02")
    expect(page.locator(".js-plotly-plot .legendtext")).to_have_count(3)
    expect(page.locator(".card:has(.incidents) > header")).to_contain_text(
        "come first, then those with the most failed"
    )
    expect(page.locator(".incidents td:first-child")).to_have_text(["1 job", "10 jobs", "10 jobs"])
    page.locator(".days .named a").click()
    expect(page.locator(".runs tbody tr")).to_have_count(1)
    page.locator(".incidents tr", has_text="labels").get_by_role("link", name="10 jobs").click()
    expect(page.locator(".runs tbody tr")).to_have_count(10)
    page.get_by_label("Sort by").select_option("ended")
    latest = max((job for job in JOBS if job.fault == "key-labels"), key=lambda job: job.end)
    expect(page.locator(".runs tbody a").first).to_have_text(f"{latest.name} {latest.id}")
    page.locator(".runs tbody a").first.click()
    expect(page.locator(".facts")).to_contain_text("before, in 9 runs of this store")


def test_the_list_is_a_few_keys_away(page, week):
    page.goto(week)
    expect(page.locator(".runs")).to_be_attached()
    for key in ("Tab", "Tab", "Tab"):
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="Skip to the list of runs")).to_be_in_viewport()
    page.keyboard.press("Enter")
    expect(page.get_by_label("Search")).to_be_focused()
    expect(page.get_by_label("Search")).to_be_in_viewport()


def test_the_list_works_by_keyboard_in_a_narrow_window_and_is_in_the_url(page, week):
    page.set_viewport_size({"width": 800, "height": 700})
    page.goto(week)
    status = page.locator(".pager [role=status]")
    page.get_by_role("link", name="Next").press("Enter")
    expect(status).to_have_text("26-31 of 31")
    expect(page.get_by_label("Search")).to_be_focused()
    page.keyboard.type("OOM")
    page.keyboard.press("Enter")
    expect(status).to_have_text("1-10 of 10")
    page.keyboard.press("Tab")
    page.keyboard.press("End")
    expect(status).to_have_text("No run matches.")
    expect(page).to_have_url(re.compile(r"\?q=OOM&state=unknown$"))
    page.go_back()
    page.reload()
    expect(status).to_have_text("1-10 of 10")
    assert page.evaluate("document.documentElement.scrollWidth") <= 800
    assert page.locator(".runs tbody a").first.bounding_box()["height"] < 25


@pytest.mark.parametrize(
    ("answer", "heading"), [("Make a run of each", "2 of 3 jobs failed"), ("They are one job", "confidence")]
)
def test_a_folder_of_jobs_is_offered_as_a_run_of_each(page, serving, tmp_path, answer, heading):
    logs = many_jobs.write(tmp_path / "logs", JOBS[:3])
    with serving("--store", tmp_path / "store") as url:
        page.goto(url)
        with page.expect_file_chooser() as chooser:
            page.get_by_role("button", name="Choose a folder").click()
        chooser.value.set_files(logs)
        expect(page.locator("#jobs-dialog h2")).to_have_text("Are these 3 jobs?")
        page.get_by_role("button", name=answer).click()
        expect(page.locator(".headline")).to_contain_text(heading)
        kept = len(list((tmp_path / "store").glob("run-*")))
        assert kept == (1 if heading == "confidence" else 3)
        if kept == 3:
            expect(page.locator(".runs")).to_contain_text(f"{JOBS[0].name} {JOBS[0].id}")
        page.goto("about:blank")
