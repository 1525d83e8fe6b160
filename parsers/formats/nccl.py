"""NCCL_DEBUG=INFO lines, 2.2 to current: communicators, interfaces, rings, links and collective calls."""

import polars as pl

from stallscope.parsers import schema
from stallscope.parsers.formats import pci
from stallscope.parsers.lines.repeats import once_each
from stallscope.parsers.lines.searches import any_of
from stallscope.parsers.schema import Tables

LITERALS = (" nranks ", " nRanks ", "INFO Ring ", "INFO Channel ", ": Using ")
COLLECTIVE = "opCount "
CONNECTION = r"INFO (?:Ring|Channel) [0-9/]+ : [^ ]+ -> "
THREAD_AND_CHANNEL = r":[0-9]+ \[[0-9]+\] NCCL INFO (?:Ring|Channel) [0-9/]+"

_COMMUNICATOR = (
    r"INFO .*?(?:comm (?P<comm>0x[0-9a-f]+) )?rank (?P<comm_rank>[0-9]+) n[rR]anks (?P<size>[0-9]+)"
    r"(?: cudaDev [0-9]+)?(?: nvmlDev (?P<gpu_index>[0-9]+))?(?: busId (?P<bus_id>[0-9a-f]+) )?"
)
_STATES = {
    "Init START": "start",
    "Init COMPLETE": "complete",
    "- COMPLETE": "complete",  # 2.3.7
    "Destroy COMPLETE": "destroyed",
    "Abort COMPLETE": "aborted",
}
_LINK = (
    r"INFO (?:Ring|Channel) (?P<channel>[0-9]+)(?:/[0-9]+)? : (?P<source>[0-9]+)(?:\[[0-9a-f]+\])? -> "
    r"(?P<target>[0-9]+)(?:\[[0-9a-f]+\])? (?:\[(?P<side>send|receive)\] )?via (?P<transport>.+)"
)
_RING = r"INFO (?:Ring|Channel) (?P<channel>[0-9]+)(?:/[0-9]+)? :(?P<order>(?: +[0-9]+)+)$"
_INTERFACES = r"INFO (?P<network>Bootstrap|NET(?:/IB|/Socket)?) ?: Using (?P<list>.*)"
_INTERFACE = r"[A-Za-z][A-Za-z0-9_.-]*:[0-9A-Za-z.:%]+(?:<[0-9]+>|/IB|/RoCE)"
# A COLL line, before and after `opCount N `.
_CALLER = (
    r"(?:(?:(?P<host>[A-Za-z0-9][A-Za-z0-9_.-]*):(?P<pid>[0-9]+):[0-9]+ )?\[(?P<device>[0-9]+)\] )?"
    r"NCCL (?P<level>INFO) (?:(?P<op>[A-Za-z]+): )?$"
)
_ARGUMENTS = (
    r"^sendbuff [^ ]+ recvbuff [^ ]+ count (?P<count>[0-9]+) (?:size [0-9]+ )?datatype (?P<datatype>[0-9]+) "
    r"op [0-9]+ root [0-9]+ comm (?P<comm>[^ ]+) \[nranks=(?P<size>[0-9]+)\]"
)
_NOTHING_ELSE = r"^[a-z0-9() ]+\[nranks=[0-9]+\] stream (?:0x[0-9a-f]+|\(nil\))$"


def parse_setup(records: pl.DataFrame) -> Tables:
    """The tables that initialisation fills, from records that have their process."""
    text = pl.col("text")
    records = records.filter(text.str.contains(any_of(LITERALS)) & text.str.contains("INFO ", literal=True))
    if records.is_empty():
        return {}
    communicators = _fields(records.filter(~text.str.contains("Init timings")), _COMMUNICATOR, "size").with_columns(
        comm_id=text.str.extract("commId (0x[0-9a-f]+) "),
        state=text.str.extract("|".join(_STATES), 0).replace_strict(_STATES, default="seen"),
    )
    transport, side = pl.col("transport"), pl.col("side")
    links = _fields(records, _LINK, "transport").with_columns(
        # NCCL 2.3 does not say which end of a network link printed the line.
        comm_rank=pl.when(side == "receive")
        .then("target")
        .when((side == "send") | ~transport.str.starts_with("NET"))
        .then("source")
    )
    rings = _fields(records, _RING, "order").with_columns(pl.col("order").str.extract_all("[0-9]+"))
    entry = pl.col("entry")
    interfaces = (
        _fields(records, _INTERFACES, "list")
        .with_columns(entry=pl.col("list").str.extract_all(_INTERFACE))
        .explode("entry")
        .with_columns(
            interface=entry.str.extract("^[^:]+", 0),
            address=entry.str.extract("^[^:]+:(.*)<"),
            network=pl.coalesce(
                entry.str.extract("/(IB|RoCE)$"),
                pl.when(pl.col("network").is_in(["NET", "NET/Socket"]))
                .then(pl.lit("Socket"))
                .otherwise(pl.lit("Bootstrap")),
            ),
        )
    )
    return {
        "communicators": pci.with_bus_ids(schema.conform("communicators", communicators)),
        "links": schema.conform("links", links),
        "rings": schema.conform("rings", rings),
        "interfaces": schema.conform("interfaces", interfaces),
    }


def _parse_callers(callers: pl.DataFrame) -> pl.DataFrame:
    text = pl.col("text")
    fields = callers.select(
        text.str.extract_groups(_CALLER).struct.unnest(), starts_it=text.str.contains(f"^{_CALLER}")
    )
    return fields.cast({"pid": pl.Int64, "device": pl.Int32}, strict=False)


def _parse_arguments(arguments: pl.DataFrame) -> pl.DataFrame:
    text = pl.col("text")
    fields = arguments.select(
        text.str.extract_groups(_ARGUMENTS).struct.unnest(),
        ends_it=text.str.contains(_NOTHING_ELSE) & text.str.contains(_ARGUMENTS),
    )
    return fields.cast({"count": pl.Int64, "datatype": pl.Int32, "size": pl.Int32}, strict=False)


def split_collectives(records: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The table of COLL lines, and the records that hold anything else."""
    calls = records.with_row_index().filter(pl.col("text").str.contains(COLLECTIVE, literal=True))
    if calls.is_empty():
        return schema.empty("collectives"), records
    collectives, nothing_else = _parse_collectives(calls)
    return collectives, records.filter(pl.repeat(True, records.height, eager=True).scatter(nothing_else, False))


def _parse_collectives(records: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
    """They differ mostly in their opCount."""
    caller, rest = records["text"].str.splitn(COLLECTIVE, 2).struct.unnest()
    number, arguments = rest.str.splitn(" ", 2).struct.unnest()
    calls = records.select("index", "file", "line", "rank", op_count=number.str.to_integer(base=16, strict=False))
    calls = calls.hstack([*once_each(caller, _parse_callers), *once_each(arguments, _parse_arguments)])
    calls = calls.drop_nulls(["level", "count"])
    return schema.conform("collectives", calls), calls["index"].filter(calls["starts_it"] & calls["ends_it"])


def _fields(records: pl.DataFrame, pattern: str, required: str) -> pl.DataFrame:
    return records.with_columns(pl.col("text").str.extract_groups(pattern).struct.unnest()).drop_nulls(required)
