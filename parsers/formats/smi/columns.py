"""Output with a header and a row per sample: `--query-gpu` and `--query-compute-apps` CSV, `dmon` and `pmon`.

A loop can leave millions of rows, so they stay in polars.
"""

import re

import polars as pl

from stallscope.parsers import schema
from stallscope.parsers.formats import pci
from stallscope.parsers.formats.smi.rows import ALERTS, field_name
from stallscope.parsers.lines import patterns, stamps
from stallscope.parsers.schema import Tables

_KNOWN_FIELD = (
    r"pci\.bus_id|gpu_bus_id|(?:memory|utilization|temperature|power|clocks[a-z_]*|ecc)\.[a-z_.]+|used_gpu_memory|"
    r"gpu_uuid|driver_version"
)
_FIELD = r"[A-Za-z0-9_.]+(?: \[[A-Za-z%]+\])?"
_NEXT = r' ?"?[,;\t] ?"? ?'  # a spreadsheet saves with quotes, semicolons or tabs
_CSV_HEADER = (
    rf' ?"? ?(?:{_FIELD}{_NEXT})*(?i:{_KNOWN_FIELD})(?: \[[A-Za-z%]+\])?(?:{_NEXT}{_FIELD})*[",;\s]*$'
    r"|index, ?(?:name|uuid)(?:, ?uuid)?$"
)
_MONITOR_HEADER = r"# ?(?:Date +)?(?:Time +)?gpu +[a-z]"
HEADER = f"{_CSV_HEADER}|{_MONITOR_HEADER}"
_FIRST_CELL = (
    rf"[0-9]{{4}}/[0-9]{{2}}/[0-9]{{2}} [0-9:.]+|[0-9.]+(?: ?(?:%|MiB|W|MHz))?|{patterns.PCI}\.[0-7]|GPU-[0-9a-f-]+"
    r"|(?:NVIDIA|Tesla|Quadro|GeForce|GRID|TITAN|A[0-9]00)[^,;]*|\[[A-Za-z/ ]+\]|P[0-9]+"
    r"|0x[0-9A-F]+|N/A|(?:Not )?Active|Enabled|Disabled|Default"
)
_SPREADSHEET_TIME = r"(?:[0-9]{1,4}[/.-][0-9]{1,2}[/.-][0-9]{1,4} )?[0-9]{1,2}:[0-9:.]+(?: [AP]M)?"
_CSV_ROW = rf' ?"? ?(?:{_FIRST_CELL})"?[,;\t]|"?(?:{_SPREADSHEET_TIME})"?(?:[;\t]|,"? ?[0-9]{{1,2}}"?,|,"? ?[A-Z])'
_MONITOR_ROW = r" *(?:[0-9]{8} +)?(?:[0-9:]{8} +)?[0-9]+(?: +(?:[0-9]+|-|[CG])){2,}(?: +[^ ]+)?\s*$"
ROW = f"{_CSV_ROW}|{_MONITOR_ROW}"
SHAPES = (HEADER, ROW)
HEADERLESS_ROW = rf"^{_CSV_ROW}.*[0-9] (?:MiB|W|%)(?:,|$)"
NO_HEADER = "nvidia-smi CSV with no header, so its columns cannot be told apart; collect it again without `noheader`"

_ALIASES = {
    "index": ("index", "gpu"),
    "bus_id": ("pci_bus_id", "gpu_bus_id"),
    "uuid": ("uuid", "gpu_uuid"),
    "name": ("process_name", "command", "name", "gpu_name"),
    "driver": ("driver_version",),
    "pid": ("pid",),
    "type": ("type",),
}
_MEASURES = {
    "memory_used_mib": ("memory_used", "fb"),
    "memory_total_mib": ("memory_total",),
    "memory_mib": ("used_gpu_memory", "used_memory", "fb"),
    "utilization": ("utilization_gpu", "sm"),
    "temperature": ("temperature_gpu", "gtemp", "temp"),
    "power_w": ("power_draw", "pwr"),
}


def parse(records: pl.DataFrame) -> list[Tables]:
    """`records` are one writer's, in order."""
    text = pl.col("text")
    is_header = text.str.contains(f"^(?:{HEADER})")
    rows = records.with_columns(header=pl.when(is_header).then(text).forward_fill()).filter(
        ~is_header & text.str.contains(f"^(?:{ROW})") & pl.col("header").is_not_null()
    )
    return [_parse_rows(group, group["header"][0]) for group in rows.partition_by("header", maintain_order=True)]


def _cells(row: pl.Expr, separator: str) -> pl.Expr:
    cells = (row + separator).str.extract_all(rf'(?: ?"[^"]*"|[^{separator}]*){separator}')
    return cells.list.eval(pl.element().str.strip_chars(f'{separator}" '))


def _parse_rows(rows: pl.DataFrame, header: str) -> Tables:
    text = pl.col("text")
    if is_monitor := header.startswith("#"):
        names, cells = header[1:].lower().split(), text.str.extract_all("[^ ]+")
    else:
        separator = next((each for each in ";\t" if each in header), ",")
        names = [field_name(re.sub(r'\[.*|"', "", name)) for name in header.rstrip(",;\t").split(separator)]
        cells = _cells(text.str.strip_chars_end(",;\t"), separator)
    rows = rows.with_columns(cells=cells)
    fits = pl.col("cells").list.len() == len(names)
    misfits, rows = rows.filter(~fits), rows.filter(fits)

    def cell(*candidates: str) -> pl.Expr:
        position = next((names.index(name) for name in candidates if name in names), None)
        return pl.lit(None, pl.String) if position is None else pl.col("cells").list.get(position).str.strip_chars()

    date = cell("date").str.replace("(....)(..)(..)", "${1}-${2}-${3} ")
    rows = rows.with_columns(
        **{column: cell(*aliases).str.extract(r"^[^\[].*", 0) for column, aliases in _ALIASES.items()},
        **{
            column: cell(*aliases).str.replace(",", ".").str.extract(r"^[0-9.]+", 0)
            for column, aliases in _MEASURES.items()
        },
        time=stamps.time_in(pl.coalesce(cell("timestamp"), date + cell("time"))),
        utc=False,
        format=pl.lit("dmon" if is_monitor else "csv"),
        snapshot=pl.col("line").first(),
    )
    tables = {}
    if not misfits.is_empty():
        unread = f"rows that do not have the header's {len(names)} columns were left out"
        tables["problems"] = schema.problem(misfits["file"][0], unread, misfits["line"][0], is_lost=True)
    if rows.is_empty():
        return tables
    rows = pci.with_bus_ids(rows)
    if "pid" in names:
        return tables | {"gpu_processes": schema.conform("gpu_processes", rows).drop_nulls("pid")}
    if rows.select(pl.coalesce("index", "bus_id", "uuid").is_null().all()).item():
        unnamed = "nvidia-smi CSV whose rows do not say which GPU they are; add `index` and `pci.bus_id` to the query"
        tables["problems"] = schema.problem(rows["file"][0], unnamed, rows["line"][0])
    alerts = [
        rows.filter(cell(name).str.contains(value) if field else text.str.contains(value)).with_columns(
            alert=pl.lit(alert)
        )
        for field, value, alert in ALERTS
        for name in (names if field else names[:1])
        if re.search(field, name)
    ]
    return tables | {
        "gpus": schema.conform("gpus", rows),
        "gpu_alerts": schema.conform("gpu_alerts", pl.concat(alerts)),
    }
