from command import SAMPLES

from stallscope.analyzer import diagnose
from stallscope.app.dashboard import worker


def test_a_run_takes_a_file_on_a_file_system_without_locks(write, tmp_path, no_locks):
    store, scratch = tmp_path / "store", tmp_path / "scratch"
    scratch.mkdir()
    diagnose(write("step 1\n"), store=store)
    (run,) = store.glob("run-*")
    added = SAMPLES / "crashed-rank"
    longer = worker._carry_out(worker.Order("job", run=run, paths=(str(added),), each=False), store, scratch)
    assert diagnose(store / longer).verdict.cause == diagnose(added).verdict.cause
