"""What the Flight Recorder dumps hold: each rank's last call in each process group, and a part of one dump."""

from collections.abc import Iterator, Mapping

import polars as pl

from stallscope.analyzer.diagnosis.judgement import Judged
from stallscope.analyzer.explore.model import DumpPart, LastCall, RecordedCall, Recorder
from stallscope.analyzer.identity.torchrun import WORLD
from stallscope.analyzer.records.groups import groups_of
from stallscope.analyzer.result import Diagnosis
from stallscope.analyzer.runs.store import Run

_MOST_LAST_CALLS = 60
_MOST_CITED = 6
_CALLS_BEFORE, _CALLS_AFTER = 8, 7
_FIELDS = ("group", "sequence", "op", "sizes", "state", "frame")
_SECONDS = pl.col("time").dt.epoch("us") / 1e6
_IS_PENDING = pl.col("state") == "pending"
# The first call that has not finished, or else the last.
_CURRENT = pl.when(_IS_PENDING.any()).then(_IS_PENDING.arg_max()).otherwise(pl.len() - 1)


def current_calls(run: Run, *by: str) -> pl.DataFrame:
    """For each rank's newest dump, and each value of `by`: the call that the rank waits in, or else its last."""
    calls = run.scan("calls").with_row_index().filter(pl.col("line").is_null(), pl.col("rank").is_not_null())
    index = pl.col("index")
    # There can be millions of calls, so both passes stream.
    places = calls.group_by("file", "rank", *by).agg(
        pl.col("time").max(), pending=pl.when(_IS_PENDING).then(index).min(), last=index.max()
    )
    newest = pl.col("file").sort_by("time", "file").last().over("rank")
    wanted = places.collect(engine="streaming").filter(pl.col("file") == newest).select(pl.coalesce("pending", "last"))
    rows = calls.filter(index.is_in(wanted.to_series().implode())).select("file", "rank", *_FIELDS, "time")
    return rows.collect(engine="streaming").sort("rank", *by)


def of_job(job: Judged, diagnosis: Diagnosis) -> Recorder | None:
    run, names, verdict = job.output.run, job.output.files.names, diagnosis.verdict
    if not run.has("dumps"):
        return None
    dumps = run.table("dumps").sort("rank", "file").select("file", "rank").rows()
    files = {names[file]: file for file, _ in dumps}
    cited = [*verdict.evidence, *(link.evidence for link in verdict.chain if link.evidence)]
    cited += (each for finding in diagnosis.findings for each in finding.evidence)
    places = {each.file: each.time for each in reversed(cited) if each.file in files}
    last = list(_last_calls(run, names, job.claim.ranks))
    return Recorder(
        files=files,
        by_rank={rank: names[file] for file, rank in dumps},
        ranks_without=tuple(sorted(job.roster.ranks.difference(rank for _, rank in dumps))),
        group_names=_group_names(run),
        last_calls=tuple(last[:_MOST_LAST_CALLS]),
        last_calls_left_out=len(last[_MOST_LAST_CALLS:]),
        cited=tuple(
            part_of(run, files[name], name, places[name])
            for name in list(dict.fromkeys(each.file for each in cited if each.file in files))[:_MOST_CITED]
        ),
    )


def part_of(run: Run, file: int, name: str, time: float | None = None, number: int | None = None) -> DumpPart:
    """The calls around that entry's number, or around the call made at that time, or else around the current one."""
    calls = run.scan("calls").filter(file=file).collect().with_row_index("number", offset=1)
    rank = run.table("dumps").filter(file=file)["rank"][0]
    if calls.is_empty():
        return DumpPart(name, rank, 0, 0, ())
    distance = (pl.col("time").dt.epoch("us") - round((time or 0) * 1e6)).abs()
    nearest = calls.filter(distance == distance.min()) if time and calls["time"].count() else calls
    focus = min(number or nearest.select(pl.col("number").get(_CURRENT)).item(), calls.height)
    shown = calls.filter(pl.col("number").is_between(focus - _CALLS_BEFORE, focus + _CALLS_AFTER))
    rows = shown.select("number", *_FIELDS, _SECONDS).iter_rows()
    return DumpPart(name, rank, calls.height, focus, tuple((number, RecordedCall(*rest)) for number, *rest in rows))


def _last_calls(run: Run, names: Mapping[int, str], culprits: frozenset[int]) -> Iterator[LastCall]:
    """Ranks at the same call share one. First come the groups of a culprit, then those whose ranks disagree."""
    alike = (
        current_calls(run, "group")
        .group_by(_FIELDS, maintain_order=True)
        .agg("rank", pl.col("file").first(), _SECONDS.first())
        .with_columns(is_culprit=pl.col("rank").list.eval(pl.element().is_in(list(culprits))).list.any())
    )
    order = (
        ~pl.col("is_culprit").any().over("group"),
        pl.len().over("group") == 1,
        pl.col("group").str.zfill(12),
        ~pl.col("is_culprit"),
        pl.col("rank").list.len(),
    )
    for *call, ranks, file in alike.sort(order, maintain_order=True).select(*_FIELDS, "time", "rank", "file").rows():
        yield LastCall(tuple(ranks), names[file], RecordedCall(*call))


def _group_names(run: Run) -> dict[str, str]:
    described = groups_of(run).filter(~pl.col("description").is_in(["undefined", ""])).select("group", "description")
    return dict(described.iter_rows()) | {WORLD: "default group"}
