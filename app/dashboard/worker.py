"""One analysis, in a process of its own, so that the server stays small and responsive.

It reads an Order from the file that its argument names, and prints one line of JSON for each piece of news.
"""

import shutil
import signal
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import orjson
from pydantic import TypeAdapter

from stallscope.analyzer import InputError
from stallscope.analyzer.analysis import hosts_in
from stallscope.analyzer.catalogue.site import SiteRules
from stallscope.analyzer.comparison.examination import Examination, examine
from stallscope.analyzer.fleet import batch, cache, jobs
from stallscope.analyzer.fleet.failures import Failure
from stallscope.analyzer.fleet.records import is_telling
from stallscope.analyzer.runs import additions
from stallscope.analyzer.runs.ingest import kept_run_among, origin_of, read_into
from stallscope.analyzer.runs.migration import up_to_date
from stallscope.analyzer.runs.scratch import locked_if_possible
from stallscope.analyzer.runs.store import Origin, Run, RunWriter, is_run_folder, open_run
from stallscope.analyzer.wording import counted, some_of
from stallscope.app.dashboard.library import name_of, set_name
from stallscope.parsers.errors import describe_error
from stallscope.parsers.intake.locations import Location, find_files


@dataclass(frozen=True)
class Order:
    """With a run and nothing to read or remove, the run is only analysed."""

    name: str
    run: Path | None = None
    uploads: tuple[Location, ...] = ()
    paths: tuple[str, ...] = ()
    rules: str = ""  # the text of the server's --rules
    removes: str | None = None  # the name of one of the run's files
    each: bool = False  # the uploads are several jobs
    lacking: tuple[Path, ...] = ()  # runs to give a record


ORDER = TypeAdapter(Order)
MANY = "*"  # in place of the one run that an order ends with


def _of_many(order: Order, store: Path) -> str:
    if order.lacking:
        for done in batch.catch_up(order.lacking):
            _tell(percent=100 * done // len(order.lacking))
        return MANY
    found = jobs.split(order.uploads, jobs.in_an_upload([each.name for each in order.uploads]))
    problems = [f"{counted(len(found.strays), 'file')} of no job: {some_of(found.strays)}"] * bool(found.strays)
    for done, (number, result) in enumerate(batch.diagnose_each(found, batch.Settings(store, rules=order.rules)), 1):
        if isinstance(result, Failure):
            problems.append(f"{found.jobs[number].path} ({result.error})")
            sys.stderr.write(result.details or "")
        _tell(percent=100 * done // len(found.jobs))
    _tell(left_out=f"left out {some_of(problems)}" * bool(problems))
    return MANY


def _carry_out(order: Order, store: Path, scratch: Path) -> Path:
    if order.paths and (given := kept_run_among(order.paths)):
        return _analysed(_copied_in(given, store, scratch))
    locations = find_files(order.paths, skip_folder=is_run_folder) if order.paths else order.uploads
    if order.run is None:
        return _read(order, list(locations), store, scratch)
    cache.folder_of(order.run).mkdir(parents=True, exist_ok=True)
    with locked_if_possible(cache.folder_of(order.run)):
        is_changed = locations or order.removes is not None
        return _read(order, list(locations), store, scratch) if is_changed else _analysed(order.run)


def _read(order: Order, locations: list[Location], store: Path, scratch: Path) -> Path:
    with RunWriter(store, scratch=scratch, extending=order.run) as writer:
        if order.run is None:
            writer.rules = SiteRules(order.rules)
            writer.origin = origin_of(order.paths) if order.paths else Origin(order.name, read_at=time.time())
        if order.removes is not None:
            _remove(writer, order.removes)
        elif not _add(writer, locations) and order.run:
            return order.run
        with up_to_date(writer.run) as current:
            results = _results(current)
        run = writer.keep()
    if order.run is None and is_telling(order.name):
        set_name(run, order.name)
    cache.save(run, *results)
    return run


def _results(run: Run) -> tuple[Examination, cache.Report]:
    examination = examine(run)
    return examination, cache.Report(examination.diagnosis, hosts_in(run))


def _add(writer: RunWriter, locations: list[Location]) -> bool:
    """Whether that changed the run."""
    shown, earlier = -1, writer.run.table("files").height

    def on_progress(done: int, total: int) -> None:
        nonlocal shown
        if (percent := min(100, 100 * done // total) if total else 0) > shown:
            shown = percent
            _tell(percent=percent)

    read_into(writer, locations, keep_raw=True, on_progress=on_progress)
    _tell(percent=100)
    added = additions.sort_out(writer.run, earlier)
    outcomes = {
        "Added {}.": added.new,
        "Replaced {} by its longer copy.": added.grown,
        "The run has {} already.": added.known,
    }
    _tell(notice=" ".join(words.format(some_of(names)) for words, names in outcomes.items() if names))
    is_changed = bool(added.new or added.grown)
    if is_changed and (added.known or added.grown):
        writer.keep_only(added.names)
    return is_changed


def _remove(writer: RunWriter, name: str) -> None:
    files = writer.run.table("files")
    others = files.filter(files["name"] != name)
    if others.height == files.height:
        raise InputError(f"the run has no file called {name}")
    if not others["readable"].any():
        raise InputError("nothing readable would be left; delete the run instead")
    writer.keep_only(dict(others.select("file", "name").iter_rows()))
    _tell(notice=f"Removed {name}.")


def _analysed(run: Path) -> Path:
    if cache.load(run, Examination) is None:
        with up_to_date(open_run(run)) as current:
            cache.save(run, *_results(current))
    return run


def _copied_in(given: Path, store: Path, scratch: Path) -> Path:
    own = store / given.resolve().name
    if not own.exists():
        open_run(given)
        shutil.copytree(given, scratch / "copy").rename(own)
    elif cache.key_of(own) != cache.key_of(given):
        raise InputError(f"the store already has another run in a folder of that name: {name_of(own)}")
    return own


def _tell(**news: str | int) -> None:
    try:
        print(orjson.dumps(news).decode(), flush=True)
    except BrokenPipeError:  # the server is gone; as an OSError this would pass for a damaged file
        sys.exit(1)


def main() -> None:
    store, order_file = map(Path, sys.argv[1:])
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        order = ORDER.validate_json(order_file.read_bytes())
        is_of_many = order.each or order.lacking
        _tell(run=_of_many(order, store) if is_of_many else _carry_out(order, store, order_file.parent).name)
    except InputError as error:
        _tell(error=str(error))
    except OSError as error:
        _tell(error=f"cannot write to the store: {describe_error(error)}")


if __name__ == "__main__":
    main()
