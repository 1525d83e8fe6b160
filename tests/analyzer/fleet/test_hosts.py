import random
import shlex
from dataclasses import replace

import pytest

from stallscope.analyzer.fleet.overview import overview
from stallscope.analyzer.fleet.records import Listed, Record, telling_name
from stallscope.analyzer.result import Accounting

HOSTS = [f"n{number}" for number in range(24)]
FINE = Record("healthy", "", "high", "none", "completed", "healthy", "0", "", None, None, (), (), (), (), Accounting())
UNEXPLAINED = replace(FINE, cause="inconclusive", outcome="failed", action="collect", fingerprint="1")
BROKEN = replace(UNEXPLAINED, cause="gpu-fault", action="drain", fingerprint="2")


def on(hosts, record, **known):
    return replace(record, accounting=Accounting(hosts=tuple(hosts), **known))


def broken(host, **known):
    return on([host], replace(BROKEN, culprit_hosts=(host,)), **known)


def seen(records):
    return overview([Listed(str(number), "", record) for number, record in enumerate(records)])


def test_chance_seldom_points_a_host_out_even_if_large_jobs_fail_more():
    def week(rng):
        for _ in range(150):
            hosts = rng.sample(HOSTS, rng.choice([1, 2, 2, 4, 16]))
            record = UNEXPLAINED if rng.random() < 0.04 * len(hosts) else FINE
            yield on(hosts, replace(record, late_hosts=(rng.choice(hosts),) * (rng.random() < 0.2)))

    assert sum(bool(seen(week(random.Random(seed))).watch) for seed in range(100)) <= 5


@pytest.mark.parametrize(
    ("record", "reason"), [(UNEXPLAINED, "unexplained"), (replace(FINE, late_hosts=("bad",)), "straggler")]
)
def test_a_host_far_above_its_share_is_pointed_out_and_not_drained(record, reason):
    rng = random.Random(0)
    found = seen(
        [on(rng.sample(HOSTS, 2), FINE) for _ in range(30)] + [on(["bad", host], record) for host in HOSTS[:5]]
    )
    assert ([(each.host, each.reason, each.count) for each in found.watch], found.drain) == ([("bad", reason, 5)], ())


def test_a_host_that_is_in_every_job_is_not_pointed_out():
    assert seen([on(["head", host], record) for host in HOSTS for record in (FINE, UNEXPLAINED)]).watch == ()


def test_memory_and_bugs_never_count_against_a_host():
    faults = [
        replace(UNEXPLAINED, cause=cause, culprit_hosts=("n1",)) for cause in ("gpu-oom", "host-oom", "rank-crash")
    ]
    found = seen([on(["n1"], record) for record in faults * 4] + [on([host], FINE) for host in HOSTS])
    assert (found.drain, found.watch) == ((), ())


def test_a_drain_has_its_schedulers_command_and_tells_of_later_jobs():
    later = on(["n1"], FINE, started="2025-03-05T00:00:00")
    found = seen(
        [broken("n1", ended="2025-03-04T10:00:00"), broken("n2", scheduler="kubernetes"), later, on(["n3"], BROKEN)]
    )
    assert [(shlex.split(each.command), each.finished_since) for each in found.drain] == [
        (["scontrol", "update", "NodeName=n1", "State=DRAIN", "Reason=stallscope: gpu-fault"], 1),
        (["kubectl", "cordon", "n2"], 0),
    ]
    assert found.summary.endswith("drain n1, n2; the host is not known for 1 hardware fault")


@pytest.mark.parametrize("host", ["ALL", "n[1-9]", "a;reboot", "--all"])
def test_a_name_that_would_drain_more_than_one_host_is_left_for_the_reader(host):
    assert "NodeName=HOST " in seen([broken(host)]).drain[0].command


def test_a_sum_that_lacks_jobs_says_so():
    found = seen(
        [on([], UNEXPLAINED, gpus=8, elapsed_seconds=9000), UNEXPLAINED, on([], FINE, gpus=8, elapsed_seconds=1e6)]
    )
    assert found.summary == "2 of 3 jobs failed, in 1 distinct incident; at least 20 GPU-hours"
    assert (found.incidents[0].jobs_without_gpu_hours, found.incidents[0].hung_gpu_hours) == (1, None)


@pytest.mark.parametrize(
    ("path", "known", "name"),
    [
        ("/data/vit-sweep/input", {}, "vit-sweep"),
        ("/data/vit/slurm-71.out", {"job_id": "71"}, "job 71"),
        ("/data/vit/slurm-71.out", {"job_id": "71", "name": "llama"}, "llama 71"),
        ("pasted.log", {}, "KeyError: 'x', n1"),
    ],
)
def test_a_run_gets_a_telling_name(path, known, name):
    assert (
        telling_name(path, on([], replace(BROKEN, signature="KeyError: 'x'", culprit_hosts=("n1",)), **known)) == name
    )
