"""Simulated folders of one job and of several, as people have them."""

import io
import tarfile
import zipfile
from datetime import datetime, timedelta

START = datetime(2025, 3, 4, 10)
ERRORS = [
    "KeyError: 'labels'",
    "RuntimeError: CUDA error: uncorrectable ECC error encountered",
    "ZeroDivisionError: division by zero",
]


def log(hours=0, rank=None, error=None, steps=range(1, 31), tag=""):
    """A step each minute, from so many hours after START, or with None without times. Then perhaps a rank's error."""

    def stamp(minutes):
        return "" if hours is None else f"{START + timedelta(hours=hours, minutes=minutes):%Y-%m-%d %H:%M:%S} "

    lines = [f"{tag}{stamp(number)}step {step} loss 0.5" for number, step in enumerate(steps)]
    raised = ["Traceback (most recent call last):", '  File "train.py", line 9, in main', error] if error else []
    return "\n".join([*lines, *(("" if rank is None else f"[rank{rank}]: ") + line for line in raised)]) + "\n"


def three(pattern, hours=(0, 24, 48), ranks=(1, 2, 3)):
    """Three jobs that fail differently. The pattern can have their number `n`, their `id` and their `name`."""
    names = (pattern.format(n=n + 1, id=410001 + n, name=name) for n, name in enumerate(["bert", "llama", "vit"]))
    return {name: log(*facts) for name, *facts in zip(names, hours, ranks, ERRORS, strict=True)}


def sacct(ids=(410001, 410002, 410003)):
    return "JobID|State|ExitCode|Elapsed|AllocTRES\n" + "".join(f"{n}|FAILED|1:0|02:00:00|gres/gpu=8\n" for n in ids)


def packed(files, kind):
    buffer = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, text in files.items():
                archive.writestr(name, text)
    else:
        with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
            for name, text in files.items():
                (member := tarfile.TarInfo(name)).size = len(text.encode())
                archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()
