"""Gating, many jobs, baselines and CI artifacts."""

import bz2
import gzip
import io
import json
import lzma
import shutil
import tarfile
import zipfile

import jsonschema
import pytest
import simulate
from command import ROOT, SAMPLES, as_json, run
from simulate import GRADIENTS, Timeline, stall, steps, tagged

from stallscope.analyzer import diagnose
from stallscope.analyzer.comparison import examination, gate
from stallscope.parsers.intake.sources import zstd

STOPS = steps(range(4))
FINISHED = STOPS + tagged(0, "Training finished")
CLEARED = STOPS + stall({1: GRADIENTS}) + steps(range(4), 4, 8, 200) + tagged(0, "Training finished")
HUNG = STOPS + stall({1: GRADIENTS})
OOM = STOPS + tagged(1, "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB")


@pytest.mark.parametrize(
    ("log", "exit_code", "cause", "outcome", "met"),
    [
        (FINISHED, None, "healthy", "completed", []),
        (STOPS, None, "inconclusive", "unknown", ["warning"]),
        (STOPS, 0, "healthy", "completed", []),
        (STOPS, 1, "inconclusive", "failed", ["failure", "warning"]),
        (STOPS, 124, "killed", "failed", ["failure", "warning"]),
        (STOPS, 139, "rank-crash", "failed", ["failure", "warning"]),
        (FINISHED, 1, "inconclusive", "failed", ["failure", "warning"]),
        (CLEARED, None, "straggler", "completed", ["warning"]),
        (HUNG, 124, "straggler", "hung", ["failure", "warning"]),
        (HUNG, 0, "straggler", "completed", ["warning"]),
        (OOM, 0, "gpu-oom", "failed", ["failure", "warning", "gpu-oom"]),
    ],
)
def test_how_the_job_ended_decides_the_gate(write, log, exit_code, cause, outcome, met):
    diagnosis = diagnose(write(log), exit_code=exit_code)
    assert (diagnosis.verdict.cause, diagnosis.job.outcome) == (cause, outcome)
    assert [name for name in ("failure", "warning", "gpu-oom") if gate.rule_on(diagnosis, [name]).trips] == met


@pytest.mark.parametrize(
    ("log", "options", "status", "told"),
    [
        (OOM, "--fail-on gpu-fault,gpu-oom", 1, "the cause is gpu-oom"),
        (STOPS, "--fail-on failure", 0, "could not tell"),
        (STOPS, "--fail-on warning --min-confidence high", 1, "give --exit-code"),
        (
            STOPS + stall({1: ["allreduce.loss"]}),
            "--fail-on failure --min-confidence high",
            0,
            "only medium confidence",
        ),
        (OOM, "--fail-on gpu-om", 2, "did you mean gpu-oom"),
        (OOM, "--min-confidence high", 2, "narrows --fail-on"),
    ],
)
def test_the_gate_says_why(write, log, options, status, told):
    done = run("diagnose", write(log), *options.split())
    assert (done.returncode, told in done.stderr) == (status, True)


def test_a_kept_run_remembers_the_exit_code(write, tmp_path):
    assert diagnose(write(STOPS), exit_code=0, store=tmp_path) == diagnose(tmp_path)
    assert diagnose(tmp_path, exit_code=1).job.outcome == "failed"


def test_each_lists_the_hosts_to_drain_with_their_gpus(write):
    def lost(host, uuid):
        kernel = f"Mar  4 10:00:00 {host} kernel: NVRM: "
        return write(f"{kernel}GPU at PCI:0000:3b:00: GPU-{uuid}\n{kernel}Xid (PCI:0000:3b:00): 79, fell off the bus\n")

    jobs = [
        lost("node1", "aaaa"),
        lost("node2", "aaaa"),
        lost("node2", "bbbb"),
        write(FINISHED),
        write({"x": b"\1" * 99}),
    ]
    report = as_json("--each", *jobs, jobs[0])
    jsonschema.validate(report, json.loads((ROOT / "docs/each.schema.json").read_text()))
    assert [each["verdict"]["cause"] for each in report["reports"]] == ["gpu-fault"] * 3 + ["healthy"]
    drained = [(each["host"], [gpu["uuid"] for gpu in each["gpus"]], len(each["paths"])) for each in report["drain"]]
    assert (drained, len(report["unreadable"])) == ([("node2", ["GPU-bbbb"], 2), ("node1", ["GPU-aaaa"], 1)], 1)
    assert "repeat_offenders" not in report
    assert 'name="node2"' in run("diagnose", "--each", *jobs, "--format", "junit").stdout
    assert [run("diagnose", "--each", *jobs[3:], "--fail-on", level).returncode for level in gate.LEVELS] == [0, 1]


def healthy_job(network="IB", late_ms=0, version="2.18.3", warning="step 7: UserWarning: /a/b.py is old"):
    init = "".join(tagged(rank, simulate.nccl_init(rank, 8, network=network)) for rank in range(8))
    timeline = Timeline().train(8, 20, late=lambda step, rank: late_ms * (rank == step % 8))
    return {"job.log": f"NCCL version {version}\n{init}{warning}\n{FINISHED}", "timeline.json": timeline.text()}


@pytest.mark.parametrize(
    ("changes", "kinds"),
    [
        ({}, []),
        ({"late_ms": 3, "warning": "step 9: UserWarning: /c/d/b.py is old"}, []),
        ({"late_ms": 40}, ["regression-step-time", "regression-latency"]),
        ({"network": "Socket"}, ["regression-transport"]),
        ({"version": "2.19.4"}, ["changed-versions"]),
        ({"warning": "WARNING: falling back to the slow tokenizer"}, ["regression-new-messages"]),
    ],
)
def test_a_regression_against_the_baseline_is_a_finding(read, changes, kinds):
    good = examination.profile(read(healthy_job(), keep_raw=True))
    diagnosis = examination.against(read(healthy_job(**changes), keep_raw=True), good)
    assert [f.kind for f in diagnosis.findings if f.kind.startswith(("regression", "changed"))] == kinds


def test_step_time_comes_from_the_log_if_there_is_no_timeline(write):
    def log(seconds):
        return write(
            "".join(f"{simulate.at(n * seconds)} step {n} loss 1\n" for n in range(40)) + "Training finished\n"
        )

    done = run("diagnose", log(2), "--baseline", log(1), "--fail-on", "warning")
    assert (done.returncode, "2,000.0 ms, up from 1,000.0 ms" in done.stdout) == (1, True)


@pytest.mark.parametrize("sample", ["two-host-oom", "lost-gpu", "stuck-rank"])
def test_a_zip_gives_the_verdict_of_its_folder(sample, tmp_path):
    packed, folder = (
        diagnose(p).verdict for p in (shutil.make_archive(tmp_path / "a", "zip", SAMPLES / sample), SAMPLES / sample)
    )
    assert (packed.summary, packed.confidence, packed.culprit_gpus) == (
        folder.summary,
        folder.confidence,
        folder.culprit_gpus,
    )


@pytest.mark.parametrize("codec", [gzip, bz2, lzma, zstd])
def test_nested_archives_with_a_damaged_member(codec, write):
    def tar(files):
        with tarfile.open(fileobj=(out := io.BytesIO()), mode="w") as archive:
            for name, data in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
        return out.getvalue()

    with zipfile.ZipFile(inner := io.BytesIO(), "w") as archive:
        archive.writestr("job.log.z", codec.compress(OOM.encode()))
    packed = codec.compress(tar({"bad": codec.compress(OOM.encode())[:20], "inner.zip": inner.getvalue()}))
    diagnosis = diagnose(write({"artifact": tar({"logs": packed})}))
    assert diagnosis.verdict.evidence[0].file == "artifact/logs/inner.zip/job.log.z"
    assert diagnosis.inputs[0].problems


@pytest.mark.parametrize(
    "prefix",
    [
        "2026-07-08T08:48:20.9216603Z ",
        "gpu tests (2.4)\tRun training\t2026-07-08T08:48:20.9216603Z ",
        "2026-07-08T08:48:20.921660Z 01E ",
        "[2026-07-08T08:48:20.921Z] ",
        "08:48:20  ",
        "\x1b_bk;t=1783500500921\x07",
    ],
)
@pytest.mark.parametrize("tag", ["[1,{}]<stderr>:", "{}: "])
def test_a_downloaded_job_log_keeps_its_ranks(answer, prefix, tag):
    lines = [f"{tag.format(rank)}step 1 loss 2" for rank in range(4)] + [f"{tag.format(2)}KeyError: 'label'"]
    assert answer("".join(f"{prefix}{line}\n" for line in lines)) == ("rank-crash", [2])


def test_irrelevant_files_do_not_change_the_verdict(report):
    header = json.dumps({f"layer{n}": {"note": "CUDA out of memory"} for n in range(999)}).encode()
    files = {
        "job.log": FINISHED,
        "train.py": "import torch\nraise RuntimeError('CUDA out of memory')\n",
        "model.safetensors": len(header).to_bytes(8, "little") + header,
        "zeros.bin": bytes(99999),
    }
    assert [each.file for each in report(files).inputs if each.kinds] == ["job.log"]
