"""What was worked out from a text, remembered from piece to piece."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from stallscope.parsers.lines.bulk.buffer import Buffer, Keys, Offsets, Ranges
from stallscope.parsers.lines.repeats import TO_TEMPLATE, Compute, detached

_MOST_REMEMBERED = 100_000
_SLOT_BITS = 17


@dataclass(frozen=True)
class Found:
    """The row of `known` for each range."""

    known: pl.DataFrame
    rows: Offsets

    def array(self, column: str) -> np.ndarray:
        """For a column without nulls."""
        return self.known[column].to_numpy().take(self.rows)

    def columns(self, *names: str, where: np.ndarray | slice = slice(None)) -> pl.DataFrame:
        return self.known.select(names)[pl.Series(self.rows[where].astype(np.uint32))]


class _Known:
    def __init__(self, keys: Keys, values: pl.DataFrame) -> None:
        self.keys, self.values = keys, values
        self._order = np.argsort(keys)
        self._sorted = keys[self._order]
        self._slots = np.zeros(1 << _SLOT_BITS, np.int32)
        self._slots[_slot(keys)] = np.arange(len(keys))

    def rows(self, keys: Keys) -> tuple[Offsets, Offsets]:
        """Each key's row, and which keys have none."""
        rows = self._slots.take(_slot(keys)).astype(np.int64)
        missed = np.flatnonzero(self.keys.take(rows) != keys)
        rows[missed] = self._order.take(np.searchsorted(self._sorted, keys[missed]), mode="clip")
        return rows, missed[self.keys.take(rows[missed]) != keys[missed]]


def _slot(keys: Keys) -> Offsets:
    return (keys >> np.uint64(64 - _SLOT_BITS)).view(np.int64)


class Memo:
    """Threads may share one. If two add to it at once, one's rows are forgotten, and are worked out again."""

    def __init__(self, compute: Compute, of_templates: bool = False) -> None:
        self._compute, self._of_templates = compute, of_templates
        self._known: _Known | None = None

    def of(self, buffer: Buffer, ranges: Ranges) -> Found:
        keys, known = buffer.keys(ranges, self._of_templates), self._known
        if known is None or len(known.keys) > _MOST_REMEMBERED:
            known = _Known(*self._learn(buffer, Ranges(np.zeros(1, np.int64), np.zeros(1, np.int64))))
        rows, unknown = known.rows(keys)
        if len(unknown):
            _, firsts, numbers = np.unique(keys[unknown], return_index=True, return_inverse=True)
            rows[unknown] = len(known.keys) + numbers
            new_keys, new_values = self._learn(buffer, ranges[unknown[firsts]])
            known = _Known(np.append(known.keys, new_keys), pl.concat([known.values, new_values], rechunk=True))
        self._known = known
        return Found(known.values, rows)

    def _learn(self, buffer: Buffer, ranges: Ranges) -> tuple[Keys, pl.DataFrame]:
        texts = buffer.strings(ranges, TO_TEMPLATE if self._of_templates else None)
        return buffer.keys(ranges, self._of_templates), detached(self._compute(texts.to_frame()))
