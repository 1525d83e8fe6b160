"""No file of the user's is lost, and nothing that is written is more readable than its source."""

import json
import os
import stat
import subprocess

import pytest
from command import COMMAND, SAMPLES, run
from layouts import ERRORS, log, sacct, three

from stallscope.analyzer import diagnose

LOG = log(0, 1, ERRORS[0])


def open_to_others(path):
    return [
        each
        for each in (path, *path.rglob("*"))
        if each.is_file() and each.read_bytes() and each.stat().st_mode & 0o077
    ]


@pytest.mark.parametrize(
    "arguments",
    [
        "diagnose job.txt -o job.txt",
        "diagnose . -o job.txt",
        "diagnose -o a.log job.txt",
        "diagnose job.txt -o link.json",
        "diagnose job.txt -o results.json",
        "diagnose job.txt -o running.err",
        "diagnose job.txt -o new.json -o a.log",
        "compare a.log job.txt -o a.log",
    ],
)
def test_a_report_replaces_no_file_of_anothers(write, arguments):
    files = {"job.txt": LOG, "a.log": LOG, "results.json": '{"accuracy": 0.9}', "running.err": ""}
    folder = write(files)
    (folder / "link.json").symlink_to("a.log")
    done = run(*arguments.split(), cwd=folder)
    assert (done.returncode, "not a stallscope report" in done.stderr) == (2, True)
    assert {path.name: path.read_text() for path in folder.iterdir()} == files | {"link.json": LOG}


@pytest.mark.parametrize("command", [["diagnose"], ["diagnose", "--each"], ["compare", SAMPLES / "lost-gpu"]])
def test_its_own_reports_are_replaced_in_silence_and_never_read(write, command):
    folder = write(LOG)
    (folder / "out.json").touch()
    outputs = [f"-o{folder}/out.{extension}" for extension in ("txt", "json", "md", "html", "xml")]
    first, second = (run(*command, folder / "job.log", *outputs) for _ in range(2))
    assert (first.returncode, second.returncode, second.stderr) == (0, 0, first.stderr)
    assert [each.file for each in diagnose(folder).inputs if not each.skipped] == ["job.log"]


def test_a_log_that_stdout_is_appended_to_keeps_its_lines(write):
    folder = write(LOG)
    with (folder / "job.log").open("a") as out:
        subprocess.run([COMMAND, "diagnose", SAMPLES / "lost-gpu", "-o", "/dev/stdout"], stdout=out, check=True)
    assert (folder / "job.log").read_text().startswith(f"{LOG}The GPU of")


def test_run_leaves_the_jobs_own_report_and_every_earlier_run(tmp_path):
    for number in range(3):
        job = f"echo step {number}; test -e out/report.json || echo mine > out/report.json"
        run("run", "-o", "out", "--", "sh", "-c", job, cwd=tmp_path)
    out = tmp_path / "out"
    assert (out / "report.json").read_text() == "mine\n"
    assert json.loads((out / "stallscope-report.json").read_text())["job"]["outcome"] == "completed"
    assert sorted(path.read_text() for path in out.rglob("output.log")) == [f"step {n}\n" for n in range(3)]
    assert open_to_others(out / "report.html") == [path for path in out.glob("[!.]*/*") if open_to_others(path)] == []


@pytest.mark.parametrize(
    ("file_mode", "folder_mode", "expected"),
    [(0o644, 0o755, 0o644), (0o640, 0o755, 0o640), (0o600, 0o755, 0o600), (0o644, 0o700, 0o600)],
)
@pytest.mark.parametrize("each", [[], ["--each"]])
def test_a_run_and_a_report_are_as_readable_as_their_log(tmp_path, file_mode, folder_mode, expected, each):
    (logs := tmp_path / "logs").mkdir()
    (logs / "job.log").write_text(LOG)
    (logs / "job.log").chmod(file_mode)
    logs.chmod(folder_mode)
    run("diagnose", *each, logs, "--store", tmp_path / "store", "-o", tmp_path / "report.json", umask=0o022)
    for cached in (tmp_path / "store").glob("*/.re*"):
        cached.unlink()
    run("diagnose", "--each", tmp_path / "store", umask=0o022)
    written = [tmp_path / "report.json", *(path for path in (tmp_path / "store").rglob("*") if path.is_file())]
    assert {stat.S_IMODE(path.stat().st_mode) for path in written} == {expected}


def test_a_report_with_the_name_of_its_log_is_as_readable_as_that(write, tmp_path):
    path = write({"job.txt": LOG}) / "job.txt"
    path.chmod(0o600)
    run("diagnose", path, "-o", tmp_path / "job.txt", umask=0o022)
    assert stat.S_IMODE((tmp_path / "job.txt").stat().st_mode) == 0o600


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to any group")
def test_a_log_for_one_group_is_not_opened_to_another(write, tmp_path):
    path = write(LOG) / "job.log"
    path.chmod(0o640)
    os.chown(path, -1, 4321)
    run("diagnose", path, "--store", tmp_path, umask=0o022)
    assert open_to_others(tmp_path) == []


def test_a_private_table_closes_the_runs_that_get_its_rows(tmp_path):
    for name, text in (three("slurm-{id}.out") | {"sacct.txt": sacct()}).items():
        (tmp_path / name).write_text(text)
    (tmp_path / "sacct.txt").chmod(0o600)
    run("diagnose", "--each", *tmp_path.glob("*.out"), "--store", store := tmp_path / "store", umask=0o022)
    assert open_to_others(store)
    run("diagnose", "--each", tmp_path / "sacct.txt", "--store", store, umask=0o022)
    assert open_to_others(store) == []
