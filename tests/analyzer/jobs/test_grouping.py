"""Which files make one job."""

import pytest
from layouts import ERRORS, log, packed, sacct, three
from simulate import nccl_init

from stallscope.analyzer.jobs import grouping
from stallscope.analyzer.jobs.inventory import Inventory
from stallscope.parsers.intake.locations import find_files

UNTIMED, AT_ONCE = (None,) * 3, (0,) * 3
LOST = "RuntimeError: Connection closed by peer"


@pytest.fixture
def split(write):
    return lambda files, **options: grouping.split(
        Inventory(find_files([str(write(files))], lambda _: False)).files, **options
    )


def ranks(pattern, count=3, hours=0, apart=0):
    return {
        pattern.format(n=n, pid=51234 + n, name=f"{'abc'[n % 3]}xq"): log(
            None if hours is None else hours + n * apart, n, LOST if n else ERRORS[0], tag=f"[rank{n}]: "
        )
        for n in range(count)
    }


SEVERAL = {
    "slurm": three("slurm-{n}.out", UNTIMED),
    "array": three("slurm-8_{n}.out", AT_ONCE),
    "pbs": three("train.o{id}", UNTIMED),
    "name-id-log": three("{name}-{id}.log", UNTIMED),
    "sweep-at-once": three("sweep-{id}.log", AT_ONCE),
    "users": three("{name}/slurm-{id}.out") | {"sacct.txt": sacct()},
    "beside-sacct": three("logs/slurm-{id}.out") | {"sacct.txt": sacct()},
    "streams-apart": three("err/{id}.err") | dict.fromkeys(three("out/{id}.out"), "loading\n"),
    "id-folders": three("job-{id}/train.log", UNTIMED),
    "subfolders": three("{name}/train.log") | {".DS_Store": "x", "README.md": "notes\n"},
    "subfolders-one-rank": three("{name}/train.log", UNTIMED, (0, 0, 0)),
    "subfolders-at-once": three("{name}/train.log", AT_ONCE, (1, 1, 1)),
    "names-and-days": three("{name}.log"),
    "back-to-back": three("train_{n}.log", (0, 0.51, 1.02), (None,) * 3),
    "dates": three("train-2025030{n}.log"),
    "stated-ids": {
        name: f"SLURM_JOB_ID={7 + n}\n{text}" for n, (name, text) in enumerate(three("{name}.log", UNTIMED).items())
    },
    "other-pids": {
        f"{name}.log": nccl_init(0, 8).replace(":4", f":{n}4") + log(None) for n, name in enumerate("abc", 1)
    },
    "other-hosts": {
        f"{name}.log": nccl_init(0, 8).replace("node01", f"gpu{n}") + log() for n, name in enumerate("abc", 1)
    },
    "pods": {
        f"{job}-{part}-0.log": log(tag=f"[rank{n}]: ", steps=range(first, 40))
        for first, job in enumerate(("bert", "gpt", "vit"))
        for n, part in enumerate(("master", "worker"))
    },
    "ranks-in-each": {
        name: text for day in range(3) for name, text in ranks(f"exp{day}/rank{{n}}.log", 40, 24 * day).items()
    },
    "nodes-of-each": {
        name: text for day in range(3) for name, text in ranks(f"node{{n}}/exp{day}.log", 2, 24 * day).items()
    },
    "submitit": {name: text for job in range(3) for name, text in ranks(f"5123{job}_{{n}}_log.out", 2, None).items()},
}

ONE = {
    "streams": {"slurm-7.out": log(), "slurm-7.err": log(5, 1, LOST, [30]), "dmesg.txt": "text\n"},
    "ranks": ranks("rank{n}.log", 100),
    "rank-numbers": ranks("rank-1024{n}.out"),
    "rank-folders": ranks("rank.{n}/stdout"),
    "nodes": ranks("node0{n}/train.log", hours=None),
    "nodes-in-zones": ranks("node0{n}/train.log", apart=2),
    "hosts-with-odd-names": ranks("{name}/train.log"),
    "hosts-without-tags": {f"{name}/train.log": f"on {name}\n{log()}" for name in ("alpha", "beta")},
    "long-host-names": ranks("nid00123{n}.out"),
    "pods": ranks("bert-worker-{n}-{name}7k.log"),
    "pids": ranks("train.{pid}.log"),
    "pids-untimed": ranks("train.{pid}.out", hours=None),
    "pids-and-a-logger": {f"train.{51234 + n}.log": log(tag=f"rank={n} | ") for n in range(3)},
    "nccl-pids": {f"nccl.node01.{51234 + n}.log": f"node01:{51234 + n}:1 [0] NCCL INFO up\n" for n in range(3)},
    "id-and-node": ranks("train-512345-node{n}.out"),
    "id-and-task": ranks("train-512345_{n}.out"),
    "submitit": ranks("512345_{n}_log.out"),
    "start-times": ranks("log-20250304_10000{n}.out"),
    "rotated": {"job.log.1": log(), "job.log": log(0.5, steps=range(31, 60))},
    "by-day": {"train-20250304.log": log(), "train-20250305.log": log(0.5, steps=range(31, 60))},
    "attempts": {f"none_x1/attempt_{n}/0/stdout.log": log(2 * n, 0, ERRORS[n]) for n in range(2)},
    "stages": {"train.log": log(), "eval.log": log(0.5), "export.log": log(1)},
    "a-copy": {"console.log": log(0, 1, LOST), "wandb/run-20250304_100000-ab12/files/output.log": log(0, 1, LOST)},
    "a-copy-of-each-rank": {"slurm-7.out": log()} | {f"wandb/run-{name}/output.log": log() for name in ("ab", "cd")},
    "a-late-timeout": {"train.log": log(), "watchdog.log": log(3, 1, LOST, [30]).replace("step 30 loss", "waited")},
    "checkpoints": {"train.log": log(), "checkpoint-10000/log.txt": log(), "checkpoint-20000/log.txt": log()},
}


@pytest.mark.parametrize("layout", SEVERAL)
@pytest.mark.parametrize("kind", ["folder", "zip", "tgz"])
def test_several_jobs_are_told_apart(split, layout, kind):
    files = SEVERAL[layout]
    found = split(files if kind == "folder" else {f"week.{kind}": packed(files, kind)})
    own = [name for name in files if name not in ("sacct.txt", "README.md", ".DS_Store")]
    assert [len(job.files) for job in found.jobs] == [len(own) // 3] * 3
    assert len(set(found.names)) == 3


@pytest.mark.parametrize("layout", ONE)
@pytest.mark.parametrize("kind", ["folder", "tgz"])
def test_one_jobs_files_stay_together(split, layout, kind):
    files = ONE[layout]
    found = split(files if kind == "folder" else {"job.tgz": packed(files, kind)}, trusts_names=True)
    assert [len(job.files) for job in found.jobs] == [len(files)]


def test_names_alone_only_suggest_several_jobs(split):
    files = {"a/job.log": log(None), "b/job.log": log(None, error=LOST)}
    assert (len(split(files).jobs), split(files).may_be_more) == (1, True)
    assert split(files, trusts_names=True).names == ["a", "b"]


def test_a_file_goes_with_the_id_in_its_path_or_is_a_stray(split):
    found = split(three("slurm-{id}.out") | {"410002/dmesg.txt": "text\n", "dmesg.txt": "text\n"})
    assert (sorted(len(job.files) for job in found.jobs), [file.name for file in found.strays]) == (
        [1, 1, 2],
        ["dmesg.txt"],
    )


def test_an_old_log_is_set_apart_from_todays_ranks(split):
    found = split(ranks("rank{n}.log") | {"old.log": log(-72, 0, ERRORS[1])})
    assert [file.name for file in found.last.files] == ["rank0.log", "rank1.log", "rank2.log"]


def test_the_hosts_in_a_folder_of_run_are_one_job(split):
    files = {"alpha/output.log": log(None), "beta/output.log": log(None, steps=range(2, 9))}
    assert len(split(files).jobs) == 2
    assert len(split(files | dict.fromkeys([".stallscope/alpha.json", ".stallscope/beta.json"], "{}")).jobs) == 1


def test_a_job_that_printed_nothing_known_still_counts_by_its_name(split):
    died = "python: can't open file 'train.py'\n"
    assert split({"a/job.log": log(), "b/job.log": died}, trusts_names=True).names == ["a", "b"]
    assert len(split({"logs/job.log": log(), "setup/pip.log": died}, trusts_names=True).jobs) == 1
