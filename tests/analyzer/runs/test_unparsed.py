"""A large log is stored unparsed. Whoever reads its tables must not be able to tell."""

import json
import shutil
from functools import partial
from pathlib import Path

import command
import polars as pl
import pytest
import simulate
import simulate_torch
from polars.testing import assert_frame_equal
from simulate import nccl, nccl_init, tagged

from stallscope.analyzer import diagnose, load
from stallscope.analyzer.comparison.examination import examine
from stallscope.analyzer.explore.log_search import LogFilter, Logs
from stallscope.analyzer.runs import ingest, unparsed
from stallscope.analyzer.runs.store import RunWriter, open_run, runs_in
from stallscope.parsers.intake.locations import Location
from stallscope.parsers.intake.pieces import Piece
from stallscope.parsers.lines.excerpts import decoded_lines
from stallscope.parsers.reading import raw_lines, stored_lines
from stallscope.parsers.reading.plan import ReadOptions

CALL = (
    "NCCL INFO {}: opCount {:x} sendbuff 0x1 recvbuff 0x1 count 8 datatype 7 op 0 root 0 comm 0x2 [nranks=4] stream 0x3"
)
STEPS = 300
PIECES = {"piece_bytes": 60_000, "window_bytes": 2000}


def training(odd_step=None):
    """At that step rank 2 makes another call than the others."""
    return nccl_init(0, 4) + "".join(
        tagged(rank, nccl(rank, CALL.format("Broadcast" if (step, rank) == (odd_step, 2) else "AllReduce", step)))
        + tagged(rank, f"step {step} loss 0.{step}\n")
        for step in range(STEPS)
        for rank in range(4)
    )


def each_line(form):
    return "".join(form.format(rank=number % 12, text=f"step {number // 12} loss 2") + "\n" for number in range(600))


STYLES = {
    "srun": each_line("{rank:2}: {text}"),
    "srun with zeros": each_line("{rank:03}: {text}"),
    "mpich": each_line("[{rank}] {text}"),
    "torchrun": each_line("[default0]:[rank{rank}]: {text}"),
    "sagemaker": each_line("[1,mpirank:{rank},algo-1]<stdout>:{text}"),
    "logger": each_line("2024-03-05 08:00:00 INFO [RANK={rank}] {text}"),
    "colours": each_line("\x1b[32m{rank:2}\x1b[0m: {text}"),
    "json": each_line('{{"message": "{text}", "rank": {rank}}}'),
    "folders": {f"rank.{rank}/stdout": each_line("{text}") for rank in (0, 3)},
    "labels of nodes": simulate_torch.watchdog_timeout(),
    "hosts and pids": simulate.lost_gpu(),
}


@pytest.fixture
def stored(write, tmp_path, monkeypatch):
    """Stores files, of which a few kB count as large."""
    monkeypatch.setattr(ingest, "ReadOptions", partial(ReadOptions, whole_bytes=4000, **PIECES))

    def store(files):
        diagnose(write(files), store=tmp_path / "store")
        (run,) = runs_in(tmp_path / "store")
        assert open_run(run).unparsed
        return run

    return store


@pytest.fixture
def no_parsing(monkeypatch):
    def refuse(*arguments):
        raise AssertionError("lines were parsed")

    return lambda: monkeypatch.setattr(stored_lines, "_records", refuse)


@pytest.mark.parametrize(
    "data",
    [
        b"a\nb\n",
        b"a\r\n\r\n\nb",
        b"\n",
        b"a\rb\r\r\nc\r",
        b"\xff\xfe a\n\xc3\xa9\0\n",
        b"x^ " * 9000 + b"\n" + b"1/9\r" * 9000,
    ],
    ids=range(6),
)
def test_the_text_is_that_of_a_small_log(data):
    lines = pl.read_parquet(raw_lines.as_part(Piece.whole(3, data)).parquet)
    assert lines.rows() == [(3, line, None, text) for line, text in enumerate(decoded_lines(data), 1)]


def test_torn_calls_are_found_across_the_slices_that_are_parsed(read, monkeypatch):
    monkeypatch.setattr(unparsed, "_LINES_AT_ONCE", 301)
    torn = training().replace(" recvbuff", "[1,9]<stdout>:other\n[1,{}]<stderr>: recvbuff")
    text = torn.format(*list(range(4)) * STEPS)
    whole, large = read(text, keep_raw=True), read(text, keep_raw=True, **PIECES)
    assert whole.table("collectives").height == 4 * STEPS > large.scan("collectives").collect().height
    for table in ("lines", "collectives"):
        assert_frame_equal(large.table(table), whole.table(table))


@pytest.mark.parametrize("style", STYLES)
def test_ranks_and_searches_are_those_of_a_small_log(read, style):
    small, large = read(STYLES[style], keep_raw=True), read(STYLES[style], keep_raw=True, piece_bytes=900)
    assert large.unparsed
    assert_frame_equal(large.table("lines"), small.table("lines"))
    pages = []
    for run in (small, large):
        examined = examine(run, with_digest=False)
        logs = Logs(run, examined.diagnosis.topology.ranks, examined.details.log_index)
        filters = [LogFilter(rank=3), LogFilter(rank=0, text="step 1"), LogFilter(host="node02")]
        pages.append([logs.search(wanted, None, count=999).lines for wanted in filters])
    assert pages[0] == pages[1]
    assert any(pages[0])


def test_a_stored_run_finds_a_call_that_the_prefilter_left_out(stored, read):
    sampled = read(training(), **PIECES).table("collectives")["op_count"]
    run = stored(training(odd_step=min(set(range(STEPS // 2, STEPS)) - set(sampled))))
    assert "Broadcast" not in open_run(run).scan("collectives").collect()["op"]
    verdict = diagnose(run).verdict
    assert (verdict.cause, verdict.culprit_ranks) == ("collective-mismatch", (2,))


def test_a_query_parses_only_what_it_needs_and_only_once(stored, no_parsing):
    run = stored({"job.log": training(), "small.log": tagged(1, nccl(1, CALL.format("AllGather", 0)))})
    queries = "SELECT count(*) FROM lines WHERE rank = 1", "SELECT count(*) FROM collectives WHERE rank = 1"
    expected = [training().count("[1,1]<") + 1, STEPS + 1]
    with load(run) as loaded:
        assert [loaded.sql(query).item() for query in queries] == expected
        assert loaded.sql("SELECT line FROM lines LIMIT 3")["line"].to_list() == [1, 2, 3]
    no_parsing()
    with load(run.parent) as loaded:
        assert [loaded.sql(query).item() for query in queries] == expected
    shutil.rmtree(run.parent / ".stallscope-cache")
    with load(run) as loaded:
        assert loaded.sql("SELECT count(*) FROM lines WHERE text LIKE '%loss%'").item() == 4 * STEPS
        assert loaded.sql("SELECT * FROM lines WHERE text LIKE '%nowhere%'").is_empty()


def test_a_read_only_store_and_a_damaged_cache_give_the_same_rows(stored, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(30, "Read-only file system")

    run = stored(training())
    with monkeypatch.context() as read_only:
        read_only.setattr(Path, "mkdir", refuse)
        expected = load(run).polars("collectives")
    assert (expected.height, list(run.parent.iterdir())) == (4 * STEPS, [run])
    load(run).polars("collectives")
    first, *_ = sorted(run.parent.glob(".stallscope-cache/*/collectives-*"))
    first.write_bytes(first.read_bytes()[:-9])
    assert_frame_equal(load(run).polars("collectives"), expected)


def test_files_can_be_added_and_removed_around_a_large_log(stored, write):
    run = stored({"a.log": "step 1\n", "job.log": training()})
    before = open_run(run).table("lines").filter(file=1).drop("file")
    with RunWriter(run.parent, extending=run) as writer:
        ingest.read_into(writer, [Location("more.log", write(STYLES["srun"]) / "job.log")], True, None)
        writer.keep_only({1: "job.log", 2: "more.log"})
        writer.keep()
    lines = open_run(run).table("lines")
    assert_frame_equal(lines.filter(file=0).drop("file"), before)
    assert lines.filter(file=1)["rank"].to_list() == list(range(12)) * 50
    assert open_run(run).table("collectives")["file"].to_list() == [0] * 4 * STEPS


def test_a_query_with_a_limit_ends_cleanly(stored):
    done = command.run("query", stored(training()), "SELECT op_count FROM collectives LIMIT 1", "--format", "json")
    assert (json.loads(done.stdout), done.stderr) == ([{"op_count": 0}], "")


def test_format_7_still_opens(tmp_path):
    with load(shutil.copytree(command.KEPT_RUNS / "format-7", tmp_path / "run")) as run:
        assert (run.diagnosis.verdict.cause, run.diagnosis.verdict.culprit_ranks) == ("collective-mismatch", (2,))
        assert run.polars("collectives").height == 1200
        assert run.sql("SELECT count(*) FROM lines WHERE rank = 3 AND text LIKE '%loss%'").item() == 300
