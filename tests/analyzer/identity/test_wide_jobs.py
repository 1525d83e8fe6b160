"""A job with thousands of ranks or files: what is told for all of them at once agrees with each on its own."""

import pytest
from simulate_torch import failure_table

from stallscope.analyzer.identity import boundaries
from stallscope.analyzer.identity.resolver import Process, Processes

START_UP = "reading the settings\nbuilding the model\nopening the shards\n"
RANKS = range(12)


def training(epochs, counts_epochs=True):
    return "".join(
        f"{f'epoch {epoch} ' * counts_epochs}step {step}/5 loss 0.{step}\nmemory is at {step} GB\nqueue holds {step}\n"
        for epoch in range(epochs)
        for step in range(1, 5)
    )


@pytest.fixture
def divided_one_by_one(monkeypatch):
    """The files that took the slow way."""
    files, of_file = [], boundaries._of_file

    def counted(marks, ends, tables):
        files.append(tables["activity"]["file"][0])
        return of_file(marks, ends, tables)

    monkeypatch.setattr(boundaries, "_of_file", counted)
    return files


@pytest.mark.parametrize("end", ["", failure_table({1: -11})], ids=["cut off", "torchrun's table"])
def test_files_of_one_attempt_are_not_looked_into_one_by_one(report, divided_one_by_one, end):
    diagnosis = report({f"rank{rank}.log": f"this is worker {rank}\n{START_UP}{training(3)}{end}" for rank in RANKS})
    assert (len(diagnosis.attempts), divided_one_by_one) == (1, [])


def test_the_one_file_that_starts_over_is_found_among_them(report, divided_one_by_one):
    run = START_UP + training(1, counts_epochs=False)
    files = {f"rank{rank}.log": f"this is worker {rank}\n" + run * (2 if rank == 7 else 1) for rank in RANKS}
    assert (len(report(files).attempts), len(divided_one_by_one)) == (2, 1)


def test_a_pid_that_every_container_has_needs_its_host():
    first, second, alone = Process("a", 7, 0), Process("b", 7, 1), Process(None, 8, 2)
    processes = Processes([first, second, alone], tags_are_ranks=True)
    assert [processes.with_pid(7, host) for host in ("a", "b", "c", None)] == [first, second, None, None]
    assert [processes.with_pid(8, host) for host in ("a", None)] == [alone, alone]
