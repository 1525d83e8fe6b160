"""The number in a cell, as nvidia-smi prints it or as a spreadsheet saves it again."""

import polars as pl

ABSENT = r"(?i)^(?:\[.*\]|n/a|-|not supported|unknown error)?$"
_FIGURE = r"^(?P<number>[0-9]+(?:[.,' \x{202f}][0-9]+)*(?:[Ee][+-]?[0-9]+)?) ?(?P<unit>[A-Za-z%]*)$"
_MIB_IN = {"": 1, "mib": 1, "mb": 1, "gib": 1024}
_OTHER_UNITS = ["", "%", "w", "c", "mhz"]


def figure(cell: pl.Expr, header_unit: str, is_memory: bool, has_decimal_comma: bool) -> pl.Expr:
    """Null for what is no figure, or not surely one. Memory is in MiB, of which nvidia-smi prints no fraction."""
    parts = cell.str.extract_groups(_FIGURE).struct
    unit = parts["unit"].str.to_lowercase().replace("", header_unit.lower().replace(" ", ""))
    mark, point = ("[.]", ",") if has_decimal_comma else (",", "[.]")
    # Watts have decimals, so there one mark alone is a decimal point.
    grouped = rf"^[0-9]{{1,3}}(?:{mark}[0-9]{{3}})+(?:{point}[0-9]+){'?' * is_memory}$"
    digits = parts["number"].str.replace_all(r"[' \x{202f}]([0-9]{3})", "$1")
    digits = pl.when(digits.str.contains(grouped)).then(digits.str.replace_all(mark, "")).otherwise(digits)
    number = digits.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    number = pl.when(number.is_finite()).then(number)
    if not is_memory:
        return pl.when(unit.is_in(_OTHER_UNITS)).then(number)
    scale = unit.replace_strict(_MIB_IN, default=None)
    return pl.when((scale > 1) | (number % 1 == 0)).then(number * scale)
