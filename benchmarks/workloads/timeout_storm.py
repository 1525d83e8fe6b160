"""One rank is silent, and PyTorch's watchdog times out on all the others."""

import random
from pathlib import Path

_TORCH = "/opt/conda/lib/python3.11/site-packages/torch"
_NATIVE_FRAMES = [
    ("c10::Error::Error(c10::SourceLocation, std::string) + 0x96", "libc10.so"),
    (
        "c10d::ProcessGroupNCCL::WorkNCCL::checkTimeout(std::optional<std::chrono::duration<long, "
        "std::ratio<1l, 1000l> > >) + 0x282",
        "libtorch_cuda.so",
    ),
    ("c10d::ProcessGroupNCCL::watchdogHandler() + 0x233", "libtorch_cuda.so"),
    ("c10d::ProcessGroupNCCL::ncclCommWatchdog() + 0x14d", "libtorch_cuda.so"),
    ("<unknown function> + 0x145c0", "libtorch.so"),
    ("<unknown function> + 0x94ac3", "libc.so.6"),
    ("<unknown function> + 0x126850", "libc.so.6"),
]
_PYTHON_FRAMES = [
    ("/w/train.py", 311, "<module>"),
    ("/w/train.py", 270, "main"),
    ("/w/trainer.py", 188, "step"),
    (f"{_TORCH}/_tensor.py", 581, "backward"),
    (f"{_TORCH}/autograd/graph.py", 825, "_engine_run_backward"),
]
_WORK = "work: 80812, last enqueued NCCL work: 80814, last completed NCCL work: 80811."
_RAISED = (
    "Exception raised from checkTimeout at ../torch/csrc/distributed/c10d/ProcessGroupNCCL.cpp:618 "
    "(most recent call first):"
)


def write(path: Path, size: int) -> int:
    rng, ranks = random.Random(1), list(range(size))
    culprit = rng.randrange(8, size)
    rng.shuffle(ranks)
    lines = [line for rank in ranks for line in _start(rank, size)]
    lines += (
        f"[2026-12-25 05:{n // 60:02d}:{n % 60:02d}] iteration {n}/50000 | loss {3 - n / 1e3:.4f} | lr 3.0e-4"
        for n in range(0, 1040, 5)
    )
    bursts = {rank: _bursts(rank, rng) for rank in ranks if rank != culprit}
    for burst in range(4):
        rng.shuffle(ranks)
        lines += (line for rank in ranks if rank != culprit for line in bursts[rank][burst])
    lines += (line for first in range(0, size, 8) for line in _agent(range(first, min(size, first + 8)), culprit))
    path.write_text("".join(f"{line}\n" for line in lines))
    return culprit


def _host(rank: int) -> str:
    return f"gpu-{rank // 8:04d}"


def _pid(rank: int) -> int:
    return 40000 + (rank // 8 * 37) % 9000 + rank % 8


def _start(rank: int, size: int) -> list[str]:
    node, gpu = divmod(rank, 8)
    lead = f"{_host(rank)}:{_pid(rank)}:{_pid(rank) + 200} [{gpu}] NCCL INFO"
    return [
        f"{lead} NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/IB [RO]; OOB ib0:10.1.{node // 250}.{node % 250 + 1}<0>",
        f"{lead} comm 0x55d0{rank:05x} rank {rank} nranks {size} cudaDev {gpu} nvmlDev {gpu} "
        f"busId {0x18 + gpu * 0x10:x}000 commId 0x9f3c11aa - Init COMPLETE",
    ]


def _bursts(rank: int, rng: random.Random) -> list[list[str]]:
    def at(line: int) -> str:
        return f"[rank{rank}]:[E1225 05:27:{30 + rank % 3}.{rng.randrange(10**9):09d} ProcessGroupNCCL.cpp:{line}]"

    def frames() -> list[str]:
        base = rng.randrange(1 << 32)
        return [
            _RAISED,
            *(
                f"frame #{n}: {name} (0x7f{base + n * 4099:010x} in {_TORCH}/lib/{library})"
                for n, (name, library) in enumerate(_NATIVE_FRAMES)
            ),
            "",
        ]

    group = f"[PG ID 0 PG GUID 0(default_pg) Rank {rank}]"
    caught = (
        f"[Rank {rank}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=80812, OpType=ALLREDUCE, "
        f"NumelIn=9801523, NumelOut=9801523, Timeout(ms)=600000) ran for {600000 + rng.randrange(99)} milliseconds "
        "before timing out."
    )
    traceback = ["Traceback (most recent call last):"]
    for source, line, function in _PYTHON_FRAMES:
        traceback += [f'  File "{source}", line {line}, in {function}', f"    {function}()"]
    traceback.append(f"torch.distributed.DistBackendError: NCCL communicator was aborted on rank {rank}.")
    ended = f"{group} Process group watchdog thread terminated with exception: {caught}"
    return [
        [
            f"{at(616)} {caught}",
            f"{at(1785)} {group} Exception (either an error or timeout) detected by watchdog at {_WORK}",
        ],
        [f"[rank{rank}]: {line}" for line in traceback],
        [
            f"{at(1834)} {group} Timeout at NCCL {_WORK}",
            f"{at(630)} [Rank {rank}] Some NCCL operations have failed or timed out. Due to the asynchronous nature of "
            "CUDA kernels, subsequent GPU operations might run on corrupted/incomplete data.",
            f"{at(636)} [Rank {rank}] To avoid data inconsistency, we are taking the entire process down.",
        ],
        [
            f"{at(1595)} {ended}",
            *frames(),
            "terminate called after throwing an instance of 'c10::DistBackendError'",
            f"  what():  {ended}",
            *frames(),
        ],
    ]


def _agent(ranks: range, culprit: int) -> list[str]:
    first = next(rank for rank in ranks if rank != culprit)
    source, pid = f"{3999 + first // 8 * 13} torch/distributed/elastic/multiprocessing/api.py", _pid(first)
    return [
        *(
            f"W1225 05:27:40.963000 {source}:897] Sending process {_pid(rank)} closing signal SIGTERM"
            for rank in ranks
            if rank != first
        ),
        f"E1225 05:27:41.224000 {source}:869] failed (exitcode: -6) local_rank: {first % 8} (pid: {pid}) "
        "of binary: /opt/conda/bin/python",
        "Traceback (most recent call last):",
        '  File "/opt/conda/bin/torchrun", line 8, in <module>',
        "    sys.exit(main())",
        "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ",
        *("=" * 60, "train.py FAILED", "-" * 60, "Failures:", "  <NO_OTHER_FAILURES>", "-" * 60),
        "Root Cause (first observed failure):",
        "[0]:",
        "  time      : 2026-12-25_05:27:40",
        f"  host      : {_host(first)}",
        f"  rank      : {first} (local_rank: {first % 8})",
        f"  exitcode  : -6 (pid: {pid})",
        "  error_file: <N/A>",
        f"  traceback : Signal 6 (SIGABRT) received by PID {pid}",
        "=" * 60,
    ]
