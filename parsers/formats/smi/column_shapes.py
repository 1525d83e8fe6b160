"""How the header and the rows of nvidia-smi's CSV, `dmon` and `pmon` look."""

from stallscope.parsers.lines import patterns

_KNOWN_FIELD = (
    r"pci\.bus_id|gpu_bus_id|(?:memory|utilization|temperature|power|clocks[a-z_]*|ecc)\.[a-z_.]+|used_gpu_memory|"
    r"gpu_uuid|driver_version"
)
_NAME = r"[A-Za-z0-9_.%#-]+(?: [A-Za-z0-9_.%#-]+)*"  # people rename columns
_UNIT = r"(?: ?[\[(][A-Za-z% /]+[\])])?"
_NEXT = r' ?"?[,;\t] ?"? ?'  # a spreadsheet saves with quotes, semicolons or tabs
_CSV_HEADER = (
    rf' ?"? ?(?:{_NAME}{_UNIT}{_NEXT})*(?:(?i:{_KNOWN_FIELD}){_UNIT}|{_NAME} \[MiB\])'
    rf'(?:{_NEXT}{_NAME}{_UNIT})*[",;\s]*$'
    r"|index, ?(?:name|uuid)(?:, ?uuid)?$"
)
_MONITOR_HEADER = r"# ?(?:Date +)?(?:Time +)?gpu +[a-z]"
HEADER = f"{_CSV_HEADER}|{_MONITOR_HEADER}"

_TIME = r"[0-9]{4}/[0-9]{2}/[0-9]{2} [0-9:.]+"
_GPU = rf"{patterns.PCI}\.[0-7]|GPU-[0-9a-f-]+"
_STATE = r"\[[A-Za-z/ ]+\]|P[0-9]+|0x[0-9A-F]+|N/A|(?:Not )?Active|Enabled|Disabled|Default"
_MAKE = "NVIDIA|Tesla|Quadro|GeForce|GRID|TITAN"
_FIRST_CELL = rf"{_TIME}|[0-9.]+(?: ?(?:%|MiB|W|MHz))?|{_GPU}|(?:{_MAKE}|A[0-9]00)[^,;]*|{_STATE}"
_SPREADSHEET_TIME = r"(?:[0-9]{1,4}[/.-][0-9]{1,2}[/.-][0-9]{1,4} )?[0-9]{1,2}:[0-9:.]+(?: [AP]M)?"
_CSV_ROW = rf' ?"? ?(?:{_FIRST_CELL})"?[,;\t]|"?(?:{_SPREADSHEET_TIME})"?(?:[;\t]|,"? ?[0-9]{{1,2}}"?,|,"? ?[A-Z])'
_MONITOR_ROW = r" *(?:[0-9]{8} +)?(?:[0-9:]{8} +)?[0-9]+(?: +(?:[0-9]+|-|[CG])){2,}(?: +[^ ]+)?\s*$"
ROW = f"{_CSV_ROW}|{_MONITOR_ROW}"

# With no header to go by, one cell must be nvidia-smi's own, and none may be a phrase.
_OWN_CELL = rf"[0-9.]+ (?:MiB|W|%)|{_GPU}|(?:{_MAKE})(?:[ -][A-Z0-9][A-Za-z0-9]*)+"
_CELL = rf'{_OWN_CELL}|{_SPREADSHEET_TIME}|{_STATE}|[0-9.]+ [A-Za-z]+|[^ ,;\t"]*'
SURE_ROW = rf'^ ?"? ?(?:(?:{_CELL}){_NEXT})*(?:{_OWN_CELL})(?:{_NEXT}(?:{_CELL}))*"?$'
