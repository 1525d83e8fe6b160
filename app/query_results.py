"""The rows of a query, for people and for programs."""

from collections.abc import Callable

import polars as pl
import polars.selectors as cs
from rich.table import Table

from stallscope.analyzer import InputError, LoadedRun
from stallscope.app.inert import CONTROLS, without_ci_commands
from stallscope.app.terminal import plain, to_string
from stallscope.parsers.lines.patterns import ESCAPES

_MOST_ROWS = 200


def tables_of(run: LoadedRun) -> pl.DataFrame:
    scans = {name: run.scan(name) for name in run.tables}
    rows = [
        (name, scan.select(pl.len()).collect().item(), ", ".join(scan.collect_schema())) for name, scan in scans.items()
    ]
    return pl.DataFrame(rows, schema=["table", "rows", "columns"], orient="row")


def _as_text(rows: pl.DataFrame) -> str:
    table = Table(box=None, pad_edge=False)
    for name, kind in rows.schema.items():
        table.add_column(plain(name), overflow="fold", justify="right" if kind.is_numeric() else "left")
    for row in rows.head(_MOST_ROWS).iter_rows():
        table.add_row(*(plain("" if value is None else str(value)) for value in row))
    more = f"and {rows.height - _MOST_ROWS:,} more rows; --format csv gives them all"
    return without_ci_commands(to_string([table, *[plain(more, "dim")] * (rows.height > _MOST_ROWS)]))


def _as_csv(rows: pl.DataFrame) -> str:
    try:
        flat = rows.with_columns(cs.list().cast(pl.List(pl.String)).list.join(" "))
        names = pl.select(_harmless(pl.lit(pl.Series(rows.columns, dtype=pl.String)))).to_series()
        cells = flat.with_columns(_harmless(pl.col(name)).alias(name) for name in cs.expand_selector(flat, cs.string()))
        return without_ci_commands(cells.rename(dict(zip(rows.columns, names, strict=True))).write_csv())
    except pl.exceptions.PolarsError as error:
        raise InputError(f"these columns do not fit into CSV; use --format json ({error})") from error


def _harmless(text: pl.Expr) -> pl.Expr:
    """With no escape sequence for a terminal, and no formula for a spreadsheet."""
    shown = text.str.replace_all(ESCAPES, "").str.replace_all("[\r\n]", " ").str.replace_all(CONTROLS, "\ufffd")
    is_formula = shown.str.contains(r"^\s*[=+@-]") & ~shown.str.contains(r"^[+-]?[0-9.]*$")
    return pl.when(is_formula).then("'" + shown).otherwise(shown)


LAYOUTS: dict[str, Callable[[pl.DataFrame], str]] = {
    "text": _as_text,
    "csv": _as_csv,
    "json": lambda rows: rows.write_json() + "\n",
}
