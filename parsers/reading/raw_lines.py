"""A piece of a large log as rows of `lines` in Parquet, with as few passes over its bytes as can be."""

import numpy as np
import polars as pl
import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.parquet as pq  # type: ignore[import-untyped]

from stallscope.parsers import schema
from stallscope.parsers.intake.pieces import Piece, is_utf8
from stallscope.parsers.lines.prefilter.parts import Parts
from stallscope.parsers.reading.parts import Part

_LF, _CR = b"\n\r"
_MEMORY = pa.system_memory_pool()  # its default would be a third allocator that holds on to freed memory
_PAGE_BYTES = 256 << 10  # so that a page stays in the cache until it is compressed


def as_part(piece: Piece, parts: Parts | None = None) -> Part:
    """`parts` are the prefilter's, if they are at hand. pyarrow writes more quickly than polars."""
    lines = _texts(piece, parts or Parts.of(piece.with_margins)).to_frame("text")
    lines = schema.conform("lines", lines.with_row_index("line", piece.first_line).with_columns(file=piece.file))
    pq.write_table(
        pa.RecordBatchReader.from_stream(lines).read_all(),  # `pa.table` would import pandas
        file := pa.BufferOutputStream(_MEMORY),
        compression="snappy",
        use_dictionary=["file"],
        column_encoding={"line": "DELTA_BINARY_PACKED"},
        write_statistics=["file", "line"],
        data_page_size=_PAGE_BYTES,
        store_schema=False,
        memory_pool=_MEMORY,
    )
    return Part("lines", file.getvalue().to_pybytes(), lines.height)


def _texts(piece: Piece, parts: Parts) -> pl.Series:
    """The piece's own lines, as `decoded_lines` gives them. They point into its bytes, which are not copied."""
    own = piece.own
    if not (parts.is_plain or is_utf8(parts.data)):
        parts = Parts.of(piece.data.decode("utf-8", "replace").encode())
        own = range(len(parts.data))
    view, within = np.frombuffer(parts.data, np.uint8), parts.covering(own.start, own.stop)
    starts = parts.bounds[within][np.diff(parts.lines[within], prepend=-1) > 0]
    stops = np.append(starts[1:], own.stop)
    stops -= view[stops - 1] == _LF
    stops -= (stops > starts) & (view[stops - 1] == _CR)
    offsets = np.column_stack([starts, stops]).ravel()  # every other string is a line break
    texts = pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(parts.data))
    return pl.Series(texts).gather_every(2)
