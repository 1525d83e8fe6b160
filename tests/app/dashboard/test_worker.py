from command import SAMPLES
from layouts import ERRORS, log, sacct

from stallscope.analyzer import diagnose
from stallscope.app.dashboard import worker
from stallscope.parsers.intake.locations import find_files


def test_a_run_takes_a_file_on_a_file_system_without_locks(write, tmp_path, no_locks):
    store, scratch = tmp_path / "store", tmp_path / "scratch"
    scratch.mkdir()
    diagnose(write("step 1\n"), store=store)
    (run,) = store.glob("run-*")
    added = SAMPLES / "crashed-rank"
    longer = worker._carry_out(worker.Order("job", run=run, paths=(str(added),), each=False), store, scratch)
    assert diagnose(store / longer).verdict.cause == diagnose(added).verdict.cause


def test_accounting_that_comes_with_a_part_of_a_known_job_is_not_deleted(write, tmp_path):
    store, scratch = tmp_path / "store", tmp_path / "scratch"
    store.mkdir()
    scratch.mkdir()
    for other in ({"slurm-410001.err": log(0, 1, ERRORS[0], [])}, {"sacct.txt": sacct([410001])}):
        uploads = tuple(find_files([str(write({"slurm-410001.out": log()} | other))], lambda _: False))
        shown = worker._carry_out(worker.Order("job", uploads=uploads), store, scratch)
    assert diagnose(store / shown).accounting.gpu_hours == 16
