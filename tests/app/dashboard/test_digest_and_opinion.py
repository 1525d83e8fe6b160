from command import SAMPLES
from mock_model import answer
from mock_model import serving as mock_model
from playwright.sync_api import expect

from stallscope.analyzer import diagnose


def test_the_digest_is_copied(page, show):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    show(SAMPLES / "two-host-oom", "verdict")
    page.get_by_role("button", name="Copy digest").click()
    expect(page.locator("[data-copy].done")).to_be_visible()
    assert "\njob.log:5: " in page.evaluate("navigator.clipboard.readText()")


def test_a_second_opinion_is_asked_for_once_and_shown_as_text(page, serving, tmp_path):
    kept = []
    diagnose(SAMPLES / "two-host-oom", store=tmp_path, on_kept=kept.append)
    with (
        mock_model(answer(summary="<b>The disk</b> did it.")) as (options, requests),
        serving("--store", tmp_path, *options) as url,
    ):
        for _ in range(2):
            page.goto(url.replace("/?", f"/runs/{kept[0].name}/verdict?"))
            expect(page.locator("#region")).to_contain_text("storage, rank 2: <b>The disk</b> did it.")
        expect(page.locator(".title .badge")).to_contain_text("gpu-oom, ")
    assert len(requests) == 1
    assert diagnose(kept[0]).second_opinion is None
