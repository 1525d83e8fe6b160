"""`--scheduler`, on a real Dask scheduler with two worker processes on loopback."""

import json
import os
import random
import signal
import socket
import subprocess
import time

import make_big_input
import pytest
from command import COMMAND, as_json, run
from distributed import Client, LocalCluster, get_task_stream
from workloads import flight_dumps, many_jobs

from stallscope.parsers.errors import InputError
from stallscope.parsers.reading import dask_workers


@pytest.fixture
def client(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    scratch = tmp_path_factory.mktemp("dask")
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, local_directory=scratch, **options) as cluster,
        Client(cluster) as connected,
    ):
        yield connected


@pytest.fixture(scope="module")
def job(write):
    return write(
        {
            "job.log": "".join(make_big_input.log(70 * 10**6, 64, 5, random.Random(0))),
            "timeline.json": "".join(make_big_input.timeline(10**6, 4, 1, random.Random(0))),
            "small.log": "[1,7]<stdout>:step 1\n",
        }
    )


def test_the_report_and_the_kept_run_equal_the_local_ones(client, job, tmp_path):
    local = as_json(job)
    assert local["verdict"]["culprit_ranks"] == [5]
    assert as_json(job, "--scheduler", client.scheduler.address, "--store", tmp_path) == local
    assert as_json(tmp_path) == local
    counted = run("query", tmp_path, "SELECT count(*) AS n FROM lines WHERE rank = 7", "--format", "json").stdout
    assert json.loads(counted) == [{"n": (job / "job.log").read_text().count("[1,7]<") + 1}]


def test_logs_that_the_workers_prefilter_give_the_local_report(client, write, tmp_path):
    lines = "".join(make_big_input.log(24 * 10**6, 16, 15, random.Random(0))).splitlines(keepends=True)
    logs = write({f"{n:02}.log": "".join(line for line in lines if line.startswith(f"[1,{n}]")) for n in range(16)})
    local = as_json(logs)
    assert local["verdict"]["culprit_ranks"] == [15]
    assert as_json(logs, "--scheduler", client.scheduler.address, "--store", tmp_path) == local


def test_a_worker_that_is_killed_midway_changes_nothing(client, job, tmp_path):
    pids = client.run(os.getpid)
    command = [COMMAND, "diagnose", job, "--format", "json", "--scheduler", client.scheduler.address]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        while not (busy := [w for w, keys in client.processing().items() if any("excerpt" in key for key in keys)]):
            assert process.poll() is None
            time.sleep(0.01)
        os.kill(pids[busy[0]], signal.SIGKILL)
        assert json.loads(process.communicate()[0]) == as_json(job)
    assert list(tmp_path.iterdir()) == []


def test_the_loss_of_all_workers_ends_the_wait(client, tmp_path, monkeypatch):
    monkeypatch.setattr(dask_workers, "WORKER_SECONDS", 1)

    def work():
        with dask_workers.connected(client.scheduler.address, tmp_path) as workers:
            client.cluster.scale(0)
            while client.nthreads():
                time.sleep(0.05)
            list(workers.in_order([os.getpid]))

    with pytest.raises(InputError, match="has had no worker for 1 s"):
        work()


def test_dumps_give_the_local_report(client, tmp_path):
    culprit = flight_dumps.write(tmp_path / "dumps", 32)
    (tmp_path / "dumps" / "nccl_trace_rank_31").write_bytes(b"\x80\x02}X\x09\0\0\0pg_config")
    local = as_json(tmp_path / "dumps")
    assert local["verdict"]["culprit_ranks"] == [culprit]
    assert as_json(tmp_path / "dumps", "--scheduler", client.scheduler.address, "--store", tmp_path / "store") == local


def test_an_unreachable_scheduler_is_named(job, tmp_path):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unheard.getsockname()[1]}"
        done = run("diagnose", job, "--scheduler", address, cwd=tmp_path)
    assert done.returncode == 2
    assert done.stderr.startswith(f"stallscope: {address}: no Dask scheduler answers there")
    assert list(tmp_path.iterdir()) == []


def test_many_jobs_are_analysed_by_the_workers(client, tmp_path):
    many_jobs.write(tmp_path / "logs", [many_jobs.Job.of(number) for number in range(20)])
    each = ["diagnose", "--each", "logs", "--format", "json"]
    with get_task_stream(client) as tasks:
        remote = run(*each, "--scheduler", client.scheduler.address, cwd=tmp_path).stdout
    assert (len(tasks.data), remote) == (2, run(*each, cwd=tmp_path).stdout)
    run(*each, "--scheduler", client.scheduler.address, "--store", "store", cwd=tmp_path)
    assert len(list((tmp_path / "store").glob("run-*"))) == 20
