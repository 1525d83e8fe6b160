"""One spelling for PCI addresses, `0000:3b:00.0`: nvidia-smi, the kernel and NCCL each have their own."""

import re

import polars as pl

_ADDRESS = re.compile(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}):([0-9a-f]{2})(?:\.([0-7]))?")
_NCCL_NUMBER = re.compile(r"[0-9a-f]{1,13}")


def bus_id(text: str | None) -> str | None:
    text = (text or "").strip().lower()
    if match := _ADDRESS.fullmatch(text):
        return f"{int(match[1] or '0', 16):04x}:{match[2]}:{match[3]}.{match[4] or 0}"
    if _NCCL_NUMBER.fullmatch(text):
        number = int(text, 16)
        return f"{number >> 20:04x}:{number >> 12 & 0xFF:02x}:{number >> 4 & 0xFF:02x}.{number & 0xF}"
    return None


def with_bus_ids(frame: pl.DataFrame) -> pl.DataFrame:
    spellings = {text: bus_id(text) for text in frame["bus_id"].drop_nulls().unique()}
    return frame.with_columns(pl.col("bus_id").replace(spellings)) if spellings else frame
