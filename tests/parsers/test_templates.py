"""Lines that differ only in digits are searched once, and each still gets its own answer."""

import polars as pl
import pytest

from stallscope.parsers.formats.messages import MessagePattern
from stallscope.parsers.intake.pieces import Piece
from stallscope.parsers.lines import excerpts, identical_repeats, repeats, searches
from stallscope.parsers.lines.excerpts import Excerpt
from stallscope.parsers.lines.style import Style
from stallscope.parsers.reading import log


def test_a_literal_with_a_digit_is_found_only_with_that_digit():
    prefilter = log.Prefilter.of([MessagePattern("site.fan", ("fan 7 stopped", "pump stopped"))])
    text = b"fan 3 stopped\nfan 7 stopped\nfan 0 stopped\n1 pump stopped\n2 pump stopped\n"
    _, found = log.parse(Excerpt.whole(Piece.whole(0, text)), Style(), prefilter, log.Wanted.FINDINGS)
    assert found.notable["line"].to_list() == [2, 4, 5]


def test_a_text_with_a_line_break_has_one_template():
    assert repeats.templates(pl.Series(["a 12\nb", None, "c 3"])).to_list() == ["a 00 b", "", "c 0"]


@pytest.mark.parametrize("split_in_python_bytes", [-1, 100])
@pytest.mark.parametrize(
    ("data", "lines"),
    [
        (b"", []),
        (b"\n", [""]),
        (b"a\r\n\nb\r\r\nc\rd", ["a", "", "b\r", "c\rd"]),
        (b"x^\xff\x0c\xc2\x85\r", ["x^\ufffd\x0c\x85"]),
    ],
)
def test_short_and_long_texts_are_split_into_lines_alike(monkeypatch, split_in_python_bytes, data, lines):
    monkeypatch.setattr(excerpts, "_SPLIT_IN_PYTHON_BYTES", split_in_python_bytes)
    assert excerpts.decoded_lines(data).to_list() == lines


@pytest.mark.parametrize("shared", [[], ["both", "theirs", "both"]])
def test_lines_that_share_their_text_keep_their_order_and_their_quotes(shared):
    rows = pl.DataFrame({"text": ["own", "both", "own", "", "last"], "quote": ["…wn", "both", "own", "", "la…"]})
    assert repeats.detached(rows, pl.Series(shared, dtype=pl.String)).equals(rows)


def test_a_literal_counts_anywhere_as_it_is_and_a_pattern_only_at_the_start():
    rows = pl.DataFrame({"text": ["x [a.b y", "x [axb y", "12: row", "x 12: row", "x end"]})
    found = searches.has_literal_or_start(["[a.b"], ["[0-9]+: ", "end"])
    assert rows.select(found).to_series().to_list() == [True, False, True, False, False]


def test_rare_keys_have_no_middle_however_many_there_are():
    rows = pl.DataFrame({"key": [1, 2, 9, 1, 9, 3, 9, 2, 9, 4]})
    assert rows.filter(identical_repeats.is_in_the_middle(pl.col("key"), 1))["key"].to_list() == [9, 9]
