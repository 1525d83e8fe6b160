"""The Python API and SQL."""

import json

import pytest
from command import SAMPLES, run

from stallscope import analyzer
from stallscope.analyzer import InputError, diagnose, load
from stallscope.analyzer.runs import store


def test_the_public_names():
    assert analyzer.__all__ == ["Diagnosis", "InputError", "LoadedRun", "diagnose", "load"]


def test_every_table_comes_as_polars_and_pandas_from_logs_or_a_kept_run(tmp_path):
    with load(SAMPLES / "two-host-oom", store=tmp_path) as fresh, load(tmp_path) as kept:
        assert fresh.diagnosis == kept.diagnosis == diagnose(SAMPLES / "two-host-oom")
        for name in kept.tables:
            assert len(kept.pandas(name)) == len(fresh.polars(name))
            assert {*kept.pandas(name)} == {*fresh.polars(name).columns, "run"}
        assert len(kept.pandas("gpus")) == 8
        with pytest.raises(InputError, match="no table is called gpu;"):
            kept.polars("gpu")


def test_temporary_tables_last_until_the_run_is_closed(monkeypatch, tmp_path):
    monkeypatch.setattr(store.writer, "_SPILL_BYTES", 0)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with load(SAMPLES / "lost-gpu") as loaded:
        assert loaded.sql("SELECT count(*) FROM lines").item() == 70
        assert list(tmp_path.iterdir())
    assert not list(tmp_path.iterdir())


def test_query_lists_tables_gives_rows_and_names_a_mistake():
    def query(*arguments):
        return run("query", SAMPLES / "two-host-oom", *arguments)

    assert "gpu_processes" in query().stdout
    select = "SELECT DISTINCT ranks FROM waits WHERE listed = 'missing'"
    assert json.loads(query(select, "--format", "json").stdout) == [{"ranks": [5]}]
    assert query(select, "--format", "csv").stdout == "ranks\n5\n"
    mistaken = query("SELECT colour FROM gpus")
    assert (mistaken.returncode, "colour" in mistaken.stderr) == (2, True)
