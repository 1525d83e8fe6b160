"""In a browser: zoom, search and scroll position survive what the user does next."""

import re

import pytest
import simulate
from command import SAMPLES
from playwright.sync_api import expect

LONG_NAME = "tower_0/" + "very_long_scope/" * 14 + "HorovodAllreduce_gradients_0"
IS_HEARD = """async (chart) => {
    for (let tries = 0; !chart._ev?.listeners("plotly_relayout").length; tries++) {
        if (tries > 600) throw new Error("nothing listens to the chart");
        await new Promise((done) => setTimeout(done, 50));
    }
}"""
OVERLAPS = """() => {
    const parts = [...document.querySelectorAll(".top :is(a, button, label, .run-name), .pager > *, label, h2")];
    const cover = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
        && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 1;
    return parts
        .filter((one) => parts.some((two) => one !== two && cover(...[one, two].map((e) => e.getBoundingClientRect()))))
        .map((one) => one.textContent);
}"""


def zoom_in(page):
    """Dash listens to a chart only some time after it is drawn, and a drag before then is lost."""
    expect(page.locator("body.loading")).to_have_count(0)
    page.locator("#region .js-plotly-plot").evaluate(IS_HEARD)
    area = page.locator("#region .nsewdrag")
    area.scroll_into_view_if_needed()
    box = area.bounding_box()
    page.mouse.move(box["x"] + 300, box["y"] + 40)
    page.mouse.down()
    page.mouse.move(box["x"] + 360, box["y"] + 40, steps=5)
    page.mouse.up()
    expect(page.locator("#region .note")).not_to_contain_text("too many to draw")
    expect(page.locator("#region .legend")).to_contain_text("transfer")


def test_a_zoom_is_kept_by_a_choice_and_undone_by_back_and_by_a_reset(page, show, write):
    timeline = simulate.Timeline().train(4, 400, late=lambda step, rank: 50 * (rank == 2))
    show(write({"timeline.json": timeline.text()}), "negotiation")
    note, area = page.locator("#region .note"), page.locator("#region .nsewdrag")
    for undo in (page.go_back, lambda: area.dblclick(force=True), page.locator("#region [data-title^=Reset]").click):
        zoom_in(page)
        scroll = page.evaluate("scrollY")
        undo()
        expect(note).to_contain_text("too many to draw")
        expect(page.locator("#region .hm image")).to_be_attached()
        assert ("from=" in page.url, page.evaluate("scrollY")) == (False, pytest.approx(scroll, abs=30))
    zoom_in(page)
    zoom = re.search("from=.*&to=[0-9.]+", page.url)[0]
    page.evaluate("scrollTo(0, 0)")
    page.locator("[id*=time-lost] .point").first.click(force=True)
    expect(page.locator("#region")).to_contain_text("rank 2 is ready")
    expect(area).to_be_in_viewport()
    page.get_by_role("link", name="allreduce.fc.bias").click()
    expect(note).to_contain_text("of 1 tensor")
    expect(area).to_be_in_viewport()
    assert zoom in page.url
    zoomed = note.inner_text()
    page.reload()
    expect(note).to_have_text(zoomed)
    page.get_by_role("link", name="Zoom out").click()
    expect(note).not_to_have_text(zoomed)


def test_a_search_has_a_total_and_survives_a_look_at_a_lines_context(page, show, write):
    show(write("\x1b[31mERROR\x1b[0m: needle\nhay\n" * 300), "logs?find=error:+needle")
    expect(page.locator(".pager").first).to_contain_text("1 to 120 of 300 matching lines")
    page.get_by_role("link", name="Later").last.click()
    expect(page.locator(".pager").first).to_contain_text("121 to 240 of 300")
    expect(page.locator(".line").first).to_be_in_viewport()
    (number := page.get_by_role("link", name="441", exact=True)).scroll_into_view_if_needed()
    scroll = page.evaluate("scrollY")
    number.click()
    expect(page.locator(".line.focus")).to_be_in_viewport()
    expect(page.get_by_label("Find")).to_have_value("error: needle")
    expect(page.locator("select[name=file]")).to_have_value("")
    page.go_back()
    expect(page.locator(".pager").first).to_contain_text("121 to 240 of 300")
    assert page.evaluate("scrollY") == scroll > 0


def test_a_click_on_a_gpu_shows_its_host_from_any_page_of_hosts(page, show, write):
    files = {f"nvidia-smi-node0{n + 1}.txt": simulate.smi_table(simulate.gpus_of(n)) for n in range(8)}
    show(write(files), "gpus?first=3")
    page.locator("[id*=fleet] .point").last.click(force=True)
    expect(page.get_by_role("heading", name="node08")).to_be_in_viewport()


def test_the_notice_of_a_lost_server_goes_when_it_is_back(page, show):
    show(SAMPLES / "lost-gpu", "verdict")
    page.route("**/_dash-update-component*", lambda route: route.abort())
    page.get_by_role("navigation").get_by_text("Logs").click()
    expect(page.locator("#activity")).to_contain_text("cannot be reached")
    page.unroute("**/_dash-update-component*")
    expect(page.locator(".log")).to_be_visible()
    expect(page.locator("#activity")).to_be_hidden()
    page.faults.clear()  # the browser and Dash report the failed requests


def test_narrow_windows_have_no_overlap_and_long_names_are_whole(page, show, write):
    timeline = simulate.Timeline().train(8, 5).wait([LONG_NAME], range(7))
    log = simulate.steps(range(8)) + simulate.stall({7: [LONG_NAME]})
    show(write(simulate.two_host_oom() | {"job.log": log, "timeline.json": timeline.text()}), "logs?rank=7")
    for tab in page.get_by_role("navigation").get_by_role("link").all_inner_texts():
        page.get_by_role("navigation").get_by_text(tab).click()
        expect(page.locator("[aria-current]")).to_have_text(tab)
        if tab in ("Ranks", "Negotiation"):
            expect(page.locator("main")).to_contain_text(LONG_NAME)
        for width in (390, 800):
            page.set_viewport_size({"width": width, "height": 800})
            page.evaluate("scrollTo(0, 0)")
            page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")  # charts follow later
            assert page.evaluate(OVERLAPS) == [], (tab, width)
