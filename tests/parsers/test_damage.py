"""Messy, cut and garbled incidents: no traceback, true citations, and no confident wrong culprit."""

import gzip
import io
import random
import zipfile

import pytest
import simulate
import simulate_torch
from command import SAMPLES
from hypothesis import given, settings
from hypothesis import strategies as st
from messes import MESSES, rotated

from lab.simulated.faults import incident
from stallscope.analyzer import diagnose

QUICK = settings(max_examples=25, deadline=None, database=None, derandomize=True)
# These lose tags, characters or the order of messages.
LOSSY = ("unknown-prefix", "tags-and-breaks-lost", "breaks-lost", "wrapped-64-with-marker", "reflowed")
OOM = "[1,2]<stderr>:RuntimeError: CUDA out of memory. Tried to allocate 2 GiB\n"


@pytest.fixture(scope="module")
def incidents():
    made = (incident(seed) for seed in range(90))
    return [(files, truth) for files, truth in made if sum(map(len, files.values())) < 40_000]


def with_log(files, log):
    return files | (log if isinstance(log, dict) else {"job.log": log})


def assert_is_humble(verdict, truth):
    if verdict.confidence == "high":
        assert set(verdict.culprit_ranks) <= set(truth.ranks), verdict.summary


@QUICK
@given(data=st.data(), mess=st.sampled_from(sorted(MESSES)))
def test_a_mess_changes_nothing(report, incidents, data, mess):
    files, truth = incidents[data.draw(st.integers(0, len(incidents) - 1))]
    clean, messy = report(files).verdict, report(with_log(files, MESSES[mess](files["job.log"]))).verdict
    assert_is_humble(messy, truth)
    if mess not in LOSSY:
        assert (messy.cause, messy.culprit_ranks) == (clean.cause, clean.culprit_ranks)


@QUICK
@given(data=st.data(), garbage=st.integers(0, 3000))
def test_a_cut_or_garbled_file_misleads_nobody(report, incidents, data, garbage):
    files, truth = incidents[data.draw(st.integers(0, len(incidents) - 1))]
    name = data.draw(st.sampled_from(sorted(files)[:2] + ["job.log"] * 2))
    whole = files[name] if isinstance(files[name], bytes) else files[name].encode()
    at = len(whole) - data.draw(st.integers(0, len(whole) - 1))
    rest = random.Random(at).randbytes(garbage) + whole[at + garbage :] if garbage % 2 else b""
    assert_is_humble(report(files | {name: whole[:at] + rest, "notes.txt": "run 7\n"}).verdict, truth)


@pytest.mark.parametrize(
    ("content", "line", "words"),
    [
        (OOM + "step 1\nste", 3, "may be cut off"),
        ("step 1\nstep 2\n" + "\0" * 4096 + "step 9\n" + OOM, 3, "NUL bytes"),
        (OOM.encode() * 3 + random.Random(0).randbytes(9000) + b"\n", 4, "garbage"),
        ("\0" * 600_000 + OOM, None, "begins with a run of NUL"),
    ],
    ids=["cut", "nuls", "garbage", "hole"],
)
def test_damage_is_named_with_its_line(report, content, line, words):
    diagnosis = report(content)
    assert diagnosis.verdict.culprit_ranks == (2,)
    assert [problem.line for problem in diagnosis.inputs[0].problems if words in problem.text] == [line]


@pytest.mark.parametrize("hole", ["", "\0" * 4096], ids=["clean", "nuls"])
def test_steps_after_an_error_count_on_both_sides_of_a_hole(report, hole):
    diagnosis = report(f"{OOM}step 1\n{hole}step 9\n")
    assert (diagnosis.verdict.kind, diagnosis.verdict.culprit_ranks) == ("just-stops", ())


def test_lost_text_lowers_confidence(report):
    assert report(OOM).verdict.confidence == "high"
    verdict = report({"job.log": OOM, "node2.log.gz": gzip.compress(b"step 1\n" * 9000)[:60]}).verdict
    assert (verdict.confidence, verdict.summary.endswith("read (node2.log.gz).")) == ("medium", True)


def test_a_rank_whose_file_is_absent_is_only_a_lead(report):
    files = {f"rank{rank}.log": simulate_torch.timeout(rank) for rank in range(8) if rank != 5}
    absent, silent = report(files).verdict, report(files | {"rank5.log": "[rank5]: step 1\n"}).verdict
    assert (absent.confidence, "a log file may be missing" in absent.summary) == ("low", True)
    assert (silent.culprit_ranks, silent.confidence) == ((5,), "medium")


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_zip_without_its_end_gives_its_members(write, method):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        archive.writestr("a.txt", "first\n")
        archive.writestr("job.log", OOM + "".join(f"{number}\n" for number in range(50_000)))
    diagnosis = diagnose(write({"logs.zip": buffer.getvalue()[: buffer.tell() // 2]}))
    assert diagnosis.verdict.evidence[0].file == "logs.zip/job.log"
    assert [each.file for each in diagnosis.inputs if each.problems] == ["logs.zip", "logs.zip/job.log"]


def test_a_long_log_with_bare_carriage_returns(report):
    assert report((("x" * 99 + "\n") * 4000 + OOM).replace("\n", "\r")).verdict.evidence[0].line == 4001


def test_garbage_in_a_timeline_is_named_and_hangs_nothing(report):
    text = (SAMPLES / "slow-rank/timeline.json").read_bytes()
    diagnosis = report({"timeline.json": text[:30_000] + random.Random(0).randbytes(2000) + text[32_000:]})
    assert diagnosis.verdict.culprit_ranks == (2,)
    assert any("garbage" in problem.text for problem in diagnosis.inputs[0].problems)


def test_rotated_logs_are_read_in_order_and_cited_by_their_own_lines(report):
    survived = OOM + simulate.steps(range(4), 1, 2).replace("2025-03-04 10:00:0", "")
    log = survived + "[1,0]<stdout>:step 3\n[1,0]<stdout>:step 4\n[1,1]<stderr>:KeyError: 'x'\n"
    evidence = report(rotated(log)).verdict.evidence[0]
    assert (evidence.file, evidence.line, evidence.text) == ("job.log", 4, "KeyError: 'x'")


def test_files_that_are_numbered_by_rank_are_not_rotated(answer):
    assert answer({"job.log.1": OOM, "job.log": "".join(f"[1,0]<stdout>:step {n}\n" for n in range(4))})[0] == "gpu-oom"


def test_a_fingerprint_that_is_cut_does_not_say_what_differs(report):
    cut = "RuntimeError: Detected mismatch between collectives on ranks. Rank 0 is running collective: CollectiveFing"
    assert report(cut).verdict.confidence == "medium"
