"""Save this host's state while a training job hangs, for `stallscope diagnose`.

`collect --script` prints it as one file, for Python 3.6+ on Linux with only the standard library. It changes nothing
on the host.
"""

import argparse
import os
import re
import resource
import shlex
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from pathlib import Path
from typing import IO, Any, Callable, Dict, List, Optional, Sequence, Set

from stallscope.app.blockers import described_child, described_locks, described_peer, stacks_in
from stallscope.app.nccl_ras import may_create_a_communicator, ras_address, ras_report
from stallscope.app.processes import (
    SOURCES,
    Process,
    Sample,
    ancestors,
    children_of,
    is_meant,
    listens_on,
    output_of,
    py_spy,
    ranks_among,
    read,
    sample,
)
from stallscope.parsers.masking import masked

COMMANDS = {
    "nvidia-smi.txt": ["nvidia-smi"],
    "nvidia-smi.xml": ["nvidia-smi", "-q", "-x"],
    "nvidia-smi-topo.txt": ["nvidia-smi", "topo", "-m"],
    "dmesg.txt": ["dmesg", "-T"],
    "addresses.txt": ["ip", "-o", "addr"],
}
AMD_SMI_COMMANDS = {
    "amd-smi-list.txt": ["amd-smi", "list"],
    "amd-smi.txt": ["amd-smi", "metric", "--usage", "--power", "--temperature", "--ecc", "--mem-usage"],
    "amd-smi-process.txt": ["amd-smi", "process"],
}
ROCM_SMI_COMMANDS = {"rocm-smi.txt": ["rocm-smi", "--showbus", "--showuse", "--showpower", "--showmeminfo", "vram"]}
LOCKS = "locks.txt"
_MOST_CHILDREN = 64
KERNEL_LINES = re.compile(
    r"NVRM|Xid|nvidia|oom[-_]|[Oo]ut of memory|Killed process|mlx[45]|nfs: |Lustre|"
    r"IO_PAGE_FAULT|DMAR|AER:|blocked for more|amdgpu|\befa\b|pcieport|PCIe Bus Error"
)
# Only a process's owner can see its stack, and a job's output is not known to be for anyone else.
PRIVATE_FOLDER, PRIVATE_FILE = 0o700, 0o600
_ANOTHER_COLLECTOR_SECONDS = 120


def open_private(path: Path, mode: str) -> IO[Any]:
    return open(str(path), mode, opener=lambda name, flags: os.open(name, flags, PRIVATE_FILE))


class Collection:
    def __init__(self, folder: Path, host: str, limit: float) -> None:
        self.folder, self.host, self.limit = folder, host, limit
        self.lines: List[str] = []

    def note(self, kind: str, text: str) -> None:
        self.lines.append(f"stallscope-{kind} host={self.host} {text}")

    def side_by_side(self, probes: Dict[str, Callable[[], None]]) -> None:
        """Even a read from /proc or /sys can block for good."""

        def guarded(name: str) -> None:
            try:
                probes[name]()
            except OSError as error:
                self.note("not-checked", f"{name}: {error.strerror or error}")

        threads = {name: threading.Thread(target=guarded, args=(name,), daemon=True) for name in probes}
        for thread in threads.values():
            thread.start()
        deadline = time.monotonic() + self.limit + 2
        for name, thread in threads.items():
            thread.join(max(0, deadline - time.monotonic()))
            if thread.is_alive():
                self.note("not-checked", f"{name}: no answer in {self.limit:g} s")

    def save(self, name: str, command: Sequence[str]) -> None:
        if not shutil.which(command[0]):
            self.note("not-checked", f"{name}: {command[0]} is not installed")
            return
        with tempfile.TemporaryFile(dir=str(self.folder)) as output:
            environment = dict(os.environ, LC_ALL="C")
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment)
            try:
                process.wait(self.limit)
            except subprocess.TimeoutExpired:
                process.kill()  # and no waiting: it may be stuck in the driver
                self.note("not-checked", f"{name}: no answer in {self.limit:g} s")
                if list(command) == ["nvidia-smi"]:
                    self.note("hung", "nvidia-smi")
                return
            output.seek(0)
            text = output.read().decode("utf-8", "replace")
        if process.returncode:
            reason = next(iter(text.strip().splitlines()), f"exit status {process.returncode}")
            self.note("not-checked", f"{name}: {reason[:200]}")
            if command[0] != "nvidia-smi":  # its own errors say what is wrong with a GPU
                return
        if command[0] == "dmesg":
            kept = [line for line in text.splitlines() if KERNEL_LINES.search(line)]
            text = "".join(f"{self.host} kernel: {line}\n" for line in kept[-5000:])
            self.note("kernel", f"lines={len(kept)}")
        self.write(name, f"Host: {self.host}\n{with_arguments_quoted(text)}")

    def write(self, name: str, text: str) -> None:
        with open_private(self.folder / name, "wb") as file:
            file.write(masked(text).encode())

    def saving(self, name: str, command: Sequence[str]) -> Dict[str, Callable[[], None]]:
        return {name: lambda: self.save(name, command)}

    def shared_memory(self) -> None:
        usage = shutil.disk_usage("/dev/shm")
        self.note("shm", f"size_mib={usage.total >> 20} free_mib={usage.free >> 20}")

    def network(self) -> None:
        for interface in sorted(Path("/sys/class/net").iterdir()):
            state, mtu = (read(f"{interface}/{name}").strip() for name in ("operstate", "mtu"))
            self.note("interface", f"name={interface.name} state={state} mtu={mtu}")
        ports = sorted(Path("/sys/class/infiniband").glob("*/ports/*"))
        for port in ports:
            facts = (read(f"{port}/{name}").strip() or "?" for name in ("state", "phys_state", "rate", "link_layer"))
            self.note("port", f"name={port.parents[1].name}:{port.name} {', '.join(facts)}")
        active = sum("ACTIVE" in read(f"{port}/state") for port in ports)
        self.note("infiniband", f"ports={len(ports)} active={active}")

    def locked_memory(self, ranks: Sequence[Process]) -> None:
        """The job's own limit, which can differ from this shell's."""
        theirs = re.search(r"Max locked memory +(\S+)", read(f"/proc/{ranks[0].pid}/limits")) if ranks else None
        own = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
        limit = theirs.group(1) if theirs else "unlimited" if own == resource.RLIM_INFINITY else own
        self.note("memlock", f"bytes={limit} infiniband={'yes' if Path('/dev/infiniband').exists() else 'no'}")

    def find_pids(self, match: str) -> List[int]:
        found: List[int] = []
        ours: Set[int] = {os.getpid(), *ancestors(os.getpid())}
        command = read("/proc/self/cmdline")  # under mpirun, the other collectors on this host have ranks too

        def looking_at(pid: int) -> Callable[[], None]:
            return lambda: found.extend([pid] * (is_meant(pid, match) and read(f"/proc/{pid}/cmdline") != command))

        pids = [int(each.name) for each in Path("/proc").glob("[0-9]*") if os.access(str(each / "environ"), os.R_OK)]
        self.side_by_side({f"pid {pid}": looking_at(pid) for pid in pids if pid not in ours})
        return list(found)

    def stacks(self, pids: Sequence[int], snapshot: int) -> Dict[str, Callable[[], None]]:
        program = py_spy()
        if not program:
            return self.saving("stacks", ["py-spy"]) if snapshot == 1 else {}
        probes: Dict[str, Callable[[], None]] = {}
        for pid in pids:
            command = [program, "dump", "--nonblocking", "--pid", str(pid)]
            probes.update(self.saving(f"stack-{pid}-{snapshot}.txt", command))
        return probes

    def children(self, ranks: Sequence[Process]) -> None:
        """Save what the ranks have started, such as loader workers."""
        found = children_of(ranks)
        if len(found) > _MOST_CHILDREN:
            self.note("not-checked", f"children.txt: {len(found) - _MOST_CHILDREN} of {len(found)} processes")
        dumps: Dict[int, str] = {}

        def dumping(pid: int) -> Callable[[], None]:
            command = [py_spy() or "py-spy", "dump", "--nonblocking", "--pid", str(pid)]
            return lambda: dumps.update({pid: with_arguments_quoted(output_of(command, self.limit))})

        self.side_by_side({f"stack of {pid}": dumping(pid) for pid in found[:_MOST_CHILDREN]})
        lines = [
            line for pid in found[:_MOST_CHILDREN] for line in described_child(pid, ranks, masked(dumps.get(pid, "")))
        ]
        if lines:
            self.write("children.txt", "\n".join([f"Host: {self.host}", *lines, ""]))

    def locks(self, ranks: Sequence[Process], others: Sequence[int]) -> None:
        lines = described_locks(self.host, ranks, others)
        if lines:
            self.write(LOCKS, "\n".join(lines) + "\n")

    def first_stack(self, pid: int) -> str:
        return read(str(self.folder / f"stack-{pid}-1.txt"))

    def peer(self, rank: Process) -> Dict[str, Callable[[], None]]:
        def note_peer() -> None:
            text = described_peer(rank, self.first_stack(rank.pid))
            if text:
                self.note("peer", text)

        return {f"peer of {rank.pid}": note_peer}

    def ras(self, pids: Sequence[int], may_be_starting: bool) -> None:
        host, port = ras_address(pids)
        threads = (frames for pid in pids for frames in stacks_in(self.first_stack(pid)))
        is_ours = listens_on(port, pids) if pids else None
        if may_be_starting or any(map(may_create_a_communicator, threads)):
            self.note("not-checked", "ncclras.txt: a query can crash a rank that is creating a communicator")
        elif is_ours is False:
            self.note("not-checked", "ncclras.txt: another job has the RAS port")
        elif is_ours and not shutil.which("ncclras"):
            self.write("ncclras.txt", f"Host: {self.host}\n{ras_report((host, port), self.limit)}")
        else:
            self.save("ncclras.txt", ["ncclras", "-v", "-h", host, "-p", str(port)])

    def run(
        self, ranks: Sequence[Process], interval: float, others: Sequence[int] = (), may_be_starting: bool = False
    ) -> None:
        """Of the `others`, only the stacks are saved."""
        clock = time.strftime("%Y-%m-%dT%H:%M:%S%z")
        self.lines.insert(0, f"stallscope-collect format=1 host={self.host} clock={clock}")
        if not ranks:
            self.note("not-checked", "ranks: none of your processes has a rank variable")
        pids = [*(each.pid for each in ranks), *others]
        began, before = time.monotonic(), [sample(each.pid) for each in ranks]
        probes = {"/dev/shm": self.shared_memory, "network": self.network, **self.stacks(pids, 1)}
        # The two tools can number the GPUs differently, so only one is asked.
        amd = AMD_SMI_COMMANDS if shutil.which("amd-smi") else ROCM_SMI_COMMANDS if shutil.which("rocm-smi") else {}
        for name, command in {**COMMANDS, **amd}.items():
            probes.update(self.saving(name, command))
        self.side_by_side(probes)
        self.locked_memory(ranks)
        time.sleep(max(0, began + interval - time.monotonic()))
        for each, first in zip(ranks, before):
            if each.rank is not None:
                self.note("process", described(each, first, sample(each.pid), time.monotonic() - began))
        again = self.saving("nvidia-smi-2.txt", ["nvidia-smi"]) if (self.folder / "nvidia-smi.txt").exists() else {}
        again.update({"ncclras.txt": lambda: self.ras(pids, may_be_starting), LOCKS: lambda: self.locks(ranks, others)})
        for each in ranks:
            again.update(self.peer(each))
        self.side_by_side({**again, **self.stacks(pids, 2)})
        self.children(ranks)
        self.write("summary.txt", "\n".join(self.lines) + "\n")


def with_arguments_quoted(dump: str) -> str:
    """py-spy's dump, with the command line as a shell would take it, so that a secret with spaces is masked whole."""
    found = re.match("Process ([0-9]+): ", dump)
    arguments = read(f"/proc/{found.group(1)}/cmdline").rstrip("\0").split("\0") if found else []
    quoted = (shlex.quote(each) if re.search(r"[\s,;&]", each) else each for each in arguments)
    return dump.replace(" ".join(arguments), " ".join(quoted), 1) if any(arguments) else dump


def described(process: Process, first: Sample, second: Sample, seconds: float) -> str:
    cpu_percent = max(0, 100 * (second.cpu_seconds - first.cpu_seconds) / seconds)
    moved = "?" if first.io_bytes is None or second.io_bytes is None else second.io_bytes - first.io_bytes
    return (
        f"pid={process.pid} rank={process.rank} world_size={process.world_size} state={first.state},{second.state} "
        f"wchan={first.wchan},{second.wchan} cpu_percent={cpu_percent:.0f} io_bytes={moved} "
        f"rank_from={SOURCES[process.source]}"
    )


def new_folder(parent: Path, host: str) -> Optional[Path]:
    """None if another collector is at work on this host, as when a launcher starts one for each GPU."""
    parent.mkdir(parents=True, exist_ok=True)
    number = 1
    while True:
        folder = parent / (host if number == 1 else f"{host}.{number}")
        try:
            folder.mkdir(PRIVATE_FOLDER)
        except FileExistsError:
            is_recent = time.time() - folder.stat().st_mtime < _ANOTHER_COLLECTOR_SECONDS
            if is_recent and not (folder / "summary.txt").exists():
                return None
            number += 1
        else:
            return folder


def this_host() -> str:
    return socket.gethostname().partition(".")[0]


def collect(parent: Path, options: argparse.Namespace) -> None:
    host = this_host()
    folder = new_folder(parent, host)
    if folder is None:
        print(f"stallscope: another collector is already running on {host}", file=sys.stderr)
        return
    collection = Collection(folder, host, options.timeout)
    ranks = ranks_among(collection.find_pids(options.match), os.environ.get("SLURM_STEP_ID"))
    collection.run(ranks, options.interval)
    for line in collection.lines:
        if line.startswith("stallscope-not-checked"):
            print(f"stallscope: {host}: not checked: {ascii(line.split(' ', 2)[2])[1:-1]}", file=sys.stderr)
    where = "stdout" if options.output == "-" else folder
    print(f"stallscope: {host}: found {len(ranks)} ranks, wrote {where}", file=sys.stderr)


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="stallscope collect", description=(__doc__ or "").partition("\n")[0])
    parser.add_argument(
        "-o", "--output", metavar="DIR", default="stallscope-collect", help="output folder, or - for a tar.gz on stdout"
    )
    parser.add_argument("--interval", metavar="SECONDS", type=float, default=5, help="time between the two snapshots")
    parser.add_argument("--timeout", metavar="SECONDS", type=float, default=20, help="time limit for each check")
    parser.add_argument("--match", metavar="TEXT", default="", help="only processes whose command line contains TEXT")
    options = parser.parse_args(arguments)
    try:
        if options.output != "-":
            collect(Path(options.output), options)
            return 0
        with tempfile.TemporaryDirectory() as scratch, tarfile.open(fileobj=sys.stdout.buffer, mode="w|gz") as archive:
            collect(Path(scratch), options)
            archive.add(scratch, arcname=".")
    except OSError as error:
        print(f"stallscope: cannot write to {options.output}: {error.strerror or error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
