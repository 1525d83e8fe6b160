"""`nvidia-smi -q` and `-q -x`. Both are trees with the same fields, so both are read as (path, value) leaves."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import cast
from xml.etree.ElementTree import Element, ParseError, XMLPullParser

from stallscope.parsers.formats import pci
from stallscope.parsers.formats.smi.rows import ALERTS, Line, Row, Rows, field_name, number
from stallscope.parsers.lines import patterns

_GPU = rf"GPU ({patterns.PCI}\.[0-7])\s*$"
_XML_ROOT = r"<(?:nvidia_smi|nvsmi)_log>"
_SECTIONS = "ECC Errors|Remapped Rows|Retired Pages|Clocks (?:Event|Throttle) Reasons"
MARKER = rf"^\s*(?:{_GPU}|(?:{_SECTIONS})$|<gpu id=)|{_XML_ROOT}"
BEGINNING = rf"Timestamp +: |\s*{_XML_ROOT}"
SHAPES = (
    rf"\s*{_GPU}",
    rf"(?:Timestamp|Attached GPUs|Driver Version|KMD Version|CUDA (?:UMD )?Version) +: |(?:{_SECTIONS})\s*$",
    r"(?: {4}|\t)\s*[A-Z][A-Za-z0-9 ./()-]*(?: : |$)",
    r"\s*</?[a-z][a-z0-9_]*(?: id=\"[^\"]*\")?/?>",
)

_DEEPEST_XML = 32
_Leaf = tuple[Line, str, str]
_TEXT_FIELDS = {"product_name": "name", "gpu_uuid": "uuid", "uuid": "uuid"}
_NUMBER_FIELDS = {
    "fb_memory_usage_used": "memory_used_mib",
    "memory_usage_used": "memory_used_mib",
    "fb_memory_usage_total": "memory_total_mib",
    "memory_usage_total": "memory_total_mib",
    "utilization_gpu": "utilization",
    "utilization_gpu_util": "utilization",
    "temperature_gpu_current_temp": "temperature",
    "temperature_gpu_temp": "temperature",
    "clocks_sm": "sm_clock_mhz",
    "clocks_sm_clock": "sm_clock_mhz",
}
_POWER = re.compile(r"(?:gpu_)?power_readings_(?:average_)?power_draw")
_PROCESS_FIELD = re.compile(r"processes_(?:process_info_|process_id_)?(.*)")
_ALERTS = [(re.compile(field), re.compile(value), alert) for field, value, alert in ALERTS]


def parse(lines: list[Line], rows: Rows) -> None:
    is_xml = [line.text.lstrip().startswith("<") for line in lines]
    _read_leaves(_text_leaves([line for line, xml in zip(lines, is_xml, strict=True) if not xml]), "query", rows)
    _read_leaves(_xml_leaves([line for line, xml in zip(lines, is_xml, strict=True) if xml], rows), "xml", rows)


def _text_leaves(lines: list[Line]) -> Iterator[_Leaf]:
    path: list[tuple[int, str]] = []
    for line in lines:
        text = line.text.expandtabs(4)
        if gpu := re.match(rf"\s*{_GPU}", text):
            path = []
            yield line, "gpu", gpu[1]
            continue
        indent = len(text) - len(text.lstrip())
        key, is_leaf, value = text.partition(" : ")
        if not indent and not is_leaf and not re.match(_SECTIONS, text):
            continue
        path = [(depth, name) for depth, name in path if depth < indent] + [(indent, field_name(key))]
        if is_leaf:
            yield line, "_".join(name for _, name in path), value.strip()
        if not indent and is_leaf:
            path = []


def _xml_leaves(lines: list[Line], rows: Rows) -> Iterator[_Leaf]:
    """Fed from the root element on, so no DTD is fetched and no entity can be declared."""
    parser: XMLPullParser[Element] | None = None
    path: list[str] = []
    for line in lines:
        start = re.search(_XML_ROOT, line.text)
        if start or (parser is None and "<gpu id=" in line.text):
            parser, path = XMLPullParser(["start", "end"]), []
            parser.feed("" if start else "<nvidia_smi_log>")
        if parser is None:
            continue
        try:
            parser.feed(line.text[start.start() if start else 0 :])
            for event, element in cast(Iterator[tuple[str, Element]], parser.read_events()):
                if event == "start":
                    path.append(element.tag)
                    if len(path) > _DEEPEST_XML:
                        raise ParseError
                    if element.tag == "gpu" and len(path) == 2:
                        yield line, "gpu", element.get("id", "")
                    continue
                if len(element) == 0:
                    yield line, "_".join(path[2:] or path[1:]), (element.text or "").strip()
                path.pop()
                parser = parser if path else None
        except ParseError:
            rows.add(
                "problems",
                line,
                problem="the nvidia-smi XML is damaged here; the rest of this GPU was left out",
                lost=True,
            )
            parser = None


def _read_leaves(leaves: Iterator[_Leaf], form: str, rows: Rows) -> None:
    header: Row = {}
    gpu: Row = {}
    process: Row = {}
    seen: list[str] = []
    attached = 0.0
    for line, path, value in leaves:
        if path == "timestamp":
            seen = []
            with suppress(ValueError):
                header["time"] = datetime.strptime(value, "%a %b %d %H:%M:%S %Y")
        elif path in ("driver_version", "kmd_version") and number(value):
            header["driver"] = value
        elif path in ("cuda_version", "cuda_umd_version") and number(value):
            header["cuda"] = value
        elif path == "attached_gpus":
            attached = number(value) or 0
        elif path == "gpu":
            if not seen or value in seen:
                header["snapshot"], seen = line.line, []
            # Neither form prints the index; GPUs are listed in its order. With `-i`, one stands alone among many.
            if len(seen) == 1:
                gpu["index"] = 0
            index = None if attached > 1 and not seen else len(seen)
            gpu = rows.add("gpus", line, format=form, index=index, bus_id=pci.bus_id(value), **header)
            seen.append(value)
        elif path in _TEXT_FIELDS:
            gpu[_TEXT_FIELDS[path]] = value
        elif path in _NUMBER_FIELDS or _POWER.fullmatch(path):
            gpu[_NUMBER_FIELDS.get(path, "power_w")] = number(value)
        elif field := _PROCESS_FIELD.fullmatch(path):
            if field[1] in ("process_id", "pid") and re.fullmatch("[0-9]{1,10}", value):
                place = {key: gpu.get(key) for key in ("snapshot", "index", "bus_id", "uuid")}
                process = rows.add("gpu_processes", line, pid=int(value), **place)
            elif field[1] in ("type", "name", "process_name"):
                process[field[1].removeprefix("process_")] = value
            elif field[1] in ("used_gpu_memory", "used_memory"):
                process["memory_mib"] = number(value)
        else:
            for name, bad_value, alert in _ALERTS:
                if bad_value.search(value) and name.search(path):
                    rows.alert(line, gpu, alert)
