"""Hostile input, in a real process with a cap on its memory and time."""

import bz2
import gzip
import io
import json
import os
import pickle
import subprocess
import sys
import tarfile
import zipfile

import pytest
from command import COMMAND, run

from stallscope.analyzer import diagnose
from stallscope.parsers.intake import sources

OOM = b"[1,2]<stderr>:RuntimeError: CUDA out of memory. Tried to allocate 2 GiB\n"
MOST_MEGABYTES = 1500
MEASURED = (
    "import resource as r, subprocess, sys; code = subprocess.call(sys.argv[1:], timeout=100);"
    "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss >> 10, file=sys.stderr); sys.exit(code)"
)
DUMP = pickle.dumps({"pg_config": {}}, 2)[:-1]


def nested(times):
    content = OOM
    for _ in range(times):
        content = gzip.compress(content)
    return content


HOSTILE = {
    "bomb": (lambda: bz2.compress((b"x" * 999 + b"\n") * 20_000) * 5000, "expands more than 400 times"),
    "bomb-of-nuls": (lambda: bz2.compress(bytes(20_000_000)) * 5000, "expands more than 400 times"),
    "nesting": (lambda: nested(50), "nested more than 6 deep"),
    "long-line": (lambda: gzip.compress(b"x" * 40_000_000), "more than 16 MiB"),
    "deep-json": (lambda: b'{"pg_config": ' + b"[" * 1_000_000, "was not used"),
    "deep-pickle": (lambda: DUMP + b")" + b"\x85" * 1_000_000 + b"Ns.", "pickle is damaged"),
    "wide-pickle": (lambda: DUMP + b")q\x09" + b"h\x09\x86q\x09" * 200 + b"Ns.", "pickle is damaged"),
    "deep-xml": (lambda: b"<nvidia_smi_log>\n" + b"<a>\n" * 100_000, "XML is damaged"),
    "xml-entities": (
        lambda: b'<!DOCTYPE a [<!ENTITY a "aaaa">]>\n<nvidia_smi_log>\n<gpu id="1">\n<uuid>&a;</uuid>\n',
        "XML is damaged",
    ),
    "rank-range": (lambda: b"srun: error: n1: tasks 0-4000000000: Exited with exit code 1\n", "too large for a rank"),
    "rank-tag": (lambda: b"[1,2000000000]<stderr>:KeyError: 3\n", "too large for a rank"),
    "rank-ranges": (
        lambda: b"".join(b"srun: error: n1: tasks 0-%d: Terminated\n" % (200_000 + n) for n in range(3000)),
        None,
    ),
    "backtracking": (lambda: b"| NVIDIA-SMI 1 |\n" + (b"| 0 1 C a" + b" " * 100_000 + b"1MiB x |\n") * 50, None),
    "blank-lines": (lambda: gzip.compress(b"a" + b"\n" * 17_000_000), None),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_input_is_bounded_and_the_rest_is_analysed(write, name):
    make, words = HOSTILE[name]
    folder = write({"a.log": OOM, "trace_1": make()})
    command = [sys.executable, "-c", MEASURED, COMMAND, "diagnose", folder, "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-800:]
    assert json.loads(done.stdout)["verdict"]["culprit_ranks"] == [2]
    assert int(done.stderr.split()[-1]) < MOST_MEGABYTES
    assert words is None or words in done.stderr


def test_members_beyond_the_limit_are_refused(write, monkeypatch):
    monkeypatch.setattr(sources, "MOST_MEMBERS", 3)
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for number in range(9):
            archive.writestr(f"{number}.log", OOM)
    inputs = diagnose(write({"logs.zip": buffer.getvalue()})).inputs
    assert [each.file for each in inputs] == ["logs.zip/0.log", "logs.zip/1.log", "logs.zip/2.log", "logs.zip"]
    assert "more than 3 members" in inputs[-1].problems[0].text


def test_members_and_links_lead_nowhere(write):
    outside = write({"secret.log": OOM}) / "secret.log"
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        link = tarfile.TarInfo("link.log")
        link.type, link.linkname = tarfile.SYMTYPE, str(outside)
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("../escaped.log"), io.BytesIO())
    folder = write({"logs.tar": buffer.getvalue(), "job.log": "step 1\n"})
    (folder / "out.log").symlink_to(outside)
    diagnosis = diagnose(folder)
    assert diagnosis.verdict.cause == "inconclusive"
    assert "leads out of the folder" in diagnosis.inputs[-1].problems[0].text
    assert not list(folder.parent.rglob("escaped.log"))


def test_pipes_and_devices_end(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, words in ((tmp_path / "pipe", "empty"), ("/dev/zero", "a device")):
        done = run("diagnose", path, timeout=60)
        assert (done.returncode, words in done.stderr) == (2, True)
    piped = subprocess.run(["bash", "-c", f"{COMMAND} diagnose <(cat)"], input=OOM, capture_output=True, check=True)
    assert b"\ngpu-oom, " in piped.stdout


@pytest.mark.parametrize("form", ["text", "markdown", "json", "junit"])
def test_escape_sequences_never_reach_the_terminal(write, form):
    escapes = "\x1b]0;title\x1b\\\x1bc\x9b2J\x1bP+q\x07"
    done = run("diagnose", write({f"a{escapes}.log": f"KeyError: {escapes}"}), "--format", form)
    assert "KeyError" in done.stdout
    assert not set(done.stdout + done.stderr) & set("\x1b\x9b\x07")
