import json
import shutil
import tempfile
from pathlib import Path

import polars as pl
import pytest
from command import KEPT_RUNS, SAMPLES
from simulate import two_host_oom

from stallscope.analyzer import InputError, diagnose, load
from stallscope.analyzer.runs import store
from stallscope.analyzer.runs.ingest import read_into
from stallscope.analyzer.runs.store import RunWriter
from stallscope.parsers.intake.locations import Location
from stallscope.parsers.schema import SCHEMAS


@pytest.fixture
def kept(write, tmp_path):
    diagnose([write(two_host_oom())], store=tmp_path / "store")
    (run,) = (tmp_path / "store").iterdir()
    return run


def test_a_kept_run_is_diagnosed_without_its_logs(write, tmp_path):
    logs = write(two_host_oom())
    fresh = diagnose([logs])
    assert diagnose([logs], store=tmp_path) == fresh
    shutil.rmtree(logs)
    assert diagnose([tmp_path]) == diagnose(list(tmp_path.iterdir())) == fresh


def test_it_holds_all_lines_in_typed_tables(kept):
    for table, schema in SCHEMAS.items():
        assert pl.read_parquet(kept / table).schema == schema
    lines = pl.read_parquet(kept / "lines").join(pl.read_parquet(kept / "files"), on="file").sort("line")
    for name, text in two_host_oom().items():
        assert lines.filter(name=name)["text"].to_list() == ([] if name.endswith(".json") else text.splitlines())
    assert pl.read_parquet(kept / "timeline_events").height > pl.read_parquet(kept / "timelines")["events"][0] > 0


def test_without_a_store_nothing_is_left_even_if_tables_spill(write, tmp_path, monkeypatch):
    logs = write(two_host_oom())
    in_memory = diagnose([logs])
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(store.writer, "_SPILL_BYTES", 0)
    assert diagnose([logs]) == in_memory
    assert list(tmp_path.iterdir()) == []


def test_a_failed_write_leaves_no_run(write, tmp_path, monkeypatch):
    def full_disk(*arguments):
        raise OSError(28, "No space left on device")

    logs = write(two_host_oom())
    monkeypatch.setattr(Path, "write_bytes", full_disk)
    with pytest.raises(InputError, match="No space left"):
        diagnose([logs], store=tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_a_store_inside_the_input_is_not_read_as_logs(write):
    logs = write(two_host_oom())
    assert diagnose([logs], store=logs / "store") == diagnose([logs], store=logs / "store")
    with pytest.raises(InputError, match="holds 2 runs"):
        diagnose([logs / "store"])


def test_a_newer_format_is_refused_by_name(kept):
    manifest = kept / store.MANIFEST
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="format 99"):
        diagnose([kept])


@pytest.mark.parametrize("damaged", [store.MANIFEST, "events/part-00000.parquet"])
def test_a_damaged_run_gets_a_clear_error(kept, damaged):
    (kept / damaged).write_bytes(b"{")
    with pytest.raises(InputError, match="damaged"):
        diagnose([kept])


def test_format_6_still_opens():
    with load(KEPT_RUNS / "format-6") as run:
        assert (run.diagnosis.verdict.cause, run.diagnosis.reached.step) == ("gpu-oom", "step 1029/10000")
        assert run.polars("activity")["step"].max() == 1029


def test_format_5_still_opens():
    verdict = diagnose(KEPT_RUNS / "format-5").verdict
    assert (verdict.cause, verdict.culprit_ranks) == ("collective-mismatch", (0,))


def test_a_run_of_the_last_release_gains_and_is_not_changed():
    """That release took the comment in config.yaml for an error, and kept no frames of tracebacks."""
    kept = KEPT_RUNS / "format-4-job-folder"
    before = {path: path.read_bytes() for path in kept.rglob("*") if path.is_file()}
    diagnosis = diagnose(kept)
    assert diagnosis.verdict == diagnose(KEPT_RUNS / "format-5").verdict
    assert [each.file for each in diagnosis.inputs if each.skipped] == ["config.yaml"]
    assert {path: path.read_bytes() for path in kept.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("sample", sorted({path.parent.name for path in SAMPLES.glob("*/*.log")}))
def test_deriving_the_tables_again_gives_what_reading_the_files_does(sample, tmp_path):
    fresh = diagnose([SAMPLES / sample], store=tmp_path)
    (manifest,) = tmp_path.glob(f"*/{store.MANIFEST}")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"read_with": "another release"}))
    assert diagnose([tmp_path]) == fresh


def test_format_4_still_opens():
    verdict = diagnose(KEPT_RUNS / "format-4").verdict
    assert (verdict.cause, verdict.kind, verdict.culprit_ranks) == ("network-fault", "fabric-down", (1,))
    assert "Part of the input could not be read" in verdict.summary


def test_format_3_still_opens():
    with load(KEPT_RUNS / "format-3") as run:
        assert (run.diagnosis.verdict.cause, run.diagnosis.verdict.culprit_ranks) == ("gpu-oom", (1,))
        assert run.polars("events")["repeats"].sum() == 60


def test_format_2_still_opens():
    verdict = diagnose([KEPT_RUNS / "format-2"]).verdict
    assert (verdict.cause, verdict.culprit_ranks) == ("collective-mismatch", (2,))


def test_files_can_be_added_to_a_run_of_format_1(tmp_path):
    kept = shutil.copytree(KEPT_RUNS / "format-1", tmp_path / "old")
    with RunWriter(tmp_path, extending=kept) as writer:
        read_into(writer, [Location("trace_0", SAMPLES / "torchrun-mismatch/trace_rank_0")], True, None)
        writer.keep()
    with load(kept) as run:
        assert (run.diagnosis.verdict.cause, run.polars("dumps").height) == ("gpu-oom", 1)


def test_format_1_still_opens():
    verdict = diagnose([KEPT_RUNS / "format-1"]).verdict
    assert (verdict.cause, verdict.culprit_ranks, verdict.culprit_hosts) == ("gpu-oom", (5,), ("node02",))


def test_a_file_system_without_locks_still_keeps_a_run(write, tmp_path, no_locks):
    assert diagnose(write("step 1\n"), store=tmp_path) == diagnose(tmp_path)
