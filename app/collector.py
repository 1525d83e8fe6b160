"""Save this host's state while a training job hangs, for `stallscope diagnose`.

One file for Python 3.6+ on Linux, with only the standard library. It changes nothing on the host.
"""

import argparse
import os
import re
import resource
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from pathlib import Path
from typing import Callable, Dict, List, NamedTuple, Optional, Sequence, Set

# The most specific first: under srun, torchrun's workers also inherit SLURM_PROCID, which numbers their node.
RANK_VARIABLES = [
    ("HOROVOD_RANK", "HOROVOD_SIZE"),
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("PMIX_RANK", "SLURM_NTASKS"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
]
COMMANDS = {
    "nvidia-smi.txt": ["nvidia-smi"],
    "nvidia-smi.xml": ["nvidia-smi", "-q", "-x"],
    "nvidia-smi-topo.txt": ["nvidia-smi", "topo", "-m"],
    "dmesg.txt": ["dmesg", "-T"],
    "addresses.txt": ["ip", "-o", "addr"],
    "ncclras.txt": ["ncclras", "-v"],
}
KERNEL_LINES = re.compile(
    r"NVRM|Xid|nvidia|oom[-_]|[Oo]ut of memory|Killed process|mlx[45]|nfs: |Lustre|"
    r"IO_PAGE_FAULT|DMAR|AER:|blocked for more"
)
HELPERS = re.compile(
    r"(?:ba|da|z|c|tc)?sh|srun|slurm.*|mpi(?:run|exec).*|orted|prted|hydra.*|timeout|time|tee|sleep|uv"
)
_ANOTHER_COLLECTOR_SECONDS = 120


class Process(NamedTuple):
    pid: int
    parent: int
    name: str
    threads: int
    source: int  # a position in RANK_VARIABLES
    rank: int
    world_size: str


class Sample(NamedTuple):
    state: str
    wchan: str
    cpu_seconds: float
    io_bytes: Optional[int]


def read(path: str) -> str:
    try:
        return Path(path).read_bytes().decode("utf-8", "replace")
    except OSError:
        return ""


def stat_fields(pid: int) -> List[str]:
    """From the state on. The name before it can hold spaces."""
    return read(f"/proc/{pid}/stat").rpartition(")")[2].split()


def as_rank(pid: int, match: str) -> Optional[Process]:
    """Nothing of the environment is kept but the rank and the size."""
    pairs = (entry.partition("=") for entry in read(f"/proc/{pid}/environ").split("\0"))
    variables, fields = {name: value for name, _, value in pairs}, stat_fields(pid)
    if not fields or (match and match not in read(f"/proc/{pid}/cmdline").replace("\0", " ")):
        return None
    job, step = (os.environ.get(name) for name in ("SLURM_JOB_ID", "SLURM_STEP_ID"))
    if job and variables.get("SLURM_JOB_ID", job) != job:
        return None
    is_batch_script = "SLURM_JOB_ID" in variables and "SLURM_STEP_ID" not in variables
    for source, (rank, size) in enumerate(RANK_VARIABLES):
        is_no_rank = rank == "SLURM_PROCID" and (is_batch_script or (step and variables.get("SLURM_STEP_ID") == step))
        if re.fullmatch("[0-9]{1,7}", variables.get(rank, "")) and not is_no_rank:
            world_size = variables[size] if re.fullmatch("[0-9]{1,7}", variables.get(size, "")) else "?"
            name = read(f"/proc/{pid}/comm").strip()
            return Process(pid, int(fields[1]), name, int(fields[17]), source, int(variables[rank]), world_size)
    return None


def ancestors(pid: int) -> List[int]:
    found: List[int] = []
    while len(found) < 100:
        fields = stat_fields(found[-1] if found else pid)
        if not fields or fields[1] == "0":
            break
        found.append(int(fields[1]))
    return found


def training_processes(candidates: Sequence[Process]) -> List[Process]:
    """Launchers, wrapper scripts and data loader workers carry the variables too."""
    by_pid = {each.pid: each for each in candidates}
    above = {each.pid: [by_pid[pid] for pid in ancestors(each.pid) if pid in by_pid] for each in candidates}
    launchers = {
        parent.pid
        for each in candidates
        for parent in above[each.pid]
        if (parent.source, parent.rank) != (each.source, each.rank)
    }
    families: Dict[int, List[Process]] = {}
    for each in candidates:
        if each.pid not in launchers and not HELPERS.fullmatch(each.name):
            kin = [parent for parent in above[each.pid] if parent.pid not in launchers]
            families.setdefault(kin[-1].pid if kin else each.pid, []).append(each)
    chosen = [min(family, key=lambda each: (each.threads == 1, len(above[each.pid]))) for family in families.values()]
    return sorted(chosen, key=lambda each: (each.rank, each.pid))


def sample(pid: int) -> Sample:
    fields = stat_fields(pid)
    if not fields:
        return Sample("gone", "?", 0, None)
    moved = re.findall(r"[rw]char: ([0-9]+)", read(f"/proc/{pid}/io"))
    cpu_seconds = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    wchan = read(f"/proc/{pid}/wchan").strip("0 \n") or "?"
    return Sample(fields[0].upper(), wchan, cpu_seconds, sum(map(int, moved)) if moved else None)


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
        (self.folder / name).write_text(f"Host: {self.host}\n{text}", encoding="utf-8")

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

    def find_ranks(self, match: str) -> List[Process]:
        found: List[Optional[Process]] = []
        ours: Set[int] = {os.getpid(), *ancestors(os.getpid())}

        def looking_at(entry: Path) -> Callable[[], None]:
            return lambda: found.append(as_rank(int(entry.name), match))

        entries = [each for each in Path("/proc").glob("[0-9]*") if os.access(str(each / "environ"), os.R_OK)]
        self.side_by_side({f"pid {each.name}": looking_at(each) for each in entries if int(each.name) not in ours})
        # Under mpirun, the other collectors on this host have ranks too.
        command = read("/proc/self/cmdline")
        ranks = training_processes([each for each in found if each and read(f"/proc/{each.pid}/cmdline") != command])
        if not ranks:
            self.note("not-checked", "ranks: no process of yours has a rank variable")
        return ranks

    def stacks(self, ranks: Sequence[Process], snapshot: int) -> Dict[str, Callable[[], None]]:
        if not shutil.which("py-spy"):
            return self.saving("stacks", ["py-spy"]) if snapshot == 1 else {}
        probes: Dict[str, Callable[[], None]] = {}
        for each in ranks:
            command = ["py-spy", "dump", "--nonblocking", "--pid", str(each.pid)]
            probes.update(self.saving(f"stack-{each.pid}-{snapshot}.txt", command))
        return probes

    def run(self, match: str, interval: float) -> List[Process]:
        clock = time.strftime("%Y-%m-%dT%H:%M:%S%z")
        self.lines.append(f"stallscope-collect format=1 host={self.host} clock={clock}")
        ranks = self.find_ranks(match)
        began, before = time.monotonic(), [sample(each.pid) for each in ranks]
        probes = {"/dev/shm": self.shared_memory, "network": self.network, **self.stacks(ranks, 1)}
        for name, command in COMMANDS.items():
            probes.update(self.saving(name, command))
        self.side_by_side(probes)
        self.locked_memory(ranks)
        time.sleep(max(0, began + interval - time.monotonic()))
        for each, first in zip(ranks, before):
            self.note("process", described(each, first, sample(each.pid), time.monotonic() - began))
        again = self.saving("nvidia-smi-2.txt", ["nvidia-smi"]) if (self.folder / "nvidia-smi.txt").exists() else {}
        self.side_by_side({**again, **self.stacks(ranks, 2)})
        (self.folder / "summary.txt").write_text("\n".join(self.lines) + "\n", encoding="utf-8")
        return ranks


def described(process: Process, first: Sample, second: Sample, seconds: float) -> str:
    cpu_percent = max(0, 100 * (second.cpu_seconds - first.cpu_seconds) / seconds)
    moved = "?" if first.io_bytes is None or second.io_bytes is None else second.io_bytes - first.io_bytes
    return (
        f"pid={process.pid} rank={process.rank} world_size={process.world_size} state={first.state},{second.state} "
        f"wchan={first.wchan},{second.wchan} cpu_percent={cpu_percent:.0f} io_bytes={moved} "
        f"rank_from={RANK_VARIABLES[process.source][0]}"
    )


def new_folder(parent: Path, host: str) -> Optional[Path]:
    """None if another collector is at work on this host, as when a launcher starts one for each GPU."""
    parent.mkdir(parents=True, exist_ok=True)
    number = 1
    while True:
        folder = parent / (host if number == 1 else f"{host}.{number}")
        try:
            folder.mkdir()
        except FileExistsError:
            is_recent = time.time() - folder.stat().st_mtime < _ANOTHER_COLLECTOR_SECONDS
            if is_recent and not (folder / "summary.txt").exists():
                return None
            number += 1
        else:
            return folder


def collect(parent: Path, options: argparse.Namespace) -> None:
    host = socket.gethostname().partition(".")[0]
    folder = new_folder(parent, host)
    if folder is None:
        print(f"stallscope: another collector is at work on {host}", file=sys.stderr)
        return
    collection = Collection(folder, host, options.timeout)
    ranks = collection.run(options.match, options.interval)
    for line in collection.lines:
        if line.startswith("stallscope-not-checked"):
            print(f"stallscope: {host}: not checked: {ascii(line.split(' ', 2)[2])[1:-1]}", file=sys.stderr)
    where = "stdout" if options.output == "-" else folder
    print(f"stallscope: {host}: found {len(ranks)} ranks, wrote {where}", file=sys.stderr)


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="stallscope collect", description=(__doc__ or "").partition("\n")[0])
    parser.add_argument(
        "-o", "--output", metavar="DIR", default="stallscope-collect", help="or - for a tar.gz on stdout"
    )
    parser.add_argument("--interval", metavar="SECONDS", type=float, default=5, help="between the two snapshots")
    parser.add_argument("--timeout", metavar="SECONDS", type=float, default=20, help="for each probe")
    parser.add_argument("--match", metavar="TEXT", default="", help="only processes with this in their command line")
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
