import pytest

from stallscope.parsers.errors import is_for_lack_of_memory


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (MemoryError(), True),
        (OSError(12, "Cannot allocate memory"), True),
        (RuntimeError("memory allocation of 64 bytes failed"), True),
        (RuntimeError("Allocation error : not enough memory"), True),
        (RuntimeError("can't start new thread"), True),
        (AttributeError("'Allocation' object has no attribute 'hosts'"), False),
        (KeyError("allocation"), False),
    ],
)
def test_a_fault_of_ours_does_not_pass_for_a_lack_of_memory(error, expected):
    assert is_for_lack_of_memory(error) is expected
