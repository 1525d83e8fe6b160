"""The JSON of ncclras, py-spy and kubectl, and kubectl's YAML. A prompt, a heading or a fence may stand around it."""

import re
from collections.abc import Iterator

from stallscope.parsers.formats.retelling import RetoldLine
from stallscope.parsers.formats.structured import documents, kubectl, py_spy, ras
from stallscope.parsers.formats.structured.documents import Document
from stallscope.parsers.lines.patterns import HARD_SPACE

_JSON_KEYS = {
    "ncclras's JSON": (b'"nccl_version"', b'"communicators"'),
    "py-spy's JSON": (b'"owns_gil"', b'"frames"'),
    "kubectl's JSON": (b'"apiVersion"', b'"metadata"', b'"resourceVersion"'),
}
_YAML_KEYS = (b"apiVersion: ", b"metadata:", b"resourceVersion: ")  # a manifest that people wrote has no version
_OTHER_THAN_JSON = re.compile(rb'(?m)^(?![ \t]*(?:["\]}]|\{\s*"|\[\s*[{\]])).+')
_OTHER_THAN_YAML = re.compile(b"(?m)^(?!%b).+" % documents.YAML_LINE.encode())
_ROOM_FOR_REMARKS = 1 << 10


def kind_of_json(head: bytes) -> str | None:
    if b"{" not in head:
        return None
    kind = next((kind for kind, keys in _JSON_KEYS.items() if all(key in head for key in keys)), None)
    return kind if kind and _is_mostly(head, documents.JSON_START, _OTHER_THAN_JSON) else None


def is_yaml(head: bytes) -> bool:
    return all(key in head for key in _YAML_KEYS) and _is_mostly(head, documents.YAML_START, _OTHER_THAN_YAML)


def retell_json(data: bytes) -> list[RetoldLine]:
    return [line for part in documents.of_json(data) for line in _retold(part)]


def retell_yaml(data: bytes) -> list[RetoldLine]:
    return [line for part in documents.of_yaml(data) for line in _retold(part)]


def _is_mostly(head: bytes, start: str, other: re.Pattern[bytes]) -> bool:
    """A job's log that prints such a document is still a log."""
    head = head.replace(HARD_SPACE.encode(), b" ")
    if not re.search(start.encode(), head[:_ROOM_FOR_REMARKS]):
        return False
    return sum(map(len, other.findall(head))) <= max(_ROOM_FOR_REMARKS, len(head) // 10)


def _retold(part: Document | RetoldLine) -> Iterator[RetoldLine]:
    if isinstance(part, RetoldLine):
        yield part
        return
    told = [line for tool in (ras, py_spy, kubectl) for line in tool.retell(part.objects)]
    yield from told or part.verbatim()
