"""Files that lie among a job's artifacts and can pass for a log. Their first bytes give them away."""

import ast
import re
import warnings

from stallscope.parsers.intake.decoding import HEAD_BYTES, is_text

_XML_PROLOGUE = rb"(?:\s++|<!--.*?-->|<[?!][^>]*+>)*+"
_OFFICE = re.compile(
    rb"%PDF-|\{\\rtf|\xd0\xcf\x11\xe0|" + _XML_PROLOGUE + rb"<(?:office:document|w:wordDocument|Workbook)\s", re.DOTALL
)
_KINDS = {
    "a safetensors checkpoint": rb'.{4}\x00{4}\{"',
    "model weights or data": rb"GGUF|PAR1|ARROW1|\x89HDF|\x93NUMPY|SQLite format 3",
    "a picture": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF.{4}WEBP|II\*\x00|MM\x00\*|BM.{4}\x00{4}|%!PS|"
    rb"P[1-6]\n(?:#[^\n]*\n)*+[0-9]+ [0-9]+\n|" + _XML_PROLOGUE + rb"<svg\s",
}
_STARTS = {kind: re.compile(start, re.DOTALL) for kind, start in _KINDS.items()}
_PYTHON_STATEMENT = re.compile(rb"\n(?:import \w|from [\w.]+ import |def \w+\(|class \w+[:(])")


def kind_of(head: bytes) -> str | None:
    kind = next((kind for kind, start in _STARTS.items() if start.match(head)), None)
    return kind or ("Python source" if _is_python(head) else None)


def is_office_document(head: bytes) -> bool:
    return bool(_OFFICE.match(head))


def is_binary(head: bytes) -> bool:
    return not is_text(head)


def _is_python(head: bytes) -> bool:
    """A script that handles "CUDA out of memory" did not run out of it. Parsing runs nothing."""
    if len(head) >= HEAD_BYTES or not _PYTHON_STATEMENT.search(b"\n" + head):
        return False
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(head)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True
