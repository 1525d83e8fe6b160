"""The dashboard as its users see it. The `page` fixture fails a test on a console error or an outside request."""

import re
import shutil
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import simulate
from command import KEPT_RUNS, SAMPLES
from playwright.sync_api import expect

from stallscope.analyzer import diagnose

MARKUP = '<img src=x onerror=alert(1)><a href="//example.invalid">$x$%{y}</a>'


@pytest.fixture(scope="module")
def url(browser, serving, tmp_path_factory):
    with serving("--store", tmp_path_factory.mktemp("store")) as printed:
        yield printed


def upload(page, url, folder):
    page.goto(url)
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose a folder").click()
    chooser.value.set_files(folder)
    expect(page.locator(".headline")).to_be_visible()


def visit(page, tab):
    page.get_by_role("navigation").get_by_text(tab).click()
    expect(page.locator("[aria-current]")).to_have_text(tab)
    expect(page.locator(".dash-graph:not(:has(.main-svg))")).to_have_count(0)


def test_from_upload_to_verdict_to_the_line_and_every_page(page, url):
    page.goto(url)
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose files").click()
    chooser.value.set_files(sorted((SAMPLES / "two-host-oom").iterdir()))
    expect(page.locator("h1")).to_have_text("gpu-oom")
    expect(page.locator(".facts")).to_contain_text("rank 5, node02, GPU 1")
    assert "token" not in page.url

    page.locator(".evidence").get_by_text("job.log:5").click()
    expect(page.locator(".line.focus")).to_contain_text("CUDA_ERROR_OUT_OF_MEMORY")
    page.reload()
    expect(page.locator(".line.focus .number")).to_have_text("5")
    for tab, text in (("Ranks", "waits on no one"), ("Negotiation", "never ended"), ("GPUs", "2291 python")):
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
    visit(page, "Negotiation")
    expect(page.locator("main")).to_contain_text("HOROVOD_TIMELINE=")
    visit(page, "Logs")
    page.get_by_label("Severity").select_option("error")
    expect(page.locator(".line .text")).to_have_text([re.compile("unspecified launch failure")])
    page.get_by_text("All ranks").click()
    expect(page.locator(".chosen-rank")).to_have_count(0)
    expect(page.get_by_label("Rank")).to_have_value("")
    page.get_by_label("Find").fill("FALLEN OFF")
    page.get_by_label("Find").press("Enter")
    expect(page.locator(".log .file")).to_have_text(["dmesg-node02.txt"])
    page.get_by_label("Find").fill("(")
    page.locator("select[name=as]").select_option("regex")
    expect(page.get_by_role("alert")).to_contain_text("unclosed group")


def test_charts_choose_a_rank_and_zoom_into_the_store(page, url, write):
    timeline = simulate.Timeline().train(4, 400, late=lambda step, rank: 50 * (rank == 2))
    upload(page, url, write({"timeline.json": timeline.text()}))
    visit(page, "Negotiation")
    page.locator("[id*=time-lost] .point").first.click(force=True)
    expect(page.locator(".chosen-rank")).to_contain_text("Rank 2")
    expect(page.locator("#region")).to_contain_text("too many to draw")
    area = page.locator("#region .nsewdrag")
    area.scroll_into_view_if_needed()
    box = area.bounding_box()
    page.mouse.move(box["x"] + 300, box["y"] + 40)
    page.mouse.down()
    page.mouse.move(box["x"] + 360, box["y"] + 40, steps=5)
    page.mouse.up()
    expect(page.locator("#region")).to_contain_text("rank 2 is ready")
    zoomed = page.locator("#region .note").inner_text()
    page.reload()
    expect(page.locator("#region .note")).to_have_text(zoomed)
    page.get_by_role("link", name="All", exact=True).click()
    expect(page.locator("#region")).to_contain_text("too many to draw")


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
    page.get_by_role("link", name="stallscope").click()
    row = page.get_by_role("row", name="Tuesday's hang")
    for answer, rows in (("Cancel", 1), ("Delete for good", 0)):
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


def test_the_report_can_be_downloaded_plain_or_redacted(page, url):
    upload(page, url, SAMPLES / "lost-gpu")
    for link, has_host in (("Report", True), ("Redacted report", False)):
        with page.expect_download() as download:
            page.get_by_role("link", name=link, exact=True).click()
        report = Path(download.value.path()).read_text()
        assert ("fallen off the bus" in report, "node02" in report) == (True, has_host)


def test_an_unreadable_upload_says_why(page, url):
    page.goto(url)
    expect(page.locator(".drop")).to_be_visible()
    page.set_input_files("#files", {"name": "core", "mimeType": "text/plain", "buffer": bytes(range(256)) * 9})
    expect(page.get_by_role("alert")).to_contain_text("core: not a text file")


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


@pytest.mark.parametrize("strips", [True, False])
def test_behind_a_path_prefix(page, url, strips):
    prefix, outside = "/user/ada/proxy/8050", []

    class Proxy(BaseHTTPRequestHandler):
        def forward(self):
            outside.extend([self.path] * (not self.path.startswith(prefix)))
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            upstream = HTTPConnection(urlsplit(url).netloc)
            upstream.request(self.command, self.path.removeprefix(prefix * strips), body, dict(self.headers))
            answer = upstream.getresponse()
            self.send_response(answer.status)
            for header in answer.getheaders():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(answer.read())
            upstream.close()

        do_GET = do_POST = do_PUT = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        upload(page, f"http://127.0.0.1:{proxy.server_port}{prefix}/?{urlsplit(url).query}", SAMPLES / "stuck-rank")
        visit(page, "Ranks")
        page.reload()
        expect(page.locator("main")).to_contain_text("waits on no one")
        assert [cookie["path"] for cookie in page.context.cookies()] == [prefix]
        proxy.shutdown()
    assert outside == []
