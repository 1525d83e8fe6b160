"""The dashboard as its users see it. The `page` fixture fails a test on a console error or an outside request."""

import re
import shutil

import simulate
from command import KEPT_RUNS, SAMPLES
from playwright.sync_api import expect

from stallscope.analyzer import diagnose

MARKUP = '<img src=x onerror=alert(1)><a href="//example.invalid">$x$%{y}</a>'
VERDICT = ".headline:not(.fleet)"  # the first page has a headline too, once the store has runs


def upload(page, url, folder):
    page.goto(url)
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose a folder").click()
    chooser.value.set_files(folder)
    expect(page.locator(VERDICT)).to_be_visible()


def visit(page, tab):
    page.get_by_role("navigation").get_by_text(tab).click()
    expect(page.locator("[aria-current]")).to_have_text(tab)
    expect(page.locator(".dash-graph:not(:has(.main-svg))")).to_have_count(0)


def test_from_upload_to_verdict_to_the_line_and_every_page(page, url):
    page.goto(url)
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose files").click()
    chooser.value.set_files(sorted((SAMPLES / "two-host-oom").iterdir()))
    expect(page.locator(".title .badge")).to_contain_text("gpu-oom, ")
    expect(page.locator(".facts")).to_contain_text("rank 5 on node02, GPU 1")
    assert "token" not in page.url

    page.locator(".evidence").get_by_text("job.log:5").click()
    expect(page.locator(".line.focus")).to_contain_text("CUDA_ERROR_OUT_OF_MEMORY")
    page.reload()
    expect(page.locator(".line.focus .number")).to_have_text("5")
    for tab, text in (("Ranks", "rank 5failed"), ("Negotiation", "never ended"), ("GPUs", "2291 python")):
        visit(page, tab)
        expect(page.locator("main")).to_contain_text(text)
    page.go_back()
    expect(page.locator("[aria-current]")).to_have_text("Negotiation")


def test_a_chosen_rank_carries_over_and_filters_narrow_the_log(page, url):
    upload(page, url, SAMPLES / "lost-gpu")
    page.locator(".facts a").click()
    expect(page.locator(".chosen-rank")).to_contain_text("pid 4013")
    visit(page, "GPUs")
    expect(page.locator("tr.chosen")).to_contain_text("GPU 2")
    visit(page, "Ranks")
    expect(page.locator("tr.chosen")).to_contain_text("rank 6")
    visit(page, "Logs")
    page.get_by_label("Severity").select_option("error")
    expect(page.locator(".line .text")).to_have_text(
        [re.compile(text) for text in ("Xid", "launch failure", "signal 6")]
    )
    page.get_by_text("All ranks").click()
    expect(page.locator(".chosen-rank")).to_have_count(0)
    expect(page.get_by_label("Rank")).to_have_value("")
    page.get_by_label("Find").fill("FALLEN OFF")
    page.get_by_label("Find").press("Enter")
    expect(page.locator(".log .file")).to_have_text(["dmesg-node02.txt"])
    page.get_by_label("Find").fill("(")
    page.locator("select[name=as]").select_option("regex")
    expect(page.get_by_role("alert")).to_contain_text("unclosed group")


def test_paste_then_drop_more_then_rename_and_delete(page, url):
    files = simulate.two_host_oom()
    page.goto(url)
    page.get_by_role("button", name="Paste text").click()
    page.get_by_label("Log text").fill(files["job.log"])
    page.get_by_role("button", name="Diagnose").click()
    expect(page.locator(".facts")).to_contain_text("rank 5")
    expect(page.locator(".facts")).not_to_contain_text("node02")
    run = page.url
    dropped = page.evaluate_handle(
        "text => { const held = new DataTransfer(); held.items.add(new File([text], 'nccl.log')); return held }",
        files["nccl.log"],
    )
    page.dispatch_event("main", "drop", {"dataTransfer": dropped})
    expect(page.locator(".facts")).to_contain_text("node02")
    assert page.url == run

    page.get_by_role("button", name="Rename").click()
    page.get_by_role("textbox", name="Name").fill("Tuesday's hang")
    page.keyboard.press("Enter")
    expect(page.locator(".run-name")).to_have_text("Tuesday's hang")
    expect(page.get_by_role("button", name="Rename")).to_be_focused()
    page.get_by_role("link", name="stallscope").click()
    row = page.get_by_role("row", name="Tuesday's hang")
    for answer, rows in (("Cancel", 1), ("Delete permanently", 0)):
        row.get_by_role("button", name="Delete").click()
        page.get_by_role("button", name=answer).click()
        expect(row).to_have_count(rows)
    page.goto(run)
    expect(page.get_by_role("alert")).to_contain_text("no such run")


def test_a_sample_opens_in_one_click_and_its_commands_can_be_copied(page, url):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(url)
    page.locator(".sample", has_text="lost-gpu").click()
    page.locator(".steps .copy").first.click()
    expect(page.locator(".copy.done")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()").startswith("scontrol update NodeName=node02")


def test_an_unreadable_upload_says_why(page, url):
    page.goto(url)
    expect(page.locator(".drop")).to_be_visible()
    page.set_input_files("#files", {"name": "core", "mimeType": "text/plain", "buffer": bytes(range(256)) * 9})
    expect(page.get_by_role("alert")).to_contain_text("core: not a text file")


def as_file(name, content):
    return {
        "name": name,
        "mimeType": "text/plain",
        "buffer": content if isinstance(content, bytes) else content.encode(),
    }


def test_no_slip_on_a_runs_page_loses_the_run_or_the_users_place(page, show):
    show(SAMPLES / "lost-gpu", "logs")
    run, notice = page.url, page.locator("#activity")
    page.set_input_files("#files", as_file("core", bytes(range(256)) * 9))
    expect(notice).to_contain_text("core: not a text file")
    page.set_input_files("#files", SAMPLES / "lost-gpu/job.log")
    expect(notice).to_contain_text("The run has job.log already")
    page.get_by_role("button", name="Paste text").click()
    page.get_by_label("Log text").fill("of another job")
    page.get_by_role("button", name="Add to this run").click()
    expect(page.locator("select[name=file]")).to_contain_text("pasted.log")
    page.get_by_role("button", name="Remove a file").click()
    page.get_by_role("button", name="Remove", exact=True).click()
    expect(notice).to_contain_text("Removed pasted.log")
    expect(page.locator("select[name=file] option")).to_have_text(["all", "dmesg-node02.txt", "job.log"])
    assert page.url == run

    page.get_by_role("button", name="Paste text").click()
    page.get_by_label("Log text").fill("milk and eggs")
    page.get_by_role("button", name="as a new run").click()
    expect(page.locator(".summary")).to_contain_text("may not be a training job")


def test_a_second_upload_waits_for_the_first(page, url):
    held_back = []
    page.route("**/_api/uploads/*/0", lambda route: held_back.append(route), times=1)
    page.goto(url)
    expect(page.locator(".drop")).to_be_visible()
    page.set_input_files("#files", as_file("first.log", "step 1\n"))
    expect(page.locator("#activity")).to_contain_text("Uploading")
    page.set_input_files("#files", as_file("second.log", "step 2\n"))
    while not held_back:
        page.wait_for_timeout(50)
    held_back[0].continue_()
    expect(page.locator(".run-name")).to_have_text("second.log")
    page.get_by_role("link", name="stallscope").click()
    expect(page.get_by_role("row", name="first.log")).to_be_visible()


def test_pytorch_ranks_have_bars_a_graph_stacks_and_their_own_lines(page, show):
    show(SAMPLES / "torchrun-stuck", "ranks")
    expect(page.locator("[id*=absences] .legend")).to_contain_text("waiting")
    expect(page.locator("[id*=waits-on]")).to_contain_text("rank 2missing")
    expect(page.locator(".standings tbody tr")).to_have_text(
        [re.compile("⚠ rank 2missing.*load_batch.*signal 15"), re.compile("ranks 0-1, 3waiting.*py:34.*exit code 1")]
    )
    page.locator(".standings").get_by_text("rank 2").click()
    page.get_by_role("link", name="Its lines").click()
    expect(page.locator(".log")).to_contain_text("load_batch")
    expect(page.locator(".log")).to_contain_text("exitcode  : -15")


def test_log_text_is_never_markup(page, url, write):
    name = f"allreduce.{MARKUP}".replace('"', "'")
    timeline = simulate.Timeline().train(4, 5).wait([name], [0, 1, 2])
    log = simulate.tagged(3, f"RuntimeError: CUDA out of memory. {MARKUP}") + simulate.stall({3: ["a<b>x</b>$y$"]})
    upload(page, url, write({"<b>job.log": log, "timeline.json": timeline.text()}))
    shown = {"Verdict": MARKUP, "Ranks": "a<b>x</b>$y$", "Negotiation": "$x$%{y}</a>", "Logs": MARKUP}
    for tab, text in shown.items():
        visit(page, tab)
        expect(page.locator("main")).to_contain_text(text)
        expect(page.locator("main img, main svg a")).to_have_count(0)


def test_paths_and_runs_kept_by_the_command_line_are_listed(page, serving, tmp_path):
    diagnose([SAMPLES / "lost-gpu"], store=tmp_path)
    shutil.copytree(
        KEPT_RUNS / "format-1",
        tmp_path / "old",
    )
    (tmp_path / "torn").mkdir()
    (tmp_path / "torn/stallscope-run.json").write_text("{")
    with serving(SAMPLES / "name-mismatch", "--store", tmp_path) as printed:
        page.goto(printed.replace("/?", "/runs/old/ranks?rank=1&"))
        expect(page.locator(".chosen-rank")).to_contain_text("Rank 1")
        page.get_by_role("link", name="stallscope").click()
        for verdict in ("gpu-fault", "name-mismatch", "cannot be opened"):
            expect(page.locator(".runs .badge", has_text=verdict)).to_be_visible()
        page.goto("about:blank")


def test_a_longer_copy_of_a_file_replaces_it(page, show, write):
    show(write("one\n"), "logs")
    page.set_input_files("#files", as_file("job.log", "one\ntwo\n"))
    expect(page.locator("#activity")).to_contain_text("Replaced job.log")
    expect(page.locator(".line .text")).to_have_text(["one", "two"])


def test_a_sample_that_is_opened_twice_is_one_run(page, url):
    def address_of_sample():
        page.goto(url)
        page.locator(".sample", has_text="crashed-rank").click()
        expect(page.locator(VERDICT)).to_be_visible()
        return page.url

    assert address_of_sample() == address_of_sample()


def test_an_old_error_card_goes_with_the_next_upload(page, url):
    page.goto(url)
    expect(page.locator(".drop")).to_be_visible()
    page.set_input_files("#files", as_file("old-core", bytes(range(256)) * 9))
    expect(page.get_by_role("alert")).to_contain_text("old-core: not a text file")
    page.goto(url)
    expect(page.locator("main")).to_contain_text("old-core")
    page.set_input_files("#files", as_file("next.log", "step 3\n"))
    expect(page.locator(".run-name")).to_have_text("next.log")
    page.get_by_role("link", name="stallscope").click()
    expect(page.get_by_role("row", name="next.log")).to_be_visible()
    expect(page.locator("main")).not_to_contain_text("old-core")
