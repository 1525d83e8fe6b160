"""Problem rows for what a log's bytes show was lost."""

import re

import polars as pl

from stallscope.parsers import schema
from stallscope.parsers.intake.pieces import LONGEST_LINE_BYTES, Piece, is_utf8
from stallscope.parsers.lines.repeats import TO_TEMPLATE

_CUT = "the last line stops short of others like it, so the file may be cut off here"
NOT_UTF8 = "bytes that are not UTF-8 were replaced"
_LOOK_BACK_BYTES = 1 << 16
_NULS = bytes(16)
# Text in another 8-bit encoding has no control characters among its odd bytes.
_GARBAGE = re.compile(rb"[\x01-\x06\x0e-\x1a\x1c-\x1f][^\n]{0,8}[\x80-\xff]")


def problems(piece: Piece) -> list[pl.DataFrame]:
    """The first of each kind. The piece is one file's."""
    data, start, stop = piece.with_margins, piece.own.start, piece.own.stop
    found: list[tuple[int, str, bool]] = []
    if data.find(b"\0", start, stop) >= 0 and (at := data.find(_NULS, start, stop)) >= 0:
        found.append((at, "the file has a run of NUL bytes here, so some text may be lost", True))
    if not is_utf8(data):
        try:
            piece.data.decode()
        except UnicodeDecodeError as error:
            if garbage := _GARBAGE.search(data, start, stop):
                found.append((garbage.start(), "garbage stands where text may have been", True))
            else:
                found.append((start + error.start, NOT_UTF8, False))
    return [
        schema.problem(piece.file, text, piece.first_line + data.count(b"\n", start, at), is_lost)
        for at, text, is_lost in found
    ]


def of_its_end(piece: Piece) -> list[pl.DataFrame]:
    if piece.ends_in_mid_line:
        problem = f"a line of more than {LONGEST_LINE_BYTES >> 20} MiB was read in parts"
        return [schema.problem(piece.file, problem, piece.first_line + piece.line_breaks)]
    return [schema.from_rows("problems", unfinished(piece.file, piece.first_line, piece.data))] if piece.is_last else []


def unfinished(file: int, first_line: int, end: bytes) -> list[dict[str, object]]:
    """`end` is the last part of a file, from the start of `first_line`. Any paste lacks its last newline."""
    if end.endswith((b"\n", b"\r")):
        return []
    # Most lines of a log differ only in digits, and one of each template is enough.
    *lines, last = end[-_LOOK_BACK_BYTES:].translate(TO_TEMPLATE).splitlines() or [b""]
    *earlier, last = (re.sub(rb"00+", b"0", line) for line in [*set(lines), last])
    if last in earlier or not any(line.startswith(last) for line in earlier):
        return []
    return [{"file": file, "line": first_line + end.count(b"\n"), "problem": _CUT, "lost": False, "cut": True}]
