"""What is turned on for PyTorch, and what happens where stacks cannot be read."""

import os
import sys

import pytest

from stallscope.app.live import evidence, look

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@pytest.mark.parametrize(("version", "has_old_names"), [("2.4.1", True), ("2.13.0", False)])
def test_old_names_are_set_only_where_they_are_needed(tmp_path, version, has_old_names):
    (tmp_path / f"lib/python3.11/site-packages/torch-{version}.dist-info").mkdir(parents=True)
    (program := tmp_path / "bin" / "torchrun").parent.mkdir()
    program.touch(0o755)
    settings = evidence.settings(str(program), {"TORCH_NCCL_DEBUG_INFO_TEMP_FILE": "mine"}, tmp_path)
    assert ("TORCH_NCCL_TRACE_BUFFER_SIZE" in settings) == has_old_names
    assert "TORCH_FR_DUMP_TEMP_FILE" not in settings


def test_a_dump_is_asked_for_through_each_pipe_that_a_rank_still_reads(tmp_path):
    settings = evidence.settings("python", {}, tmp_path)
    pipes = [f"{settings['TORCH_NCCL_DEBUG_INFO_PIPE_FILE']}{rank}.pipe" for rank in range(2)]
    for pipe in pipes:
        os.mkfifo(pipe)
    with os.fdopen(os.open(pipes[1], os.O_RDONLY | os.O_NONBLOCK), "rb") as rank:
        evidence.collect(tmp_path / "hang", [], [], settings)
        evidence.remove_pipes(settings)
        assert rank.read() == b"1\n"
    assert not any(map(os.path.exists, pipes))


def test_it_says_how_to_allow_tracing(tmp_path, monkeypatch, capfd):
    (tmp_path / "py-spy").write_text("#!/bin/sh\necho Permission Denied >&2; exit 1\n")
    (tmp_path / "py-spy").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    look.look_at([os.getpid()], [])
    assert "kernel.yama.ptrace_scope=0" in capfd.readouterr().err
