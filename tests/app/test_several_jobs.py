"""Jobs are never joined into one verdict, and never count twice."""

import gzip
import json
import shutil
import subprocess

import pytest
from command import COMMAND, as_json, run
from layouts import ERRORS, log, packed, sacct, three

from stallscope.analyzer import InputError, diagnose, load

WEEK = three("week/logs/sweep-{id}.log") | {"week/sacct.txt": sacct(), "week/dmesg.txt": "text\n"}


@pytest.fixture(params=["folder", "zip", "tgz"])
def week(write, request):
    return write(WEEK) if request.param == "folder" else write({"all": packed(WEEK, request.param)}) / "all"


def test_a_plain_report_is_about_the_last_job_and_says_so(week):
    done = run("diagnose", week, "--format", "json")
    report = json.loads(done.stdout)
    assert (report["other_jobs"], report["verdict"]["culprit_ranks"], report["accounting"]["job_id"]) == (
        2,
        [3],
        "410003",
    )
    assert ("--each" in done.stderr, "--each" in report["verdict"]["summary"], "ECC" in done.stdout) == (
        True,
        True,
        False,
    )
    assert [each["file"].rpartition("/")[2] for each in report["inputs"] if each["skipped"]] == ["dmesg.txt"]


def test_each_gives_every_job_its_verdict_and_its_hours(week, tmp_path):
    report = as_json("--each", week, "--store", tmp_path)
    assert [each["verdict"]["culprit_ranks"] for each in report["reports"]] == [[1], [2], [3]]
    assert (report["totals"]["gpu_hours"], report["paths"][0]) == (48, f"{week}/week/logs/sweep-410001.log")
    assert "it had 3 already" in run("diagnose", "--each", week, "--store", tmp_path).stderr


def test_an_archive_of_jobs_on_standard_input():
    def piped(*options):
        command = [COMMAND, "diagnose", "-", *options]
        return subprocess.run(command, input=packed(WEEK, "tgz"), capture_output=True, check=False)

    assert piped("--each").stdout.startswith(b"3 of 3 jobs failed")
    assert (piped().returncode, b"--each" in piped().stderr) == (2, True)


def test_what_needs_one_job_refuses_several_unless_told_that_they_are_one(write, tmp_path):
    folder = write(three("{name}.log"))
    for command in (["diagnose", folder, "--store", tmp_path], ["compare", folder, folder]):
        done = run(*command)
        assert (done.returncode, "holds 3 jobs" in done.stderr, list(tmp_path.iterdir())) == (2, True, [])
    assert run("compare", folder, folder, "--one-job").returncode == 0
    assert len(as_json(folder, "--one-job", "--store", tmp_path)["inputs"]) == 3
    with pytest.raises(InputError, match="holds 3 jobs"):
        diagnose(folder, store=tmp_path)


def test_a_gate_does_not_pass_for_jobs_that_it_has_not_seen(write):
    folder = write({"a.log": log(0, 1, ERRORS[0]), "b.log": log(24) + "Training finished\n"})
    gated = (run("diagnose", folder, "--fail-on", "failure", *more) for more in ([], ["--each"], ["--exit-code", "0"]))
    assert [each.returncode for each in gated] == [2, 1, 0]


def test_the_tables_of_several_jobs_have_every_file(write):
    with load(write(three("{name}.log"))) as loaded:
        assert (loaded.polars("files").height, loaded.diagnosis.verdict.culprit_ranks) == (3, (3,))


def test_files_of_one_job_that_are_given_one_by_one_are_one(write):
    folder = write({f"train-{job}-node{node}.out": log() for job in (51234, 51235) for node in (1, 2)})
    assert [len(each["inputs"]) for each in as_json("--each", *sorted(folder.iterdir()))["reports"]] == [2, 2]


@pytest.mark.parametrize("name", ["train.log", "slurm-5.out"])
def test_a_job_is_not_explained_by_the_row_of_another(report, name):
    table = "JobID|State|ExitCode\n7|COMPLETED|0:0\n8|OUT_OF_MEMORY|0:125\n"
    assert report({name: log(), "sacct.txt": table}).verdict.cause == "inconclusive"


def test_a_table_by_itself_is_several_jobs(write):
    table = write({"sacct.txt": sacct()}) / "sacct.txt"
    assert (as_json(table)["other_jobs"], as_json("--each", table)["totals"]["gpu_hours"]) == (2, 48)


def counts(store):
    """By --each and by SQL."""
    with load(store) as runs:
        in_sql = runs.polars("verdicts").height, runs.polars("lines")["run"].n_unique()
    return {as_json("--each", store)["totals"]["jobs"], *in_sql}


@pytest.mark.parametrize(("name", "hours"), [("slurm-7.out", None), ("train.log", 0), ("train.log", None)])
def test_a_job_that_is_kept_again_counts_once(tmp_path, name, hours):
    path, store = tmp_path / name, tmp_path / "store"
    for text in (log(hours, steps=range(9)), log(hours, 1, ERRORS[0], range(30)), log(hours, 1, ERRORS[0], range(30))):
        path.write_text(text)
        diagnose(path, store=store)
    assert (counts(store), len(list(store.glob("run-*")))) == ({1}, 3)
    assert as_json("--each", store)["totals"]["failed"] == 1


@pytest.mark.parametrize(
    "logs",
    [
        [("train.log", log(None, 1, ERRORS[0])), ("train.log", log(None, 1, ERRORS[0], range(1, 99)))],
        [("train.log", log(0, 1, ERRORS[0])), ("train.log", log(24, 1, ERRORS[0]))],
        [("a/train.log", log(None, 1, ERRORS[0])), ("b/train.log", log(None, 1, ERRORS[0]))],
        [("slurm-7.out", log(0, 1, ERRORS[0])), ("slurm-8.out", log(0, 1, ERRORS[0]))],
    ],
    ids=["got-further", "next-day", "other-folder", "other-id"],
)
def test_jobs_that_only_fail_alike_count_apart(tmp_path, logs):
    for name, text in logs:
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_text(text)
        diagnose(path, store=tmp_path / "store")
    assert counts(tmp_path / "store") == {2}


def test_a_part_of_a_job_that_is_kept_later_does_not_hide_the_whole(write, tmp_path):
    folder = write({"slurm-7.out": log(), "slurm-7.err": log(0, 1, ERRORS[0], [])})
    diagnose(folder, store=tmp_path / "store")
    diagnose(shutil.copy(folder / "slurm-7.out", tmp_path), store=tmp_path / "store")
    assert [each["verdict"]["cause"] for each in as_json("--each", tmp_path / "store")["reports"]] == ["rank-crash"]


def test_a_table_that_comes_later_gives_the_runs_their_accounting(write, tmp_path):
    logs, table = write(three("sweep-{id}.log")), write({"sacct.txt": sacct([410001, 410002, 9])}) / "sacct.txt"
    run("diagnose", "--each", logs, "--store", tmp_path)

    def hours(*paths):
        return sorted(each["accounting"]["gpu_hours"] or 0 for each in as_json("--each", *paths)["reports"])

    assert (hours(tmp_path, table), hours(tmp_path)) == ([0, 16, 16], [0, 0, 0])
    assert run("diagnose", table, "--store", tmp_path).returncode == 2
    assert "2 runs" in run("diagnose", "--each", table, "--store", tmp_path).stderr
    assert hours(tmp_path) == [0, 16, 16]
    table.write_text("JobID|State|Start|Elapsed\n410001|TIMEOUT|2025-03-04T10:00:00|03:00:00\n")
    run("diagnose", "--each", table, "--store", tmp_path)
    assert (hours(tmp_path), len(list(tmp_path.glob("run-*")))) == ([0, 16, 24], 3)


def test_a_hosts_log_among_the_paths_is_no_job_and_drains_nothing(write):
    old = "[Mon Jan  6 01:00:00 2025] NVRM: Xid (PCI:0000:1b:00): 79, GPU has fallen off the bus.\n"
    folder = write(three("slurm-{id}.out") | {"dmesg-node02.txt": old})
    done = run("diagnose", "--each", *sorted(folder.iterdir()), "--format", "json")
    report = json.loads(done.stdout)
    assert (report["totals"]["jobs"], report["drain"], "dmesg-node02.txt" in done.stderr) == (3, [], True)


@pytest.mark.parametrize(
    ("name", "text", "count"),
    [
        ("kernel-bench.log", log(72), 4),
        ("messages_sft.log", log(72), 4),
        ("kern.log", "Mar  4 10:00:00 node02 kernel: [ 12.500000] eth0: link up\n", 3),
        ("node02-journal.txt", "2025-03-04T10:00:00+0000 node02 systemd[1]: Started a session.\n", 3),
        ("kernel.txt", "[   12.500000] eth0: link up\n", 3),
    ],
    ids=lambda value: str(value)[:16],
)
def test_a_common_word_in_its_name_does_not_make_a_log_a_hosts(write, name, text, count):
    folder = write(three("slurm-{id}.out") | {name: text})
    assert as_json("--each", *folder.iterdir())["totals"]["jobs"] == count


def test_files_that_are_given_one_by_one_can_be_compressed(write):
    files = {"slurm-410001.out": log(), "slurm-410001.err": log(0, 1, ERRORS[0], []), "sacct.txt": sacct()}
    folder = write({f"{name}.gz": gzip.compress(text.encode()) for name, text in files.items()})
    report = as_json("--each", *folder.iterdir())
    assert ([each["accounting"]["gpu_hours"] for each in report["reports"]], report["unreadable"]) == ([16], [])
