"""Every page of every sample, drawn without a browser."""

import pytest
import simulate
from dash._utils import to_json

from stallscope.analyzer.analysis import examine
from stallscope.analyzer.runs.ingest import loaded
from stallscope.app.dashboard import cache, pages
from stallscope.app.dashboard.address import PAGES, Address
from stallscope.app.dashboard.components import to_dash
from stallscope.app.dashboard.samples import all_samples

ODD_PARAMETERS = "rank=99999&first=999&from=nan&to=-5&at=1e400&after=9.9&context=999&host=%00&severity=x&page=1"


@pytest.fixture
def drawn(held):
    def draw_all(path, queries=("",)):
        kept = []
        with loaded([path], store=held.library.store, on_kept=kept.append) as run:
            examination = examine(run)
        cache.save(kept[0], examination)
        assert cache.examination(kept[0]) == examination
        addresses = {(page, q): Address.parse(f"runs/{kept[0].name}/{page}?{q}") for page in PAGES for q in queries}
        return {key: to_json(to_dash(pages.whole_page(held, address))) for key, address in addresses.items()}

    return draw_all


@pytest.mark.parametrize("sample", all_samples())
def test_every_page_of_a_sample_is_drawn_whatever_the_url_says(drawn, sample):
    for text in drawn(all_samples()[sample].path, ["", "rank=2", ODD_PARAMETERS]).values():
        assert "aria-current" in text


def test_a_page_with_no_data_says_how_to_collect_it(drawn, write):
    shown = drawn(write("text\n"))
    for page, advice in (
        ("ranks", "HOROVOD_TIMELINE"),
        ("negotiation", "HOROVOD_TIMELINE"),
        ("gpus", "nvidia-smi topo"),
    ):
        assert advice in shown[page, ""]
    assert "--tag-output" in drawn(write({"t.json": simulate.Timeline().train(2, 1).text()}))["logs", ""]


def test_pages_stay_small_for_a_large_job(drawn, write):
    shown = drawn(write(simulate.large_job(1024, 613)))
    assert max(map(len, shown.values())) < 300_000
    assert "ranks 0-612, 614-1023" in shown["ranks", ""]
