"""However a run was kept, it gives the same report when a later release derives its tables again."""

import gzip
import json
import subprocess

import pytest
from command import COMMAND, SAMPLES, run
from layouts import log, packed, sacct, three

from stallscope.analyzer import diagnose
from stallscope.analyzer.runs.store import MANIFEST, runs_in
from stallscope.app.dashboard import worker
from stallscope.parsers.intake.locations import Location

OOM = "RuntimeError: CUDA out of memory. Tried to allocate 2 GiB"
SMALL, LARGE = log(0, 1, OOM), log(None, 1, OOM, range(30_000))
KERNEL = "[812.5] mlx5_core 0000:3b:00.0: Port module event\n"


def assert_same_after_an_upgrade(store, cause="gpu-oom"):
    before = [diagnose(folder) for folder in runs_in(store)]
    for manifest in store.glob(f"*/{MANIFEST}"):
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"read_with": "0-another"}))
    assert [diagnose(folder) for folder in runs_in(store)] == before
    assert cause in [each.verdict.cause for each in before]


@pytest.mark.parametrize(
    "files",
    [
        {"output.md": LARGE},
        {"output.md": SMALL},
        {"run.sh": LARGE},
        {"output.md.gz": gzip.compress(LARGE.encode())},
        {"all.zip": packed({"output.md": SMALL, "empty": ""}, "zip")},
        {"job.log": SMALL, "notes.md": "RuntimeError: uncorrectable ECC error\n", "model.bin": bytes(range(256)) * 9},
        {"job.log": SMALL.encode("utf-16"), "dmesg.txt": KERNEL.replace("\n", "\r")},
        {"job.log": bytes(5000) + SMALL.encode() + b"\xff\xfe cut"},
        {"job.log.gz": gzip.compress((SMALL + LARGE).encode())[:-9000]},
        {"job.log": "\r".join(f"{n}/9000 [==>]" for n in range(9000)) + "\n" + SMALL},
        {"all.tgz": packed({"job.log": log()}, "tgz") + packed({"job.log": SMALL}, "tgz")},
        {"slurm-410001.out": SMALL, "sacct.txt": sacct()},
    ],
    ids=lambda files: "+".join(files),
)
@pytest.mark.parametrize("as_a_folder", [False, True])
def test_files_that_diagnose_kept(write, tmp_path, files, as_a_folder):
    folder = write(files)
    fresh = diagnose(folder if as_a_folder else sorted(folder.iterdir()), store=tmp_path)
    assert_same_after_an_upgrade(tmp_path, fresh.verdict.cause)


def test_standard_input_with_rules_and_an_exit_code(tmp_path):
    (rules := tmp_path / "rules.toml").write_text('[message.x]\ncontains = "FABMON"\ncause = "storage"\nmeaning = "X."')
    command = [COMMAND, "diagnose", "-", "--rules", rules, "--exit-code", "1", "--store", tmp_path / "store"]
    subprocess.run(command, input=log() + "FABMON\n", text=True, capture_output=True, check=True)
    assert_same_after_an_upgrade(tmp_path / "store", "storage")


def test_jobs_that_each_kept_and_that_got_their_accounting_later(write, tmp_path):
    folder = write({"week.zip": packed(three("slurm-{id}.out"), "zip"), "output.md": LARGE, "sacct.txt": sacct()})
    run("diagnose", "--each", folder / "week.zip", folder / "output.md", "--store", tmp_path)
    run("diagnose", "--each", folder / "sacct.txt", "--store", tmp_path)
    assert_same_after_an_upgrade(tmp_path)


@pytest.mark.parametrize("upgrades_first", [False, True])
def test_an_upload_that_files_were_added_to_and_removed_from(write, tmp_path, upgrades_first):
    folder, store = write({"output.md": LARGE, "a.txt": KERNEL, "b.txt": KERNEL}), tmp_path / "store"

    def change(kept, *paths, **options):
        uploads = tuple(Location(path.name, path) for path in paths)
        return store / worker._carry_out(worker.Order("up", kept, uploads, **options), store, tmp_path)

    store.mkdir()
    kept = change(None, folder / "output.md")
    if upgrades_first:
        assert_same_after_an_upgrade(store)
    change(kept, folder / "a.txt", folder / "b.txt", SAMPLES / "torchrun-mismatch/trace_rank_0")
    change(kept, removes="a.txt")
    assert_same_after_an_upgrade(store)
