"""Crashes, exits and kills: the cause is told from its victims."""

import pytest
from simulate import GRADIENTS, nccl, nccl_init, stall, steps, tagged

TRAINING = steps(range(4))
SHUT_DOWN = "RuntimeError: Horovod has been shut down. This was caused by an exception on one of the ranks"
PEER_CLOSED = "[gloo/transport/tcp/pair.cc:598] Connection closed by peer [192.0.2.5]:4411"
TIMED_OUT = "[gloo/transport/tcp/unbound_buffer.cc:84] Timed out waiting 30000ms for recv operation to complete"
IB_RETRIES = "net_ib.cc:1 NCCL WARN NET/IB : Got completion with error 12, opcode 1, len 0, vendor err 129"
TIME_LIMIT = "slurmstepd: error: *** JOB 8 ON n07 CANCELLED AT 2025-03-04T{} DUE TO TIME LIMIT ***\n"


def traceback(exception):
    return f'Traceback (most recent call last):\n  File "/job/train.py", line 7, in <module>\n    step()\n{exception}\n'


def victims(ranks, message=SHUT_DOWN):
    return "".join(tagged(rank, traceback(message)) for rank in ranks)


def first_to_exit(rank, code=1):
    return (
        f"mpirun detected that one or more processes exited with non-zero status\n  Process name: [[62,1],{rank}]\n  "
        f"Exit code:    {code}\n"
    )


def gloo_exits(first, code, others):
    lines = [
        f"Process {first} exit with status code {code}.",
        f"Terminating remaining workers after failure of Process {first}.",
    ]
    return (
        "\n".join(lines + [f"Process {rank} exit with status code {status}." for rank, status in others.items()]) + "\n"
    )


@pytest.mark.parametrize(
    "exception", ["KeyError: 'label'", "StopIteration", "zipfile.BadZipFile: bad magic", "queue.Empty"]
)
def test_the_crashed_rank_is_named_and_not_the_first_to_exit(report, exception):
    verdict = report(TRAINING + tagged(2, traceback(exception)) + victims([0, 1, 3]) + first_to_exit(0)).verdict
    assert (verdict.cause, verdict.culprit_ranks, verdict.confidence) == ("rank-crash", (2,), "high")
    assert "train.py:7" in verdict.summary


def test_without_tags_the_first_to_exit_counts_only_if_no_victim_speaks(answer):
    assert answer(traceback("KeyError: 1") + first_to_exit(3)) == ("rank-crash", [3])
    assert answer(traceback("KeyError: 1") + traceback(SHUT_DOWN) + first_to_exit(3)) == ("rank-crash", [])


def test_without_tags_a_bug_can_be_printed_after_its_victims(answer):
    assert answer(traceback(SHUT_DOWN) + traceback("KeyError: 1")) == ("rank-crash", [])
    chained = traceback(SHUT_DOWN) + "During handling of the above exception, another exception occurred:\n"
    assert answer(chained + traceback("KeyError: 1")) == ("inconclusive", [])


def test_victims_alone_are_inconclusive(report):
    verdict = report(victims([2, 3])).verdict
    assert (verdict.cause, verdict.kind, verdict.culprit_ranks, verdict.action) == (
        "inconclusive",
        "only-victims",
        (),
        "collect",
    )


def test_tensorflows_wrapper_is_no_crash_of_its_own(answer):
    wrapper = traceback("tensorflow.python.framework.errors_impl.UnknownError: Graph execution error:")
    assert answer(tagged(1, wrapper + "Node: 'x'\nHorovod has been shut down."))[0] == "inconclusive"
    assert answer(tagged(1, wrapper + "Node: 'x'\nlabel out of range")) == ("rank-crash", [1])


def test_an_error_followed_by_progress_is_not_the_cause(answer):
    caught = tagged(0, traceback("ModuleNotFoundError: No module named 'apex'"))
    assert answer(caught + TRAINING + "Training finished\n") == ("healthy", [])
    assert answer(caught + TRAINING + tagged(3, traceback("KeyError: 1")) + victims([0, 1])) == ("rank-crash", [3])


def test_an_exception_that_every_rank_logged_at_start_is_not_the_cause(answer):
    caught = "".join(tagged(rank, traceback("ImportError: apex") + "loading data") for rank in range(4))
    killed = "mpirun noticed that process rank 3 with PID 0 on node n07 exited on signal 9 (Killed).\n"
    assert answer(caught + tagged(0, stall({2: ["broadcast.w"]}))) == ("straggler", [2])
    assert answer(caught + killed) == ("killed", [3])


def test_a_closing_line_in_stdout_does_not_undo_a_fatal_error_in_stderr(answer):
    files = {"out": TRAINING + "Total training time: 3 s\n", "err": tagged(2, "RuntimeError: CUDA out of memory.")}
    assert answer(files) == ("gpu-oom", [2])


def test_progress_that_is_flushed_at_exit_does_not_excuse_a_crash(answer):
    assert answer(tagged(2, traceback("KeyError: 1")) + steps([2]) + first_to_exit(2)) == ("rank-crash", [2])


def test_an_ignored_exception_is_no_crash(answer):
    assert answer(TRAINING + "Exception ignored in: <function f>\n" + traceback("TypeError: x"))[0] == "inconclusive"


def test_an_exception_at_teardown_does_not_spoil_a_finished_job(answer):
    log = TRAINING + "Training finished\nException ignored in: <function f>\n" + traceback("TypeError: x")
    assert answer(log)[0] == "healthy"


def test_a_wrapper_scripts_done_does_not_hide_a_crash(answer):
    assert answer(traceback("KeyError: 1") + "Done\n")[0] == "rank-crash"


def test_an_epochs_time_is_not_the_end_of_the_job(answer):
    epochs = "".join(f"epoch {n} loss 1\nTraining time: 12 s\n" for n in range(5))
    assert answer(epochs)[0] == "inconclusive"


@pytest.mark.parametrize(
    ("code", "cause"), [(139, "rank-crash"), (134, "rank-crash"), (3, "rank-crash"), (137, "killed"), (143, "killed")]
)
def test_a_rank_that_dies_silently_is_told_from_the_cleanup(answer, code, cause):
    assert answer(TRAINING + victims([0, 1], PEER_CLOSED) + gloo_exits(2, code, {0: 1, 1: 143, 3: 143})) == (cause, [2])


def test_a_signal_to_the_whole_job_names_nobody(answer):
    exits = "".join(f"Process {rank} exit with status code 143.\n" for rank in (2, 0, 3, 1))
    assert answer(TRAINING + exits) == ("killed", [])


def test_a_frozen_rank_is_a_straggler_and_its_sigkill_is_cleanup(answer):
    log = TRAINING + victims([0], TIMED_OUT) + victims([1, 3], PEER_CLOSED) + gloo_exits(0, 1, {1: 1, 3: 1, 2: 137})
    assert answer(log) == ("straggler", [2])


def test_the_only_rank_with_no_complaint_left_early(answer):
    assert answer(TRAINING + victims([0, 1, 3]) + first_to_exit(0)) == ("early-exit", [2])
    assert answer(TRAINING + victims([0]) + first_to_exit(0)) == ("early-exit", [])


def test_a_time_limit_that_ends_a_hang_is_not_the_cause(report, answer):
    assert answer(TRAINING + tagged(0, stall({1: GRADIENTS})) + TIME_LIMIT.format("12:00:00")) == ("straggler", [1])
    verdict = report(TRAINING + TIME_LIMIT.format("10:00:09")).verdict
    assert (verdict.cause, verdict.kind, verdict.confidence) == ("killed", "time-limit", "high")


def test_errors_after_an_outside_stop_are_aftermath(answer):
    assert answer(TRAINING + TIME_LIMIT.format("10:00:09") + tagged(1, traceback("BrokenPipeError: x")))[0] == "killed"


def test_a_step_that_srun_cancels_was_not_killed_from_outside(answer):
    log = "srun: error: n07: tasks 0-3: Exited with exit code 255\nsrun: Terminating job step 8.0\n"
    assert (
        answer(log + "slurmstepd: error: *** STEP 8.0 ON n07 CANCELLED AT 2025-03-04T10:00:09 ***\n")[0]
        == "inconclusive"
    )


def test_infiniband_errors_are_set_up_at_first_and_a_fault_later(answer):
    started = nccl_init(0, 8)
    assert answer(started + nccl(0, IB_RETRIES))[0] == "network-config"
    assert answer(started + TRAINING + nccl(0, IB_RETRIES))[0] == "network-fault"
    assert answer(started + TRAINING + nccl(0, IB_RETRIES) + tagged(3, traceback("KeyError: 1"))) == ("rank-crash", [3])


def test_a_rendezvous_timeout_is_read_by_when_it_came(answer):
    timeouts = "".join(tagged(rank, "what():  Wait timeout after 30 seconds for key(s): 1. You may") for rank in (0, 2))
    assert answer(timeouts) == ("straggler", [1])
    assert answer(steps(range(3)) + timeouts) == ("reinit-hang", [1])
    assert answer("what():  Wait timeout after 30 seconds for key(s): 1. You may\n") == ("network-config", [])


def test_more_ranks_than_gpus(answer):
    log = traceback("IndexError: list index out of range").replace("step()", "use(gpus[hvd.local_rank()])")
    assert answer(tagged(3, log)) == ("gpu-binding", [3])


def test_an_elastic_job_that_recovers_is_healthy_with_a_finding(report):
    log = (
        "INFO:root:reset workers: 4\n"
        + TRAINING
        + tagged(3, traceback("KeyError: 1"))
        + victims([0, 1, 2], PEER_CLOSED)
    )
    log += "Process 3 exit with status code 1.\nINFO:root:reset workers: 3\n" + steps(range(3), 4, 6)
    diagnosis = report(log + "INFO:root:success count == 3 -> stop running\n")
    assert [(attempt.outcome, attempt.world_size) for attempt in diagnosis.attempts] == [
        ("failed", 4),
        ("completed", 3),
    ]
    assert diagnosis.verdict.cause == "healthy"
    assert [(f.cause, f.attempt, f.ranks) for f in diagnosis.findings] == [("rank-crash", 0, (3,))]


def test_an_elastic_recovery_is_seen_without_the_drivers_lines(report):
    lost = TRAINING + victims([0, 1, 2], PEER_CLOSED) + "Process 3 exit with status code 137.\n"
    diagnosis = report(lost + steps(range(3), 4, 6) + "Training finished\n")
    assert [attempt.outcome for attempt in diagnosis.attempts] == ["failed", "completed"]
    assert [(f.cause, f.ranks) for f in diagnosis.findings] == [("killed", (3,))]


def test_a_rank_that_horovodrun_does_not_list_exited_cleanly(answer):
    log = TRAINING + victims([0], PEER_CLOSED) + victims([1, 3]) + gloo_exits(1, 1, {0: 1, 3: 143})
    assert answer(log) == ("early-exit", [2])


def test_a_restart_is_judged_by_its_last_attempt(report):
    log = (
        TRAINING + tagged(2, traceback("KeyError: 1")) + first_to_exit(2) + TRAINING + tagged(0, stall({1: GRADIENTS}))
    )
    verdict = report(log).verdict
    assert (verdict.cause, verdict.culprit_ranks, verdict.attempt) == ("straggler", (1,), 1)


def test_a_log_that_just_stops_is_not_healthy(report):
    diagnosis = report(TRAINING)
    assert (diagnosis.verdict.cause, diagnosis.job.outcome) == ("inconclusive", "unknown")
    assert any("stallscope collect" in step for step in diagnosis.verdict.next_steps)
