"""Lines that differ only in digits are searched once, and each still gets its own answer."""

import polars as pl
import pytest

from stallscope.parsers.formats.messages import MessagePattern
from stallscope.parsers.intake.pieces import Piece
from stallscope.parsers.lines import excerpts, repeats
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
