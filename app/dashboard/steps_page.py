"""The Steps page, which can show its run together with another of the store."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from stallscope.analyzer.comparison.difference import Compared, compare
from stallscope.analyzer.explore import metrics
from stallscope.analyzer.explore.model import MetricSeries
from stallscope.analyzer.fleet import cache
from stallscope.app.dashboard import home_page
from stallscope.app.dashboard.address import Address
from stallscope.app.dashboard.controls import ask_again, form, region
from stallscope.app.dashboard.library import Library, OpenRun, name_of
from stallscope.app.dashboard.state import State
from stallscope.app.scene import Scene
from stallscope.app.views import comparison, steps
from stallscope.app.views.elements import Content, el
from stallscope.app.views.fields import choice

_MOST_CHOICES = 200


def page(state: State, run: OpenRun, scene: Scene, address: Address) -> Content:
    library, chosen = state.library, address.text("baseline")
    runs = [each for each in library.entries() if each.id != address.subject and each.record]
    others = {each.id: each.name for place, each in enumerate(runs) if place < _MOST_CHOICES or each.id == chosen}
    chooser = form(choice("Compare with", "baseline", {"": "no other run"} | others, chosen)) if others else None
    good = library.open(chosen) if chosen in others else None
    if good is None and chosen in others:
        task = state.tasks.analyse(library.folder(chosen))
        return [chooser, region([home_page.progress(task), None if task.error else ask_again("awaited=1")])]
    if good is None:
        gone = el("p.notice", "The run to compare with is not in the store, or not analysed yet.") if chosen else None
        return [
            chooser,
            gone,
            steps.page(_with_chosen_rank(scene, library, address.subject), address.whole_number("step")),
        ]
    folders = library.folder(chosen), library.folder(address.subject)
    before, now = (_compared(library, folder, cache.key_of(folder)) for folder in folders)
    both = compare(before, now, (name_of(folders[0]), name_of(folders[1])))
    return [chooser, comparison.page(both, good.examination, run.examination, scene.rank)]


def _with_chosen_rank(scene: Scene, library: Library, run_id: str) -> Scene:
    charts = scene.details.metrics
    if scene.rank is None or all(not c.has_more_lines or scene.rank in (line.rank for line in c.lines) for c in charts):
        return scene
    found = _metrics(library, folder := library.folder(run_id), cache.key_of(folder), scene.rank)
    return replace(scene, details=replace(scene.details, metrics=found))


@lru_cache(maxsize=8)
def _metrics(library: Library, folder: Path, key: str, rank: int) -> tuple[MetricSeries, ...]:
    run = library.open(folder.name)
    assert run is not None
    return metrics.with_rank(run.tables, run.examination.diagnosis.verdict, rank)


@lru_cache(maxsize=4)
def _compared(library: Library, folder: Path, key: str) -> Compared:
    """Finding its warnings reads all of a run's lines."""
    run = library.open(folder.name)
    assert run is not None
    return run.examination.to_compare(run.tables)
