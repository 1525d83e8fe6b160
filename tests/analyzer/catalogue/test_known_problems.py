"""The logs here are simulated."""

import polars as pl
import pytest
from command import run

from stallscope.analyzer import catalogue, diagnose
from stallscope.analyzer.catalogue import index
from stallscope.analyzer.catalogue.causes import all_causes
from stallscope.analyzer.catalogue.contexts import all_tags
from stallscope.analyzer.catalogue.known_problems import GAP, all_problems
from stallscope.analyzer.catalogue.steps import PHASES, Step

PROBLEMS = all_problems()
STEPS = "".join(f"step {step} loss 0.5\n" for step in range(1, 6))
SETTINGS = "validate_args /venv/site-packages/quux/arguments.py"
NO_OPERATOR = "RuntimeError: operator torchvision::nms does not exist"
TIMEOUT = (
    "[rank1]:[E ProcessGroupNCCL.cpp:567] [Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=912, "
    "OpType=ALLREDUCE, Timeout(ms)=600000) ran for 600011 milliseconds before timing out.\n"
)


def raised(text, where="forward /venv/site-packages/quux/layers.py", prefix="", code="raise error"):
    function, source = where.split()
    lines = ["Traceback (most recent call last):", '  File "train.py", line 9, in main', "    run()"]
    lines += [f'  File "{source}", line 70, in {function}', f"    {code}", text]
    return "".join(f"{prefix}{line}\n" for line in lines)


def test_the_compiled_index_is_current():
    assert pl.read_parquet(index.COMPILED).equals(index.build()), "run `make catalogue`"


def test_problems_are_well_formed():
    own = [problem for problem in PROBLEMS if not problem.is_a_message]
    for problem in own:
        assert problem.cause in (None, *all_causes()), problem.id
        assert problem.cause or problem.is_general or problem.role in ("victim", "harmless"), problem.id
        assert problem.is_general or problem.source.startswith("https://"), problem.id
    assert sum(bool(problem.source) for problem in PROBLEMS) >= 1500


def test_every_tag_is_known():
    advice = [step for each in (*PROBLEMS, *catalogue.messages().values()) for step in each.advice]
    used = {tag for each in (*PROBLEMS, *(step for step in advice if isinstance(step, Step))) for tag in each.tags}
    used |= {tag for step in advice if isinstance(step, Step) for tag in step.without}
    assert used | {tag for each in all_tags().values() for tag in each.implies} <= {*all_tags(), *PHASES}


def test_each_symptom_finds_its_own_problem():
    asked = [(problem, symptom.replace(GAP, " 77 ")) for problem in PROBLEMS for symptom in problem.symptoms]
    found = index.Index().search([text for _, text in asked], 1)
    lost = [
        problem.id
        for (problem, _), hits in zip(asked, found, strict=True)
        if problem.id not in (h.problem.id for h in hits)
    ]
    assert lost == []


def test_an_unknown_error_resembles_a_problem_and_gets_its_source(report):
    verdict = report(raised(NO_OPERATOR, prefix="[rank1]: ")).verdict
    assert "This looks like a known problem" in verdict.summary
    assert verdict.resembles.problem == "problems/installation.torchvision-for-other-torch"
    assert verdict.resembles.source.startswith("https://")
    assert (verdict.cause, verdict.confidence, verdict.culprit_ranks) == ("version-mismatch", "medium", (1,))


def test_other_words_are_recognised_and_a_few_shared_ones_are_not(report):
    reworded = report(raised("ValueError: sorry, operator torchvision::nms does not seem to exist")).verdict
    assert reworded.resembles.problem == "problems/installation.torchvision-for-other-torch"
    assert report(raised("RuntimeError: operator quux::fold does not exist")).verdict.resembles is None


def test_a_name_that_the_symptom_quotes_must_be_there(report):
    error = "UnboundLocalError: local variable '{}' referenced before assignment"
    assert report(raised(error.format("current_batch"))).verdict.resembles
    assert report(raised(error.format("shelf"))).verdict.resembles is None


def test_a_resemblance_never_drains_a_host_and_is_never_sure(report):
    faults = [p for p in PROBLEMS if p.cause == "gpu-fault" and p.role == "fault" and not (p.is_a_message or p.tags)]
    verdicts = [
        report(raised(f"QuuxError: {p.symptoms[0].replace(GAP, '7')}", prefix="[rank1]: ")).verdict for p in faults
    ]
    only_similar = [each for each in verdicts if each.kind == "known-problem"]
    assert only_similar
    assert {(each.action, each.confidence) for each in only_similar} == {("collect", "medium")}


def test_a_resemblance_does_not_overrule_a_known_message(report):
    verdict = report(
        f"{NO_OPERATOR.removeprefix('RuntimeError: ')}\n" + raised("torch.OutOfMemoryError: CUDA out of memory.")
    ).verdict
    assert (verdict.cause, verdict.resembles) == ("gpu-oom", None)


def test_a_line_that_training_outlived_resembles_nothing(report):
    assert report(f"{NO_OPERATOR.removeprefix('RuntimeError: ')}\n{STEPS}").verdict.resembles is None


def test_frames_choose_among_problems(report):
    stale = "OSError: [Errno 116] Stale file handle"
    in_triton = raised(stale, "read_text /usr/lib/python3.12/pathlib.py").replace(
        "    run()\n",
        '    run()\n  File "/v/site-packages/fla/a.py", line 3, in f\n    g()\n'
        '  File "/v/site-packages/triton/compiler/compiler.py", line 4, in compile\n    h()\n',
    )
    assert "TRITON_CACHE_DIR" in report(in_triton).verdict.next_steps[0]
    assert "TRITON_CACHE_DIR" not in " ".join(report(raised(stale)).verdict.next_steps)


def test_a_rank_whose_error_resembles_a_victim_s_is_not_the_culprit(answer):
    waiting = raised("QuuxError: NVSHMEM API called before NVSHMEM initialization has completed", prefix="[rank0]: ")
    assert answer(waiting + raised("RuntimeError: the shelf is bent", prefix="[rank1]: ")) == ("rank-crash", [1])


def test_a_retry_that_never_succeeds_is_the_failure(report):
    retry = "n2:11:12 [0] NCCL INFO socketPollConnect: connect returned No route to host, "
    retry += "retrying ({}/34) after sleep for 900 msec\n"
    retries = "".join(map(retry.format, range(30, 35)))
    verdict = report(retries).verdict
    assert (verdict.cause, verdict.confidence) == ("network-config", "low")
    assert report(retries + STEPS).verdict.cause == "inconclusive"


def test_an_unknown_retry_at_the_end_is_quoted(report):
    retries = "INFO the flume is not up yet. Retrying in 2.0 seconds\n" * 3
    assert (report(retries).verdict.kind, report(retries).verdict.evidence[0].line) == ("retrying", 3)
    assert report(retries + STEPS).verdict.kind == "just-stops"


def test_a_link_local_address_explains_a_timeout_before_any_step(report):
    chosen = "n1:11:12 [0] NCCL INFO Bootstrap : Using veth3:fe80::1c2a:5fff:fe8b:11d2%veth3<0>\n"
    assert report(chosen + TIMEOUT).verdict.kind == "link-local"
    assert report(chosen + STEPS + TIMEOUT).verdict.cause == "inconclusive"


def test_a_process_limit_is_a_failure_with_no_exception(report):
    verdict = report("-bash: fork: retry: No child processes\n" * 3).verdict
    assert verdict.cause == "launch-config"
    assert "ulimit -u" in " ".join(verdict.next_steps)


def test_a_site_s_message_is_recognised_in_other_words(write):
    rule = '[message.flume]\ncontains = "the zephyr flume controller rejected our quarterly lease"\ncause = "storage"\n'
    rules = write({"rules.toml": f'{rule}meaning = "The flume is full."\nadvice = "Empty it."\n'}) / "rules.toml"
    verdict = diagnose(
        write(raised("RuntimeError: zephyr flume controller has rejected our quarterly lease")), rules=rules
    ).verdict
    assert (verdict.cause, verdict.resembles.problem, verdict.next_steps[0]) == (
        "storage",
        "site.message.flume",
        "Empty it.",
    )


@pytest.mark.parametrize(
    ("library", "setting"),
    [("transformers", "--ddp_timeout"), ("lightning", "DDPStrategy"), ("ultralytics", "init_process_group")],
)
def test_a_timeout_is_raised_in_the_job_s_own_framework(report, library, setting):
    steps = " ".join(report(f"/v/site-packages/{library}/x.py:3: UserWarning: old\n{TIMEOUT}").verdict.next_steps)
    assert [each for each in ("--ddp_timeout", "DDPStrategy") if each in steps] == [setting][: library != "ultralytics"]
    assert setting in steps


def test_only_vllm_gets_its_variable(report):
    error = "RuntimeError: Cannot re-initialize CUDA in forked subprocess. To use CUDA with multiprocessing, use spawn"
    assert (
        "VLLM_WORKER_MULTIPROC_METHOD"
        in report(raised(error, "init /v/site-packages/vllm/worker.py")).verdict.next_steps[0]
    )
    assert "VLLM" not in " ".join(report(raised(error)).verdict.next_steps)


@pytest.mark.parametrize(
    ("text", "where", "cause"),
    [
        ("ImportError: Fused kernels need `quux` to be installed.", None, "version-mismatch"),
        ("ValueError: Sharding by rows requires quux>=2.4.", None, "version-mismatch"),
        ("RuntimeError: Export requires Quux 3.1 or higher.", None, "version-mismatch"),
        (
            "ImportError: cannot import name 'Old' from 'quux' (/v/site-packages/quux/__init__.py)",
            None,
            "version-mismatch",
        ),
        ("ValueError: experts (6) must be divisible by ep_size (4)", None, "launch-config"),
        ("RuntimeError: Requested 8 GPUs but only 4 exist", None, "launch-config"),
        ("AssertionError: late updates need the fused backend", SETTINGS, "launch-config"),
        ("ValueError: warm-up is longer than the run", "__post_init__ /v/site-packages/quux/plan.py", "launch-config"),
        ("quux.MisconfigurationException: `every` is 0", None, "launch-config"),
        ("ValueError: There is no optimizer in the config file", None, "launch-config"),
        ("ValueError: Packing needs --pad-to.", None, "launch-config"),
        (
            "ValueError: keep_last must be a positive integer",
            "__init__ /v/site-packages/quux/saver.py",
            "launch-config",
        ),
        ("AssertionError: Offloading cannot be used with fused steps", None, "launch-config"),
        ("KeyError: 'width'", SETTINGS, "rank-crash"),
        ("ValueError: a sparse tensor cannot be used with this loss", None, "rank-crash"),
        ("ValueError: the rate needs to be >= 0.0", None, "rank-crash"),
        ("RuntimeError: rows must match columns, but 3 != 4", None, "rank-crash"),
    ],
)
def test_plain_words_tell_a_setting_from_a_bug(report, text, where, cause):
    verdict = report(raised(text, where) if where else raised(text)).verdict
    assert (verdict.cause, verdict.resembles) == (cause, None)


def test_settings_that_let_the_job_train_were_not_refused(answer):
    assert answer(STEPS + raised("AssertionError: late updates need the fused backend", SETTINGS))[0] == "rank-crash"


def test_the_advice_names_the_missing_file(report):
    verdict = report(raised("FileNotFoundError: [Errno 2] No such file or directory: '/data/{7}.bin'")).verdict
    assert "/data/{7}.bin exists on every node" in verdict.next_steps[0]


def test_a_bare_assertion_is_shown_by_its_code(report):
    verdict = report(raised("AssertionError", code="assert warm_up < decay")).verdict
    assert "`assert warm_up < decay`" in verdict.summary
    assert "the quux package" in verdict.next_steps[0]


def test_a_traceback_that_vllm_logged_is_read(report):
    log = raised("KeyError: 'width'", prefix="(Worker_TP1 pid=411) ERROR 03-01 10:00:00 [executor.py:708] ")
    verdict = report(log + "RuntimeError: Engine core initialization failed. See root cause above.\n").verdict
    assert (verdict.cause, verdict.evidence[0].line) == ("rank-crash", 6)


@pytest.mark.parametrize(
    "line", ["quuxd: fatal: the ledger went sideways", "n07:41:48 [0] a.cc:1 NCCL WARN the ledger went sideways"]
)
def test_an_unknown_error_at_the_end_is_quoted_with_a_rule_to_paste(report, write, line):
    verdict = report(f"{STEPS}{line}\n").verdict
    assert (verdict.cause, verdict.kind, verdict.evidence[0].line) == ("inconclusive", "unknown-error", 6)
    assert "the ledger went sideways" in verdict.rule_template
    assert report(f"{line}\n{STEPS}").verdict.kind == "just-stops"
    folder = write(f"{STEPS}{line}\n")
    assert ["message.my-error" in run("diagnose", folder, *more).stdout for more in ([], ["--verbose"])] == [
        False,
        True,
    ]


def test_a_step_daemon_s_label_gives_its_host(report):
    assert report("slurmstepd-n07: error: execve(): train: No such file\n").verdict.culprit_hosts == ("n07",)


def test_explain_lists_the_nearest_problems():
    listed = run("explain", "torchvision::nms").stdout
    assert listed.startswith("version-mismatch: ")
    assert "https://" in listed
    assert run("explain", "-", input=NO_OPERATOR).stdout.startswith("version-mismatch: ")
    assert run("explain", "zyzzyva quuxed 7").stdout.startswith("No known problem")


def test_a_quoted_name_is_not_found_in_the_middle_of_another(report):
    def problem(error):
        return report(raised(f"AttributeError: {error}", "f /venv/site-packages/paddle/a.py")).verdict.resembles

    assert problem("module 'paddle' has no attribute 'fluid'").problem == "problems/paddle.fluid-removed"
    assert problem("module 'paddle.fluid.quux' has no attribute 'Shelf'") is None
