"""How a job's last lines are read: finished, interrupted, or failed in unknown words. All simulated."""

import pytest

STEPS = "".join(f"step {step} loss 0.{90 - step}\n" for step in range(1, 9))


@pytest.mark.parametrize(
    ("end", "confidence"),
    [
        (':::MLLOG {"key": "run_stop", "value": null, "metadata": {"status": "aborted"}}', "medium"),
        ("Benchmark results\n" + "".join(f"{name}: 3\n" for name in ("apples", "pears", "plums", "figs")), "medium"),
        ("ENDING TIMING RUN AT 2026-03-02 10:00:00", "medium"),
        (':::MLLOG {"key": "run_stop", "status": "success"}\n{"step": 9}\n{"step": 10}', "high"),
        ("finished pretraining", "medium"),
        ("| End of training | test ppl 24.2\n=======", "medium"),
        ("Summary: train.loss : 0.8", "medium"),
        ("train_throughput : 416.1 images/s", "low"),
        ("Exiting the main loop.\n-------", "low"),
        ("{'loss': 0.82, 'rate': 14.0}", "low"),
        ("Wrote the timings to out/times.csv", "low"),
        ("Generated:\n    /tmp/report1.nsys-rep", "low"),
    ],
)
def test_an_end_in_a_scripts_own_words(report, end, confidence):
    verdict = report(f"{STEPS}{end}\n").verdict
    assert (verdict.cause, verdict.confidence) == ("healthy", confidence)


@pytest.mark.parametrize(
    "end",
    [
        "Exiting the evaluation.",
        '{\n    "eval_rate": 3.0\n}',
        "saved out/model.pt",
        "{'loss': 0.9}\nstep 9 loss 0.8\n{'loss': 0.8}",
    ],
)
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
THREAD = "Exception in thread Thread-3:\n" + traceback("metrics.UploadError: no route")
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
        "a result of this",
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
    "a script's word after an error": (traceback("KeyError: 'x'") + "Training completed!\n", "rank-crash", "KeyError"),
    "a thread's error, then the end": (THREAD + "Training completed!\n", "healthy", "ran to its end"),
    "a thread's error alone": (THREAD, "inconclusive", "no route"),
    "a status that the script echoes": ("Training finished with exit code 137\n", "inconclusive", "job failed"),
    "status 0, by seff": ("State: COMPLETED (exit code 0)\n", "healthy", "ran to its end"),
    "a signal that it obeys": ("Received SIGTERM, saving a checkpoint\n", "killed", "told to stop"),
    "a signal that the scheduler explains": (
        "Received SIGTERM\n"
        "slurmstepd: error: *** JOB 7 ON n07 CANCELLED AT 2026-03-02T10:00:00 DUE TO TIME LIMIT ***\n",
        "killed",
        "time limit",
    ),
    "a signal that it outlives": (
        "Received SIGUSR1\nstep 9 loss 0.7\nstep 10 loss 0.6\nTraining finished\n",
        "healthy",
        "ran to its end",
    ),
    "the end of an epoch": ("Epoch 1 training finished.\n", "inconclusive", "log stops"),
    "an epoch's summary": ("*** Training summary for epoch 0\nsaved\n", "inconclusive", "log stops"),
    "a chore's full bar": ("100%|#####| 227/227 [00:00<00:00, 6768.32it/s]\n", "inconclusive", "log stops"),
    "done, and on to more": ("Done.\nBuilding the index\n", "inconclusive", "log stops"),
    "the heading of the last epoch": ("Epoch 5/5\n", "inconclusive", "log stops"),
    "a full counter after a colon": ("step:20/20 loss:0.5\n", "healthy", "Training reached step 20/20"),
    "a damaged heap": ("free(): invalid pointer\n", "rank-crash", "invalid pointer"),
    "a group of exceptions": ("  +-+------- 1 -------\n    | KeyError: 'a'\n", "rank-crash", "KeyError"),
    "a loss that stays NaN": ("step 9 loss nan\nstep 10 loss nan\n", "numerical", "continued"),
    "a finish on NaN": ("step 9 loss nan\nTraining finished\n", "numerical", "ran to its end"),
    "a NaN that passed": ("step 9 loss nan\nstep 10 loss 0.7\nTraining finished\n", "healthy", "ran to its end"),
    "no best loss yet": ("best_loss: inf\nTraining finished\n", "healthy", "ran to its end"),
}


@pytest.mark.parametrize("name", ENDS)
def test_how_it_ended(report, name):
    end, cause, words = ENDS[name]
    verdict = report(STEPS + end).verdict
    assert (verdict.cause, words in f"{verdict.headline} {verdict.summary}") == (cause, True)
    assert "for want of a peer" not in verdict.summary


def test_a_wrappers_word_is_no_finish_of_a_job_that_never_began(report):
    assert report("bash: run.sh: No such file or directory\nDONE!\n").verdict.cause == "launch-config"


def test_an_exception_is_quoted_with_the_line_that_it_leads_to(report):
    verdict = report(STEPS + traceback("RuntimeError: The flume failed:") + "no parcel on shelf 7\n").verdict
    assert ("failed: no parcel on shelf 7" in verdict.summary, verdict.confidence) == (True, "medium")


@pytest.mark.parametrize(("ranks", "cause"), [((0, 1), "healthy"), ((0,), "inconclusive")])
def test_every_rank_aborts_its_communicator_at_a_normal_exit(report, ranks, cause):
    line = "n07:{0}1:{0}2 [{0}] NCCL INFO comm 0x5f rank {0} nranks 2 cudaDev {0} busId {0}a000 - {1} COMPLETE\n"
    lines = [line.format(rank, "Init") for rank in (0, 1)] + [line.format(rank, "Abort") for rank in ranks]
    assert report("".join(lines)).verdict.cause == cause


@pytest.mark.parametrize(("first", "cause"), [(0, "healthy"), (1, "inconclusive")])
def test_a_counter_from_zero_ends_one_short_of_its_total(report, first, cause):
    assert report("".join(f"step {step}/10 loss 0.3\n" for step in range(first, 10))).verdict.cause == cause


@pytest.mark.parametrize(("pids", "cause"), [((71, 72), "healthy"), ((71,), "inconclusive")])
def test_a_launcher_that_saw_every_worker_exit_cleanly(report, pids, cause):
    exits = "".join(f"[INFO] [launch.py:285:main] Process {pid} exits successfully.\n" for pid in pids)
    assert report(f"[INFO] [launch.py:170:main] dist_world_size=2\n{STEPS}{exits}").verdict.cause == cause


def test_a_schedulers_summary_after_each_run_begins_no_new_one(report):
    summary = "Exited with exit code 1.\nResource usage summary:\nThe output is above.\nSee the other file.\n"
    diagnosis = report(f"Hello\n{summary}" * 2)
    assert (diagnosis.job.outcome, diagnosis.verdict.kind) == ("failed", "no-message")


@pytest.mark.parametrize(("stride", "cause"), [(10, "healthy"), (0, "inconclusive")])
def test_a_counter_that_runs_across_epochs_is_the_whole_jobs(report, stride, cause):
    total = 30 if stride else 10
    lines = (f"epoch: {e + 1}, iter: {e * stride + i}/{total}, loss: 0.3\n" for e in range(3) for i in (5, 10))
    assert report("".join(lines)).verdict.cause == cause


def test_a_buffered_banner_at_the_exit_begins_no_run(report):
    banner = "Setting OMP_NUM_THREADS environment variable for each process to be 1 in default, to avoid your system\n"
    log = "".join(f"Mon Mar  2 10:00:00 2026[1,0]<stdout>:{line}" for line in (STEPS + banner).splitlines(True))
    assert len(report(log).attempts) == 1


@pytest.mark.parametrize(("lines", "confidence"), [(0, "high"), (4, "medium")])
def test_a_known_error_that_its_printer_spoke_after_is_less_sure(report, lines, confidence):
    later = "".join(f"INFO: set up the {part}\n" for part in ("model", "data", "optimizer", "hooks")[:lines])
    error = "python: can't open file 'helper.py': [Errno 2] No such file or directory\n"
    assert report(error + later).verdict.confidence == confidence


def test_the_task_that_a_cancelled_job_loses_first_is_no_culprit(answer):
    log = (  # as Slurm 22.05 prints it under --kill-on-bad-exit
        "0: step 1 loss 0.5\n0: step 2 loss 0.5\nsrun: error: node1: task 2: Terminated\n"
        "srun: launch/slurm: _step_signal: Terminating StepId=3.0\n"
        "slurmstepd: error: *** {} ON node0 CANCELLED AT 2025-02-06T21:28:47 ***\n"
        "srun: error: node0: tasks 0-1: Terminated\n"
    )
    assert answer(log.format("JOB 3")) == ("killed", [])
    assert answer(log.format("STEP 3.0")) == ("killed", [2])


def test_the_other_ranks_lines_of_the_last_step_do_not_undo_the_end(report):
    lines = [f"[rank{r}] step {n} loss 0.5 step_time 0.1{r}{n}\n" for n in range(9) for r in range(3)]
    assert report("".join([*lines[:-2], "Training complete\n", *lines[-2:]])).job.outcome == "completed"


@pytest.mark.parametrize(("is_last", "cause"), [(True, "healthy"), (False, "inconclusive")])
def test_the_program_that_launched_the_ranks_has_the_last_word(report, is_last, cause):
    steps = "".join(f"[1,{rank}]<stdout>:step {step} loss 0.5\n" for step in range(8) for rank in range(2))
    result = "Test accuracy: 0.91\n"
    assert report(steps + result if is_last else result + steps).verdict.cause == cause


def bar(last):
    tips = "█▏▎▍▌▋▊▉"  # as text, a fuller one comes first
    return "".join(f"\r{n / 2:3.0f}%|{tips[n % 8]}| {n}/200 [00:31<00:09, 5.0it/s]" for n in range(last + 1))


@pytest.mark.parametrize(("last", "cause"), [(200, "healthy"), (104, "inconclusive")])
def test_a_bars_last_redraw_is_how_far_the_job_got(report, last, cause):
    diagnosis = report(f"Hello\n{bar(last)}\n")
    assert (diagnosis.verdict.cause, diagnosis.reached.step) == (cause, f"{last}/200")


@pytest.mark.parametrize(
    ("line", "step"),
    [
        ("{'epoch': 11, 'loss': 0.2}", "epoch 11"),
        ("Epoch: 9 Loss: 23.8 Time/epoch: 1.74", "epoch 9"),
        ("step:40/900 avg_loss_step : 9.8 step_avg:16ms", "step 40/900"),
        ("Iter(train) [   200/16000]  lr: 7.9e-06", "Iter 200/16000"),
        ("Train: [2/300][80/2232] loss 5.9", "epoch 2/300, 80/2232"),
        (" iteration       10/    1000 | time per iteration (ms): 60.3", "iteration 10/1000"),
        ("Training:   4%|#    | 55/1374 [50:15<19:35:10, 53.46s/it]", "55/1374"),
        ("Batches:   4%|#    | 55/1374 [50:15<19:35:10, 53.46s/it]", None),
        ("Epoch 3:  40%|##   | 4/10 [00:15<00:20, 3.46s/it]", "epoch 3, 4/10"),
    ],
)
def test_the_step_reached_is_told_plainly(report, line, step):
    assert report(f"Hello\n{line}\n").reached.step == step


@pytest.mark.parametrize("log", [STEPS, "Hello\n"])
def test_no_advice_takes_a_hang_for_granted_where_none_shows(report, log):
    steps = report(log).verdict.next_steps
    assert steps
    assert not [step for step in steps if "hangs" in step]


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (f"Namespace(lr=0.1, max_steps=8, seed=1)\n{STEPS}", "healthy"),
        (f"  train_iters ........ 8\n{STEPS}", "healthy"),
        (f"max_steps: 9\n{STEPS}", "inconclusive"),
        (f"Total optimization steps = 8,000\n{STEPS}", "inconclusive"),
        (f"eval_max_steps: 8\n{STEPS}", "inconclusive"),
        (f"max_steps: 8\ntrain_steps: 80\n{STEPS}", "inconclusive"),
        ("step 7 loss 0.2\ntrain_steps: 8 loss 0.1\n", "inconclusive"),
        ("max_steps: 8\n[rank0]: step 8 loss 0.1\n[rank1]: step 7 loss 0.1\n", "inconclusive"),
    ],
)
def test_the_last_step_that_the_settings_ask_for(report, log, cause):
    assert report(log).verdict.cause == cause


EVALUATION = "".join(f"Check: [{n}/83]\tloss 0.{n + 10}\n" for n in range(0, 83, 2))
RESULT = " * top1 71.4\n"


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (f"{STEPS}Early stopping triggered\npacked 9 tensors\nsmall_model val_loss:2.01\nmodel: a.bin\n", "healthy"),
        (f"{STEPS}final_small_model val_loss:2.01\n", "healthy"),
        (EVALUATION + RESULT, "healthy"),
        (f"{STEPS}small_model val_loss:2.01\n", "inconclusive"),
        (f"{STEPS}Early stopping triggered\n", "inconclusive"),
        (f"{STEPS}Early stopping triggered\nval_loss: 2.01\nSaving the model\n", "inconclusive"),
        (f"{STEPS}Early stopping counter: 1\nval_loss: 2.01\n", "inconclusive"),
        (f"final_layer loss 0.3\n{STEPS}final_layer loss 0.2\n", "inconclusive"),
        (STEPS + EVALUATION + RESULT, "inconclusive"),
        (EVALUATION, "inconclusive"),
        (EVALUATION[: len(EVALUATION) // 2] + "\n" + RESULT, "inconclusive"),
        (EVALUATION + RESULT + "Starting to train\n", "inconclusive"),
    ],
)
def test_a_result_is_an_end_only_once_the_loop_was_left(report, log, cause):
    verdict = report(log).verdict
    assert (verdict.cause, verdict.confidence) == (cause, "low")


def test_an_evaluation_that_begins_after_an_interrupt_is_a_new_run(report):
    diagnosis = report(traceback("KeyboardInterrupt") + EVALUATION * 4 + RESULT)
    assert [attempt.outcome for attempt in diagnosis.attempts] == ["failed", "completed"]


def test_a_peers_evaluation_does_not_undo_a_crash(report):
    assert report(traceback("KeyError: 'x'") + EVALUATION + RESULT).verdict.cause == "rank-crash"


@pytest.mark.parametrize("line", ["Epoch(train)  [{}][{:4}/20]  loss: 0.3", "Train: {} [{:4}/20 (100%)]  Loss: 0.3"])
def test_the_end_of_an_epoch_is_not_that_of_the_job(report, line):
    log = "".join(line.format(epoch, step) + "\n" for epoch in (1, 2) for step in (10, 20))
    assert report(log).verdict.kind == "just-stops"


def test_a_log_with_no_step_is_asked_for_its_exit_code(report):
    assert "--exit-code" in report("Hello\n").verdict.next_steps[0]


def test_what_a_job_turned_to_after_its_last_step_is_cited(report):
    verdict = report(STEPS + "folding the flume\n").verdict
    assert "Other output follows the last step" in verdict.summary
    assert [each.text for each in verdict.evidence] == ["step 8 loss 0.82", "folding the flume"]


def test_a_long_traceback_leaves_its_ranks_earlier_words(read):
    frames = "".join(
        f'[rank1]:   File "/w/{a}{b}.py", line 3, in f\n[rank1]:     {a}{b}()\n' for a in "abcdef" for b in "xyz"
    )
    log = f"[rank1]: folding the flume\n[rank1]: Traceback (most recent call last):\n{frames}[rank1]: KeyError: 3\n"
    assert "folding the flume" in read(log).table("activity").filter(mark="kind")["text"].str.strip_chars()


@pytest.mark.parametrize(
    ("line", "is_saved"),
    [
        ("Checkpoint of epoch 3 saved", True),
        ("The model has been saved", True),
        ("Checkpoints will be saved to /work/out", False),
        ("The checkpoint was not saved", False),
    ],
)
def test_a_checkpoint_that_is_only_spoken_of_is_not_the_last(report, line, is_saved):
    assert (report(f"{line}\n{STEPS}").reached.last_checkpoint is not None) == is_saved


def test_ctrl_c_did_not_end_a_progress_bar_that_began_after_it(answer):
    bar = "".join(f" {n}%|#  | {n}/100 [00:{n:02d}<01:00,  1.00s/it]\r" for n in range(1, 40)) + "\n"
    interrupted = traceback("KeyboardInterrupt")
    assert [answer(log)[0] for log in (interrupted + bar, bar + interrupted)] == ["inconclusive", "killed"]
