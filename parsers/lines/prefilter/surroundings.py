"""From the hits in a piece to the lines that must be read with them. Of a flood, only the ends are read."""

from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec import Struct

from stallscope.parsers.lines import identical_repeats, patterns
from stallscope.parsers.lines.prefilter.parts import Chosen, Parts
from stallscope.parsers.lines.prefilter.search import Hits, Numbers, Sign
from stallscope.parsers.lines.prefilter.writers import Keys

LINES_IN_A_BLOCK = 1000
_NEIGHBOURS = 2
_OWN_NEIGHBOURS = 5  # as far as one frame of a traceback is from the next
_KEPT_AT_EACH_END = 4
_IS_LOOSE = pl.col("is_vague") | pl.col("text").str.contains(patterns.PROGRESS)
_KEY = (
    pl.when("is_loose")
    .then(pl.when("is_loose").then("text").str.replace_all("[0-9]+", "").hash().xor(pl.col("writer").hash()))
    .otherwise(pl.when(~pl.col("is_loose")).then("text").str.replace_all(patterns.ANY_TIME, "").hash())
)


class Floods(NamedTuple):
    """The hits that are copies of a message that comes very often."""

    parts: Numbers
    messages: Numbers  # which of them each is a copy of
    is_near_an_end: Chosen


class Surroundings(Struct, frozen=True):
    chosen: Chosen
    floods: Floods | None

    def repeats(self, read: Chosen) -> tuple[Numbers, Numbers] | None:
        """The part with the last copy of each message, and how many other copies are not read."""
        if self.floods is None:
            return None
        parts, messages, _ = self.floods
        lasts = np.flatnonzero(np.diff(messages, append=-1))
        unread = np.diff(np.cumsum(~read[parts])[lasts], prepend=0)
        return parts[lasts][unread > 0], unread[unread > 0]


def of(hits: Hits, parts: Parts, writers: Keys, own: slice) -> Surroundings:
    if not len(hits.offsets):
        return Surroundings(np.zeros(len(parts), bool), None)
    strongest, places = np.full(len(parts), -1, np.int8), parts.at(hits.offsets)
    for sign in Sign:
        strongest[places[hits.signs == sign]] = sign
    found = np.flatnonzero(strongest >= 0)
    signs = strongest[found].astype(np.int64)
    floods = _floods(parts, found, signs, writers[found], own)
    is_kept = np.ones(len(found), bool)
    if floods:
        is_kept[found.searchsorted(floods.parts)] = floods.is_near_an_end
        is_kept |= signs == Sign.BLOCK

    by_writer = np.argsort(writers, kind="stable")
    turns = np.empty_like(by_writer)
    turns[by_writer] = np.arange(len(parts))
    is_kept = _with_whole_tracebacks(is_kept, turns[found], signs) if floods else is_kept
    reach = np.where(signs[is_kept] == Sign.BLOCK, LINES_IN_A_BLOCK, _OWN_NEIGHBOURS)
    kept = found[is_kept]
    chosen = _between(turns[kept] - _OWN_NEIGHBOURS, turns[kept] + reach, len(parts))[turns]
    chosen |= _between(kept - _NEIGHBOURS, kept + _NEIGHBOURS, len(parts))
    if floods and not (is_own := (floods.parts >= own.start) & (floods.parts < own.stop)).all():
        floods = Floods(*(each[is_own] for each in floods)) if is_own.any() else None
    return Surroundings(chosen, floods)


def _floods(parts: Parts, found: Numbers, signs: Numbers, writers: Keys, own: slice) -> Floods | None:
    """Each message's copies are together, and in order. Those in the margins are counted apart."""
    _, of_writer, counts = np.unique(writers, return_inverse=True, return_counts=True)
    if not (says_much := counts[of_writer] > identical_repeats.FEWEST).any():
        return None
    found = found[says_much]
    keys = _keys(parts.texts(found), signs[says_much] == Sign.TROUBLE, writers[says_much])
    keys = keys + ((found >= own.start) & (found < own.stop))
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))
    counts = np.diff(starts, append=len(keys))
    if not (is_flood := counts > identical_repeats.FEWEST).any():
        return None
    copies, counts = found[order[np.repeat(is_flood, counts)]], counts[is_flood]
    messages = np.repeat(np.arange(len(counts)), counts)
    later = np.cumsum(counts)[messages] - np.arange(1, len(copies) + 1)
    return Floods(copies, messages, (later < _KEPT_AT_EACH_END) | (later >= counts[messages] - _KEPT_AT_EACH_END))


def _keys(texts: pl.Series, is_vague: Chosen, writers: Keys) -> Keys:
    """The same for copies of one message. Only in a known message, which can name a rank, do digits count."""
    _, firsts, rows = np.unique(texts.hash().to_numpy(), return_index=True, return_inverse=True)
    distinct = pl.DataFrame({"text": texts[firsts], "is_vague": is_vague[firsts], "writer": writers[firsts]})
    keys: Keys = distinct.with_columns(is_loose=_IS_LOOSE).select(_KEY).to_series().to_numpy()[rows]
    return keys


def _with_whole_tracebacks(is_kept: Chosen, turns: Numbers, signs: Numbers) -> Chosen:
    """A traceback is kept or left out as one, although other tracebacks share some of its frames."""
    order = np.argsort(turns)
    is_frame = signs[order] == Sign.FRAME
    goes_on = (np.diff(turns[order]) <= _OWN_NEIGHBOURS) & (is_frame[1:] | is_frame[:-1])
    traceback = np.empty_like(order)
    traceback[order] = np.concatenate([[0], np.cumsum(~goes_on)])
    return np.isin(traceback, traceback[is_kept])


def _between(firsts: Numbers, lasts: Numbers, length: int) -> Chosen:
    opened = np.bincount(firsts.clip(0), minlength=length + 1)
    closed = np.bincount((lasts + 1).clip(max=length), minlength=length + 1)
    return np.cumsum(opened - closed)[:length] > 0
