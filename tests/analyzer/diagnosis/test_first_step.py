"""What a report says to do first, and the code that it shows. The logs here are simulated."""

import pytest

from stallscope.app import reports
from stallscope.app.reports.contents import Contents, JobReport

STEPS = "".join(f"step {step}/90 loss 0.5\n" for step in range(1, 6))
LIBRARY = "/venv/site-packages/quux/layers.py"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {}. GPU 0 has a total capacity of 79.15 GiB"


def raised(error, code="total = add(left, right)", inside=None, script="/home/a/train.py"):
    lines = ["Traceback (most recent call last):", f'  File "{script}", line 9, in main', f"    {code}"]
    lines += [f'  File "{inside}", line 70, in add', "    return _add(left, right)"] if inside else []
    return "".join(f"{line}\n" for line in [*lines, error])


def shown(diagnosis, **options):
    return reports.render(Contents((JobReport("job", diagnosis),), **options), "text")


@pytest.mark.parametrize(
    ("error", "words"),
    [
        ("UnboundLocalError: local variable 'left' referenced before assignment", "Give `left` a value"),
        ("UnboundLocalError: cannot access local variable 'left' where it is not", "Give `left` a value"),
        ("NameError: name 'add' is not defined", "Import or define `add`"),
        ("KeyError: 'flume'", "keys of the dictionary"),
        ("IndexError: list index out of range", "length of the list"),
        ("ValueError: not enough values to unpack (expected 3, got 2)", "unpacks"),
        ("AttributeError: 'NoneType' object has no attribute 'flume'", "is `None`"),
        ("TypeError: unsupported operand type(s) for +: 'int' and 'NoneType'", "is `None`"),
        ("TypeError: unsupported operand type(s) for +: 'int' and 'str'", "types of the values"),
        ("AttributeError: 'list' object has no attribute 'flume'", "types of the values"),
        ("TypeError: add() missing 2 required positional arguments: 'a' and 'b'", "function's definition"),
        ("TypeError: add() takes 1 positional argument but 2 were given", "function's definition"),
        ("ZeroDivisionError: float division by zero", "is 0"),
        ("ValueError: max() arg is an empty sequence", "why it is empty"),
        ("bdb.BdbQuit", "breakpoint()"),
        ("QuuxError: shelf/7.png; No such file or directory", "path in the message"),
        ("requests.exceptions.HTTPError: 409 Client Error: Conflict for url: https://a.example/b", "that service"),
        ("requests.exceptions.HTTPError: 502 Server Error: Bad Gateway for url: https://a.example/b", "again later"),
        (OOM.format("148.50 GiB"), "shapes of the tensors"),
        (OOM.format("148.50 MiB"), "Lower the batch size"),
    ],
)
def test_it_fits_the_error(report, error, words):
    assert words in report(STEPS + raised(error)).verdict.next_steps[0]


def test_a_librarys_own_dictionary_is_not_the_users_to_print(report):
    steps = report(raised("KeyError: 'flume'", inside=LIBRARY)).verdict.next_steps
    assert "dictionary" not in steps[0]
    assert "raised inside quux" in steps[1]


def test_a_library_that_refuses_a_call_needs_no_other_version(report):
    [step] = report(raised("ValueError: the shelf is bent", inside=LIBRARY)).verdict.next_steps
    assert "quux package" in step
    assert "train.py:9" in step


def test_the_users_own_check_is_to_be_read(report):
    log = raised("ValueError: the shelf is bent", code='raise ValueError("the shelf is bent")')
    assert report(log).verdict.next_steps[0].startswith("Read the check that failed at train.py:9")


def test_the_line_of_a_traceback_is_shown_once_as_code(report):
    diagnosis = report(raised("ValueError: the shelf is bent", inside=LIBRARY, script="/deep" * 30 + "/train.py"))
    text = shown(diagnosis)
    assert "/deep/train.py\n  9 | total = add(left, right)\n    | ^ the error was raised here\n" in text
    assert "  --> …/deep" in text
    assert 'File "' not in text
    assert 'File "' in shown(diagnosis, is_verbose=True)


def test_a_secret_in_that_line_is_masked(report):
    [line] = report(raised("ValueError: no", code=f'login("hf_{"aB3" * 12}")')).verdict.code.lines
    assert line.text.startswith("login(")
    assert "aB3aB3" not in line.text


@pytest.mark.parametrize("frame", [{"code": "# add them up"}, {"script": "/venv/bin/torchrun", "inside": LIBRARY}])
def test_a_comment_or_a_launchers_script_is_not_shown_as_the_code_that_failed(report, frame):
    assert report(raised("ValueError: the shelf is bent", **frame)).verdict.code is None


@pytest.mark.parametrize(
    ("sign", "tools"), [("", []), ("srun: launching\n", ["sacct"]), ("kubelet: started the pod\n", ["kubectl"])]
)
@pytest.mark.parametrize("stop", ["Received Signals.SIGTERM death signal, shutting down workers", "Terminated"])
def test_a_schedulers_command_needs_a_sign_of_that_scheduler(report, sign, tools, stop):
    verdict = report(f"{sign}{STEPS}{stop}\n").verdict
    assert verdict.cause == "killed"
    assert [tool for tool in ("sacct", "kubectl") if tool in " ".join(verdict.next_steps)] == tools


def test_activation_checkpointing_is_offered_once(report):
    log = raised(OOM.format("2.00 GiB"), inside="/venv/site-packages/transformers/integrations/deepspeed.py")
    assert sum("checkpointing" in step for step in report(log).verdict.next_steps) == 1


@pytest.mark.parametrize(
    "line",
    [
        "I0304 10:00:00.1 41 nccl_context.cc:83] init nccl context nranks: 4 local rank: {0} gpu id: {0} ring id: 0\n",
        "Invalidate trace cache @ step {0} and module 0: cache has only 0 modules\n",
    ],
)
def test_a_line_that_healthy_jobs_print_names_no_cause(report, line):
    verdict = report("".join(map(line.format, range(4)))).verdict
    assert verdict.cause == "inconclusive"
    assert "If it hung at its last line" in verdict.summary
    assert verdict.next_steps[0].startswith("Check whether the job is still running")
    assert verdict.next_steps[1].startswith("If it hung: ")


@pytest.mark.parametrize("log", ["".join(f"warmup_step:{n}/20\n" for n in range(1, 21)), "  --num_iter 101\n"])
def test_a_warm_up_or_an_option_is_no_training(report, log):
    diagnosis = report(log)
    assert (diagnosis.verdict.cause, diagnosis.reached.step) == ("inconclusive", None)


def test_training_at_a_warm_up_rate_is_training(report):
    log = "".join(f"warmup step {n}/20 loss 0.5\n" for n in range(1, 6))
    assert report(log).reached.step == "step 5/20"


def test_the_job_is_said_to_continue_after_an_error_only_if_it_did(report):
    log = f"{STEPS}Exception in thread Thread-2:\n{raised('EOFError: nothing left')}"
    [last], [survived] = report(log).findings, report(log + STEPS.replace("step ", "step 1")).findings
    assert (last.role, survived.role) == ("contributing", "harmless")
    assert "do not show whether the job continued" in last.summary


def test_an_exception_that_a_pool_raises_again_is_shown_where_the_worker_raised_it(report):
    error = "ValueError: too many values to unpack (expected 2)"
    worker = raised(error, code="left, right = pair", script="work.py")
    parent = raised(error, code="pool.map(work, pairs)", inside="/usr/lib/python3.11/multiprocessing/pool.py")
    chained = "\nThe above exception was the direct cause of the following exception:\n\n"
    verdict = report(f'multiprocessing.pool.RemoteTraceback: \n"""\n{worker}"""\n{chained}{parent}').verdict
    assert "at work.py:9" in verdict.summary
    assert [line.text for line in verdict.code.lines] == ["left, right = pair"]


def test_windows_paths_are_told_apart_too(report):
    log = raised("ValueError: no shelf", script=r"D:\work\train.py", inside=r"D:\Anaconda\envs\a\lib\json\decoder.py")
    assert "error at train.py:9:" in report(log).verdict.summary


def test_a_bar_under_the_line_that_stops_the_job_is_not_quoted_again(report):
    bar = "".join(f"\r {n}%|█ | {n}/100 [00:0{n}<01:00, 1.0it/s, loss=0.5]" for n in range(1, 9))
    verdict = report(f"start\n{bar}slurmstepd: error: *** JOB 81 ON n07 CANCELLED AT 2024-03-05T08:00:00 ***\n").verdict
    assert [each.line for each in verdict.evidence] == [2]


def test_an_empty_bar_that_is_redrawn_at_exit_begins_no_new_run(report):
    bar = "0it [00:00, ?it/s]\n"
    diagnosis = report(bar + raised("ValueError: no shelf") + bar)
    assert (diagnosis.verdict.kind, len(diagnosis.attempts)) == ("exception", 1)


def test_an_error_before_a_stop_is_not_called_its_result(report):
    stop = "slurmstepd: error: *** JOB 81 ON n07 CANCELLED AT 2024-03-05T08:00:00 ***\n" + raised("OSError: no door")
    earlier = "Exception in thread Thread-2:\n" + raised("KeyError: 'a'") + "the shelf is up\n" * 400
    alone, after = report(stop), report(earlier + stop)
    assert (alone.verdict.cause, after.verdict.cause) == ("killed", "killed")
    assert ["a result of this" in each.verdict.summary for each in (alone, after)] == [True, False]
