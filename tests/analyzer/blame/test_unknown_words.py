"""Each row of "What explains what" in docs/reasoning.md, in words that the catalogue does not have. All simulated."""

import re

import pytest

from lab.invented import incidents
from lab.simulated import faults

RANKS = range(4)
GAVE_UP = "zephyr.FlumeError: flume 7 yielded no parcel"
OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
BACKWARD = (("/work/train.py", 88, "step"), ("/env/lib/python3.12/site-packages/torch/_tensor.py", 581, "backward"))
BARRIER = (
    ("/work/train.py", 131, "save"),
    ("/env/lib/python3.12/site-packages/torch/distributed/c10d_logger.py", 83, "wrapper"),
    ("/env/lib/python3.12/site-packages/torch/distributed/distributed_c10d.py", 4159, "barrier"),
)


def said(rank, clock, text):
    return f"[rank{rank}]: 2026-03-02 {clock} {text}\n"


def training(ranks=RANKS):
    steps = (
        said(rank, f"09:59:{step:02}", f"step {step} loss 0.{90 - step}") for step in range(50, 60) for rank in ranks
    )
    return "world_size=4\n" + "".join(steps)


def raised(rank, clock, error, frames=(("/work/train.py", 88, "step"),)):
    lines = ["Traceback (most recent call last):"]
    for path, line, function in frames:
        lines += [f'  File "{path}", line {line}, in {function}', "    work()"]
    return "".join(said(rank, clock, line) for line in [*lines, error])


def peers(clock, but, error=GAVE_UP, **where):
    return "".join(raised(rank, clock, error, **where) for rank in RANKS if rank != but)


def test_the_first_error_explains_what_its_peers_raise_later(report):
    verdict = report(training() + raised(1, "10:00:00", "KeyError: 'label'") + peers("10:10:00", but=1)).verdict
    assert (verdict.cause, verdict.culprit_ranks, verdict.confidence) == ("rank-crash", (1,), "high")
    assert [(link.ranks, link.state) for link in verdict.chain] == [((1,), "failed"), ((0, 2, 3), "waited")]
    assert "Then ranks 0, 2" in verdict.summary


@pytest.mark.parametrize(
    "shape",
    [r"\2 \1 ", r"\1 [\2,031] ERROR ", r"\1 \2.5 - INFO - ", r"[\2] \1 "],
    ids=["time first", "a logger's", "dashes", "brackets"],
)
def test_a_time_before_each_line_of_a_traceback_hides_nothing(report, shape):
    log = training() + raised(1, "10:00:00", "zephyr.Torn: shard 4") + peers("10:10:00", but=1)
    verdict = report(re.sub(r"(\[rank.\]:) (\S+ \S+) ", shape, log)).verdict
    assert (verdict.cause, verdict.culprit_ranks) == ("rank-crash", (1,))
    assert "train.py:88" in verdict.summary


def test_a_crowd_with_one_error_waits_for_the_rank_that_is_silent(answer):
    assert answer(training() + peers("10:10:00", but=1)) == ("straggler", [1])


def test_one_bug_on_every_rank_at_once_is_nobodys_wait(answer):
    assert answer(training() + peers("10:00:00", but=None, error="KeyError: 'label'"))[0] == "rank-crash"


def test_a_known_error_does_not_outrank_an_earlier_unknown_one(answer):
    crash = "zephyr.ShardError: shard 4 has a bad checksum"
    assert answer(training() + raised(1, "10:00:00", crash) + raised(2, "10:20:00", OUT_OF_MEMORY)) == (
        "rank-crash",
        [1],
    )
    assert answer(training() + raised(2, "10:00:00", OUT_OF_MEMORY) + raised(1, "10:20:00", crash)) == ("gpu-oom", [2])


def test_ranks_that_wait_at_different_lines_have_diverged(report):
    log = training() + raised(0, "10:10:00", GAVE_UP, BARRIER) + peers("10:10:00", but=0, frames=BACKWARD)
    verdict = report(log).verdict
    assert (verdict.cause, verdict.culprit_ranks) == ("collective-mismatch", (0,))
    assert all(line in " ".join(each.text for each in verdict.evidence) for line in ("line 131", "line 88"))
    assert "rank 0 waited in barrier" in verdict.summary


def test_the_workers_that_torchrun_stops_show_a_rank_that_printed_nothing(answer):
    agent = "W0302 10:10:01.000000 70 site-packages/torch/distributed/elastic/multiprocessing/api.py:1028] "
    stopped = "".join(f"{agent}Sending process {pid} closing signal SIGTERM\n" for pid in (72, 73, 74))
    failed = f"{agent}failed (exitcode: 1) local_rank: 0 (pid: 71) of binary: python\n"
    log = peers("10:10:00", but=3, error="zephyr.FlumeError: timed out after 600 s")
    assert answer(log + stopped + failed) == ("straggler", [3])


def test_a_rank_that_exits_is_cited_with_its_last_words(report):
    last = said(2, "10:00:00", "ledger is sealed, giving up")
    verdict = report(training() + last + "Process 2 exit with status code 17.\n").verdict
    assert (verdict.cause, verdict.culprit_ranks) == ("rank-crash", (2,))
    assert any("ledger is sealed" in each.text for each in verdict.evidence)


def cancelled(clock):
    return f"slurmstepd: error: *** JOB 81 ON n1 CANCELLED AT 2026-03-02T{clock} ***\n"


def test_what_follows_a_signal_is_debris(answer):
    assert answer(training() + cancelled("10:00:00") + raised(3, "10:00:02", GAVE_UP)) == ("killed", [])


@pytest.mark.parametrize(("clock", "outcome"), [("10:00:01", "failed"), ("10:37:00", "hung")])
def test_a_long_silence_before_a_signal_is_a_hang(report, clock, outcome):
    diagnosis = report(training() + cancelled(clock))
    assert (diagnosis.job.outcome, diagnosis.verdict.cause == "killed") == (outcome, outcome == "failed")


def test_an_earlier_run_in_the_same_file_does_not_decide(report):
    opening = "nohup: ignoring input\nloading the corpus from disk\n"
    old = opening + training() + raised(2, "10:00:00", OUT_OF_MEMORY)
    new = (opening + training() + raised(1, "10:00:00", "KeyError: 'label'")).replace("03-02", "03-04")
    diagnosis = report({"nohup.out": old + new})
    assert (diagnosis.verdict.cause, diagnosis.verdict.culprit_ranks) == ("rank-crash", (1,))
    assert len(diagnosis.attempts) == 2


def test_a_crash_after_the_work_is_done_leaves_the_job_completed(report):
    done = "".join(said(rank, "10:00:00", "Training finished") for rank in RANKS)
    diagnosis = report(training() + done + raised(1, "10:00:01", "zephyr.HandleError: handle was freed twice"))
    assert (diagnosis.verdict.kind, diagnosis.job.outcome) == ("at-teardown", "completed")


def test_one_untagged_farewell_does_not_speak_for_ranks_that_still_wait(report):
    shut_down = "Traceback (most recent call last):\nHorovodInternalError: Horovod has been shut down.\n"
    log = "".join(f"step {step} loss 0.4\n" for step in range(9)) + "Training finished\n" + shut_down * 3
    assert report(log).verdict.cause == "early-exit"


def test_the_report_says_how_far_the_job_got(report):
    saved = said(0, "09:59:59", "Saved checkpoint to /work/ckpt/step-59")
    timed = training().replace(" loss", " | time per iteration (ms): 60.3 | loss")
    reached = report(timed + saved + raised(1, "10:00:00", "KeyError: 'label'")).reached
    assert reached.step == "step 59"
    assert "ckpt/step-59" in reached.last_checkpoint.text


@pytest.mark.parametrize(
    "line",
    [
        "batch_size: 8  # 16 -> CUDA out of memory",
        '    if "CUDA out of memory" in str(error):',
    ],
)
def test_a_phrase_that_is_only_mentioned_is_no_evidence(answer, line):
    assert answer(f"{line}\n" + training() + raised(1, "10:00:00", "KeyError: 'label'")) == ("rank-crash", [1])


def test_a_gap_of_whole_hours_before_slurms_notice_is_told_both_ways(report):
    diagnosis = report(training() + cancelled("12:00:03"))
    assert (diagnosis.verdict.cause, diagnosis.job.outcome) == ("inconclusive", "failed")
    assert "time zone" in diagnosis.verdict.summary


def test_the_rank_that_all_others_lost_is_a_lead_with_its_last_words(report):
    lost = peers("10:00:01", but=2, error="zephyr.FlumeError: lost contact with a peer")
    verdict = report(training() + said(2, "10:00:00", "ledger is sealed for today") + lost).verdict
    assert (verdict.cause, verdict.culprit_ranks, verdict.confidence) == ("rank-crash", (2,), "low")
    assert "ledger is sealed" in " ".join(each.text for each in verdict.evidence)
    two_are_silent = "".join(line for line in lost.splitlines(True) if not line.startswith("[rank3]"))
    assert report(training() + two_are_silent).verdict.cause == "inconclusive"


@pytest.mark.parametrize(
    ("made", "cause"),
    [(lambda: incidents.incident(200311), "collective-mismatch"), (lambda: faults.incident(200418), "storage")],
    ids=["a rank with a live stack survived its error", "a second stall warning begins no new run"],
)
def test_what_only_looks_like_an_end(report, made, cause):
    assert report(made()[0]).verdict.cause == cause


def test_another_hosts_report_of_the_signal_is_no_sign_of_life(report):
    agent = "2026-03-02 {} torch.distributed.elastic.multiprocessing.api.SignalException: Process {} got signal: 1\n"
    diagnosis = report(training() + agent.format("10:40:09", 71) + agent.format("10:40:01", 9))
    assert (diagnosis.verdict.kind, diagnosis.job.outcome) == ("silent-hang", "hung")


def test_a_last_error_by_a_slow_clock_is_not_survived_if_the_others_then_wait(report):
    files = {f"rank{rank}.log": raised(rank, "10:10:00", GAVE_UP) for rank in (2, 3)}
    files["rank0.log"] = training([0]) + raised(0, "10:10:00", GAVE_UP)
    error = raised(1, "09:59:40", "KeyError: 'label'").replace("[rank1]: ", "[1,1]<stderr>:")
    verdict = report(files | {"rank1.log": error}).verdict
    assert (verdict.cause, verdict.culprit_ranks) == ("rank-crash", (1,))


@pytest.mark.parametrize(("frames", "cause"), [(BACKWARD, "collective-mismatch"), (BARRIER, "shape-mismatch")])
def test_another_size_among_gradients_is_another_call(report, frames, cause):
    sizes = "  what():  [enforce fail at pair.cc:446] op.preamble.length <= op.nbytes. 64 vs 16\n"
    lost = peers("10:00:01", but=2, error="zephyr.FlumeError: lost contact with a peer", frames=frames)
    assert report(training() + sizes + lost).verdict.cause == cause


def test_a_crowd_that_complains_in_many_lines_leaves_the_one_silent_rank(report):
    lead = "[rank{0}]:[E302 10:10:00.1 ProcessGroupNCCL.cpp:616] [Rank {0}] "
    said = (
        "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, OpType=ALLREDUCE, NumelIn=4, NumelOut=4, "
        "Timeout(ms)=600000) ran for 600012 milliseconds before timing out.",
        "Some NCCL operations have failed or timed out.",
        "To avoid data inconsistency, we are taking the entire process down.",
    )
    log = "".join(f"{lead.format(rank)}{line}\n" for rank in range(400) if rank != 311 for line in said)
    verdict = report(f"World Size: 400\n{log}").verdict
    assert (verdict.cause, verdict.culprit_ranks) == ("straggler", (311,))
