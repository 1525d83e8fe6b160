"""Work in other Python processes gives what it gives in this one."""

import os
import signal
import sys

import pytest

from stallscope.parsers.reading.processes import Processes

SELF = "/proc/self"


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_one_process_takes_call_after_call_and_ends_with_the_block():
    with Processes() as processes:
        (pid,) = {int(processes.call(os.readlink, SELF)) for _ in range(3)}
    assert pid != os.getpid()
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_caller_does_the_work_of_a_process_that_was_killed():
    with Processes() as processes:
        os.kill(int(processes.call(os.readlink, SELF)), signal.SIGKILL)
        assert int(processes.call(os.readlink, SELF)) == os.getpid()


def test_the_caller_does_the_work_if_no_process_starts(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "absent"))
    with Processes() as processes:
        assert processes.call(sorted, [2, 1]) == [1, 2]


def test_an_error_reaches_the_caller():
    with Processes() as processes, pytest.raises(ValueError, match="invalid literal"):
        processes.call(int, "seven")
