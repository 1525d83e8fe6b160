"""The bar on a terminal's stderr."""

import io
import sys

import pytest

from stallscope.app import progress_bar


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(("quiet_seconds", "is_shown"), [(-1, True), (3600, False)])
def test_it_shows_only_after_a_while(monkeypatch, quiet_seconds, is_shown):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setattr(progress_bar, "_QUIET_SECONDS", quiet_seconds)
    with progress_bar.on_stderr(of_jobs=True) as update:
        update(1, 7)
        update(3, 7)
    assert "3/7" in terminal.getvalue() if is_shown else terminal.getvalue() == ""


def test_there_is_none_without_a_terminal(monkeypatch):
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    with progress_bar.on_stderr() as update:
        assert update is None
