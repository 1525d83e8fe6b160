import os
import signal

import pytest
from command import ROOT, SAMPLES

from stallscope.analyzer import InputError, diagnose
from stallscope.analyzer.fleet import batch, jobs, parallel
from stallscope.analyzer.fleet.failures import Failure


def test_jobs_that_are_read_together_do_not_bear_on_each_other():
    paths = [*ROOT.glob("tests/cases/**/input"), *(each.parent for each in SAMPLES.glob("*/*.log"))]
    found = jobs.of_paths([str(path) for path in sorted(paths)], None)
    assert len(found.jobs) > 30
    for number, done in batch.diagnose_each(found, batch.Settings()):
        assert done.report.diagnosis == diagnose(found.jobs[number].path)


def test_a_job_that_raises_or_is_killed_stops_no_other(monkeypatch):
    monkeypatch.setattr(parallel, "core_count", lambda: 2)
    # SIGCHLD does nothing, and there is no signal 999.
    signals = [signal.SIGCHLD, signal.SIGKILL, "text", 999, signal.SIGCHLD]
    found = dict(parallel.results(signal.raise_signal, signals))
    assert [found[0], found[4], "killed" in found[1].error] == [None, None, True]
    assert ("TypeError" in found[2].details, found[3].details) == (True, None)
    assert "POLARS_MAX_THREADS" not in os.environ


def test_a_lot_that_fails_is_tried_again_job_by_job(write, monkeypatch):
    monkeypatch.setattr(batch.together, "read", lambda *_: 1 / 0)
    found = jobs.of_paths([str(write("step 1\n")), str(write({"x": b"\1" * 99}))], None)
    assert {n: isinstance(each, Failure) for n, each in batch.diagnose_each(found, batch.Settings())} == {0: 0, 1: 1}


def test_a_path_that_is_not_there_is_refused_at_once():
    with pytest.raises(InputError, match="no such file"):
        jobs.of_paths([str(SAMPLES), "nowhere"], None)
