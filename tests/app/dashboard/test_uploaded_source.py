"""The user's Python files in an upload."""

import pytest
from layouts import packed
from playwright.sync_api import expect

from stallscope.analyzer import diagnose
from stallscope.analyzer.fleet.kept import History
from stallscope.app.dashboard import worker
from stallscope.parsers.intake.locations import find_files
from tests.analyzer.source.scripts import job

FILES = job("if rank == 0:\n    dist.all_reduce(x)  # at 0\nloss.backward()  # at 1\n")
LOG, SCRIPT = {"job.log": FILES["job.log"]}, FILES["train.py"]
PROJECT = {"src/train.py": SCRIPT, "src/__init__.py": "", "README.md": "# Train\n", "config.json": '{"lr": 1}'}


@pytest.fixture
def add(write, tmp_path):
    """Does an upload's work in this process, and gives its run."""
    (store := tmp_path / "store").mkdir()

    def add_files(files, run=None, each=None):
        uploads = tuple(find_files([str(write(files))], lambda _: False))
        return store / worker._carry_out(worker.Order("job", run, uploads, each=each), store, write({"order": ""}))

    return add_files


def reason(run):
    code = diagnose(run).verdict.code
    return code and code.reason


def test_source_comes_with_the_logs_or_later(page, url, write):
    headline = page.locator(".headline:not(.fleet)")
    page.goto(url)
    expect(page.locator(".drop")).to_be_visible()
    page.set_input_files("#folder", write(LOG | {"train.py": f"pass\n{SCRIPT}"}))
    expect(headline).to_be_visible()
    expect(headline).not_to_contain_text("rank == 0")
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Add source").click()
    chooser.value.set_files(write(PROJECT | {"old/slurm-7.out": "RuntimeError: CUDA out of memory\n"}))
    expect(page.locator("#activity")).to_contain_text("Added the source: src/__init__.py, src/train.py.")
    expect(headline).to_contain_text("rank == 0")
    page.set_input_files("#source", write(LOG))
    expect(page.locator("#activity")).to_contain_text("it has no Python files")

    page.goto(url)
    expect(page.locator(".drop")).to_be_visible()
    page.set_input_files("#folder", write(LOG | {"project.zip": packed(PROJECT, "zip")}))
    expect(headline).to_contain_text("rank == 0")


@pytest.mark.parametrize("source", [{"train.py": SCRIPT}, PROJECT, {"project.zip": packed(PROJECT, "zip")}])
def test_source_that_is_added_replaces_a_wrong_one_and_stays(add, source):
    run = add(LOG | {"train.py": f"pass\n{SCRIPT}"})
    assert reason(run) is None
    assert reason(add(source, run)) == reason(add({"more.log": "text\n"}, run)) == "rank-condition"


def test_logs_and_source_are_added_together(add):
    run = add({"all.zip": packed(LOG | PROJECT, "zip")}, add({"first.log": "text\n"}), each=False)
    assert reason(run) == "rank-condition"


def test_every_job_of_a_batch_gets_the_source_beside_them(add):
    store = add({f"slurm-{number}.out": LOG["job.log"] for number in (71, 72)} | PROJECT, each=True).parent
    assert [reason(run) for run in store.glob("run-*")] == ["rank-condition"] * 2


def test_uploading_the_logs_again_neither_drops_nor_hides_the_source(add):
    logs = {"slurm-71.out": "step 1 loss 0.5\n"}
    plain, with_source = add(logs), add(logs | PROJECT)
    assert plain != with_source == add(logs)
    assert [run.folder for run in History.of(plain.parent).current] == [with_source]


def test_source_alone_is_no_job(upload):
    assert "only Python files" in upload({"train.py": SCRIPT}).error
