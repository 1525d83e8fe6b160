"""How a job's last lines are read: finished, interrupted, or failed in unknown words. All simulated."""

import pytest

STEPS = "".join(f"step {step} loss 0.{90 - step}\n" for step in range(1, 9))


@pytest.mark.parametrize(
    ("end", "confidence"),
    [
        (':::MLLOG {"key": "run_stop", "value": null, "metadata": {"status": "aborted"}}', "medium"),
        ("Benchmark results\n" + "".join(f"{name}: 3\n" for name in ("apples", "pears", "plums", "figs")), "medium"),
        ("ENDING TIMING RUN AT 2026-03-02 10:00:00", "medium"),
        ("Exiting the main loop.", "low"),
        ("{'loss': 0.82, 'rate': 14.0}", "low"),
    ],
)
def test_an_end_in_a_scripts_own_words(report, end, confidence):
    verdict = report(f"{STEPS}{end}\n").verdict
    assert (verdict.cause, verdict.confidence) == ("healthy", confidence)


@pytest.mark.parametrize("end", ["Exiting the evaluation.", "{'loss': 0.9}\nstep 9 loss 0.8\n{'loss': 0.8}"])
def test_what_a_job_also_prints_in_mid_run_is_no_end(report, end):
    assert report(f"{STEPS}{end}\n").verdict.cause == "inconclusive"


@pytest.mark.parametrize(
    ("line", "size"),
    [("World Size: 32", 32), ("INFO: Using 8 GPUs", 8), ("+ torchrun --nproc_per_node=4 train.py", 4)],
)
def test_a_size_that_the_script_states(report, line, size):
    assert report(f"{line}\n{STEPS}").job.world_size == size


def traceback(error, path="/work/train.py"):
    return f'Traceback (most recent call last):\n  File "{path}", line 7, in run\n    work()\n{error}\n'


PIPE = traceback(
    "ConnectionResetError: [Errno 104] Connection reset by peer", "/lib/python3.12/multiprocessing/connection.py"
)
NATIVE_FRAMES = "".join(
    f"[frame {n}]: /lib/lib{name}.so(+0x1f) [0x7f00]\n" for n, name in enumerate("abcdefghijklmnopqrstuv")
)
ENDS = {
    "a wrapper's word after an error": (
        traceback("RuntimeError: CUDA error: CUBLAS_STATUS_NOT_INITIALIZED") + "launching the next\nDONE!\n",
        "gpu-oom",
        "cuBLAS",
    ),
    "a finally block's time": (traceback("KeyError: 'x'") + "Training took 00:02:45\n", "rank-crash", "KeyError"),
    "an interrupt, in the script's words": (
        PIPE + "INFO - Training interrupted by user\nTraining took 00:02:45\n",
        "killed",
        "interrupted",
    ),
    "an orphan's interrupt": (
        "Terminated\n" + traceback("zephyr.FlumeError: no parcel") + traceback("KeyboardInterrupt"),
        "killed",
        "debris",
    ),
    "a loader's pipe after the error": (traceback("cv2.error: empty image") + PIPE, "rank-crash", "empty image"),
    "a loader's pipe alone": (PIPE, "inconclusive", "Connection reset"),
    "native frames after the error": (traceback("RuntimeError: no shelf") + NATIVE_FRAMES, "rank-crash", "no shelf"),
    "the first of several errors": (
        traceback("errors_impl.InvalidArgumentError: 2 root error(s) found.") + "  (0) Invalid argument:  No window.\n",
        "rank-crash",
        "No window",
    ),
    "an untagged fatal line": ("FATAL: the ledger is sealed\n", "rank-crash", "ledger is sealed"),
    "a last line that sounds like trouble": ("zephyr: could not open the flume\n", "inconclusive", "open the flume"),
    "only Python's clean-up": (
        "UserWarning: resource_tracker: There appear to be 2 leaked semaphore objects to clean up at shutdown\n",
        "inconclusive",
        "killed",
    ),
    "a rank's end under PALS": (
        "n07: rank 3 died from signal 11\nn07: rank 0 died from signal 15\n",
        "rank-crash",
        "Rank 3",
    ),
    "a loss that stays NaN": ("step 9 loss nan\nstep 10 loss nan\n", "numerical", "went on"),
    "a finish on NaN": ("step 9 loss nan\nTraining finished\n", "numerical", "ran to its end"),
    "a NaN that passed": ("step 9 loss nan\nstep 10 loss 0.7\nTraining finished\n", "healthy", "ran to its end"),
    "no best loss yet": ("best_loss: inf\nTraining finished\n", "healthy", "ran to its end"),
}


@pytest.mark.parametrize("name", ENDS)
def test_how_it_ended(report, name):
    end, cause, words = ENDS[name]
    verdict = report(STEPS + end).verdict
    assert (verdict.cause, words in verdict.summary) == (cause, True)
    assert "for want of a peer" not in verdict.summary


@pytest.mark.parametrize(("ranks", "cause"), [((0, 1), "healthy"), ((0,), "inconclusive")])
def test_every_rank_aborts_its_communicator_at_a_normal_exit(report, ranks, cause):
    line = "n07:{0}1:{0}2 [{0}] NCCL INFO comm 0x5f rank {0} nranks 2 cudaDev {0} busId {0}a000 - {1} COMPLETE\n"
    lines = [line.format(rank, "Init") for rank in (0, 1)] + [line.format(rank, "Abort") for rank in ranks]
    assert report("".join(lines)).verdict.cause == cause
