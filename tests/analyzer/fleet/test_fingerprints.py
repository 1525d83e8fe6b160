from collections import defaultdict

import pytest
from workloads.many_jobs import FAULTS, Job

from stallscope.analyzer import diagnose


def test_generated_incidents_are_neither_split_nor_merged(write):
    found = defaultdict(set)
    for number, fault in enumerate(list(FAULTS) * 5):
        found[fault].add(diagnose(write(Job.of(9000 + number, fault).log())).verdict.fingerprint)
    assert {fault: len(own) for fault, own in found.items()} == dict.fromkeys(FAULTS, 1)
    assert len(set().union(*found.values())) == len(FAULTS)


@pytest.fixture
def fingerprint(write):
    def of_an_error(error):
        log = f'Traceback (most recent call last):\n  File "/w/train.py", line 8, in step\n    go()\n{error}\n'
        return diagnose(write(log)).verdict.fingerprint

    return of_an_error


@pytest.mark.parametrize(
    ("template", "one", "other"),
    [
        ("ValueError: bad shape {}", "torch.Size([8, 512])", "torch.Size([64, 3, 224, 224])"),
        ("ValueError: bad shape {}", "(8,)", "(2, -1)"),
        ("QuotaError: asked for {}", "900.5 MiB", "2 GiB"),
        ("LeaseError: expired at {}", "2025-03-04T10:00:01Z", "2026-11-30T23:59:59Z"),
        ("LeaseError: expired at {}", "Tue Mar  4 10:00:01 2025", "Sun Nov 30 23:59:59 2025"),
        ("LeaseError: {} refused us", "gpu-a01.example.org:2379", "10.3.0.17:2380"),
        ("CacheError: bad entry in {}", "/scratch/ann/run-a/index.db", "../work/sweep_12/index.db"),
        ("CacheError: bad entry in {}", "/tmp/tmpk3j_x9ab/0.bin", "/tmp/tmpzzqwertu/17.bin"),
        ("CacheError: bad entry in {}", "s3://one/shard-00017.tar", "s3://other/x/shard-10450.tar"),
        ("StateError: <Queue object at {}> is closed", "0x7f3a1c2b9d00", "0x55d0c8a0"),
        (
            "StateError: trial {} is closed",
            "3f2b8c1e-77aa-4c1d-9e0f-abcdefabcdef",
            "a0b1c2d3-0000-4fff-8e0f-1234567890ab",
        ),
        ("StateError: nothing from {}", "rank 3", "ranks 1, 5 and 17"),
        ("KeyError: {}", "'rank3'", "'rank12'"),
        ("{} cannot import name 'shard'", "ImportError:", "ImportErrorImportError: :"),
    ],
)
def test_where_when_and_how_much_do_not_count(fingerprint, template, one, other):
    assert fingerprint(template.format(one)) == fingerprint(template.format(other))


@pytest.mark.parametrize(
    ("template", "one", "other"),
    [
        ("{}: bad input", "ValueError", "TypeError"),
        ("KeyError: {}", "'conv1'", "'conv2'"),
        ("TypeError: expected {}", "float16", "float32"),
        ("CacheError: bad entry in /a/{}", "index.db", "vocab.json"),
        ("VendorError: error code {}", "12", "40"),
        ("OSError: {}", "[Errno 28] No space left on device", "[Errno 116] Stale file handle"),
    ],
)
def test_what_went_wrong_counts(fingerprint, template, one, other):
    assert fingerprint(template.format(one)) != fingerprint(template.format(other))


def test_a_fingerprint_stays_from_one_release_to_the_next(write):
    verdict = diagnose(write(Job.of(1, "key-labels").log())).verdict
    assert (verdict.signature, verdict.fingerprint) == (
        "KeyError: 'labels', in train_step (train.py)",
        "6e4a8e4a53ba9f23",
    )


def test_hangs_in_different_code_are_different_incidents(write):
    def hang(function, line):
        stack = f'Process {{}}: python train.py\nThread 1 (idle): "MainThread"\n    {function} (train.py:{line})\n'
        files = {f"stack-{pid}.txt": stack.format(pid) for pid in (11, 12)}
        return diagnose(write(files | {"alarm.txt": "stallscope-no-progress seconds=60\n"})).verdict.fingerprint

    assert hang("lock_cache", 30) == hang("lock_cache", 41) != hang("sync_stages", 30)
