"""A job of some size, on some stack and launcher, and the output that it has written so far."""

import random
from datetime import datetime, timedelta

import simulate

from lab.numbering import numbers

HOST_NAMES = ("node{:03}", "gpu-a100-{}", "ip-10-0-7-{}", "trainer-worker-{}")
_TAGS = {
    "openmpi": "[1,{rank}]<{stream}>:",
    "openmpi5": "[1,{rank}]<{stream}>: ",
    "gloo": "[{rank}]<{stream}>:",
    "old-gloo": "{now:%a %b %e %H:%M:%S %Y}[{rank}]<{stream}>:",
    "mpich": "[{rank}] ",
    "srun": "{rank:4}: ",
    "tee": "[default{local}]:",
    "none": "",
}
_PROGRESS = (
    "{now:%Y-%m-%d %H:%M:%S},412 INFO step {step} loss {loss:.4f}",
    "Epoch: [2][{step}/9000]\tTime 0.512 (0.498)\tLoss {loss:.4f}",
    " [{now:%Y-%m-%d %H:%M:%S}] iteration {step:8}/  500000 | consumed samples: {step}024 | lm loss: {loss:.6E} |",
    "INFO:tensorflow:loss = {loss:.5f}, step = {step} (4.911 sec)",
    "{{'loss': {loss:.4f}, 'learning_rate': 4e-05, 'epoch': 0.{step:04}}}",
    "Epoch 3:  41%|####      | {step}/9000 [03:11<04:40,  1.91it/s, loss={loss:.3f}]",
)


class Job:
    def __init__(self, rng: random.Random, is_renumbered: bool = False) -> None:
        self.rng = rng
        self.is_horovod = rng.random() < 0.5
        self.per_host = rng.choice([4, 8])
        self.size = self.per_host * rng.choice([1, 1, 2, 2, 3, 4, 4, 8, 16, 16, 64, 256])
        self.ranks = numbers(self.size, self.per_host, is_renumbered)
        self.culprit = rng.choice(self.ranks)
        self.others = [rank for rank in self.ranks if rank != self.culprit]
        launchers = ["openmpi", "openmpi", "openmpi5", "gloo", "old-gloo", "mpich", "srun", "none"]
        self.launcher = rng.choice(launchers if self.is_horovod else ["tee", "none", "none", "srun"])
        self.has_nccl_info, self._all_print = rng.random() < 0.6, rng.random() < 0.4
        self.is_recent = rng.random() < 0.6  # NCCL 2.21 and PyTorch 2.5, or NCCL 2.10 and PyTorch 1.13
        self.now = datetime(2025, rng.randint(1, 12), rng.randint(1, 28), rng.randrange(20))
        self._host = rng.choice(HOST_NAMES)
        self._first_pid, self._progress = rng.randrange(2000, 900_000), rng.choice(_PROGRESS)
        self._step = rng.randrange(1, 4000)
        self._lines: list[str] = []
        self.files: dict[str, str | bytes] = {}

    @property
    def tags_ranks(self) -> bool:
        return self.launcher not in ("tee", "none")

    @property
    def names_who_raised(self) -> bool:
        return self.tags_ranks or (self.is_recent and not self.is_horovod)

    def host(self, rank: int) -> str:
        return self._host.format(rank // self.per_host + 1)

    def address(self, rank: int) -> str:
        return f"198.18.{rank // self.per_host // 200}.{rank // self.per_host % 200 + 1}"

    def pid(self, rank: int) -> int:
        return self._first_pid + rank // self.per_host * 37 + rank % self.per_host

    def bus(self, rank: int) -> str:
        return simulate.bus(rank % self.per_host)

    def beside(self, rank: int) -> range:
        first = rank - rank % self.per_host
        return range(first, first + self.per_host)

    def shuffled(self, ranks: list[int]) -> list[int]:
        return self.rng.sample(ranks, len(ranks))

    def wait(self, seconds: float) -> None:
        self.now += timedelta(seconds=seconds)

    def say(self, rank: int | None, text: str, stream: str = "stderr") -> None:
        """With no rank, it is the launcher."""
        fields = {"rank": rank, "local": (rank or 0) % self.per_host, "stream": stream, "now": self.now}
        tag = "" if rank is None else _TAGS[self.launcher].format(**fields)
        self._lines += (tag + line for line in text.split("\n"))

    def nccl(self, rank: int, text: str) -> None:
        process = f"{self.host(rank)}:{self.pid(rank)}:{self.pid(rank) + 211} [{rank % self.per_host}]"
        self.say(rank, f"{process} {text}", "stdout")

    def warn(self, rank: int, text: str) -> None:
        self.say(rank, "", "stdout")
        self.nccl(rank, f"transport/net.cc:{self.rng.randrange(40, 1900)} NCCL WARN {text}")

    def raises(self, rank: int, error: str) -> None:
        lines = [
            "Traceback (most recent call last):",
            '  File "/workspace/train.py", line 311, in <module>',
            "    main()",
            '  File "/workspace/train.py", line 204, in main',
            "    loss = step(batch)",
            *error.split("\n"),
        ]
        prefix = f"[rank{rank}]: " if self.is_recent and not self.is_horovod else ""
        self.say(rank, "\n".join(prefix + line for line in lines))

    def start_nccl(self, completes: bool = True) -> None:
        for rank in self.shuffled(self.ranks) if self.has_nccl_info else ():
            gpu, address = rank % self.per_host, f"ib0:{self.address(rank)}<0>"
            member = f"comm 0x55d0{self.pid(rank):06x} rank {rank} nranks {self.size} cudaDev {gpu} "
            member += f"nvmlDev {gpu} busId {self.bus(rank)}000 commId 0x9f3c2a71" if self.is_recent else ""
            lines = [f"Bootstrap : Using {address}", "NET/Plugin : No plugin found (libnccl-net.so), using internal"]
            lines += [f"NET/IB : Using [0]mlx5_0:1/IB ; OOB {address}", "Using network IB"]
            lines += [f"{member} - Init START"] * self.is_recent
            lines += [f"{member}{'' if self.is_recent else f'busId {self.bus(rank)}000'} - Init COMPLETE"] * completes
            for line in lines:
                self.nccl(rank, f"NCCL INFO {line}")

    def train(self, steps: int) -> None:
        for _ in range(steps):
            self._step += 1
            self.wait(5)
            for rank in self.shuffled(self.ranks) if self._all_print else [0]:
                self.say(rank, self._progress.format(now=self.now, step=self._step, loss=self.rng.random()), "stdout")

    def kernel_log(self, rank: int, text: str) -> None:
        name = f"dmesg-{self.host(rank)}.txt"
        stamp = self.rng.choice([f"[{self.now.ctime()}] ", f"{self.now:%b %e %H:%M:%S} {self.host(rank)} kernel: "])
        self.files[name] = f"{self.files.get(name, '')!s}" + "".join(f"{stamp}{line}\n" for line in text.split("\n"))

    def forget_output(self) -> None:
        self._lines.clear()

    def output(self) -> dict[str, str | bytes]:
        return {"job.log": "\n".join(self._lines) + "\n", **self.files}
