"""A job with a log for each rank: once the first have been read, the others are prefiltered, many at a time."""

import gzip
import tarfile

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from simulate import nccl, nccl_init, tagged

from stallscope.analyzer import diagnose
from stallscope.analyzer.analysis import analyse
from stallscope.parsers.intake.decoding import HEAD_BYTES
from stallscope.parsers.intake.pieces import OnDisk
from stallscope.parsers.lines import batches
from stallscope.parsers.lines.style import Style
from stallscope.parsers.reading import notable, prefiltering
from stallscope.parsers.reading.log import Prefilter
from stallscope.parsers.schema import SCHEMAS

CALL = "NCCL INFO AllReduce: opCount {:x} sendbuff 0x1 recvbuff 0x1 count 8 datatype 7 op 0 root 0 comm 0x2 [nranks=6]"
FLOOD = "misc/ibvwrap.cc:11 NCCL WARN Failed to open libibverbs.so[.1]"
CRASH = (
    'Traceback (most recent call last):\n  File "train.py", line 7, in main\n    step()\n'
    "RuntimeError: CUDA out of memory. Tried to allocate 2 GiB\n"
)
CROWDED = {"bytes_in_wide_windows": 0, "narrow_window_bytes": 2000}


def training(rank, steps):
    return "".join(
        nccl(rank, CALL.format(n)) + nccl(rank, FLOOD) * (n % 9 == 0) + f"step {n} loss 0.5\n" for n in steps
    )


def log_of(rank):
    return nccl_init(rank, 6) + training(rank, range(700)) + (CRASH if rank == 3 else "")


LOGS = {
    **{f"rank.{rank}/stdout": log_of(rank) for rank in range(4)},
    "rank.0/stderr": "a short file between the long ones\n",
    "rank.4/stdout": log_of(4).replace("step 350 ", "\0" * 20 + "\x1b[1mstep 350 ") + "step 700 lo",
    "tagged.log": tagged(5, log_of(5)),
}


def assert_same(one, other, names):
    for name in names:
        assert_frame_equal(*(run.table(name).sort(SCHEMAS[name].names()) for run in (one, other)))


def test_logs_prefiltered_together_give_the_tables_of_logs_prefiltered_one_by_one(read):
    together = read(LOGS, **CROWDED)
    assert_same(together, read(LOGS, window_bytes=2000), SCHEMAS)
    assert 0 < together.table("collectives").height < 6 * 700
    assert together.table("problems").height == 2
    verdict = analyse(together).verdict
    assert (verdict.cause, verdict.culprit_ranks) == ("gpu-oom", (3,))


def test_logs_that_are_read_when_their_turn_comes_give_the_tables_of_those_in_an_archive(read, monkeypatch):
    monkeypatch.setattr(batches, "_BYTES_AT_ONCE", 30_000)
    logs = {f"{rank}.log": tagged(rank, training(rank, range(3000)) + "step 3000 lo") for rank in range(5)}
    assert min(map(len, logs.values())) > HEAD_BYTES
    packed = {name: gzip.compress(text.encode()) for name, text in logs.items()}
    on_disk = read(logs, **CROWDED)
    assert_same(on_disk, read(packed, **CROWDED), SCHEMAS)
    assert on_disk.table("activity").filter(mark="last")["rank"].to_list() == [0, 1, 2, 3, 4]


def test_a_log_that_is_emptied_before_its_turn_has_no_lines(tmp_path):
    (path := tmp_path / "job.log").touch()
    small = batches.SmallLog(0, "job.log", OnDisk(path, 1 << 20), is_prefiltered=True)
    excerpt, problems = prefiltering.of_small_log(Prefilter.of([]), small, Style())
    assert ("".join(excerpt.lines["text"]), problems) == ("", [])


def test_steps_are_not_kept_a_second_time_as_start_up_lines(read):
    run = "reading the settings\nbuilding the model\n" + "".join(f"step {n} loss 0.5\n" for n in range(50))
    start_up = read(run + run).table("activity").filter(mark="start-up")
    assert start_up["line"].to_list() == [1, 2, 53, 54]


def test_keeping_their_lines_loses_none_and_changes_no_finding(read):
    kept = read(LOGS, keep_raw=True, **CROWDED)
    assert_same(kept, read(LOGS, keep_raw=True), ["lines", "collectives"])
    assert_same(kept, read(LOGS, **CROWDED), set(SCHEMAS) - {"lines", "collectives"})
    assert kept.table("lines")["file"].is_sorted()


def test_the_first_logs_are_read_whole(read):
    run = read(LOGS, **CROWDED | {"bytes_in_wide_windows": len(log_of(0)) + 100})
    calls = dict(run.table("collectives").group_by("rank").len().rows())
    assert calls[0] == calls[1] == 700 > calls[2]


@pytest.mark.parametrize("later_lines", [300, 1000, 2500, 9000])
def test_the_last_step_is_found_however_much_follows_it(read, later_lines):
    log = training(0, range(700)) + "the cache holds items of the usual size\n" * later_lines
    steps = read(log, **CROWDED).table("activity").filter(mark="progress")
    assert steps["text"][-1] == "step 699 loss 0.5"


def test_an_unfinished_line_is_not_joined_to_the_next_file(read):
    chatter = "the cache holds items of the usual size\n" * 1000
    logs = {
        "a.log": chatter + "[1,0]<stderr>:one [1,1]<stderr>:CUDA out",
        "b.log": "[1,1]<stderr>: of memory\n" + chatter,
    }
    assert read(logs, **CROWDED).table("events").is_empty()


def test_a_monitoring_loop_among_them_is_read_to_its_last_row(read):
    rows = "".join(f"0, {number % 100} %, {number} MiB\n" for number in range(3000))
    loop = "index, utilization.gpu [%], memory.used [MiB]\n" + rows
    assert read({"a.log": log_of(0), "gpus.log": loop}, **CROWDED).table("gpus").height == 3000


def test_of_too_many_steps_most_files_give_only_their_last(read, monkeypatch):
    monkeypatch.setattr(notable, "_MOST_STEPS", 8000)
    steps = "".join(f"[rank0]: step {step} loss 0.5\n" for step in range(100))
    series = read({f"{number:03}.log": steps for number in range(100)}).table("activity").filter(mark="series")
    firsts = dict(series.group_by("file").agg(pl.col("line").min()).rows())  # after the one that is marked `first`
    assert (firsts[0], firsts[99], len(firsts)) == (2, 77, 100)


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_call_that_differs_in_the_middle_of_a_late_log_is_found(tmp_path, is_packed):
    (logs := tmp_path / "logs").mkdir()
    filler = "the cache holds items of the usual size, and the loader's queue is as long as it was before\n"
    for rank in range(12):
        calls = [CALL.format(n).replace("=6", "=12") for n in range(40)]
        calls[39] = calls[39].replace("AllReduce", "Broadcast") if rank == 11 else calls[39]
        text = nccl_init(rank, 12) + "".join(nccl(rank, call) + filler * 200 for call in calls)
        (logs / f"{rank:02}.log").write_text(tagged(rank, text + filler * 8000))
    if is_packed:
        with tarfile.open(tmp_path / "logs.tar", "w") as archive:
            archive.add(logs, "logs")
    verdict = diagnose(tmp_path / "logs.tar" if is_packed else logs).verdict
    assert (verdict.cause, verdict.culprit_ranks) == ("collective-mismatch", (11,))
