"""The layer that undoes what happened to a log on its way here."""

import json

import pytest
from command import SAMPLES
from hypothesis import given, settings
from hypothesis import strategies as st
from messes import MESSES
from polars.testing import assert_frame_equal
from simulate import GRADIENTS, Timeline, gpus_of, nccl, nccl_init, smi_table, stall, steps, tagged

from stallscope.parsers.schema import SCHEMAS

LOG = steps(range(4)) + tagged(
    0, stall({0: ["allreduce.loss"], 1: ["allreduce.loss"], 2: GRADIENTS, 3: ["allreduce.loss"]})
)


@pytest.mark.parametrize("mess", MESSES)
def test_a_messy_log_gives_the_clean_verdict(report, mess):
    diagnosis = report(MESSES[mess](LOG))
    assert (diagnosis.verdict.cause, diagnosis.verdict.culprit_ranks) == ("collective-mismatch", (2,))
    assert diagnosis.stalls.missing_ranks == (0, 1, 2, 3)


@pytest.mark.parametrize(
    "prefix",
    [
        "[1,3]<stderr>:",
        "[3]<stderr>:",
        "Thu Mar  4 10:15:02 2021[3]<stderr>:",
        "Thu Mar  4 10:15:02 2021[1,3]<stderr>:",
        "[prterun-n07-1@1,3]<stderr>: ",
        "[1,3][n07:4120]<stderr>: ",
        "[3] ",
        "[1,3]:",
        "[3]:",
        "Thu Mar  4 10:15:02 2021[3]:",
        "[1,3]&lt;stderr&gt;:",
        "[1,mpirank:3,algo-1]<stderr>:",
        " 3: ",
        "[default1]:[rank3]: ",
        "2026-01-02T03:04:05.123456789Z stderr F [1,3]<stderr>:",
    ],
)
def test_launcher_tags_give_the_rank(answer, prefix):
    assert answer(f"{prefix}RuntimeError: CUDA out of memory. Tried to allocate 2 GiB\n") == ("gpu-oom", [3])


@pytest.mark.parametrize("prefix", ["[3] alloc.h:58 ", "n07:1:2 [3] alloc.h:58 ", "[default3]:n07:1:2 [3] alloc.h:58 "])
def test_a_device_or_local_rank_is_not_a_rank(answer, prefix):
    assert answer(f"{prefix}NCCL WARN Cuda failure 'out of memory'\n") == ("gpu-oom", [])


@pytest.mark.parametrize("tag", ["[1,{}]<stderr>:", "[{}] "])
def test_interleaved_writes_are_joined_per_rank(report, tag):
    one, two = tag.format(1), tag.format(2)
    verdict = report(
        f"{two}step 3\n{one}RuntimeError{two}step 4{one}: CUDA out of{two} loss 0.3\n{one} memory. Tried to\n"
    ).verdict
    assert (verdict.cause, verdict.culprit_ranks) == ("gpu-oom", (1,))


def test_a_message_at_the_end_of_a_giant_line_is_quoted(report):
    evidence = report("#" * 100_000 + " CUDA out of memory. Tried\n").verdict.evidence[0]
    assert "CUDA out of memory" in evidence.text


def test_invalid_bytes_are_reported_with_their_line(report):
    assert [problem.line for problem in report(b"fine\nbad \xff here\n").inputs[0].problems] == [2]


TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 7, in <module>\n    next(it)\nStopIteration\n'
CALL = (
    "NCCL INFO AllReduce: opCount 0 sendbuff 0x1 recvbuff 0x1 count 8 datatype 7 op 0 root 0 comm 0x2 [nranks=4] "
    "stream 0x3"
)
MIXED = {
    "job.log": (nccl_init(0, 4) + nccl(0, CALL) + MESSES["tags-in-mid-word"](LOG) + tagged(1, TRACEBACK)) * 2
    + smi_table(gpus_of(0)),
    "wrapped.log": MESSES["wrapped-80"](LOG),
    "timeline.json": Timeline().train(3, 4).wait(GRADIENTS, [0, 1]).mark_cycles(9).text()[:-9],
}


@settings(max_examples=8, deadline=None, database=None, derandomize=True)
@given(piece_bytes=st.integers(150, 6000))
def test_tables_do_not_depend_on_where_pieces_are_cut(read, piece_bytes):
    whole, cut = read(MIXED, keep_raw=True), read(MIXED, keep_raw=True, piece_bytes=piece_bytes)
    for table in SCHEMAS:
        assert_frame_equal(*(run.table(table).sort(SCHEMAS[table].names()) for run in (whole, cut)))


def test_a_log_longer_than_the_margins_keeps_every_line_number(read):
    lines = [f"line {number} {'x' * (number % 90)}" for number in range(1, 12_001)]
    table = read("\n".join(lines), keep_raw=True, piece_bytes=70_000).table("lines")
    assert table.select("line", "text").rows() == list(enumerate(lines, 1))


def test_tables_do_not_depend_on_which_files_are_parsed_together(read, monkeypatch):
    files = {path.relative_to(SAMPLES).as_posix(): path.read_bytes() for path in SAMPLES.glob("*/**/*.[lto][oxu][gt]")}
    files |= {
        "a/rank.3/stderr": 'Traceback (most recent call last):\n  File "train.py", line 3, in f\n    x()',
        "a/rank.4/stderr": "KeyError: 'x'\n\nMissing ranks:\n1: [allreduce.a, allred\n",
        "a/rank.5/stderr": "uce.b]\nstep 1\r\nstep 2\r\n\n",
        "a/torn-1": "[1,0]<stderr>:CUDA out of[1,1]<stderr>:step 1\n",
        "a/torn-2": "[1,0]<stderr>: memory\n",
    }
    together = read(files, keep_raw=True)
    monkeypatch.setattr("stallscope.parsers.lines.batches.can_be_batched", lambda head, style: False)
    apart = read(files, keep_raw=True)
    assert together.table("events").height > 50
    for name in SCHEMAS:
        assert together.table(name).equals(apart.table(name)), name


def test_mpich_tags_where_the_breaks_were_lost(answer):
    log = "[0] step 1 [1] step 1 [0] step 2 [1] OSError: [Errno 28] No space left on device [0] bye "
    assert answer(log) == ("storage", [1])


def _records(*records, **fields):
    return "".join(json.dumps({**fields, "rank": 2, **record}) + "\n" for record in records)


LOGGED_ERROR = {
    "message": "the read failed",
    "exc_info": 'Traceback (most recent call last):\n  File "t.py", line 3, in read\n    shards[n]\nKeyError: 3',
}


@pytest.mark.parametrize("fields", [{}, {"time": "2026-07-08T08:48:20.921Z"}])
def test_an_exception_in_a_json_record_is_a_crash_only_if_its_rank_stops(answer, fields):
    progress = [{"message": f"step {step} loss 0.1"} for step in range(1, 5)]
    assert answer(_records(*progress, LOGGED_ERROR, **fields)) == ("rank-crash", [2])
    assert answer(_records(LOGGED_ERROR, *progress, **fields))[0] in ("healthy", "inconclusive")


def test_a_longest_line_that_every_rank_prints_is_no_wrap(answer):
    settings = "Settings: " + " ".join(f"option_{name}=on" for name in "abcdefghij") + "\n"
    start = "Hello\n" + "using the device\n" + (settings + "using the device\n") * 4
    assert answer(f"{start}{settings}n07: rank 3 died from signal 11\n") == ("rank-crash", [3])
