"""The Steps page, which can show its run together with another of the store."""

from functools import lru_cache
from pathlib import Path

from stallscope.analyzer.comparison.difference import Compared, compare
from stallscope.app.dashboard import cache
from stallscope.app.dashboard.address import Address
from stallscope.app.dashboard.controls import choice, form
from stallscope.app.dashboard.library import Library, OpenRun, name_of
from stallscope.app.scene import Scene
from stallscope.app.views import comparison, steps
from stallscope.app.views.elements import Content, el


def page(library: Library, run: OpenRun, scene: Scene, address: Address) -> Content:
    others = {each.id: each.name for each in library.entries() if each.id != address.subject and each.summary}
    chosen = address.text("baseline")
    chooser = form(choice("Compare with", "baseline", {"": "no other run"} | others, chosen)) if others else None
    good = library.open(chosen) if chosen in others else None
    if good is None:
        gone = el("p.notice", "The run to compare with is not in the store, or not analysed yet.") if chosen else None
        return [chooser, gone, steps.page(scene, address.whole_number("step"))]
    folders = library.folder(chosen), library.folder(address.subject)
    before, now = (_compared(library, folder, cache.key_of(folder)) for folder in folders)
    both = compare(before, now, (name_of(folders[0]), name_of(folders[1])))
    return [chooser, comparison.page(both, good.examination, run.examination)]


@lru_cache(maxsize=4)
def _compared(library: Library, folder: Path, key: str) -> Compared:
    """Finding its warnings reads all of a run's lines."""
    run = library.open(folder.name)
    assert run is not None
    return run.examination.to_compare(run.tables)
