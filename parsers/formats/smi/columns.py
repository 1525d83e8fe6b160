"""Output with a header and a row per sample: `--query-gpu` and `--query-compute-apps` CSV, `dmon` and `pmon`.

A loop can leave millions of rows, so they stay in polars.
"""

import re

import polars as pl
from msgspec import Struct

from stallscope.parsers import schema
from stallscope.parsers.formats import pci
from stallscope.parsers.formats.smi.column_shapes import HEADER, ROW
from stallscope.parsers.formats.smi.figures import ABSENT, figure
from stallscope.parsers.formats.smi.rows import ALERTS, field_name
from stallscope.parsers.lines import stamps
from stallscope.parsers.schema import Tables

_NO_GPU = "nvidia-smi CSV whose rows do not say which GPU they are; add `index` and `pci.bus_id` to the query"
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
    "sm_clock_mhz": ("clocks_current_sm", "clocks_sm", "clocks_current_graphics", "clocks_gr", "pclk"),
}
# nvidia-smi's other fields have a dot in their names.
_PLAIN_FIELDS = re.compile(
    r"(?:gpu_)?(?:timestamp|count|serial|pstate|hostname|recovery_action|edpp_multiplier)|"
    r"(?:display|compute|kmd|cuda)_\w+|\w+_(?:mode|version)"
)
_READ_FIELDS = {name for names in (*_ALIASES.values(), *_MEASURES.values()) for name in names}


class _Header(Struct, frozen=True):
    titles: list[str]
    names: list[str]
    separator: str | None  # `dmon` and `pmon` have none

    @classmethod
    def of(cls, line: str) -> "_Header":
        if line.startswith("#") and not re.search("[,;]", line):
            return cls(line[1:].split(), line[1:].lower().split(), None)
        separator = next((each for each in ";\t" if each in line), ",")
        titles = [title.strip('" ') for title in line.rstrip(",;\t").split(separator)]
        return cls(titles, [field_name(re.sub(r"[\[(].*", "", title)) for title in titles], separator)

    def cells(self, row: pl.Expr) -> pl.Expr:
        if not (separator := self.separator):
            return row.str.extract_all("[^ ]+")
        cells = (row + separator).str.extract_all(rf'(?: ?"[^"]*"|[^{separator}]*){separator}')
        return cells.list.eval(pl.element().str.strip_chars(f'{separator}" '))

    def position(self, *candidates: str) -> int | None:
        return next((self.names.index(name) for name in candidates if name in self.names), None)

    def cell(self, *candidates: str) -> pl.Expr:
        position = self.position(*candidates)
        return pl.lit(None, pl.String) if position is None else pl.col("cells").list.get(position).str.strip_chars()

    @property
    def renamed(self) -> list[str]:
        named = zip(self.titles, self.names, strict=True) if self.separator else ()
        plain = ((title, name) for title, name in named if "." not in title)
        return [title for title, name in plain if name not in _READ_FIELDS and not _PLAIN_FIELDS.fullmatch(name)]

    @property
    def is_another_programs(self) -> bool:
        """A column in MiB is all that it has in common with nvidia-smi's."""
        is_own = ("." in title for title in self.titles)
        return bool(self.renamed) and not any(is_own) and not any("_" in name for name in _READ_FIELDS & {*self.names})


def parse(records: pl.DataFrame) -> list[Tables]:
    """`records` are one writer's, in order."""
    text = pl.col("text")
    records = records.with_columns(is_header=text.str.contains(f"^(?:{HEADER})"))
    records = records.with_columns(header=pl.when("is_header").then(text).forward_fill()).drop_nulls("header")
    records = records.filter(pl.col("is_header") | text.str.contains(f"^(?:{ROW})"))
    return [_parse_table(table) for table in records.partition_by("header", maintain_order=True)]


def _parse_table(records: pl.DataFrame) -> Tables:
    file, header_line, header = records["file"][0], records["line"][0], _Header.of(records["header"][0])
    width, rows = len(header.names), records.filter(~pl.col("is_header"))
    if rows.is_empty():
        is_sure = header.separator and width > 1 and not header.renamed
        return {"problems": schema.problem(file, "nvidia-smi CSV with no row", header_line)} if is_sure else {}
    unknown = f"columns with names that are not nvidia-smi's were not read: {', '.join(header.renamed)[:200]}"
    problems = [schema.problem(file, unknown, header_line)] if header.renamed else []
    if header.is_another_programs:
        return {"problems": problems[0]} if width > 1 else {}
    cells = pl.col("cells")
    rows = rows.with_columns(cells=header.cells(pl.col("text")))
    fits = (cells.list.len() >= width) & (cells.list.slice(width).list.join("") == "")
    misfits, rows = rows.filter(~fits), rows.filter(fits)
    if not misfits.is_empty():
        unread = f"rows that do not have the header's {width} columns were left out"
        problems.append(schema.problem(file, unread, misfits["line"][0], is_lost=True))
    if rows.is_empty():
        return {"problems": pl.concat(problems)}
    rows = _with_identity(rows, header)
    for column, aliases in _MEASURES.items():
        rows, unread_cells = _with_measure(rows, header, column, aliases)
        problems += unread_cells
    if "pid" in header.names:
        tables = {"gpu_processes": schema.conform("gpu_processes", rows).drop_nulls("pid")}
    else:
        tables = {"gpus": schema.conform("gpus", rows), "gpu_alerts": _alerts(rows, header)}
        if rows.select(pl.coalesce("index", "bus_id", "uuid").is_null().all()).item():
            problems.append(schema.problem(file, _NO_GPU, rows["line"][0]))
    return tables | ({"problems": pl.concat(problems)} if problems else {})


def _with_identity(rows: pl.DataFrame, header: _Header) -> pl.DataFrame:
    date = header.cell("date").str.replace("(....)(..)(..)", "${1}-${2}-${3} ")
    rows = rows.with_columns(
        **{column: header.cell(*aliases).str.extract(r"^[^\[].*", 0) for column, aliases in _ALIASES.items()},
        time=stamps.if_possible(stamps.time_in(pl.coalesce(header.cell("timestamp"), date + header.cell("time")))),
        utc=False,
        format=pl.lit("csv" if header.separator else "dmon"),
        snapshot=pl.col("line").first(),
    )
    return pci.with_bus_ids(rows.with_columns(pl.col("index", "pid").str.extract(r"^([0-9]+)(?:[.,]0+)?$")))


def _with_measure(
    rows: pl.DataFrame, header: _Header, column: str, aliases: tuple[str, ...]
) -> tuple[pl.DataFrame, list[pl.DataFrame]]:
    """And a problem for the first cell that holds no figure. A loop's cells repeat, so each is read once."""
    if (position := header.position(*aliases)) is None:
        return rows, []
    title, cell = header.titles[position], pl.col("cell")
    unit = re.search(r"[\[(](.*)[\])]", title)
    value = figure(cell, unit[1] if unit else "", column.endswith("_mib"), has_decimal_comma=header.separator == ";")
    rows = rows.with_columns(cell=header.cell(*aliases))
    read = rows.select("cell", "line").unique("cell", keep="first", maintain_order=True).with_columns(value=value)
    unread = read.filter(pl.col("value").is_null() & ~cell.str.contains(ABSENT)).head(1)
    problems = [
        schema.problem(rows["file"][0], f"{text[:40]!r} under {title[:60]} is no figure, and was left out", line)
        for text, line, _ in unread.iter_rows()
    ]
    return rows.with_columns(cell.replace_strict(read["cell"], read["value"]).alias(column)), problems


def _alerts(rows: pl.DataFrame, header: _Header) -> pl.DataFrame:
    alerts = (
        rows.filter((header.cell(name) if field else pl.col("text")).str.contains(f"(?i){value}")).with_columns(
            alert=pl.lit(alert)
        )
        for field, value, alert in ALERTS
        for name in (header.names if field else header.names[:1])
        if re.search(field, name)
    )
    return schema.conform("gpu_alerts", pl.concat(alerts))
