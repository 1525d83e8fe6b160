"""The evidence that costs a job nothing, and that the user has not set up in another way."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

DUMPS = "trace_rank_"
_PIPES = "TORCH_NCCL_DEBUG_INFO_PIPE_FILE"
# PyTorch ends a job that cannot make its pipe. NCCL needs this folder on every host, and no disk is behind it.
_PIPE_FOLDER = Path("/dev/shm")


def settings(environment: Mapping[str, str], folder: Path | None) -> dict[str, str]:
    """Variables of one group go together: if the user has set one, all are left alone."""
    groups = [{"PYTHONFAULTHANDLER": "1"}, {"PYTHONUNBUFFERED": "1"}]
    if folder:
        nccl_file = str(folder).replace("%", "%%") + "/nccl.%h.%p.log"
        groups += [
            {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT", "NCCL_DEBUG_FILE": nccl_file},
            dict.fromkeys(("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"), "2000"),
            dict.fromkeys(("TORCH_FR_DUMP_TEMP_FILE", "TORCH_NCCL_DEBUG_INFO_TEMP_FILE"), str(folder / DUMPS)),
            {"TORCH_NCCL_DUMP_ON_TIMEOUT": "1"},
        ]
        with suppress(OSError):
            stem = _PIPE_FOLDER / f"stallscope-{os.urandom(6).hex()}-"
            os.mkfifo(stem)
            stem.unlink()
            groups.append({_PIPES: str(stem)})
    return {name: value for group in groups if environment.keys().isdisjoint(group) for name, value in group.items()}


def ask_for_dumps(ours: Mapping[str, str]) -> None:
    """A rank that uses NCCL writes its Flight Recorder when anything comes through its pipe."""
    for pipe in _pipes(ours):
        with suppress(OSError), os.fdopen(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "wb") as opened:
            opened.write(b"1\n")


def remove_pipes(ours: Mapping[str, str]) -> None:
    for pipe in _pipes(ours):
        with suppress(OSError):
            pipe.unlink()


def _pipes(ours: Mapping[str, str]) -> list[Path]:
    found = _PIPE_FOLDER.glob(f"{Path(ours[_PIPES]).name}*.pipe") if _PIPES in ours else ()
    return [pipe for pipe in found if pipe.is_fifo()]
