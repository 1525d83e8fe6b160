"""The logs here are simulated, in words that no program prints."""

import pytest

from stallscope.analyzer.catalogue.causes import all_causes
from stallscope.analyzer.catalogue.families import all_families, family_of

STEPS = "".join(f"step {step} loss 0.5\n" for step in range(1, 6))
SETTINGS = "validate_args /venv/site-packages/quux/arguments.py"


def raised(text, where="forward /venv/site-packages/quux/layers.py", prefix=""):
    function, source = where.split()
    lines = ["Traceback (most recent call last):", '  File "train.py", line 9, in main', "    run()"]
    lines += [f'  File "{source}", line 70, in {function}', "    raise error", text]
    return "".join(f"{prefix}{line}\n" for line in lines)


@pytest.mark.parametrize(("family", "example"), [(f, e) for f in all_families() for e in f.examples])
def test_each_example_gives_its_family_s_cause_and_advice(report, family, example):
    where, _, text = example.rpartition(" | ")
    verdict = report(raised(text, where) if where else raised(text)).verdict
    assert family_of(text, where, has_trained=False) is family
    assert family.cause is None or family.cause in all_causes()
    assert (verdict.cause, verdict.next_steps[0]) == (family.cause or "rank-crash", family.advice_for(text))


@pytest.mark.parametrize(
    "log",
    [
        raised("KeyError: 'width'", SETTINGS),
        STEPS + raised("AssertionError: late updates need the fused backend", SETTINGS),
        raised("ValueError: a sparse tensor cannot be used with this loss"),
        raised("ValueError: the rate needs to be >= 0.0"),
        raised("RuntimeError: rows must match columns, but 3 != 4"),
    ],
)
def test_a_bug_is_no_setting(answer, log):
    assert answer(log)[0] == "rank-crash"


def test_the_advice_names_the_missing_file(report):
    verdict = report(raised("FileNotFoundError: [Errno 2] No such file or directory: '/data/{7}.bin'")).verdict
    assert "/data/{7}.bin exists on every node" in verdict.next_steps[0]


def test_words_alone_are_never_sure(report):
    log = raised("AssertionError: late updates need the fused backend", SETTINGS, "[rank1]: ")
    verdict = report(log).verdict
    assert (verdict.cause, verdict.confidence) == ("launch-config", "medium")


def test_a_traceback_that_vllm_logged_is_read(report):
    log = raised("KeyError: 'width'", prefix="(Worker_TP1 pid=411) ERROR 03-01 10:00:00 [executor.py:708] ")
    verdict = report(log + "RuntimeError: Engine core initialization failed. See root cause above.\n").verdict
    assert (verdict.cause, verdict.evidence[0].line) == ("rank-crash", 6)


@pytest.mark.parametrize(
    "line", ["quuxd: fatal: the ledger went sideways", "n07:41:48 [0] a.cc:1 NCCL WARN the ledger went sideways"]
)
def test_an_unknown_error_at_the_end_is_quoted_with_a_rule_to_paste(report, line):
    verdict = report(f"{STEPS}{line}\n").verdict
    assert (verdict.cause, verdict.kind, verdict.evidence[0].line) == ("inconclusive", "unknown-error", 6)
    assert "the ledger went sideways" in verdict.next_steps[1]
    assert report(f"{line}\n{STEPS}").verdict.kind == "just-stops"


def test_a_step_daemon_s_label_gives_its_host(report):
    assert report("slurmstepd-n07: error: execve(): train: No such file\n").verdict.culprit_hosts == ("n07",)
