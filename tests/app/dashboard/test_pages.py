"""Every page of every sample, drawn without a browser."""

import itertools
import json
import re
from urllib.parse import urlencode

import pytest
import simulate
from dash._utils import to_json
from messes import counted_from_boot

from stallscope.analyzer.comparison.examination import examine
from stallscope.analyzer.fleet import cache
from stallscope.analyzer.runs import store
from stallscope.analyzer.runs.ingest import read_into
from stallscope.analyzer.runs.one_job import loaded
from stallscope.app.dashboard import logs_page, pages
from stallscope.app.dashboard.address import PAGES, Address
from stallscope.app.dashboard.components import to_dash
from stallscope.app.dashboard.samples import all_samples
from stallscope.parsers.intake.locations import find_files

ODD_PARAMETERS = "rank=99999&first=999&from=nan&to=-5&at=1e400&after=9.9&context=999&host=%00&severity=x&page=1"


@pytest.fixture
def opened(held):
    """The run's diagnosis, and a function that draws one of its pages."""

    def open_run(path):
        kept = []
        with loaded([path], store=held.library.store, on_kept=kept.append) as run:
            examination = examine(run)
        cache.save(kept[0], examination, cache.Report(examination.diagnosis, ()))
        assert cache.load(kept[0], type(examination)) == examination

        def draw(page, query=""):
            return to_json(to_dash(pages.whole_page(held, Address.parse(f"runs/{kept[0].name}/{page}?{query}"))))

        return examination.diagnosis, draw

    return open_run


@pytest.fixture
def drawn(opened):
    def draw_all(path):
        _, draw = opened(path)
        return {page: draw(page) for page in PAGES}

    return draw_all


def text_of(node):
    """What a reader sees outside the charts."""
    if isinstance(node, dict):
        return text_of(node["props"].get("children"))
    return "".join(map(text_of, node)) if isinstance(node, list) else node or ""


def content_of(page, diagnosis):
    """What the page must show of this diagnosis."""
    verdict, files = diagnosis.verdict, [each.file for each in diagnosis.inputs]
    match page:
        case "verdict":
            steps = [part for step in verdict.next_steps for part in step.split("`")]
            quotes = [evidence.text.strip().expandtabs() for evidence in verdict.evidence]
            return [verdict.cause, f"{verdict.confidence} confidence", verdict.summary, *steps, *quotes]
        case "ranks":
            return ["Who waits for whom", *["Reached byNot reached by"] * bool(diagnosis.stalls.missing_ranks)]
        case "flight-recorder":
            has_dumps = any("flight-recorder" in each.kinds for each in diagnosis.inputs)
            return ["Where each rank stopped" if has_dumps else "no Flight Recorder dump"]
        case "steps":
            return ["Median step", "Step time over the run"] if diagnosis.pace else ["no step times"]
        case "negotiation":
            timings = [timeline.timing for timeline in diagnosis.timelines if timeline.timing]
            medians = [f"Median step{timing.step_ms:,.1f} ms" for timing in timings]
            return ["Spans", *medians] if diagnosis.timelines else ["Negotiation"]
        case "gpus":
            hosts = [host.name for host in diagnosis.topology.hosts if host.name]
            return [*hosts, *(gpu.bus_id for gpu in diagnosis.gpus)] or ["nvidia-smi"]
    logs = [file for file in files if file.endswith((".log", ".out"))]
    return ["Find", *logs] if logs else []


@pytest.mark.parametrize("sample", all_samples())
def test_every_page_of_a_sample_is_drawn_whatever_the_url_says(opened, sample):
    diagnosis, draw = opened(all_samples()[sample].path)
    for page, query in itertools.product(PAGES, ["", "rank=2", ODD_PARAMETERS]):
        drawing = draw(page, query)
        assert f'"data-title":"{PAGES[page]} ' in drawing
        assert '"role":"alert"' not in drawing
        top, main = json.loads(drawing)
        assert ("▶ Rank" in text_of(top)) == bool(query)
        if page == "gpus" and query == ODD_PARAMETERS:  # it asks for the last page of hosts
            continue
        assert [part for part in content_of(page, diagnosis) if part not in text_of(main)] == [], (page, query)
    for evidence in (each for each in diagnosis.verdict.evidence if each.line):
        around = draw("logs", urlencode({"file": evidence.file, "line": evidence.line}))
        assert evidence.text.strip("… ").split("…")[0].expandtabs() in text_of(json.loads(around))


def test_a_page_with_no_data_says_how_to_collect_it(drawn, write):
    shown = drawn(write("Horovod has been shut down.\n"))
    for page, advice in (
        ("steps", "HOROVOD_TIMELINE"),
        ("negotiation", "HOROVOD_TIMELINE"),
        ("gpus", "nvidia-smi topo"),
    ):
        assert advice in shown[page]
    assert "--tag-output" in drawn(write({"t.json": simulate.Timeline().train(2, 1).text()}))["logs"]


def test_pages_stay_small_for_a_large_job(drawn, write):
    shown = drawn(write(simulate.large_job(1024, 613)))
    assert max(map(len, shown.values())) < 300_000
    assert "ranks 0-612, 614-1023" in shown["ranks"]


def words(drawing):
    return text_of(json.loads(drawing))


def test_a_timeline_that_counts_from_the_hosts_boot_begins_at_its_first_event(opened, write):
    plain = simulate.Timeline().train(4, 20).text()
    late = counted_from_boot(plain)
    (before, _), (after, draw) = (opened(write({"timeline.json": text})) for text in (plain, late))
    assert after.timelines[0].timing.warm_up_seconds <= before.timelines[0].timing.warm_up_seconds
    assert re.search(r'"range":\[1000000[.0-9]*,10000[0-9]{2}[.0-9]*\]', draw("negotiation"))


def test_text_that_no_job_wrote_is_said_to_be_that(drawn, write):
    assert "may not be a training job" in words(drawn(write("milk\neggs\n"))["verdict"])
    assert "does not look like" not in words(drawn(write(simulate.steps(range(2))))["verdict"])


def test_a_long_count_goes_on_in_the_pages_region(held, write, monkeypatch):
    monkeypatch.setattr(logs_page, "_COUNT_SECONDS", 0)
    run = None
    for number in range(40):  # each addition is a piece of its own
        with store.RunWriter(held.library.store, extending=run) as writer:
            read_into(writer, find_files([str(write(f"needle {number}\n" * 10))], lambda _: False), True, None)
            run = writer.keep()
    cache.save(run, examine(store.open_run(run)))
    address = f"runs/{run.name}/logs?find=needle&before=end"
    drawing = to_json(to_dash(pages.whole_page(held, Address.parse(address))))
    assert "at least" in words(drawing)
    while query := re.search(r'"data-poll":"([^"]+)"', drawing):
        drawing = to_json(to_dash(pages.page_region(held, Address.parse(f"{address}&{query[1]}"))))
    assert words(drawing) == "281 to 400 of 400 matching lines"
