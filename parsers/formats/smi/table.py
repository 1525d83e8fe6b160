"""The default table of every driver generation. Widths vary, so rows are split on `|` and never by column."""

import re
from datetime import datetime

from stallscope.parsers.formats import pci
from stallscope.parsers.formats.smi.rows import Line, Row, Rows, number
from stallscope.parsers.lines import patterns

MARKER = rf"^\s*\|.*(?:NVIDIA-SMI [0-9]|\| *{patterns.PCI}|[0-9]MiB)"
DATE = rf"{patterns.CTIME}\s*$"
BANNER = r"\s*\|.*NVIDIA-SMI [0-9]"
SHAPES = (rf"\s*\|.*(?:{patterns.PCI}|MiB|ERR!|N/A|Error)",)

_BANNER = re.compile(r"NVIDIA-SMI ([0-9.]+)(?:.*?(?:Driver|KMD) Version: ([0-9.]+))?")
_CUDA = re.compile(r"CUDA (?:UMD )?Version: ([0-9.]+)")
_DATE = re.compile(DATE)
_IDENTITY = re.compile(r"([0-9]{1,4})\s+(.*?)(?:\s+(?:On|Off|WDDM|TCC|N/A|ERR!))?$")
_BUS = re.compile(rf"{patterns.PCI}\.[0-7]")
_MEMORY = re.compile(r"([0-9]+) ?MiB\s*/\s*([0-9]+) ?MiB")
_PROCESS = re.compile(
    r"([0-9]{1,4})\s+(?:(?:N/A|[0-9]+)\s+(?:N/A|[0-9]+)\s+)?"
    r"([0-9]{1,10})\s+(?:([CGM](?:\+[CGM])?)\s+)?(\S.*?)\s+([0-9]+ ?MiB|N/A)$"
)


def parse(lines: list[Line], rows: Rows) -> None:
    snapshot, driver, cuda = lines[0].line, None, None
    printed_at: datetime | None = None
    gpus: dict[int, Row] = {}
    awaiting_readings: Row | None = None
    for line in lines:
        cells = [cell.strip() for cell in line.text.strip().strip("|").split("|")]
        if _DATE.match(line.text):
            printed_at = line.time
        elif banner := _BANNER.search(line.text):
            snapshot, driver, gpus = line.line, banner[2] or banner[1], {}
            cuda = _CUDA.search(line.text)
        elif not line.text.lstrip().startswith("|"):
            continue
        elif len(cells) >= 2 and (bus := _BUS.match(cells[1])) and (identity := _IDENTITY.match(cells[0])):
            index = int(identity[1])
            if index in gpus:  # the next table, pasted without its banner
                snapshot, gpus = line.line, {}
            gpu = rows.add("gpus", line, format="table", snapshot=snapshot, index=index, bus_id=pci.bus_id(bus[0]))
            gpu.update(name=identity[2], driver=driver, cuda=cuda and cuda[1], time=printed_at)
            gpus[index] = awaiting_readings = gpu
            if len(cells) > 2 and number(cells[2]):
                rows.alert(line, gpu, "uncorrectable-ecc")
        elif len(cells) == 3 and awaiting_readings is not None:
            _read_sensors(line, cells, awaiting_readings, rows)
            awaiting_readings = None
        elif len(cells) == 1 and (process := _PROCESS.match(cells[0])):
            index = int(process[1])
            row = rows.add("gpu_processes", line, snapshot=snapshot, index=index, pid=int(process[2]), type=process[3])
            row.update(name=process[4], memory_mib=number(process[5]), bus_id=gpus.get(index, {}).get("bus_id"))


def _read_sensors(line: Line, cells: list[str], gpu: Row, rows: Rows) -> None:
    memory = _MEMORY.search(cells[1])
    temperature, power = re.search(r"([0-9]+)C\b", cells[0]), re.search(r"([0-9]+)W\s*/", cells[0])
    gpu.update(
        memory_used_mib=number(memory and memory[1]),
        memory_total_mib=number(memory and memory[2]),
        temperature=number(temperature and temperature[1]),
        power_w=number(power and power[1]),
        utilization=number(cells[2]),
        line=line.line,
        quote=line.quote,
    )
    # ERR! for the fan alone can be just a sensor.
    if line.text.count("ERR!") > 1 or "Unknown Error" in line.text:
        rows.alert(line, gpu, "unreadable")
