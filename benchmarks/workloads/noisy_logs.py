"""Long logs that end when one rank runs out of GPU memory."""

import random
from datetime import datetime, timedelta
from pathlib import Path

_OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
_WARNING = (
    "/opt/conda/lib/python3.11/site-packages/torch/utils/checkpoint.py:1399: FutureWarning: "
    "`torch.cpu.amp.autocast(args...)` is deprecated.\n  with device_autocast_ctx:\n"
)
_RETRY = """WARNING loader: read failed, retrying (1/5)
Traceback (most recent call last):
  File "/w/data.py", line 88, in fetch
    return s3.get(key)
  File "/opt/conda/lib/python3.11/ssl.py", line 1166, in read
    return self._sslobj.read(len, buffer)
ConnectionResetError: [Errno 104] Connection reset by peer
"""
_EVALUATION = "".join(
    f"\rEval: {k:3d}%|{'█' * (k // 10):10}| {k}/100 "
    f"[00:{k // 2:02d}<00:{50 - k // 2:02d},  2.{k % 97:02d}it/s, loss={2 + k / 99:.3f}]"
    for k in range(101)
)


def mixed(path: Path, megabytes: int) -> int:
    """64 ranks, with Megatron's lines, bars, warnings, retried tracebacks, colours and other alphabets."""
    rng, step = random.Random(1), 0
    culprit = rng.randrange(64)
    with path.open("wb") as out:
        for rank in range(64):
            gpu = rank % 8
            out.write(
                f"gpu-{rank // 8}:{900 + rank}:{1900 + rank} [{gpu}] NCCL INFO comm 0x55d0{rank:04x} rank {rank} "
                f"nranks 64 cudaDev {gpu} nvmlDev {gpu} busId {gpu + 1}b000 commId 0x9f3c - Init COMPLETE\n".encode()
            )
        while out.tell() < megabytes * 1e6:
            step += 1
            out.write(_mixed_step(step, rng).encode())
        end = [
            "Traceback (most recent call last):",
            '  File "/w/train.py", line 270, in main',
            "    loss.backward()",
            f"{_OOM} GPU {culprit % 8} has a total capacity of 79.15 GiB of which 1.02 GiB is free.",
        ]
        out.writelines(f"[rank{culprit}]: {line}\n".encode() for line in end)
    return culprit


def _mixed_step(step: int, rng: random.Random) -> str:
    time = datetime(2026, 12, 1) + timedelta(seconds=2 * step)
    text = (
        f" [{time}] iteration {step:8d}/ 9000000 | consumed samples: {step * 512:12d} | "
        f"elapsed time per iteration (ms): {2000 + rng.random() * 50:.1f} | learning rate: 3.000000E-04 | "
        f"global batch size:   512 | lm loss: {2 + rng.random():.6E} | loss scale: 1.0 | "
        f"grad norm: {rng.random():.3f} | number of skipped iterations:   0 | number of nan iterations:   0 |\n"
    )
    if step % 5 == 0:
        text += f"\x1b[32m{time}\x1b[0m | \x1b[1mINFO\x1b[0m | \x1b[36mdata\x1b[0m - "
        text += f"样本 données shard {rng.randrange(9999)} ✓\n"
    text += f"{_EVALUATION}\n" * (step % 50 == 0) + _WARNING * (step % 200 == 0)
    return text + f"{time} {_RETRY}" * (step % 2500 == 0)


def readings(path: Path, megabytes: int) -> None:
    """`nvidia-smi --query-gpu ... --loop=1` on a host with eight GPUs, beside such a job."""
    rng, time = random.Random(1), datetime(2026, 12, 1)
    with path.open("w") as out:
        out.write("timestamp, index, name, pci.bus_id, temperature.gpu, utilization.gpu [%], memory.used [MiB]\n")
        while out.tell() < megabytes * 1e6:
            time += timedelta(seconds=1)
            out.writelines(
                f"{time:%Y/%m/%d %H:%M:%S}.{rng.randrange(1000):03}, {gpu}, NVIDIA H100 80GB HBM3, "
                f"00000000:{gpu + 1}B:00.0, {rng.randrange(50, 70)}, {rng.randrange(101)} %, "
                f"{rng.randrange(70_000, 71_000)} MiB\n"
                for gpu in range(8)
            )


def one_bar(path: Path, megabytes: int) -> int:
    """A bar that is redrawn for a whole run, with no line feed."""
    rng, step, steps = random.Random(1), 0, int(megabytes * 1e6 / 85)
    with path.open("wb") as out:
        out.write(b"***** Running training *****\n")
        while out.tell() < megabytes * 1e6:
            step += 1
            out.write(
                f"\r{step * 99 // steps:3d}%|{'█' * (step * 9 // steps):10}| {step}/{steps * 2} "
                f"[{step // 3600}:{step // 60 % 60:02d}:{step % 60:02d}<9:00:00,  2.{step % 97:02d}it/s, "
                f"loss={2 + rng.random():.3f}]".encode()
            )
        end = ["Traceback (most recent call last):", '  File "t.py", line 1, in <module>', _OOM]
        out.writelines(f"[rank3]: {line}\n".encode() for line in end)
    return 3
