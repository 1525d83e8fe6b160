"""The incidents that Horovod's maintainers and users explained, each with its advice."""

import pytest
from simulate import GRADIENTS, STALL_HEADER, gpus_of, nccl_init, smi_table, stall, steps, tagged

BROADCASTS = ["HorovodBroadcast_conv_kernel_0"]
OLD = f"WARNING: {STALL_HEADER}\nStalled ops:\n"
ALLOCATION = (
    "E cuda_driver.cc:806] failed to allocate 7G (7 bytes) from device: CUDA_ERROR_OUT_OF_MEMORY: out of memory\n"
)
FIRST_ROUND = nccl_init(0, 2) + nccl_init(1, 2) + "".join(f"iteration {n}\n" for n in range(4)) + "hvd.shutdown()\n"

INCIDENTS = {
    "rank-0-evaluates": (
        steps(range(4)) + tagged(0, "Evaluating", "stdout") + tagged(0, stall({0: GRADIENTS})),
        ("straggler", "evaluation", (0,)),
        "evaluate on all ranks",
    ),
    "broadcast-against-gradients": (
        stall({0: BROADCASTS, 1: GRADIENTS, 2: GRADIENTS}),
        ("collective-mismatch", "broadcast-against-gradients", (0,)),
        "throttle_secs=0 and step-based checkpoints may also help",
    ),
    "training-skipped": (
        "INFO:tensorflow:Skipping training since max_steps has already saved.\n" + stall({0: BROADCASTS}),
        ("early-exit", "skipped-training", (0,)),
        "Broadcast the restored step",
    ),
    "elastic-scale-up": (
        stall({0: ["broadcast_object_fn.sz"], 1: ["broadcast_object_fn.sz"], 2: GRADIENTS}),
        ("elastic-desync", "after-resize", (2,)),
        "upgrade past Horovod 0.20.0",
    ),
    "state-sync-names": (
        stall({0: ["broadcast.dict.sz_1"], 1: ["broadcast.dict.sz"], 2: ["broadcast.dict.sz_1"]}),
        ("name-mismatch", "renamed", (1,)),
        "Upgrade Horovod past 0.20.0",
    ),
    "allocation-then-stall": (
        tagged(1, ALLOCATION) + tagged(0, stall({1: GRADIENTS})),
        ("gpu-oom", "allocation-failed", (1,)),
        "GPUs with more memory",
    ),
    "different-gradients-on-0.16": (
        OLD + "gradients_AddN_1 [missing ranks: 0]\ngradients_AddN_2 [missing ranks: 1]\n",
        ("collective-mismatch", "different-gradients", ()),
        "0.18.2",
    ),
    "second-init": (FIRST_ROUND + "iteration 0\n", ("reinit-hang", "second-init", ()), "freshly started processes"),
    "sync-batch-norm": (
        stall({0: ["allgather.sync_batch_norm.count"]}),
        ("straggler", "stuck", (0,)),
        "no rank runs the layer alone",
    ),
    "all-gpus-idle": (
        {"job.log": stall({2: GRADIENTS}), "smi.txt": smi_table(gpus_of(0, utilization=0))},
        ("straggler", "stuck", (2,)),
        "Try synthetic data",
    ),
    "uneven-batches": (
        steps(range(3)) + tagged(1, "Finished 3 steps") + tagged(0, "RuntimeError: Horovod has been shut down."),
        ("early-exit", "finished-first", (1,)),
        "hvd.join()",
    ),
    "first-broadcast-hangs": (stall({1: BROADCASTS}), ("straggler", "slow-start", (1,)), "docker0"),
}


@pytest.mark.parametrize("incident", INCIDENTS)
def test_incident(report, incident):
    files, expected, advice = INCIDENTS[incident]
    verdict = report(files).verdict
    assert (verdict.cause, verdict.kind, verdict.culprit_ranks) == expected
    assert any(advice in step for step in verdict.next_steps)


def test_a_failed_allocation_is_harmless_if_training_goes_on(answer):
    assert answer(tagged(1, ALLOCATION) + steps(range(2)) + "Training finished\n") == ("healthy", [])
    assert answer(tagged(1, ALLOCATION) + steps(range(2)) + tagged(0, stall({1: GRADIENTS}))) == ("straggler", [1])


def test_a_failed_allocation_on_a_waiting_rank_is_not_the_cause(answer):
    assert answer(tagged(2, ALLOCATION) + tagged(0, stall({1: GRADIENTS}))) == ("straggler", [1])


def test_a_second_round_that_trains_is_no_hang(report):
    diagnosis = report(FIRST_ROUND + "iteration 0\niteration 1\niteration 2\nTraining finished\n")
    assert (diagnosis.verdict.cause, diagnosis.verdict.attempt, len(diagnosis.attempts)) == ("healthy", 1, 2)


def test_advice_fits_the_version(report):
    setting = "HOROVOD_STALL_SHUTDOWN_TIME_SECONDS"
    assert setting in " ".join(report(stall({2: GRADIENTS})).verdict.next_steps)
    assert setting not in " ".join(report(OLD + "a [missing ranks: 2]\n").verdict.next_steps)
