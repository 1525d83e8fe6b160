import bz2
import gzip
import io
import lzma
import os
import tarfile
import zipfile

import pytest

from stallscope.analyzer import diagnose

LOG = b"starting\n[3]<stderr>:RuntimeError: CUDA out of memory.\n"


def zipped(name, content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(name, content)
    return buffer.getvalue()


def tarred(name, content):
    buffer, member = io.BytesIO(), tarfile.TarInfo(name)
    member.size = len(content)
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "cited"),
    [
        (gzip.compress(LOG), "data"),
        (bz2.compress(LOG), "data"),
        (lzma.compress(LOG), "data"),
        (zipped("job.log", LOG), "data/job.log"),
        (tarred("./out/job.log", LOG), "data/out/job.log"),
        (zipped("inner.tgz", tarred("job.log", LOG)), "data/inner.tgz/job.log"),
    ],
    ids=["gz", "bz2", "xz", "zip", "tar", "nested"],
)
def test_containers_are_told_by_content(write, content, cited):
    evidence = diagnose([write({"data": content})]).verdict.evidence[0]
    assert (evidence.file, evidence.line) == (cited, 2)


def test_a_cut_archive_gives_what_it_still_holds(write):
    content = gzip.compress(LOG + b"".join(b"%d\n" % number for number in range(50_000)))
    diagnosis = diagnose([write({"job.log.gz": content[: len(content) // 2]})])
    assert diagnosis.verdict.cause == "gpu-oom"
    assert "could not be read to its end" in diagnosis.inputs[0].problems[-1].text


def test_unreadable_files_are_reported_and_the_rest_analysed(write):
    folder = write(
        {"job.log": LOG, "model.bin": bytes(range(256)) * 9, "broken.zip": b"PK\x03\x04 no more", "empty": b""}
    )
    os.mkfifo(folder / "pipe")
    (folder / "loop").symlink_to(folder)
    (folder / "dangling").symlink_to(folder / "gone")
    diagnosis = diagnose([folder])
    assert diagnosis.verdict.culprit_ranks == (3,)
    assert {each.file for each in diagnosis.inputs if each.problems} == {
        "model.bin",
        "broken.zip",
        "pipe",
        "loop",
        "dangling",
    }


def test_files_are_named_as_typed_and_read_once(write, monkeypatch):
    monkeypatch.chdir(write({"a/job.log": LOG, "b.log": b"x\n"}))
    assert [each.file for each in diagnose(["a", "./b.log", "a/job.log"]).inputs] == ["a/job.log", "./b.log"]
