"""Simulated log text, for the GPU side of the samples and for the tests. Run it to write the simulated samples."""

import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

START = datetime(2025, 3, 4, 10, 0)
GPUS_PER_HOST = 4
GRADIENTS = ("allreduce.conv.bias", "allreduce.conv.weight", "allreduce.fc.bias", "allreduce.fc.weight")
STALL_HEADER = (
    "One or more tensors were submitted to be reduced, gathered or broadcasted by subset of ranks and are waiting "
    "for remainder of ranks for more than 60 seconds. This may indicate that different ranks are trying to submit "
    "different tensors or that only subset of ranks is submitting tensors, which will cause deadlock. "
)


def at(seconds: float) -> datetime:
    return START + timedelta(seconds=seconds)


def host(rank: int) -> str:
    return f"node{rank // GPUS_PER_HOST + 1:02}"


def pid(rank: int) -> int:
    return 4007 + rank


def bus(gpu: int) -> str:
    return f"{0x1B + 0x20 * gpu:02x}"


def tagged(rank: int, text: str, stream: str = "stderr") -> str:
    return "".join(f"[1,{rank}]<{stream}>:{line}\n" for line in text.splitlines())


def steps(ranks: Iterable[int], first: int = 1, last: int = 3, seconds: float = 0) -> str:
    return "".join(
        tagged(rank, f"{at(seconds + step):%Y-%m-%d %H:%M:%S},000 step {step} loss {7 / step:.3f}", "stdout")
        for step in range(first, last + 1)
        for rank in ranks
    )


def stall(missing: Mapping[int, Sequence[str]], seconds: float = 100, shutdown: bool = False) -> str:
    prefix = f"[{at(seconds):%Y-%m-%d %H:%M:%S}.104858: W horovod/common/stall_inspector.cc:107] "
    rows = [
        f"{rank}{'!' * shutdown}: [{', '.join(sorted(names)[:6])}{' ...' * (len(names) >= 6)}]\n"
        for rank, names in sorted(missing.items())
    ]
    return f"{prefix}{STALL_HEADER}\nMissing ranks:\n{''.join(rows)}"


def nccl(rank: int, text: str, gpu: int | None = None) -> str:
    device = rank % GPUS_PER_HOST if gpu is None else gpu
    return f"{host(rank)}:{pid(rank)}:{pid(rank) + 90} [{device}] {text}\n"


def nccl_init(rank: int, size: int, *, gpu: int | None = None, network: str = "IB", interface: str = "ib0") -> str:
    gpu, peer = rank % GPUS_PER_HOST if gpu is None else gpu, (rank + 1) % size
    address = f"{interface}:192.0.2.{rank // GPUS_PER_HOST + 1}<0>"
    via = "via P2P/IPC" if host(peer) == host(rank) else f"[send] via NET/{network}/0"
    member = f"comm 0x55d0c8a0 rank {rank} nranks {size} cudaDev {gpu} nvmlDev {gpu} busId {bus(gpu)}000 commId 0x9f3c"
    lines = [
        f"Bootstrap : Using {address}",
        f"NET/IB : Using [0]mlx5_0:1/IB ; OOB {address}" if network == "IB" else f"NET/Socket : Using [0]{address}",
        f"{member} - Init START",
        *([f"Channel 00/01 : {' '.join(f'{member:3}' for member in range(size))}"] if rank == 0 else []),
        f"Channel 00/0 : {rank}[{gpu}] -> {peer}[{peer % GPUS_PER_HOST}] {via}",
        f"{member} - Init COMPLETE",
    ]
    return "".join(nccl(rank, f"NCCL INFO {line}", gpu) for line in lines)


@dataclass(frozen=True)
class Gpu:
    processes: Mapping[int, int]  # pid: MiB
    utilization: int = 100
    name: str = "Tesla V100-SXM2-16GB"


def gpus_of(node: int, changed: Mapping[int, Gpu] | None = None, utilization: int = 100) -> list[Gpu]:
    """One rank on each GPU of the host with this number, from 0."""
    usual = {gpu: Gpu({pid(node * GPUS_PER_HOST + gpu): 11200}, utilization) for gpu in range(GPUS_PER_HOST)}
    return list({**usual, **(changed or {})}.values())


def smi_table(gpus: Sequence[Gpu], seconds: float = 300, driver: str = "535.104.05", cuda: str = "12.2") -> str:
    rule, double = f"+{'-' * 87}+", f"|{'=' * 87}|"

    def row(*cells: str) -> str:
        return f"| {cells[0]:<39} | {cells[1]:>20} | {cells[2]:>20} |" if len(cells) > 1 else f"| {cells[0]:<85} |"

    lines = [
        at(seconds).ctime(),
        rule,
        row(f"NVIDIA-SMI {driver}     Driver Version: {driver}     CUDA Version: {cuda}"),
    ]
    lines += [rule, row("GPU  Name                 Persistence-M", "Bus-Id        Disp.A", "Volatile Uncorr. ECC")]
    lines += [row("Fan  Temp   Perf          Pwr:Usage/Cap", "Memory-Usage", "GPU-Util  Compute M."), double]
    for index, gpu in enumerate(gpus):
        memory = f"{sum(gpu.processes.values()) + 4}MiB / 16384MiB"
        lines.append(row(f"{index:3}  {gpu.name:<30}  On", f"00000000:{bus(index).upper()}:00.0 Off", "0"))
        lines += [row("N/A   41C    P0              66W / 300W", memory, f"{gpu.utilization}%      Default"), rule]
    lines += [
        "",
        rule,
        row("Processes:"),
        row(f"{' GPU   GI   CI        PID   Type   Process name':<75}GPU Memory"),
        double,
    ]
    for index, gpu in enumerate(gpus):
        lines += [
            row(f"{index:4}   N/A  N/A {own:9}      C   {'python':<40}{mib:7}MiB") for own, mib in gpu.processes.items()
        ]
    return "\n".join([*lines, rule, ""])


def smi_topo(sockets: Sequence[int]) -> str:
    """`sockets` has the CPU socket of each GPU. The adapter is on socket 0."""
    devices = {f"GPU{gpu}": socket for gpu, socket in enumerate(sockets)} | {"mlx5_0": 0}
    lines = ["\t" + "\t".join(devices) + "\tCPU Affinity"]
    for name, socket in devices.items():
        cells = [" X " if other == name else "PIX" if theirs == socket else "SYS" for other, theirs in devices.items()]
        lines.append("\t".join([name, *cells, f"{socket * 16}-{socket * 16 + 15}" * name.startswith("GPU")]))
    return "\n".join([*lines, "", "Legend:", "", "  X    = Self", ""])


class Timeline:
    """Writes events as Horovod 0.20.1+ does, with times in microseconds."""

    def __init__(self, began: datetime = START, utc_offset_hours: float = 0) -> None:
        epoch = int((began - timedelta(hours=utc_offset_hours)).replace(tzinfo=UTC).timestamp() * 1e6)
        anchor = f'"args": {{"start_time_since_epoch_in_micros":{epoch}}}'
        self._head = f'[\n{{"name": "process_name", "ph": "M", "pid": 0, {anchor}}},\n'
        self._numbers: dict[str, int] = {}
        self._events: list[tuple[int, str]] = []
        self.now = 1000

    def _add(self, ts: int, tensor: str, phase: str, name: str | None = None, rest: str = "") -> None:
        named = f'"name": "{name}", ' if name else ""
        number = self._numbers.setdefault(tensor, len(self._numbers) + 1)
        self._events.append((ts, f'{{"ph": "{phase}", {named}"ts": {ts}, "pid": {number}{rest}}}'))

    def negotiate(self, tensor: str, arrivals: Mapping[int, int], *, ends: bool = True, ticks: bool = True) -> int:
        self._add(min(arrivals.values()), tensor, "B", f"NEGOTIATE_{tensor.partition('.')[0].upper()}")
        for rank, ts in sorted(arrivals.items(), key=lambda arrival: arrival[1]) if ticks else ():
            self._add(ts, tensor, "X", str(rank), ', "dur": 0')
        if ends:
            self._add(max(arrivals.values()) + 1, tensor, "E")
        return max(arrivals.values()) + 2

    def transfer(self, tensors: Sequence[str], ts: int, activities: Mapping[str, int], ends: bool = True) -> int:
        """Fused tensors each get a copy of the same spans."""
        for tensor in tensors:
            end = ts
            self._add(ts, tensor, "B", "ALLREDUCE")
            for activity, length in activities.items():
                self._add(end, tensor, "B", activity)
                end += length
                if ends:
                    self._add(end, tensor, "E")
            if ends:
                self._add(end, tensor, "E", rest=', "args": {"dtype": "float32", "shape": "[512, 256]"}')
        return ts + sum(activities.values()) + 1

    def train(
        self, size: int, count: int, late: Callable[[int, int], float] = lambda step, rank: 0, cached: bool = False
    ) -> "Timeline":
        """Steps of about 100 ms. `late` gives a rank's delay in a step, in milliseconds."""
        jitter = random.Random(0)
        for step in range(count):
            arrivals = {r: self.now + 90_000 + int(late(step, r) * 1000) + jitter.randrange(2000) for r in range(size)}
            agreed = max(self.negotiate(tensor, arrivals, ticks=not (cached and step)) for tensor in GRADIENTS)
            activities = {"QUEUE": 500, "MEMCPY_IN_FUSION_BUFFER": 1000, "NCCL_ALLREDUCE": 6000}
            self.now = self.transfer(GRADIENTS, agreed, activities)
        return self

    def wait(self, tensors: Sequence[str], ranks: Iterable[int]) -> "Timeline":
        arrivals = {rank: self.now + 90_000 + rank for rank in ranks}
        for tensor in tensors:
            self.negotiate(tensor, arrivals, ends=False)
        return self

    def mark_cycles(self, seconds: float) -> "Timeline":
        """The last two cycle marks of a wait this long."""
        end = self.now + int(seconds * 1e6)
        self._events += [
            (ts, f'{{"ph": "i", "name": "CYCLE_START", "ts": {ts}, "s": "g"}}') for ts in (end - 5000, end)
        ]
        return self

    def text(self, lose_last: bool = False) -> str:
        names = "".join(
            f'{{"name": "process_name", "ph": "M", "pid": {number}, "args": {{"name": "{tensor}"}}}},\n'
            f'{{"name": "process_sort_index", "ph": "M", "pid": {number}, "args": {{"sort_index": {number}}}}},\n'
            for tensor, number in self._numbers.items()
        )
        events = [text for _, text in sorted(self._events, key=lambda event: event[0])]
        return self._head + names + ",".join(events[:-1] if lose_last else events) + "]"


def two_host_oom() -> dict[str, str]:
    """The log has no tags. Only NCCL says where rank 5 is, and only nvidia-smi says who took its memory."""
    failure = (
        f"{at(50):%Y-%m-%d %H:%M:%S}.104000: E tensorflow/stream_executor/cuda/cuda_driver.cc:806] failed to allocate "
        "1.50G (1610612736 bytes) from device: CUDA_ERROR_OUT_OF_MEMORY: out of memory\n"
    )
    log = "".join(f"{at(45 + step):%Y-%m-%d %H:%M:%S},000 step {step} loss {7 / step:.3f}\n" for step in range(1, 5))
    log += failure + "".join(stall({5: GRADIENTS}, seconds) for seconds in range(120, 420, 60))
    timeline = Timeline(at(50), utc_offset_hours=1).train(8, 4).wait(GRADIENTS, {*range(8)} - {5})
    crowded = Gpu({pid(5): 9300, 2291: 6980}, utilization=0)
    return {
        "job.log": log,
        "nccl.log": "NCCL version 2.18.3+cuda12.2\n" + "".join(nccl_init(rank, 8) for rank in range(8)),
        "timeline.json": timeline.text(lose_last=True),
        "nvidia-smi-a.txt": smi_table(gpus_of(0)),
        "nvidia-smi-b.txt": smi_table(gpus_of(1, {1: crowded})),
    }


def lost_gpu() -> dict[str, str]:
    log = "".join(tagged(rank, nccl_init(rank, 8), "stdout") for rank in range(8)) + steps(range(8))
    log += tagged(6, "RuntimeError: CUDA error: unspecified launch failure")
    log += tagged(
        3,
        nccl(
            3,
            (
                "transport/net_ib.cc:1296 NCCL WARN NET/IB : Got completion from peer 192.0.2.2<4411> with error 12, "
                "opcode 0, len 0, vendor err 129"
            ),
        ),
        "stdout",
    )
    log += "mpirun noticed that process rank 6 with PID 0 on node node02 exited on signal 6 (Aborted).\n"
    dmesg = (
        f"[{at(-20 * 86400).ctime()}] NVRM: Xid (PCI:0000:{bus(0)}:00): 31, pid=977, name=python, MMU Fault\n"
        f"[{at(4).ctime()}] NVRM: Xid (PCI:0000:{bus(2)}:00): 79, pid={pid(6)}, name=python, "
        "GPU has fallen off the bus.\n"
    )
    return {"job.log": log, "dmesg-node02.txt": dmesg}


def cross_socket() -> dict[str, str]:
    log = "".join(tagged(rank, nccl_init(rank, 4), "stdout") for rank in range(4))
    timeline = Timeline().train(4, 40, late=lambda step, rank: 45 * (rank == 3))
    return {
        "job.log": log + steps([0], last=5) + tagged(0, "Training finished", "stdout"),
        "timeline.json": timeline.text(),
        "nvidia-smi.txt": smi_table(gpus_of(0), seconds=3) + smi_topo([0, 0, 0, 1]),
    }


def large_job(size: int, culprit: int) -> dict[str, str]:
    """Every source at once. The culprit is slow, then runs out of memory."""
    ranks, others = range(size), [rank for rank in range(size) if rank != culprit]
    log = "".join(tagged(rank, nccl_init(rank, size), "stdout") for rank in ranks) + steps(ranks, last=4)
    log += tagged(
        culprit, f"{at(5):%Y-%m-%d %H:%M:%S},000 RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB"
    )
    log += "".join(tagged(0, stall({culprit: GRADIENTS}, seconds)) for seconds in (66, 126, 186))
    log += f"slurmstepd: error: *** JOB 7 ON {host(0)} CANCELLED AT {at(230):%Y-%m-%dT%H:%M:%S} DUE TO TIME LIMIT ***\n"
    timeline = Timeline().train(size, 24, late=lambda step, rank: 80 * (rank == culprit)).wait(GRADIENTS, others)
    files = {"job.log": log, "timeline.json": timeline.text()}
    for node in range(size // GPUS_PER_HOST):
        full = {culprit % GPUS_PER_HOST: Gpu({pid(culprit): 16300}, 0)} if node == culprit // GPUS_PER_HOST else {}
        files[f"nvidia-smi-{host(node * GPUS_PER_HOST)}.txt"] = smi_table(gpus_of(node, full), 200) + smi_topo(
            [0, 0, 1, 1]
        )
    return files


SAMPLES = {"two-host-oom": two_host_oom, "lost-gpu": lost_gpu, "cross-socket": cross_socket}

if __name__ == "__main__":
    for sample, make in SAMPLES.items():
        folder = Path(__file__).parents[1] / sample
        folder.mkdir(exist_ok=True)
        for name, text in make().items():
            (folder / name).write_text(text, encoding="utf-8")
