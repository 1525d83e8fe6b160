"""Read files into tables: cut them into pieces, have workers parse the pieces, and merge the results in order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import polars as pl

from stallscope.parsers.formats import retelling, table
from stallscope.parsers.formats.pytorch import flight_recorder
from stallscope.parsers.formats.timeline import PairedPiece, is_timeline
from stallscope.parsers.intake.sources import Source
from stallscope.parsers.reading import dump_batches, findings, log, rank_limit
from stallscope.parsers.reading.notable import Notable
from stallscope.parsers.reading.parts import Part
from stallscope.parsers.reading.plan import Plan, ReadMode, ReadOptions
from stallscope.parsers.reading.processes import Processes
from stallscope.parsers.reading.tasks import Parsed
from stallscope.parsers.reading.workers import Workers
from stallscope.parsers.schema import Tables


def read_tables(
    sources: Iterable[Source], options: ReadOptions, workers: Workers, first_file: int = 0
) -> Iterator[Tables | Part]:
    """Rows for any of the tables, a batch at a time."""
    plan = Plan(options, workers)
    notable = Notable(plan.prefilter)
    timelines: dict[int, list[PairedPiece]] = defaultdict(list)
    for parsed in _parsed(plan, sources, first_file, workers):
        yield from parsed.parts
        yield parsed.tables
        if parsed.prefiltered:
            yield notable.add(parsed.prefiltered)
        if parsed.paired:
            timelines[parsed.paired.file].append(parsed.paired)
    yield plan.files()
    pasted = {}
    if found := notable.all():
        pasted = {file: data for file, data in _pasted_timelines(found.notable) if file not in timelines}
        tables = rank_limit.applied(findings.tables(found, options.messages, plan.names, options.job_of_file))
        yield retelling.citing_originals(tables, plan.places)
    if timelines or pasted:
        from stallscope.parsers.formats.timeline import events, spans  # they load numpy

        for file, data in pasted.items():
            tables, paired = spans.pair_piece(file, events.parse_events(data), options.mode is ReadMode.LINES)
            yield rank_limit.applied(tables)
            timelines[file].append(paired)
        yield from map(rank_limit.applied, map(spans.finish, timelines.values()))


def _parsed(plan: Plan, sources: Iterable[Source], first_file: int, workers: Workers) -> Iterator[Parsed]:
    with Processes() as processes:
        has_own_cores = workers.count > 1 and not workers.shared_folder
        work = dump_batches.batched(plan.work(sources, first_file), processes if has_own_cores else None)
        for parsed in workers.in_order(work):
            for file, reason in parsed.refused.items() if isinstance(parsed, dump_batches.ParsedDumps) else ():
                plan.refuse(file, table.not_used(flight_recorder.KIND, reason))
            yield parsed


def _pasted_timelines(notable: pl.DataFrame) -> Iterator[tuple[int, bytes]]:
    is_event = pl.col("text").str.contains(log.TIMELINE_EVENT, literal=True)
    for pasted in notable.filter(is_event).partition_by("file", maintain_order=True):
        data = pasted["text"].str.join("\n").item().encode()
        if is_timeline(data[data.find(b"{") :]):
            yield pasted["file"][0], data
