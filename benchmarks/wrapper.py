"""What `stallscope run` costs a job: python benchmarks/wrapper.py"""

import fcntl
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_WAIT_SECONDS, _OUTPUT_BYTES = 60, 500_000_000
_LINE = "[rank3]: step 1200/50000 | loss 2.3456 | lr 3.0e-04 | grad norm 0.912 | 1234.5 tokens/s"


@contextmanager
def wrapped(script: str) -> Iterator[subprocess.Popen[bytes]]:
    """The script must end by reading its input. The wrapper is killed before it reports."""
    with tempfile.TemporaryDirectory() as folder:
        command = [Path(sys.executable).with_name("stallscope"), "run", "-o", folder, "--", "sh", "-c", script]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "bufsize": 0}
        with subprocess.Popen(command, **pipes) as wrapper:
            try:
                yield wrapper
            finally:
                wrapper.kill()


def cpu_seconds(pid: int) -> float:
    """With the children that it has waited for."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def peak_megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1000


def start() -> tuple[float, float]:
    began = time.monotonic()
    with wrapped("echo; cat") as wrapper:
        wrapper.stdout.read(1)
        return time.monotonic() - began, cpu_seconds(wrapper.pid)


def main() -> None:
    seconds, used = map(statistics.median, zip(*(start() for _ in range(9)), strict=True))
    print(f"before the job starts: {seconds:.2f} s, {used:.2f} s of CPU (medians of 9)")
    with wrapped(f'for i in $(seq {10 * _WAIT_SECONDS}); do echo "step $i loss 2.3"; sleep 0.1; done; cat') as wrapper:
        wrapper.stdout.readline()
        began, before = time.monotonic(), cpu_seconds(wrapper.pid)
        for _ in range(10 * _WAIT_SECONDS - 1):
            wrapper.stdout.readline()
        share = (cpu_seconds(wrapper.pid) - before) / (time.monotonic() - began)
        print(f"at ten steps a second: {share:.2%} of a core, {peak_megabytes(wrapper.pid):.0f} MB")
    with wrapped(f'yes "{_LINE}" | head -c {_OUTPUT_BYTES}; cat') as wrapper:
        fcntl.fcntl(wrapper.stdout, fcntl.F_SETPIPE_SZ, 1 << 20)  # or this reader sets the pace
        left = _OUTPUT_BYTES - len(wrapper.stdout.read(1))
        began, before = time.monotonic(), cpu_seconds(wrapper.pid)
        while left:
            left -= len(wrapper.stdout.read(1 << 20))
        seconds, used = time.monotonic() - began, cpu_seconds(wrapper.pid) - before
        rates = f"{_OUTPUT_BYTES / 1e6 / seconds:.0f} MB/s, {_OUTPUT_BYTES / 1e6 / used:.0f} MB for each CPU second"
        print(f"a flood of output: {rates}, {peak_megabytes(wrapper.pid):.0f} MB")
    print(f"load average: {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
