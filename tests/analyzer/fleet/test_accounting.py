import json
from dataclasses import asdict

import pytest
from workloads.many_jobs import HEADER, Job

from stallscope.analyzer import diagnose

CRASH = 'Traceback (most recent call last):\n  File "train.py", line 8, in step\n    go()\nKeyError: 3\n'


@pytest.fixture
def accounting(write):
    return lambda files: asdict(diagnose(write(files)).accounting)


def test_sacct_gives_the_job_and_its_cost(accounting):
    job, other = Job.of(1, "hang"), Job.of(2)
    found = accounting({f"slurm-{job.id}.out": job.log(), "sacct.txt": HEADER + job.rows() + other.rows()})
    assert found == {
        "scheduler": "slurm",
        "source": "scheduler",
        "job_id": str(job.id),
        "name": job.name,
        "user": job.user,
        "hosts": tuple(job.hosts),
        "gpus": job.size,
        "started": job.start.isoformat(),
        "ended": job.end.isoformat(),
        "elapsed_seconds": (job.end - job.start).total_seconds(),
        "hung_seconds": 610,
        "seconds_since_checkpoint": 610 + 10 * job.step_seconds,
        "gpu_hours": pytest.approx(job.gpu_hours, abs=0.001),
    }


def test_the_log_alone_gives_what_it_shows(accounting):
    job = Job.of(3, "time-limit")
    found = accounting(job.log())
    assert (found["source"], found["job_id"], found["user"], found["hung_seconds"]) == ("log", str(job.id), None, 0)
    assert (found["hosts"], found["gpu_hours"]) == (tuple(job.hosts), pytest.approx(job.gpu_hours, abs=0.001))


@pytest.mark.parametrize(
    ("table", "gpus", "seconds"),
    [
        ("JobID|State|Elapsed|AllocTRES\n71|FAILED|1-02:00:00|gres/gpu:a100=8,gres/gpu=8,gres/gpumem=9\n", 8, 93600),
        ("JobID|State|Elapsed|AllocTRES\n71|FAILED|02:30|gres/gpu:a100=2,gres/gpu:h100=4\n", 6, 150),
        ("JobIDRaw,State,ElapsedRaw,AllocGRES\n71,FAILED,4000,gpu:4\n", 4, 4000),
        ("JobID|State|Start|End\n71|FAILED|2025-03-04T10:00:00|2025-03-04T11:00:00\n", None, 3600),
        ("JobID|State|Start|End|Elapsed\n71|RUNNING|2025-03-04T10:00:00|Unknown|00:10:00\n", None, 600),
        ("JobID|State|Elapsed|AllocTRES\n71|FAILED|INVALID|cpu=4,mem=1G\n", None, None),
        ("JobID|State|Start|Elapsed\n71|REQUEUED|2025-03-04T10:00:00|01:00:00\n71|FAILED|None|00:30:00\n", None, 5400),
        ("JobID|State|Elapsed|AllocTRES\n71+0|FAILED|01:00:00|gres/gpu=8\n71+1|FAILED|01:00:00|gres/gpu=1\n", 9, 3600),
        ("JobID  State   AllocTRES   \n------ ------- ----------- \n71     FAILED  gres/gpu=1+ \n", None, None),
        ("JobID|State|Elapsed|AllocTRES\n71|FAILED|01:00:00|gres/gpu=8\n72|FAILED|01:00:00|gres/gpu=8\n", None, None),
        (
            "JobId=71 JobName=a b\n   JobState=FAILED\n   RunTime=00:20:00 TimeLimit=1\n   AllocTRES=gres/gpu=2\n",
            2,
            1200,
        ),
    ],
)
def test_slurms_records_in_their_forms(accounting, table, gpus, seconds):
    found = accounting({"job.log": CRASH, "sacct.txt": table})
    assert (found["gpus"], found["elapsed_seconds"]) == (gpus, seconds)
    assert (found["gpu_hours"] is None) == (None in (gpus, seconds))


def test_another_jobs_record_is_not_taken(accounting):
    found = accounting({"slurm-70.out": CRASH, "sacct.txt": "JobID|State|Elapsed\n71|FAILED|01:00:00\n"})
    assert (found["job_id"], found["elapsed_seconds"]) == ("70", None)


def described(name, node):
    return (
        f"Name:             {name}\nNode:             {node}/10.0.0.7\n"
        "Start Time:       Tue, 04 Mar 2025 11:00:00 +0100\nLabels:           batch.kubernetes.io/job-name=vit\n"
        "    State:          Terminated\n      Finished:     Tue, 04 Mar 2025 13:00:00 +0100\n"
        "    Limits:\n      nvidia.com/gpu:  4\n    Requests:\n      nvidia.com/gpu:  4\n"
    )


def pod(name, node):
    return {
        "kind": "Pod",
        "metadata": {"name": name, "resourceVersion": "7", "labels": {"job-name": "vit"}},
        "spec": {"nodeName": node, "containers": [{"resources": {"limits": {"nvidia.com/gpu": "4"}}}]},
        "status": {
            "startTime": "2025-03-04T10:00:00Z",
            "containerStatuses": [{"state": {"terminated": {"finishedAt": "2025-03-04T12:00:00Z"}}}],
        },
    }


@pytest.mark.parametrize(
    "pods",
    [
        described("vit-0", "n1") + described("vit-1", "n2"),
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [pod("vit-0", "n1"), pod("vit-1", "n2")]}, indent=2),
    ],
)
def test_kubectl_gives_them_too(accounting, pods):
    found = accounting({"job.log": CRASH, "pods.txt": pods})
    assert (found["scheduler"], found["name"], found["hosts"]) == ("kubernetes", "vit", ("n1", "n2"))
    assert (found["gpu_hours"], found["ended"]) == (16, "2025-03-04T12:00:00+00:00")


def test_a_script_that_prints_the_date_and_slurms_variables(accounting):
    opening = (
        "START: Tue Mar  4 10:00:00 CET 2025\n[batch] SLURM_NODELIST: n[01-02]\nSLURM_JOB_USER=nlp\nSLURM_GPUS=8\n"
    )
    found = accounting({"vit-5123456.out": f"{opening}{CRASH}END: Tue Mar  4 10:30:00 CET 2025\n"})
    assert (found["job_id"], found["user"], found["hosts"], found["gpu_hours"]) == ("5123456", "nlp", ("n01", "n02"), 4)


def test_what_is_not_shown_is_not_guessed(accounting):
    steps = "".join(f"2025-03-04 10:0{n}:00 step {n} loss 1.0\n" for n in range(1, 6))
    on_cpus = "All distributed processes registered. Starting with 4 processes\n"
    built = "2025-03-01 08:00:00 image built\n" + "".join(f"{word}\n" for word in map(chr, range(200, 400)))
    kernel = "2025-03-09T10:00:00 node1 kernel: Out of memory: Killed process 7 (java)\n"
    found = accounting({"job.log": built + on_cpus + steps + CRASH, "dmesg.txt": kernel})
    assert (found["elapsed_seconds"], found["gpus"], found["seconds_since_checkpoint"]) == (240, None, None)
    assert not any(accounting(CRASH).values())
