"""Whose each line is. The analysis decides that for the lines that it reads; this carries it over to all others."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import polars as pl

from stallscope.analyzer.diagnosis.judgement import Judged
from stallscope.analyzer.explore.model import Owners
from stallscope.analyzer.identity.machines import host_in_name
from stallscope.analyzer.records.locations import Location, short_host
from stallscope.analyzer.records.severity import LINE_KEY
from stallscope.parsers.lines import patterns
from stallscope.parsers.reading import stored_lines

_HEAD = 200  # characters in which a line says who printed it
_LINES_ABOVE_A_STACK = 8
_file, _tag, _text = pl.col("file"), pl.col("rank"), pl.col("text")


def _number(text: pl.Expr, pattern: str) -> pl.Expr:
    return text.str.extract(pattern).cast(pl.Int32, strict=False)


def _stated(text: pl.Expr) -> pl.Expr:
    """The global rank that PyTorch or a logger wrote after any label."""
    logged = pl.when(~text.str.starts_with("[Rank")).then(_number(text, patterns.LOGGED_RANK))
    return pl.coalesce(_number(text, f"{patterns.RANK_TAG}:"), logged)


def _label(text: pl.Expr) -> pl.Expr:
    return pl.coalesce(_number(text, r"^(?: *|\[[0-9]+,)([0-9]{1,6})(?::(?: |$)|\]<)"), _tag)


def _writer(*numbers: pl.Expr) -> pl.Expr:
    return pl.concat_str([_file, *(each.fill_null(-1) for each in numbers)], separator=" ")


def _worker(text: pl.Expr) -> pl.Expr:
    """torchrun's `[default2]:` counts within a node."""
    local = _number(text, patterns.LOCAL_RANK_TAG)
    return pl.when(local.is_not_null()).then(_writer(_number(text, r"^ *([0-9]{1,6}): "), local))


def rank_of_line(owners: Owners, worth_reading: pl.Expr | bool = True) -> pl.Expr:
    """On the lines table. A launcher's line on a rank's exit counts as that rank's."""
    is_label = _file.is_in(owners.files_of_nodes) | _text.str.contains(r"^\[[0-9]+\]:\s*$")  # in torchrun's table
    tag = pl.when(~is_label).then(_tag)
    head = pl.when(tag.is_null() & worth_reading).then(_text).str.head(_HEAD)  # so that tagged lines are not searched
    process = head.str.extract(rf"({patterns.HOST}:[0-9]+)(?::[0-9]+ \[|[\]:])").str.replace(r"\.[A-Za-z][^:]*", "")
    stacks = {key: rank for first, last, rank in owners.stacks for key in range(first, last + 1)}
    return pl.coalesce(
        *_looked_up(LINE_KEY, owners.by_line),
        tag,
        _stated(head),
        pl.when(~is_label).then(_number(head, r"^\[(?:[0-9]+,)?([0-9]{1,7})\]<std")),  # the rest of a torn line
        *_looked_up(_worker(head), owners.by_worker),
        *_looked_up(process, owners.by_process),
        *_looked_up(LINE_KEY, stacks),
        *_looked_up(_file, owners.by_file),
    )


def _looked_up(key: pl.Expr, ranks: Mapping[int, int] | Mapping[str, int]) -> list[pl.Expr]:
    return [key.replace_strict(ranks, default=None, return_dtype=pl.Int32)] if ranks else []


def _could_be_of(owners: Owners, ranks: Sequence[int]) -> pl.Expr:
    """Quicker than reading every line's beginning."""
    own = frozenset(ranks)
    pids = {f":{at.rpartition(':')[2]}" for at, rank in owners.by_process.items() if rank in own}
    files = {file for file, rank in owners.by_file.items() if rank in own}
    files |= {first >> 32 for first, _, rank in owners.stacks if rank in own}
    tags = [f"{lead}{rank}]" for rank in own for lead in "[,kK :="]
    return _file.is_in(list(files)) | _text.str.head(_HEAD).str.contains_any([*pids, *tags, "[default"])


def could_be_of(owners: Owners, ranks: Sequence[int], host: str | None, styles: stored_lines.Styles) -> pl.Expr:
    """For lines that have no ranks yet: true at least wherever `is_of_rank` or `is_of_host` will be."""
    own = frozenset(ranks)
    keys = [key for key, rank in owners.by_line.items() if rank in own]
    keys += (key for key, sharing in owners.shared_lines.items() if own.intersection(sharing))
    labels = {int(label.rpartition(" ")[2]) for label, name in owners.host_by_label.items() if name == host}
    could = LINE_KEY.is_in(pl.Series(keys, dtype=pl.UInt64).implode()) | _could_be_of(owners, ranks)
    could |= stored_lines.could_have_rank(own | labels, styles)
    return could | _names_host(owners, host) if host else could


def is_of_rank(owners: Owners, rank: int) -> pl.Expr:
    shared = [key for key, ranks in owners.shared_lines.items() if rank in ranks]
    is_its = rank_of_line(owners, _could_be_of(owners, [rank])).eq_missing(rank)
    return is_its | LINE_KEY.is_in(pl.Series(shared, dtype=pl.UInt64).implode())


def is_of_host(owners: Owners, host: str, ranks: Sequence[int]) -> pl.Expr:
    """Its ranks' lines; and of the others, those with its label, in its files, or with its name."""
    labels = [label for label, own in owners.host_by_label.items() if own == host]
    is_its = _names_host(owners, host)
    if labels:
        is_its |= _writer(_label(_text.str.head(_HEAD))).is_in(labels)
    rank = rank_of_line(owners, is_its | _could_be_of(owners, ranks))
    return rank.fill_null(pl.when(is_its).then(-1)).is_in([*ranks, -1]).fill_null(False)


def _names_host(owners: Owners, host: str) -> pl.Expr:
    """The line does, or its file."""
    files = [file for file, own in owners.host_by_file.items() if own == host]
    return _file.is_in(files) | _text.str.contains(rf"(?:^|[^A-Za-z0-9]){pl.escape_regex(host)}(?:[^A-Za-z0-9]|$)")


def learn(attempts: Sequence[Judged], lines_at: Callable[[list[int]], pl.DataFrame]) -> Owners:
    """`lines_at` gives the rows of the lines table that have some keys."""
    run, last = attempts[-1].output.run, attempts[-1]
    if not run.has("lines"):
        return Owners()
    keys = _Keys(last)
    seen = _with_their_lines(pl.concat(rows for job in attempts for rows in _printers(job, keys)), lines_at)
    labelled = seen.filter(_tag.is_not_null(), _stated(_text).is_null(), _worker(_text).is_null())
    of_nodes = labelled.group_by("file").agg(share=pl.col("printer").is_null().mean()).filter(pl.col("share") > 0.5)
    are_ranks = all(job.roster.processes.tags_are_ranks for job in attempts)
    files_of_nodes = tuple(sorted(of_nodes["file"] if are_ranks else seen["file"].unique()))
    hosts = frozenset(host for job in attempts for host in job.roster.processes.hosts)
    named = {file: host_in_name(name, hosts) for file, name in keys.names.items()}
    logs = {mark.location.file for mark in last.output.progress.recent} | set(
        last.output.tables["communicators"]["file"]
    )
    gpus = [(gpu.location.file, gpu.host) for gpu in last.roster.gpus.all if gpu.location.file not in logs]
    shown = dict(_agreed(pl.DataFrame(gpus, {"file": pl.Int64, "host": pl.String}, orient="row"), _file, "host").rows())
    about = dict(each for job in attempts for each in _lines_about_ranks(job, keys))
    by_process: dict[str, set[int | None]] = defaultdict(set)
    for process in (process for job in attempts for process in job.roster.processes.all if process.host):
        by_process[f"{process.host}:{process.pid}"].add(process.rank)
    return Owners(
        files_of_nodes=files_of_nodes,
        by_line={key: min(ranks) for key, ranks in about.items() if len(ranks) == 1},
        shared_lines={key: tuple(sorted(ranks)) for key, ranks in about.items() if len(ranks) > 1},
        by_worker=dict(_agreed(seen.drop_nulls("printer"), _worker(_text), "printer").iter_rows()),
        # In containers several ranks have one host and pid.
        by_process={at: rank for at, (rank, *others) in by_process.items() if rank is not None and not others},
        stacks=tuple(each for job in attempts for each in _stacks(job, keys)),
        by_file=dict(_agreed(seen.filter(_stated(_text).is_null().any().over("file")), _file, "printer").iter_rows()),
        host_by_label={
            label: host
            for label, name in _agreed(
                seen.filter(_file.is_in(files_of_nodes), _tag.is_not_null()).drop_nulls("host"),
                _writer(_label(_text)),
                "host",
            ).iter_rows()
            if (host := short_host(name))
        },
        host_by_file={file: host for each in (shown, named) for file, host in each.items() if host},
    )


class _Keys:
    """A rotated log has other numbers in the analysis than in the lines table."""

    def __init__(self, job: Judged) -> None:
        self._files = job.output.files
        self.names: dict[int, str] = dict(job.output.run.table("files").select("file", "name").iter_rows())
        self._numbers = {name: file for file, name in self.names.items()}

    def of(self, file: int, line: int) -> int:
        if file not in self.names:
            name, own = self._files.locate(file, line)
            file, line = self._numbers[name], own or 0
        return (file << 32) + line

    def at(self, location: Location) -> int:
        return self.of(location.file, location.line or 0)


def _printers(job: Judged, keys: _Keys) -> Iterator[pl.DataFrame]:
    for table in ("activity", "communicators"):
        rows = job.output.tables[table]
        yield rows.select(
            key=pl.Series([keys.of(*at) for at in rows.select("file", "line").iter_rows()], dtype=pl.UInt64),
            printer=_tag,
            host=pl.col("host") if "host" in rows.columns else pl.lit(None, pl.String),
        )


def _with_their_lines(printers: pl.DataFrame, lines_at: Callable[[list[int]], pl.DataFrame]) -> pl.DataFrame:
    lines = lines_at(printers["key"].unique().sort().to_list())
    text = _text.str.head(_HEAD).str.replace_all(patterns.ESCAPES, "")
    return lines.select("file", "rank", text, key=LINE_KEY).join(printers, on="key")


def _agreed(rows: pl.DataFrame, key: pl.Expr, column: str) -> pl.DataFrame:
    """The keys for which all rows have one value, and that value."""
    values = rows.select(column, group=key).unique()
    return values.filter(pl.len().over("group") == 1).drop_nulls().select("group", column).sort("group")


def _lines_about_ranks(job: Judged, keys: _Keys) -> Iterator[tuple[int, frozenset[int]]]:
    facts = job.case.facts
    for failure in (failure for failure in facts.failures if failure.rank is not None and failure.location.line):
        yield keys.at(failure.location), frozenset([failure.rank or 0])
    cited = {each.location for each in job.claim.evidence} if len(job.claim.ranks) == 1 else set()
    errors = (*facts.survived, *(each.event for each in job.case.blame.failures if each.nature != "peer"))
    for error in (error for error in errors if error.rank is None and error.location in cited and error.location.line):
        yield keys.at(error.location), job.claim.ranks  # the verdict takes it for the culprit's
    for event in (event for event in job.case.reported.host_events if event.ranks and event.location.line):
        yield keys.at(event.location), event.ranks
    yield from ((keys.at(ended.location), ended.ranks) for ended in facts.exits if ended.ranks and ended.location.line)


def _stacks(job: Judged, keys: _Keys) -> Iterator[tuple[int, int, int]]:
    """Each dump of a process, from its heading to its last frame."""
    dumps = (
        job.output.tables["stacks"]
        .filter(pl.col("raised").is_null(), pl.col("pid").is_not_null())
        .sort("file", "line")
        .group_by("file", "pid", pl.struct("file", "pid").rle_id().alias("run"), maintain_order=True)
        .agg(pl.col("host").first(), first=pl.col("thread").min(), last=pl.col("line").max())
    )
    reached: dict[int, int] = {}
    for file, pid, _, name, first, last in dumps.iter_rows():
        host = short_host(name) or host_in_name(job.output.files.names[file], job.roster.processes.hosts)
        above, reached[file] = reached.get(file, 0) + 1, last
        if (process := job.roster.processes.with_pid(pid, host)) and process.rank is not None:
            begin, end = keys.of(file, above if first - above <= _LINES_ABOVE_A_STACK else first), keys.of(file, last)
            yield from [(begin, end, process.rank)] * (begin >> 32 == end >> 32)
