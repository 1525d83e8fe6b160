"""One analysis, in a process of its own, so that the server stays small and responsive.

It reads an Order from the file that its second argument names, or else its standard input. It prints one line of JSON
for each piece of news.
"""

import gc
import os
import shutil
import signal
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import orjson
from pydantic import TypeAdapter

from stallscope.analyzer import Diagnosis, InputError, catalogue
from stallscope.analyzer.analysis import diagnosis_of, hosts_in, judge_attempts
from stallscope.analyzer.catalogue.site import SiteRules
from stallscope.analyzer.comparison.examination import Examination, examine
from stallscope.analyzer.fleet import batch, cache, copies, jobs, kept, late_accounting, late_source
from stallscope.analyzer.fleet.failures import Failure
from stallscope.analyzer.fleet.kept import SAMPLE, History
from stallscope.analyzer.fleet.records import is_telling
from stallscope.analyzer.jobs.inventory import File, as_locations
from stallscope.analyzer.jobs.ledger import Ledger
from stallscope.analyzer.runs import additions
from stallscope.analyzer.runs.ingest import kept_run_among, of_files, origin_of, read_into
from stallscope.analyzer.runs.migration import up_to_date
from stallscope.analyzer.runs.store import MANIFEST, Origin, Run, RunWriter, is_run_folder, open_run
from stallscope.analyzer.wording import counted, some_of
from stallscope.app import memory_limit
from stallscope.app.dashboard import sorting
from stallscope.app.dashboard.library import name_of, set_name
from stallscope.parsers.errors import describe_error, is_for_lack_of_memory
from stallscope.parsers.intake import permissions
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
    each: bool | None = None  # whether it is several jobs, once its owner has said
    lacking: tuple[Path, ...] = ()  # runs to give a record
    wants_preview: bool = False  # the diagnosis, before the run is stored


ORDER, DIAGNOSIS = TypeAdapter(Order), TypeAdapter(Diagnosis)
MANY = "*"  # in place of the one run that an order ends with
_CHANGED = " (changed)"
_MOST_PROBLEMS = 10


def _carry_out(order: Order, store: Path, scratch: Path) -> str | None:
    """The id of the run to show, or MANY. None if its owner must first say whether it is several jobs."""
    if order.lacking:
        for done in batch.catch_up(order.lacking):
            _tell(percent=100 * done // len(order.lacking))
        return MANY
    if order.paths and (given := kept_run_among(order.paths)):
        return _analysed(_copied_in(given, store, scratch)).name
    locations = find_files(order.paths, skip_folder=is_run_folder) if order.paths else list(order.uploads)
    files = sorting.files_in(locations) if order.each is None or order.run else []
    if order.each is None and files:
        if order.run is None and all(file.signs.is_accounting for file in files) and _accounted(files, store, scratch):
            return MANY
        if order.run is None and all(map(_is_python, files)):
            raise InputError("it holds only Python files; upload them with the job's logs, or add them to its run")
        if len(names := sorting.jobs_in(files, order.run, name_of(order.run) if order.run else "")) > 1:
            _tell(jobs=len(names), some=some_of(names))
            return None
    if order.each and (found := jobs.of_files(locations, lambda: scratch, trusts_names=True, shares_source=True)):
        return _of_many(found, order, store)
    if order.run is None or order.each:
        if order.wants_preview:
            _preview(order, locations)
        return _first_copy(_read(replace(order, run=None), locations, store, scratch), History.of(store)).name
    with cache.locked(order.run):
        if any(map(_is_python, files)):
            return _with_source(order, order.run, files, scratch).name
        is_changed = locations or order.removes is not None
        return (_read(order, locations, store, scratch) if is_changed else _analysed(order.run)).name


def _preview(order: Order, locations: list[Location]) -> None:
    """Tell the diagnosis. For a large log it takes half as long as storing the run does."""
    with of_files(locations, site=SiteRules(order.rules), on_progress=_progress()) as run:
        _tell(preview=orjson.dumps(diagnosis_of(run, judge_attempts(run))).decode())


def _is_python(file: File) -> bool:
    return file.name.endswith(".py")


def _with_source(order: Order, run: Path, files: Sequence[File], scratch: Path) -> Path:
    """Add the Python files as the run's source, and then whatever logs came with them."""
    located = as_locations(files, lambda: scratch)
    code = late_source.usable(located[file] for file in files if _is_python(file))
    if added := late_source.add_to(run, code):
        _mark_if_a_sample(run)
        _tell(notice=f"Added the source: {some_of(added)}.")
    else:
        _tell(notice="The run has this source already." if code else "None of the Python files could be used.")
    if others := [located[file] for file in files if not _is_python(file)]:
        try:
            _read(order, others, run.parent, scratch)
        except InputError as error:
            _tell(notice=f"No other file was added: {error}.")
    return _analysed(run)


def _mark_if_a_sample(changed: Path) -> None:
    """Give a changed sample another name, so that the sample's button opens the original again."""
    run = kept.read(changed, is_strict=False)
    if run.name.startswith(SAMPLE) and not run.name.endswith(_CHANGED):
        set_name(changed, run.name + _CHANGED)


def _accounted(tables: Sequence[File], store: Path, scratch: Path) -> bool:
    """Give sacct's rows to the runs that it lists. False if it is of one job that the store lacks: then it is a run."""
    ledgers = list(filter(None, map(Ledger.at, as_locations(tables, lambda: scratch).values())))
    count = len({job for each in ledgers for job in each.job_ids})
    if listed := late_accounting.add_to(store, ledgers):
        _tell(notice=f"Added the sacct data to {counted(len(listed), 'run')}.")
    elif count > 1:
        raise InputError(f"it is the accounting of {count:,} jobs, and none is among the runs; add their logs first")
    return bool(listed)


def _of_many(found: jobs.Found, order: Order, store: Path) -> str:
    _tell(batch_size=len(found.jobs))
    late_accounting.add_to(store, found.ledgers)
    new: list[Path] = []
    unread: list[str] = []
    for done, (number, result) in enumerate(batch.diagnose_each(found, batch.Settings(store, rules=order.rules)), 1):
        if isinstance(result, Failure):
            unread.append(f"{found.jobs[number].path} ({result.error})")
            sys.stderr.write(result.details or "")
        elif result.kept:
            new.append(result.kept)
        _tell(percent=100 * done // len(found.jobs))
    if not new:
        raise InputError(f"none of its {len(found.jobs):,} jobs could be read: {some_of(unread, _MOST_PROBLEMS)}")
    history = History.of(store)
    known = sum(_first_copy(run, history) != run for run in new)
    _tell(notice=f"Analysed {counted(len(new), 'job')}" + (f", {known:,} of them stored before." if known else "."))
    if unread:
        _tell(warning=f"Could not read {counted(len(unread), 'job')}: {some_of(unread, _MOST_PROBLEMS)}.")
    if found.strays:
        strays = some_of(found.strays, _MOST_PROBLEMS)
        _tell(warning=f"Skipped {counted(len(found.strays), 'file')} that matched none of the jobs: {strays}.")
    return MANY


def _first_copy(new: Path, history: History) -> Path:
    """The run itself, or an earlier one that has all of it and says the same. Then the new one is removed again."""
    own = kept.read(new)
    for other in history.copies_of(new):
        brings_accounting = own.record and own.record.accounting.source == "scheduler"
        says_the_same = (own.id in history.replacements and not brings_accounting) or (
            other.record and kept.read(other.folder).record == own.record
        )
        if says_the_same and copies.holds_all_of(other.folder, new):
            shutil.rmtree(new.rename(new.with_name(f".{new.name}")))
            cache.forget(new)
            return other.folder
    return new


def _read(order: Order, locations: list[Location], store: Path, scratch: Path) -> Path:
    with RunWriter(store, scratch=scratch, extending=order.run) as writer:
        if order.run is None:
            writer.rules = SiteRules(order.rules)
            is_on_disk = order.paths and not order.name.startswith(SAMPLE)
            writer.origin = origin_of(order.paths) if is_on_disk else Origin(order.name, read_at=time.time())
        if order.removes is not None:
            _remove(writer, order.removes)
        elif not _add(writer, locations) and order.run:
            return order.run
        with up_to_date(writer.run) as current:
            results = _results(current)
        run = writer.keep()
    if order.run is None and is_telling(order.name):
        set_name(run, order.name)
    elif order.run:
        _mark_if_a_sample(run)
    cache.save(run, *results)
    return run


def _results(run: Run) -> tuple[Examination, cache.Report]:
    examination = examine(run)
    return examination, cache.Report(examination.diagnosis, hosts_in(run))


def _progress() -> Callable[[int, int], None]:
    """A function that tells each new percentage of the bytes read."""
    shown = -1

    def on_progress(done: int, total: int) -> None:
        nonlocal shown
        if (percent := min(100, 100 * done // total) if total else 0) > shown:
            shown = percent
            _tell(percent=percent)

    return on_progress


def _add(writer: RunWriter, locations: list[Location]) -> bool:
    """Whether that changed the run."""
    earlier = writer.run.table("files").height
    read_into(writer, locations, keep_raw=True, on_progress=_progress())
    _tell(percent=100)
    added = additions.sort_out(writer.run, earlier)
    outcomes = {
        "Added {}.": added.new,
        "Replaced {} by its longer copy.": added.grown,
        "The run has {} already.": added.known,
    }
    if earlier:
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
        permissions.restrict(copy := shutil.copytree(given, scratch / "copy"), [given / MANIFEST], own)
        copy.rename(own)
    elif cache.key_of(own) != cache.key_of(given):
        raise InputError(f"the store already has another run in a folder of that name: {name_of(own)}")
    return own


def _tell(**news: str | int) -> None:
    try:
        print(orjson.dumps(news).decode(), flush=True)
    except BrokenPipeError:  # the server is gone; as an OSError this would pass for a damaged file
        sys.exit(1)


def main() -> None:
    store, *named = map(Path, sys.argv[1:])
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    gc.set_threshold(500_000)  # as on the command line
    if not memory_limit.current():
        memory_limit.keep_freed_memory()
    order_file = named[0] if named else _awaited_order()
    try:
        order = ORDER.validate_json(order_file.read_bytes())
        if run := _carry_out(order, store, order_file.parent):
            _tell(run=run)
    except InputError as error:
        _tell(error=str(error))
    except OSError as error:
        _tell(error=f"cannot write to the store: {describe_error(error)}")
    except BaseException as error:  # a panic in polars is not an Exception
        if not is_for_lack_of_memory(error):
            raise
        _tell(error="there is not enough memory to analyse it")
    gc.freeze()  # spares a last collection at exit


def _awaited_order() -> Path:
    """Meanwhile it loads what a large log needs."""
    from stallscope.parsers.reading import log, prefiltering, raw_lines  # noqa: F401

    prefiltering.search_for(log.Prefilter.of(catalogue.patterns(SiteRules().messages)))
    return Path(os.fsdecode(sys.stdin.buffer.read() or sys.exit(1)))  # with no order, the server is gone


if __name__ == "__main__":
    main()
