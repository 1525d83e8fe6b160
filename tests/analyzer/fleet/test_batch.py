import os
import signal

import pytest
from command import ROOT, SAMPLES
from layouts import sacct

from stallscope.analyzer import InputError, diagnose
from stallscope.analyzer.fleet import batch, jobs, parallel
from stallscope.analyzer.fleet.failures import Failure
from stallscope.parsers.intake.locations import find_files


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


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("slurm-7.out slurm-7.err slurm-8_1.out slurm-8_2.out train.py", "slurm-7.out slurm-8_1.out slurm-8_2.out"),
        ("vit-512345.out vit-512346.out 512346/dmesg.txt", "vit-512345.out vit-512346.out"),
        ("export-512345.out export-512346.out", "export-512345.out export-512346.out"),
        ("preprocess-512345.out resize-512346.out", "preprocess-512345.out resize-512346.out"),
        ("vit-120250304.out vit-120250305.out", "vit-120250304.out vit-120250305.out"),
        ("slurm-7.out slurm-7.err dmesg.txt", "."),
        ("rank-1024.out rank-1025.out nccl.node1.51234.log nccl.node1.51235.log", "."),
        ("node1/job.log node2/job.log", "."),
    ],
)
def test_a_folder_is_several_jobs_by_their_ids_whatever_they_hold(write, names, expected):
    folder = write(dict.fromkeys(names.split(), "text\n"))
    found = jobs.of_paths([str(folder)], None)
    assert " ".join(os.path.relpath(job.path, folder) for job in found.jobs) == expected


@pytest.mark.parametrize(
    ("names", "count"),
    [
        ("a/job.log b/job.log sacct.txt README.md", 2),
        ("vit.out vit.err llama.out", 2),
        ("job.log node1/dmesg.txt node2/dmesg.txt", 0),
        ("rank.0/stdout rank.1/stdout", 0),
        ("rank0.out rank1.out", 0),
    ],
)
@pytest.mark.parametrize("text", ["text\n", "step 1\n"])
def test_an_upload_is_offered_as_several_jobs_if_it_looks_so(write, names, count, text):
    folder = write({name: sacct() if name == "sacct.txt" else text for name in names.split()})
    found = jobs.of_files(find_files([str(folder)], lambda _: False), None, trusts_names=True)
    assert (len(found.jobs) if found else 0) == count


def test_a_path_that_is_not_there_is_refused_at_once():
    with pytest.raises(InputError, match="no such file"):
        jobs.of_paths([str(SAMPLES), "nowhere"], None)


@pytest.mark.parametrize(
    ("count", "cores", "size"), [(16, 2, 16), (20, 2, 10), (48, 2, 24), (250, 2, 42), (1000, 2, 50), (48, 64, 16)]
)
def test_the_cores_get_equal_shares_of_the_jobs(count, cores, size):
    assert batch.jobs_in_a_lot(count, cores) == size
