"""The command as its users run it."""

import json
import os
import pty
import resource
import subprocess
import sys
import time
from functools import partial

import generate
import jsonschema
import pytest
import simulate
from command import COMMAND, ROOT, SAMPLES, run

from stallscope.analyzer.catalogue.causes import all_causes
from stallscope.app.dashboard.samples import all_samples

EXPECTED = {
    "two-host-oom": ("gpu-oom", [5]),
    "lost-gpu": ("gpu-fault", [6]),
    "cross-socket": ("topology", [3]),
    "stuck-rank": ("straggler", [2]),
    "slow-rank": ("straggler", [2]),
    "slow-loader": ("straggler", [2]),
    "crashed-rank": ("rank-crash", [2]),
    "name-mismatch": ("name-mismatch", [2]),
    "healthy": ("healthy", []),
    "torchrun-stuck": ("straggler", [2]),
    "torchrun-crash": ("rank-crash", [2]),
    "torchrun-mismatch": ("collective-mismatch", [2]),
    "watchdog-timeout": ("straggler", [5]),
}


@pytest.mark.parametrize("sample", all_samples())
def test_samples_give_their_cause_in_the_published_form(sample):
    done = run("diagnose", SAMPLES / sample, "--format", "json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["verdict"]["cause"], report["verdict"]["culprit_ranks"]) == (0, *EXPECTED[sample])
    jsonschema.validate(report, json.loads((ROOT / "docs/report.schema.json").read_text()))


def test_only_the_join_explains_the_two_host_sample(report):
    files = simulate.two_host_oom()
    joined, log_alone = report(files).verdict, report(files["job.log"]).verdict
    assert (joined.confidence, joined.culprit_hosts, joined.culprit_gpus[0].index) == ("high", ("node02",), 1)
    assert "Pid 2291" in joined.summary
    assert (log_alone.confidence, log_alone.culprit_hosts) == ("medium", ())


@pytest.mark.parametrize("arguments", [["explain", "healthy"], ["diagnose", SAMPLES / "healthy"]])
def test_colour_on_a_terminal(arguments):
    reader, terminal = pty.openpty()
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {"TERM": "xterm"}
    subprocess.run([COMMAND, *arguments], stdout=terminal, env=environment, check=True)
    assert b"\x1b[" in os.read(reader, 4096)
    os.close(reader)
    os.close(terminal)


def test_log_text_stays_text():
    output = run("diagnose", "-", input="ValueError: [bold]x[/oops] :smile: \x1b]0;title\x1bc\x9b2J\n").stdout
    assert "[bold]x[/oops] :smile:" in output
    assert "-:1" in output
    assert not {"\x1b", "\x9b"} & set(output)


@pytest.mark.parametrize(
    ("files", "path", "words"),
    [
        ({"x": "x"}, "gone", "no such file"),
        ({}, ".", "holds no files"),
        ({"x": b"\x00\x01\x02" * 99, "y": ""}, ".", "nothing readable"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(tmp_path, write, files, path, words):
    done = run("diagnose", path, cwd=write(files) if files else tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert words in done.stderr


def test_output_file_and_store(tmp_path):
    done = run("diagnose", SAMPLES / "healthy", "-o", tmp_path / "report.json", "--store", tmp_path / "runs")
    assert (done.returncode, done.stdout) == (0, "")
    again = run("diagnose", done.stderr.split()[-1], "--format", "json")
    assert again.stdout == (tmp_path / "report.json").read_text()


def test_a_report_that_does_not_fit_leaves_the_earlier_one(tmp_path):
    (report := tmp_path / "report.json").write_text(earlier := '{"schema_version": 1, "reports": []}')
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (1000, 1000))
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}  # the limit would cut those files too
    done = run("diagnose", SAMPLES / "lost-gpu", "-o", report, preexec_fn=limit, env=environment)
    assert (done.returncode, "cannot write the report" in done.stderr) == (2, True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"report.json": earlier}


def test_sigterm_leaves_no_temporary_folder(tmp_path):
    with subprocess.Popen([COMMAND, "diagnose", "-", "--store", tmp_path], stdin=subprocess.PIPE) as process:
        while not list(tmp_path.glob("*/run")) and process.poll() is None:
            time.sleep(0.05)
        process.terminate()
        assert process.wait(60) == 143
    assert list(tmp_path.iterdir()) == []


def test_csv_holds_no_escape_and_no_formula_and_json_is_verbatim(write):
    lines = ["=1+1", "\x1b[31m@SUM(A1)\x1b[0m", "a\x1bcb", "-6", " -2+cmd"]
    query = ("query", write("\n".join(lines)), 'select text as "=x", -1 as n from lines', "--format")
    shown = ["'=x,n", "'=1+1,-1", "'@SUM(A1),-1", "a\ufffdcb,-1", "-6,-1", "' -2+cmd,-1"]
    assert run(*query, "csv").stdout.splitlines() == shown
    assert [row["=x"] for row in json.loads(run(*query, "json").stdout)] == lines


def test_explain():
    assert all(cause in run("explain").stdout for cause in ("gpu-oom", "killed"))
    assert all_causes()["storage"].meaning in run("explain", "storage").stdout
    unknown = run("explain", "gpu-om")
    assert (unknown.returncode, "did you mean gpu-oom?" in unknown.stderr) == (2, True)


def test_a_fault_of_its_own_exits_with_3():
    code = "import stallscope.analyzer.analysis as a, stallscope.app.cli as c; a.judge_attempts = None; c.main()"
    assert (
        subprocess.run(
            [sys.executable, "-c", code, "diagnose", SAMPLES / "healthy"], capture_output=True, check=False
        ).returncode
        == 3
    )


def test_help_does_not_import_polars():
    done = run("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "click" in done.stderr
    assert "polars" not in done.stderr


def test_diagnose_imports_neither_dash_nor_pandas():
    done = run("diagnose", SAMPLES / "two-host-oom", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert imported & {"polars", "dash", "pandas", "plotly", "pyarrow"} == {"polars"}


def test_generated_files_are_current():
    for name, make in generate.PAGES.items():
        assert (ROOT / "docs" / name).read_text() == make(), "run `make docs`"
    for sample, make in simulate.SAMPLES.items():
        assert {path.name: path.read_text() for path in (SAMPLES / sample).iterdir()} == make()
