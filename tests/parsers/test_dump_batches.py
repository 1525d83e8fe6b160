"""Dumps that are parsed together give what each gives alone."""

import pickle

import pytest
from simulate_torch import dump

from stallscope.analyzer import diagnose
from stallscope.parsers.reading import dump_batches


class AsksForCode:
    def __reduce__(self):
        return print, ("ran",)


def files():
    calls = [("0", 8, "all_reduce", "completed"), ("1", 3, "send 0->1", "completed"), ("0", 9, "all_reduce", "started")]
    own = {f"trace_{rank}": dump(calls[: 1 if rank == 3 else 3], {"0": range(12)}, rank == 2) for rank in range(12)}
    too_high = dump(calls, {"0": [*range(12), 9_999_999]})
    refused = pickle.dumps({"pg_config": AsksForCode()})
    return own | {"trace_4": too_high, "trace_5": too_high, "trace_6": own["trace_6"][:-9], "trace_7": refused}


@pytest.mark.parametrize("size", [1, 3000, 1 << 20])
def test_the_report_is_that_of_dumps_parsed_one_at_a_time(write, monkeypatch, size):
    folder = write(files() | {"trace_10": dump([], {}), "trace_7.log": "step 1\n"})
    monkeypatch.setattr(dump_batches, "_BYTES_IN_A_BATCH", size)
    together = diagnose(folder)
    monkeypatch.setattr(dump_batches, "_LARGEST_BYTES", 0)
    assert together == diagnose(folder)
    assert 3 in together.verdict.culprit_ranks
    assert [each.file for each in together.inputs if each.problems] == [f"trace_{rank}" for rank in range(4, 8)]
