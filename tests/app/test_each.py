"""Many jobs on the command line, and a store of them in SQL and Python."""

import json
import shutil

import jsonschema
import pytest
from command import KEPT_RUNS, ROOT, as_json, run
from playwright.sync_api import expect
from workloads import many_jobs
from workloads.many_jobs import Job

from stallscope.analyzer import InputError, diagnose, load

FAULTS = ["key-labels", "gpu-oom", "none", "key-labels", "xid-79", "gpu-oom", "key-labels", "hang"]
JOBS = [Job.of(number, fault) for number, fault in enumerate(FAULTS)]


def hours(fault=None):
    return sum(job.gpu_hours for job in JOBS if job.fault == fault or (fault is None and job.fault != "none"))


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    return many_jobs.write(tmp_path_factory.mktemp("logs"), JOBS)


@pytest.fixture(scope="module")
def store(logs, tmp_path_factory):
    run("diagnose", "--each", logs, "--store", folder := tmp_path_factory.mktemp("store"))
    return folder


def test_the_answer_comes_first_and_then_a_line_for_each_incident(logs):
    lines = run("diagnose", "--each", logs).stdout.splitlines()
    assert lines[0] == f"7 of 8 jobs failed, in 4 distinct incidents; {hours():.0f} GPU-hours; drain node02"
    assert [line.split()[1:2] + line.split()[5:7] for line in lines[4:8]] == [
        ["1", "drain", "gpu-fault"],
        ["3", "fix-job", "KeyError:"],
        ["2", "fix-job", "gpu-oom"],
        ["1", "fix-job", "straggler"],
    ]


def test_the_json_has_incidents_and_a_drain_list(logs):
    report = as_json("--each", logs)
    jsonschema.validate(report, json.loads((ROOT / "docs/each.schema.json").read_text()))
    incident, own = report["incidents"][1], [job for job in JOBS if job.fault == "key-labels"]
    assert incident["paths"] == [str(logs / f"slurm-{job.id}.out") for job in own]
    assert (incident["cause"], incident["gpu_hours"]) == ("rank-crash", pytest.approx(hours("key-labels"), abs=0.01))
    assert [incident["first_seen"], incident["last_seen"]] == sorted(job.end.isoformat() for job in own)[::2]
    (drain,) = report["drain"]
    assert (drain["host"], [gpu["index"] for gpu in drain["gpus"]]) == ("node02", [JOBS[4].rank % 4])
    assert "Xid" in drain["evidence"][0]["text"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_one_sacct_table_serves_all_jobs_and_is_cited_as_it_is(write, encoding):
    rows = ["700|a|COMPLETED|0:0|01:00:00", "711|b|TIMEOUT|0:0|02:00:00", "722|c|FAILED|1:0|03:00:00"]
    table = "\r\n".join(["JobID|JobName|State|ExitCode|Elapsed", *rows, "733|vit|PREEMPTED|0:0|04:00:00"])
    logs = {"job-711/x.log": "step 1\n", "some/x.log": "SLURM_JOB_ID=722\nstep 1\n", "vit/x.log": "step 1\n"}
    folder = write({**logs, "z/x.log": "step 1\n", "sacct.txt": table.encode(encoding)})
    reports = as_json("--each", *sorted(folder.iterdir()))["reports"]
    assert [each["accounting"]["elapsed_seconds"] for each in reports] == [7200, 10800, 14400, None]
    cited = reports[0]["verdict"]["evidence"][0]
    assert (cited["file"], cited["line"], cited["text"]) == (str(folder / "sacct.txt"), 3, rows[1])


def test_the_two_streams_of_a_job_are_one_job_and_strays_are_named(write):
    folder = write({"a.out": "step 1\n", "a.err": "KeyError: 1\n", "b.out": "step 1\n"})
    assert as_json("--each", *sorted(folder.iterdir()))["paths"] == [str(folder / "a.out"), str(folder / "b.out")]
    assert as_json("--each", folder)["paths"] == [str(folder / "a.out"), str(folder / "b.out")]
    folder = write({"slurm-1.out": "step 1\n", "slurm-2.out": "step 1\n", "dmesg.txt": "text\n"})
    assert "dmesg.txt" in run("diagnose", "--each", folder).stderr


def test_a_second_pass_reads_only_what_is_new_and_counts_a_job_once(tmp_path):
    logs, store = many_jobs.write(tmp_path / "logs", JOBS[:3]), tmp_path / "store"
    (running := logs / f"slurm-{JOBS[0].id}.out").write_text(JOBS[0].log()[:4000])
    assert "kept 3 new runs" in run("diagnose", "--each", logs, "--store", store).stderr
    many_jobs.write(logs, JOBS[3:4], JOBS)
    running.write_text(JOBS[0].log())
    assert "kept 2 new runs" in run("diagnose", "--each", logs, "--store", store).stderr
    for part in store.glob("*/*/*.parquet"):
        part.unlink()
    again = run("diagnose", "--each", logs, "--store", store)
    assert "it had 4 already" in again.stderr
    assert again.stdout.startswith("3 of 4 jobs failed, in 2 distinct")
    assert run("diagnose", "--each", store).stdout.splitlines()[0] == again.stdout.splitlines()[0]


def test_a_store_with_old_and_damaged_runs(store, tmp_path):
    copy = shutil.copytree(store, tmp_path / "copy")
    shutil.copytree(KEPT_RUNS / "format-1", copy / "old")
    (copy / "torn").mkdir()
    (copy / "torn/stallscope-run.json").write_text("{")
    report = as_json("--each", copy)
    assert (len(report["reports"]), [each["path"] for each in report["unreadable"]]) == (9, [str(copy / "torn")])
    with load(copy) as runs:
        assert runs.sql("SELECT run FROM verdicts WHERE error IS NOT NULL")["run"].to_list() == ["torn"]
        assert runs.sql("SELECT count(DISTINCT run) AS n FROM events")["n"][0] == 9


def test_a_report_says_that_its_fault_was_seen_before(write, tmp_path):
    first, other, second = (write(Job.of(n, fault).log()) for n, fault in enumerate(["no-apex", "no-flash", "no-apex"]))
    assert [diagnose(each, store=tmp_path).seen_before for each in (first, other)] == [None, None]
    said = run("diagnose", second, "--store", tmp_path).stdout
    assert f"before, in 1 run of this store ({Job.of(0).end:%Y-%m-%d})" in said
    assert sorted(bool(diagnose(each).seen_before) for each in tmp_path.iterdir()) == [False, False, True]
    assert diagnose(second, store=tmp_path).seen_before is None  # it ended before the first, and is no news to itself
    assert diagnose(first, store=tmp_path).seen_before.count == 1


def test_sql_and_python_across_runs(store):
    query = "SELECT cause, count(*) AS n FROM lines JOIN verdicts USING (run) WHERE text LIKE '%labels%' GROUP BY 1"
    assert json.loads(run("query", store, query, "--format", "json").stdout) == [{"cause": "rank-crash", "n": 3}]
    assert "verdicts" in run("query", store).stdout
    with load(store) as runs:
        assert sorted(runs.pandas("verdicts")["name"]) == sorted(f"{job.name} {job.id}" for job in JOBS)
        with pytest.raises(InputError, match="a store of 8 runs"):
            _ = runs.diagnosis


def test_redaction_covers_the_accounting(logs):
    for shape in ("json", "text", "markdown", "html"):
        report = run("diagnose", "--each", logs, "--redact", "--format", shape).stdout
        report = report.partition("<script>")[0]
        private = {word for job in JOBS for word in (job.name, f'"{job.user}"', f", {job.user},", *job.hosts)}
        assert [word for word in private if word in report] == []


def test_the_html_file_has_the_same_view_offline(page, logs, tmp_path):
    run("diagnose", "--each", logs, "-o", tmp_path / "week.html")
    page.context.set_offline(True)
    page.goto((tmp_path / "week.html").as_uri())
    expect(page.locator(".fleet h1")).to_contain_text("7 of 8 jobs failed")
    expect(page.locator(".days .named")).to_have_count(1)
    rows = page.locator(".runs tbody tr:visible")
    page.get_by_role("link", name="3 jobs").click()
    expect(rows).to_have_count(3)
    page.get_by_label("Search").fill(str(JOBS[3].id))
    page.reload(wait_until="commit")
    expect(rows).to_have_count(1)
    rows.get_by_role("link").click()
    expect(page.locator(":target")).to_contain_text(str(JOBS[3].id))
