import bz2
import gzip
import io
import lzma
import os
import random
import tarfile
import zipfile

import pytest

from stallscope.analyzer import diagnose
from stallscope.parsers.intake import decoding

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


def zip_of(members, extra=b""):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            member = zipfile.ZipInfo(name)
            member.extra = extra
            archive.writestr(member, content)
    return buffer.getvalue()


PICKLE = b"\x80\x02}q\x00."
CHECKPOINT = {"model/data.pkl": PICKLE, "model/data/0": LOG, "model/version": "3\n"}


@pytest.mark.parametrize("beside", [{"run/data.pkl": PICKLE}, CHECKPOINT], ids=["a pickle", "an unpacked checkpoint"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_zip_of_logs_is_read_whatever_lies_beside_them(write, beside, pack):
    diagnosis = diagnose([write({"all.zip": pack(zip_of({**beside, "run/job.log": LOG + b"more\n"}))})])
    assert diagnosis.verdict.culprit_ranks == (3,)
    assert {each.file: each.skipped for each in diagnosis.inputs}["all.zip/run/job.log"] is False


SAYS_ERROR = "RuntimeError: CUDA error: an illegal memory access was encountered\n" * 9
NOISE = random.Random(0).randbytes(9000)
NOT_LOGS = {
    "checkpoint": (zip_of(CHECKPOINT), "checkpoint"),
    "cut checkpoint": (zip_of(CHECKPOINT, extra=b"FB\x02\x00ZZ")[:200], "checkpoint"),
    "docx": (zip_of({"word/document.xml": SAYS_ERROR, "[Content_Types].xml": "<Types/>"}), "office"),
    "ods": (zip_of({"content.xml": SAYS_ERROR, "META-INF/manifest.xml": "<manifest/>"}), "office"),
    "pdf": ("%PDF-1.4\n" + SAYS_ERROR, "office"),
    "rtf": ("{\\rtf1\\ansi\n" + SAYS_ERROR, "office"),
    "svg": ('<?xml version="1.0"?>\n<!-- a > b -->\n<svg width="1">\n' + SAYS_ERROR, "picture"),
    "png": (b"\x89PNG\r\n\x1a\n" + SAYS_ERROR.encode(), "picture"),
    "jpeg": (b"\xff\xd8\xff\xe1" + SAYS_ERROR.encode(), "picture"),
    "like utf-16": (b"a\0" + NOISE, "not a text file"),
    "like utf-32": (b"\x18\0\0\0" + NOISE, "not a text file"),
    "zeros, then data": (bytes(64) + NOISE, "not a text file"),
}


@pytest.mark.parametrize(("content", "reason"), NOT_LOGS.values(), ids=NOT_LOGS)
def test_other_files_are_skipped_by_their_content(write, content, reason):
    _, other = diagnose([write({"job.log": LOG, "other": content})]).inputs
    assert other.skipped
    assert [reason in problem.text for problem in other.problems] == [True]


def test_what_a_desktop_leaves_is_not_listed(write):
    files = {"run/job.log": LOG} | dict.fromkeys(
        ["__MACOSX/run/._job.log", "run/.DS_Store", "run/._job.log", "Thumbs.db", ".git/logs/HEAD"], b"\0\5\x16\7"
    )
    packed = {"a.zip": zip_of(files), "b.tgz": tarred("./._job.log", b"\0\5\x16\7")}
    assert [each.file for each in diagnose([write(files | packed)]).inputs] == ["a.zip/run/job.log", "run/job.log"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le"])
def test_encodings(write, encoding):
    line = "RuntimeError: CUDA out of memory. Größe ≥ 1"
    evidence = diagnose([write(("step\n" * 70_000 + line + "\n").encode(encoding))]).verdict.evidence[0]
    assert (evidence.line, evidence.text) == (70_001, line)


@pytest.mark.parametrize(
    ("content", "is_verbatim"), [(LOG, True), (b"caf\xe9\n" + LOG, True), (b"\0\0" + LOG, False)], ids=repr
)
def test_utf8_is_passed_on_as_it_is(content, is_verbatim):
    decoded = decoding.decode(io.BytesIO(content), pytest.fail)
    assert (b"".join(decoded.blocks), decoded.is_verbatim) == (content.lstrip(b"\0"), is_verbatim)


def test_a_tar_header_with_an_impossible_length_is_named_and_what_came_before_is_used(tmp_path):
    with tarfile.open(tmp_path / "logs.tar", "w") as archive:
        for name, kind, content in [
            ("job.log", tarfile.REGTYPE, LOG),
            ("header", tarfile.XHDTYPE, b"9" * 30 + b" mtime=1.5\n"),
            ("late.log", tarfile.REGTYPE, b"x\n"),
        ]:
            member = tarfile.TarInfo(name)
            member.type, member.size = kind, len(content)
            archive.addfile(member, io.BytesIO(content))
    found = diagnose(tmp_path / "logs.tar")
    assert found.verdict.culprit_ranks == (3,)
    assert [len(each.problems) for each in found.inputs] == [0, 1]


@pytest.mark.parametrize("pack", [tarred, zipped, lambda *member: gzip.decompress(tarred(*member))])
@pytest.mark.parametrize("order", [1, -1])
def test_archives_that_were_joined_are_all_read(write, pack, order):
    parts = [pack("node1.log", b"step 1\n"), pack("node2.log", b"step 1\n"), pack("node3.log", LOG)][::order]
    diagnosis = diagnose(write({"all": b"".join(parts)}))
    assert (diagnosis.verdict.cause, [each.problems for each in diagnosis.inputs]) == ("gpu-oom", [()] * 3)


@pytest.mark.parametrize("rest", [gzip.compress(LOG), gzip.compress(LOG * 100), lzma.compress(LOG)])
def test_what_follows_a_tar_and_is_none_is_listed_as_lost(write, rest):
    assert (
        "Part of the input could not be read" in diagnose(write({"all": tarred("job.log", LOG) + rest})).verdict.summary
    )
