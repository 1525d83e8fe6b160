import errno

import pytest
from command import SAMPLES

from stallscope.analyzer import diagnose
from stallscope.app.dashboard import worker


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS])
def test_a_run_takes_a_file_on_a_file_system_without_locks(write, tmp_path, monkeypatch, code):
    def refuse(*arguments):
        raise OSError(code, "no locks")

    monkeypatch.setattr("fcntl.flock", refuse)
    store, scratch = tmp_path / "store", tmp_path / "scratch"
    scratch.mkdir()
    diagnose(write("step 1\n"), store=store)
    (run,) = store.glob("run-*")
    added = SAMPLES / "crashed-rank"
    longer = worker._carry_out(worker.Order("job", run=run, paths=(str(added),)), store, scratch)
    assert diagnose(longer).verdict.cause == diagnose(added).verdict.cause
