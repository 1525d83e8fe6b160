"""A hang, and what came before it: one rank's line, the counters, the phase, a restart or a cancel. All simulated."""

import pytest

from tests.analyzer.source.scripts import TIMEOUT

SIZE = "what():  [enforce fail at gloo/transport/tcp/pair.cc:456] op.preamble.length <= op.nbytes. 6320 vs 4\n"
SKIP = "10:00:01 [rank 1] WARNING non-finite loss at step 3, skipping batch\n"


def steps(rank=0, form="step {}", count=8):
    return "".join(
        f"2026-03-04 10:00:0{n // 5},{n % 5 * 2}00 [rank {rank}] {form.format(n + 1)} loss 0.5\n" for n in range(count)
    )


def watchdog(rank, sequence=610, op="ALLREDUCE", size=4, out=4):
    return (
        f"[rank{rank}]:[E304 10:10:00.1 ProcessGroupNCCL.cpp:616] [Rank {rank}] Watchdog caught collective operation "
        f"timeout: WorkNCCL(SeqNum={sequence}, OpType={op}, NumelIn={size}, NumelOut={out}, Timeout(ms)=600000) ran "
        "for 600018 milliseconds before timing out.\n"
    )


def raises(rank, function, library, error):
    frames = [f'"/w/train.py", line 9, in {function}', f'"/venv/site-packages/torch/{library}", line 3, in {function}']
    lines = [
        "Traceback (most recent call last):",
        *(f"  File {frame}\n[rank{rank}]:     call()" for frame in frames),
        error,
    ]
    return "".join(f"[rank{rank}]: {line}\n" for line in lines)


def test_a_line_that_one_rank_printed_names_it(report):
    end = SIZE + raises(0, "backward", "autograd/graph.py", TIMEOUT)
    verdict = report(steps() + SKIP + end).verdict
    assert (verdict.culprit_ranks, "skipping batch" in verdict.evidence[0].text) == ((1,), True)
    assert not any("DETAIL" in step for step in verdict.next_steps)
    assert report(steps() + SKIP + SKIP.replace("rank 1", "rank 2") + end).verdict.culprit_ranks == ()
    assert report(steps() + SKIP.replace("rank 1", "rank 0") + end).verdict.culprit_ranks == ()


@pytest.mark.parametrize(
    ("end", "cause"),
    [("10:01:35 ***", "inconclusive"), ("10:00:20 ***", "killed"), ("10:01:35 DUE TO TIME LIMIT ***", "killed")],
)
def test_a_job_that_is_cancelled_while_it_stands_still_hung(report, end, cause):
    diagnosis = report(f"{steps()}slurmstepd: error: *** JOB 7 ON node01 CANCELLED AT 2026-03-04T{end}\n")
    assert (diagnosis.verdict.cause, diagnosis.job.outcome == "hung") == (cause, cause == "inconclusive")


def test_a_restart_that_cannot_read_the_checkpoint_follows_from_the_first_failure(report):
    torn = "RuntimeError: PytorchStreamReader failed locating file data.pkl: file not found"
    exit_line = "failed (exitcode: 1) local_rank: 0 (pid: {}) of binary: python\n"
    restart = "[default] Worker group FAILED. 2/3 attempts left; will restart worker group\n"
    log = steps() + raises(0, "save", "serialization.py", "KeyError: 'shelf'") + exit_line.format(7) + restart
    verdict = report(log + raises(0, "load", "serialization.py", torn) + exit_line.format(8)).verdict
    assert (verdict.attempt, "shelf" in verdict.summary, "failed too" in verdict.summary) == (0, True, True)


@pytest.mark.parametrize(("behind", "cause"), [(496, "collective-mismatch"), (498, "inconclusive")])
def test_bars_that_are_steps_apart(answer, behind, cause):
    bars = "".join(f"  7%|#   | {step}/7151 [3:38:58<49:46:17, 26.94s/it]\n" for step in (499, behind))
    assert answer(bars + watchdog(0))[0] == cause


@pytest.mark.parametrize(("times", "cause"), [(8, "shape-mismatch"), (1, "inconclusive")])
def test_the_sizes_of_a_coalesced_gather_must_agree(answer, times, cause):
    log = "".join(watchdog(rank, op="COALESCED", size=size, out=times * size) for rank, size in enumerate((40, 50, 60)))
    assert answer(log)[0] == cause


@pytest.mark.parametrize(("joined", "cause"), [(3, "launch-config"), (1, "inconclusive")])
def test_more_processes_than_ranks(answer, joined, cause):
    line = f"Waiting in store based barrier to initialize process group (world_size=2, worker_count={joined})\n"
    assert answer(line * 3)[0] == cause


def test_a_rank_that_is_announced_twice(report):
    def starts(ranks):
        return "".join(
            f"node0{pid // 2}:{pid + 70}:9 [0] NCCL INFO comm 0x1 rank {rank} nranks 3 cudaDev 0 busId 3b000 "
            "commId 0x9 - Init START\n"
            for pid, rank in enumerate(ranks)
        )

    assert "rank-twice" in [each.kind for each in report(starts([0, 1, 2, 1])).findings]
    assert "rank-twice" not in [each.kind for each in report(starts([0, 1, 2])).findings]


def test_an_impossible_size_is_no_lack_of_memory(answer, read):
    assert (
        answer("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate more than 1EB memory.\n")[0]
        == "collective-mismatch"
    )
    assert read(watchdog(0, size=2**64 - 1)).table("calls")["sizes"].to_list() == [None]


@pytest.mark.parametrize(("began", "cause"), [("10:00:00", "straggler"), ("10:25:00", "inconclusive")])
def test_work_that_began_one_timeout_earlier(answer, began, cause):
    error = TIMEOUT.replace("10000ms", "1800000ms")
    assert (
        answer(f"INFO 03-04 {began} a.py:1] generating the access cache\nERROR 03-04 10:30:00 b.py:2] {error}\n")[0]
        == cause
    )


def test_a_gather_after_training(report):
    bar = "100%|####| 9/9 [01:54<00:00, 12.76s/it]\n"
    assert report(bar + watchdog(0, op="_ALLGATHER_BASE")).verdict.kind == "after-training"
    assert report(bar.replace("9/9", "5/9") + watchdog(0, op="_ALLGATHER_BASE")).verdict.cause == "inconclusive"


@pytest.mark.parametrize(
    ("log", "words"),
    [(watchdog(0, 3), "the setup"), (steps(form="epoch 2/9 step {}/8") + watchdog(0), "end of an epoch")],
    ids=["first collectives", "end of an epoch"],
)
def test_advice_follows_the_phase(report, log, words):
    assert words in report(log).verdict.next_steps[0]
    assert words not in " ".join(report(steps(form="epoch 2/9 step {}/80") + watchdog(0)).verdict.next_steps)


def test_a_gloo_job_gets_no_advice_on_nccl(report):
    assert "NCCL" not in " ".join(
        report(raises(0, "barrier", "distributed/distributed_c10d.py", TIMEOUT)).verdict.next_steps
    )
    assert "NCCL" in " ".join(report(watchdog(0)).verdict.next_steps)
