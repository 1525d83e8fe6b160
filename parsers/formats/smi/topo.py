"""`nvidia-smi topo -m`. Cells do not line up with the header, so only the device columns are counted."""

import re

from stallscope.parsers.formats.smi.rows import Line, Rows

_DEVICE = r"(?:GPU|NIC|mlx[0-9]_(?:bond_)?|hfi1_|bnxt_re|irdma|efa_)[0-9]+"
_PATH = r"X|NV[0-9]+|PIX|PXB|PHB|NODE|SYS|SOC"
_HEADER = rf"\s*(?:\[4m)?GPU0(?:\s+{_DEVICE}|\s+CPU Affinity)"
MARKER = f"^{_HEADER}"
SHAPES = (_HEADER, rf"\s*[A-Za-z][A-Za-z0-9_]*\s+(?:{_PATH})(?:\s|$)")


def parse(lines: list[Line], rows: Rows) -> None:
    devices: list[str] = []
    snapshot = 0
    for line in lines:
        if re.match(_HEADER, line.text):
            devices, snapshot = re.sub(r"\[[04]m|CPU Affinity.*", "", line.text).split(), line.line
            continue
        source, *cells = line.text.split()
        if source not in devices or not cells or not re.fullmatch(_PATH, cells[0]):
            continue
        for target, path in zip(devices, cells, strict=False):
            if path != "X" and re.fullmatch(_PATH, path):
                rows.add(
                    "topology", line, snapshot=snapshot, source=source, target=target, path=path.replace("SOC", "SYS")
                )
        if re.fullmatch("GPU[0-9]{1,4}", source):
            rows.add("gpus", line, format="topo", snapshot=snapshot, index=int(source[3:]))
