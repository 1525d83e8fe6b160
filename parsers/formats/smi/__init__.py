"""The output of nvidia-smi in all its forms, and that of AMD's tools, alone or inside a log."""

import polars as pl

from stallscope.parsers import schema
from stallscope.parsers.formats.smi import amd, column_shapes, columns, headings, query, table, topo
from stallscope.parsers.formats.smi.rows import Line, Rows
from stallscope.parsers.lines.searches import has_literal_or_start
from stallscope.parsers.schema import Tables

LITERALS = ("NVIDIA-SMI ", "<nvidia_smi_log>", "<nvsmi_log>")
OPENERS = (
    *("NVSMI LOG", "GPU 0000", "<gpu id=", "CPU Affinity", "# gpu ", "#gpu ", " [MiB]", " [%]", " [W]"),
    *("pci.bus_id", "gpu_bus_id", "gpu_uuid", "temperature.gpu", "index, name", "index, uuid"),
)
SHAPES = (
    *headings.SHAPES,
    table.DATE,
    *table.SHAPES,
    *query.SHAPES,
    *topo.SHAPES,
    *amd.SHAPES,
    column_shapes.HEADER,
    column_shapes.ROW,
)
_LONGEST_ROW = 64 << 10  # a CSV of all fields has a header of 7 KiB
_LONGEST_LINE = 4096  # of the other forms, which bounds the backtracking of `re`
_NO_HEADER = (
    "nvidia-smi CSV with no header, or with renamed columns, so they cannot be told apart; "
    "keep nvidia-smi's own header (leave out `noheader`)"
)
_LINE_BY_LINE = (table, query, topo, amd)


def parse_snapshots(records: pl.DataFrame) -> Tables:
    text = pl.col("text")
    records = records.filter(text.str.len_bytes() <= _LONGEST_ROW).filter(has_literal_or_start(LITERALS, SHAPES))
    if records.is_empty():
        return {}
    records = records.with_columns(writer=pl.struct("file", "rank", "host")).with_columns(
        host=pl.coalesce("host", headings.HOST.forward_fill().over("writer"))
    )
    rows = Rows()
    frames: list[Tables] = []
    opens_a_form = "|".join([f"^(?:{column_shapes.HEADER})", *(form.MARKER for form in _LINE_BY_LINE)])
    records = records.filter(text.str.contains(opens_a_form).any().over("writer"))  # a job has thousands of others
    for written in records.partition_by("writer", maintain_order=True):
        frames += columns.parse(written)
        short = written.filter(text.str.len_bytes() <= _LONGEST_LINE)
        for form in _LINE_BY_LINE:
            if short["text"].str.contains(form.MARKER).any():
                own = short.filter(~text.str.contains(f"^(?:{column_shapes.ROW})"))
                form.parse([Line(*row) for row in own.select(Line._fields).iter_rows()], rows)
    frames.append({name: schema.from_rows(name, found) for name, found in rows.tables.items()})
    names = {name for tables in frames for name in tables}
    return {
        name: pl.concat(tables[name] for tables in frames if name in tables).sort("file", "line", maintain_order=True)
        for name in names
    }


def without_orphan_rows(records: pl.DataFrame, files_with_header: set[int]) -> tuple[pl.DataFrame, Tables]:
    """Rows of figures mean something only below a header, and other programs print millions.

    Give a file's pieces in order, with one set, which is added to. The tables hold the problems.
    """
    if records.is_empty() or records["file"][0] in files_with_header:
        return records, {}
    text = pl.col("text")
    below_header = text.str.contains(f"^(?:{column_shapes.HEADER})").cum_max().over("file")
    marked = records.with_columns(below=below_header, row=text.str.contains(f"^(?:{column_shapes.ROW})"))
    files_with_header.update(marked.filter("below")["file"].unique())
    is_orphan = marked["row"] & ~marked["below"]
    orphans = records.filter(is_orphan).filter(text.str.contains(column_shapes.SURE_ROW))
    firsts = orphans.unique("file", keep="first", maintain_order=True)
    problems = schema.conform("problems", firsts.with_columns(problem=pl.lit(_NO_HEADER), lost=False))
    return records.filter(~is_orphan), {"problems": problems}
