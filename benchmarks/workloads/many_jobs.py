"""A simulated week of a Slurm cluster: torchrun jobs with planted faults, and sacct's table of them.

Jobs with one fault differ in rank, host, pid, time, size and folder.
"""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

BROKEN_HOST = "node02"
HEADER = "JobID|JobName|User|State|ExitCode|Start|End|Elapsed|NodeList|AllocTRES\n"
_USERS = ("vision", "speech", "nlp", "robotics")
_GPUS_ON_A_HOST = 4


@dataclass(frozen=True)
class Job:
    id: int
    fault: str
    name: str
    user: str
    hosts: list[str]
    rank: int  # of the fault
    start: datetime
    step_seconds: int
    rng: random.Random

    @classmethod
    def of(cls, number: int, fault: str | None = None) -> "Job":
        rng = random.Random(f"job {number}")
        fault = fault or rng.choice([*FAULTS, *["none"] * 6, *["key-labels", "gpu-oom"] * 2])
        hosts = sorted(rng.sample([f"node{n:02}" for n in range(3, 33)], rng.choice([1, 2, 2, 4])))
        rank = rng.randrange(len(hosts) * _GPUS_ON_A_HOST)
        if fault.startswith("xid"):
            hosts[rank // _GPUS_ON_A_HOST] = BROKEN_HOST
        start = datetime(2025, 3, 3) + timedelta(seconds=rng.randrange(7 * 86400))
        name = f"{rng.choice(['llama', 'vit', 'whisper', 'bert'])}-{rng.choice(['base', 'large', 'sweep'])}"
        return cls(410_000 + number, fault, name, rng.choice(_USERS), hosts, rank, start, rng.randrange(20, 240), rng)

    @property
    def size(self) -> int:
        return len(self.hosts) * _GPUS_ON_A_HOST

    @property
    def folder(self) -> str:
        return f"/scratch/{self.user}/{self.name}-{self.id}"

    @property
    def last_step(self) -> datetime:
        return self.start + timedelta(seconds=30 + 60 * self.step_seconds)

    @property
    def end(self) -> datetime:
        return self.last_step + timedelta(seconds=610 if self.fault == "hang" else 10)

    @property
    def gpu_hours(self) -> float:
        return self.size * (self.end - self.start).total_seconds() / 3600

    def host(self, rank: int) -> str:
        return self.hosts[rank // _GPUS_ON_A_HOST]

    def pid(self, rank: int) -> int:
        return 10_000 + self.id % 997 * 31 + rank

    def log(self) -> str:
        return "".join(f"{line}\n" for line in (*self._training(), *FAULTS[self.fault](self)))

    def rows(self) -> str:
        states = {"none": "COMPLETED|0:0", "time-limit": "TIMEOUT|0:0", "host-oom": "OUT_OF_MEMORY|0:125"}
        state = states.get(self.fault, "FAILED|1:0")
        times = f"{self.start.isoformat()}|{self.end.isoformat()}|{self.end - self.start!s:0>8}"
        nodes = f"node[{','.join(sorted(host[4:] for host in self.hosts))}]"
        resources = f"billing=64,cpu=64,gres/gpu={self.size},mem=480G,node={len(self.hosts)}"
        return (
            f"{self.id}|{self.name}|{self.user}|{state}|{times}|{nodes}|{resources}\n"
            f"{self.id}.batch|batch||{state.replace('TIMEOUT', 'CANCELLED')}|{times}|{self.hosts[0]}|cpu=64,node=1\n"
        )

    def _training(self) -> Iterator[str]:
        yield f"{self.start:%Y-%m-%d %H:%M:%S} INFO starting in {self.folder}"
        for rank in range(self.size):
            gpu, pid = rank % _GPUS_ON_A_HOST, self.pid(rank)
            yield (
                f"{self.host(rank)}:{pid}:{pid + 90} [{gpu}] NCCL INFO comm 0x55d0c8a0 rank {rank} nranks {self.size} "
                f"cudaDev {gpu} nvmlDev {gpu} busId {gpu + 3}b000 commId 0x9f3c - Init COMPLETE"
            )
        total = 600 if self.fault == "none" else 9000
        for step in range(1, 61):
            time = self.start + timedelta(seconds=30 + step * self.step_seconds)
            yield f"{time:%Y-%m-%d %H:%M:%S} INFO step {step * 10}/{total} loss {9 / step:.4f}"
            if step % 25 == 0:
                yield f"{time:%Y-%m-%d %H:%M:%S} INFO Saved checkpoint to {self.folder}/step{step * 10}.pt"


def _raises(error: Callable[[Job], str], function: str = "train_step") -> Callable[[Job], Iterator[str]]:
    def lines(job: Job) -> Iterator[str]:
        traceback = (
            "Traceback (most recent call last):",
            f'  File "{job.folder}/train.py", line {job.rng.randrange(200, 220)}, in <module>',
            "    main()",
            f'  File "{job.folder}/train.py", line {job.rng.randrange(80, 99)}, in {function}',
            "    loss = model(batch)",
            error(job),
        )
        yield from (f"[rank{job.rank}]: {line}" for line in traceback)
        yield from _exit(job, 1)

    return lines


def _exit(job: Job, code: int) -> Iterator[str]:
    yield (
        f"E{job.end:%m%d %H:%M:%S}.120000 {job.pid(-1)} torch/distributed/elastic/multiprocessing/api.py:869] failed "
        f"(exitcode: {code}) local_rank: {job.rank % _GPUS_ON_A_HOST} (pid: {job.pid(job.rank)}) of binary: python"
    )
    yield f"srun: error: {job.host(job.rank)}: task {job.rank // _GPUS_ON_A_HOST}: Exited with exit code 1"


def _xid(number: int, words: str) -> Callable[[Job], Iterator[str]]:
    def lines(job: Job) -> Iterator[str]:
        bus, time = f"0000:{job.rank % _GPUS_ON_A_HOST + 3:x}b:00", job.last_step + timedelta(seconds=2)
        xid = f"Xid (PCI:{bus}): {number}, pid={job.pid(job.rank)}, {words}"
        yield f"{time:%b %e %H:%M:%S} {BROKEN_HOST} kernel: NVRM: {xid}"
        yield from _raises(lambda _: "RuntimeError: CUDA error: unspecified launch failure")(job)

    return lines


def _hang(job: Job) -> Iterator[str]:
    sequence = job.rng.randrange(9000)
    for rank in (rank for rank in range(job.size) if rank != job.rank):
        yield (
            f"[rank{rank}]:[E{job.end:%m%d %H:%M:%S}.000000000 ProcessGroupNCCL.cpp:616] [Rank {rank}] Watchdog caught "
            f"collective operation timeout: WorkNCCL(SeqNum={sequence}, OpType=ALLREDUCE, NumelIn=4096, NumelOut=4096, "
            "Timeout(ms)=600000) ran for 600012 milliseconds before timing out."
        )


def _slurm(words: str) -> Callable[[Job], list[str]]:
    return lambda job: ["slurmstepd: error: " + words.format(id=job.id, host=job.hosts[0], end=job.end.isoformat())]


def _shapes(job: Job) -> str:
    rows, inner = job.rng.choice([8, 64, 2048]), job.rng.choice([512, 4096])
    return f"RuntimeError: mat1 and mat2 shapes cannot be multiplied ({rows}x{inner} and 768x10)"


def _memory(job: Job) -> str:
    asked = job.rng.choice(["2.00 GiB", "896.00 MiB", "11.72 GiB"])
    return (
        f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {asked}. GPU {job.rank % _GPUS_ON_A_HOST} has"
    )


FAULTS: dict[str, Callable[[Job], Iterator[str] | list[str]]] = {
    "none": lambda job: [f"{job.end:%Y-%m-%d %H:%M:%S} INFO Training completed"],
    "key-labels": _raises(lambda job: "KeyError: 'labels'"),
    "key-mask": _raises(lambda job: "KeyError: 'attention_mask'"),
    "index-in-step": _raises(lambda job: "IndexError: list index out of range"),
    "index-in-collate": _raises(lambda job: "IndexError: list index out of range", "collate"),
    "shapes": _raises(_shapes),
    "no-shard": _raises(
        lambda job: (
            f"FileNotFoundError: [Errno 2] No such file or directory: '{job.folder}/shard-{job.id % 999:05}.tar'"
        )
    ),
    "no-flash": _raises(lambda job: "ModuleNotFoundError: No module named 'flash_attn'"),
    "no-apex": _raises(lambda job: "ModuleNotFoundError: No module named 'apex'"),
    "own-error": _raises(
        lambda job: f"ValueError: sample {job.id * 7} on {job.host(job.rank)} has {job.id % 90 / 7:.1f} MB of tokens"
    ),
    "disk-full": _raises(
        lambda job: f"OSError: [Errno 28] No space left on device: '{job.folder}/{job.name}.pt'", "save"
    ),
    "gpu-oom": lambda job: _raises(_memory, job.rng.choice(["forward", "train_step"]))(job),
    "segfault": lambda job: _exit(job, -11),
    "xid-79": _xid(79, "GPU has fallen off the bus."),
    "xid-48": _xid(48, "An uncorrectable double bit error (DBE) has been detected on GPU in the framebuffer."),
    "hang": _hang,
    "time-limit": _slurm("*** JOB {id} ON {host} CANCELLED AT {end} DUE TO TIME LIMIT ***"),
    "host-oom": _slurm("Detected 1 oom_kill event in StepId={id}.0. Some of the step tasks have been OOM Killed."),
}


def write(folder: Path, jobs: list[Job], accounted: list[Job] | None = None) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for job in jobs:
        (folder / f"slurm-{job.id}.out").write_text(job.log())
    (folder / "sacct.txt").write_text(HEADER + "".join(job.rows() for job in accounted or jobs))
    return folder
