"""A long line keeps its start, and the parts that name a rank, a signal or an exit code."""

import pytest

from stallscope.parsers.lines.shortening import shortened_quote, without_prefixes

FILLER = "and so on " * 40


@pytest.mark.parametrize(
    "part", ["but Rank 3 is running ALLGATHER", "local_rank: 1", "exitcode: -11", "got SIGKILL", "DUE TO TIME LIMIT"]
)
def test_the_part_that_matters_is_kept(part):
    short = shortened_quote(f"RuntimeError: it broke {FILLER}{part} {FILLER}", 100)
    assert short.startswith("RuntimeError: it broke")
    assert part.split(" ", 1)[1] in short
    assert len(short) <= 100


@pytest.mark.parametrize(
    "line", ["x" * 5000, FILLER, "rank 1 " * 900, "y" * 90 + " rank 2 " + "z" * 90, " " * 9000 + "a b " * 40]
)
@pytest.mark.parametrize("length", [20, 100])
def test_a_cut_is_marked_and_the_rest_is_verbatim(line, length):
    short = shortened_quote(line, length)
    assert (len(short) <= length, "…" in short) == (True, True)
    assert all(part.strip() in line for part in short.split("…"))


def test_a_line_that_fits_is_whole():
    assert shortened_quote(" a b ", 3) == "a b"


@pytest.mark.parametrize(
    "prefix", ["[E922 03:32:06.115905315 ProcessGroupNCCL.cpp:607] ", " 9%|▉   | 262/2836 [01:42<14:26,  2.97it/s]"]
)
def test_prefixes_and_folders_go_first(prefix):
    assert without_prefixes(f"{prefix}[Rank 2] could not open /a/b/c/d/e.so") == "…[Rank 2] could not open …/e.so"
