"""A secret in a log or on a command line reaches no report and no saved stack."""

import os
import subprocess
import sys

import pytest
from command import SAMPLES, run
from layouts import log

from stallscope.analyzer import diagnose, load
from stallscope.app import reports
from stallscope.app.reports import gathering

SECRET = "Madeup" + "0123456789"
FORMATS = ("text", "json", "markdown", "html", "junit")


def rendered(folder, baseline=None):
    contents = gathering.gather([str(folder)], gathering.Options(None, None, baseline, with_charts=True), print)
    return "".join(reports.render(contents, each) for each in FORMATS)


@pytest.mark.parametrize("sample", sorted({path.parent.name for path in SAMPLES.glob("*/*.log")}))
def test_a_secret_on_every_line_is_in_no_report(write, sample):
    files = {path.name: path.read_bytes() for path in (SAMPLES / sample).iterdir() if path.is_file()}
    ending = f" api_key={SECRET}\n".encode()
    planted = {
        name: data.replace(b"\n", ending) if name.endswith((".log", ".txt")) else data for name, data in files.items()
    }
    text = rendered(write(planted), str(SAMPLES / sample))
    assert ("[secret]" in text, "Madeup" in text) == (True, False)


@pytest.mark.parametrize("padding", [*range(80, 140, 12), 370, 590])
def test_a_line_that_is_cut_within_a_secret_leaves_none_of_it(write, padding):
    error = f"LeaseError: {'x' * padding} redis://:{SECRET}@cache:6379"
    assert "Made" not in rendered(write(log(0, 1, error))).partition("<script>")[0]


def test_a_value_on_the_line_after_its_name_is_masked_in_the_context(write):
    text = rendered(write(log() + f"- name: HF_TOKEN\n  value: {SECRET}\n" + log(1, 1, "KeyError: 1", [])))
    assert ("HF_TOKEN" in text, SECRET in text) == (True, False)


def test_a_secret_neither_splits_an_incident_nor_leaves_the_stored_log(write, tmp_path):
    first, second = (write(log(0, 1, f"LeaseError: refused password={word}")) for word in ("hunter", "gatherer"))
    assert diagnose(first, store=tmp_path).verdict.fingerprint == diagnose(second).verdict.fingerprint
    with load(tmp_path) as kept:
        assert kept.polars("lines")["text"][-1].endswith("password=hunter")


@pytest.mark.skipif(sys.platform != "linux", reason="the collector reads /proc")
def test_the_collector_masks_command_lines_and_closes_its_folder(tmp_path):
    arguments = ["--password", f"two words {SECRET}", "--lr", "0.125", str(tmp_path)]
    command = [sys.executable, "-c", "print(flush=True); input()", *arguments]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | {"RANK": "0"}
    ) as job:
        job.stdout.readline()
        (tmp_path / "py-spy").write_text('#!/bin/sh\nprintf "Process $4: "; tr "\\0" " " < /proc/$4/cmdline\n')
        (tmp_path / "py-spy").chmod(0o755)
        environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        run("collect", "-o", tmp_path / "out", "--interval", "0", "--match", f"0.125 {tmp_path}", env=environment)
        job.communicate(b"\n")
    (folder,) = (tmp_path / "out").iterdir()
    assert "--password '[secret]' --lr 0.125" in next(folder.glob("stack-*")).read_text()
    assert {path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())} == {0}


@pytest.mark.parametrize(
    "text",
    ["token: abcd1", "hf_AbCdEfGh", "eyJhbGciOiJIUzI1NiIsInR5", "?X-Amz-Date=20250304T1", "basic qwertzuiopasdf"],
)
def test_redaction_also_hides_what_only_may_be_a_secret(write, text):
    report = run("diagnose", write(log(0, 1, f"KeyError: {text} was refused")), "--redact").stdout
    assert ("was refused" in " ".join(report.split()), text[-5:] in report) == (True, False)
