"""Simulated output of PyTorch with NCCL, for the tests and one sample. Run it to write that sample."""

import json
import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path

from simulate import GPUS_PER_HOST, at, host, nccl_init, pid

_STAMP = f"{at(620):%m%d %H:%M:%S}"


def timeout(
    rank: int, sequence: int = 47, op: str = "ALLREDUCE", numel: int = 1024, group: str = "0", within: int | None = None
) -> str:
    """`within` is the rank in a subgroup."""
    own = rank if within is None else within
    start = f"[rank{rank}]:[E{_STAMP}.648060589 ProcessGroupNCCL.cpp:616] "
    work = f"SeqNum={sequence}, OpType={op}, NumelIn={numel}, NumelOut={numel}, Timeout(ms)=600000"
    named = "0 PG GUID 0(default_pg)" if group == "0" else f"2 PG GUID {group}(undefined)"
    return (
        f"{start}[Rank {own}] Watchdog caught collective operation timeout: WorkNCCL({work}) ran for 600012 "
        "milliseconds before timing out.\n"
        f"{start}[PG ID {named} Rank {own}]  failure detected by watchdog at work sequence id: {sequence} PG status: "
        f"last enqueued work: {sequence}, last completed work: {sequence - 1}\n"
    )


def dump_signal(rank: int, enqueued: int, completed: int) -> str:
    return (
        f"[rank{rank}]:[E{_STAMP}.7 ProcessGroupNCCL.cpp:1484] [PG ID 0 PG GUID 0(default_pg) Rank {rank}] Received a "
        "dump signal due to a collective timeout from rank 0 and we will try our best to dump the debug info. Last "
        f"enqueued NCCL work: {enqueued}, last completed NCCL work: {completed}.\n"
    )


def failure_table(codes: Mapping[int, int]) -> str:
    """One node's exit codes by rank, with the "Root Cause" first."""
    agent, first = f"{_STAMP}.963000 3999 torch/distributed/elastic/multiprocessing/api.py:897]", next(iter(codes))

    def entry(rank: int) -> str:
        return (
            f"[{list(codes).index(rank)}]:\n  time      : {at(621):%Y-%m-%d_%H:%M:%S}\n  host      : {host(rank)}\n"
            f"  rank      : {rank} (local_rank: {rank % GPUS_PER_HOST})\n"
            f"  exitcode  : {codes[rank]} (pid: {pid(rank)})\n  error_file: <N/A>\n"
        )

    return (
        "".join(
            f"W{agent} Sending process {pid(rank)} closing signal SIGTERM\n" for rank in codes if codes[rank] == -15
        )
        + f"E{agent} failed (exitcode: {codes[first]}) local_rank: {first % GPUS_PER_HOST} (pid: {pid(first)}) "
        + "of binary: python\n"
        + "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \ntrain.py FAILED\nFailures:\n"
        + "".join(map(entry, list(codes)[1:]))
        + f"Root Cause (first observed failure):\n{entry(first)}"
    )


def labelled(task: int, text: str) -> str:
    return "".join(f"{task}: {line}\n" for line in text.splitlines())


def dump(
    calls: Sequence[tuple[str, int, str, str]], groups: Mapping[str, Sequence[int]], as_json: bool = False
) -> bytes:
    """Each call is a group, a sequence number, an operation and a state."""
    entries = [
        {
            "process_group": (group, "undefined"),
            "collective_seq_id": sequence,
            "p2p_seq_id": sequence,
            "is_p2p": op.startswith(("send", "recv")),
            "profiling_name": f"nccl:{op}",
            "input_sizes": [[4, 8]],
            "input_dtypes": ["Float"],
            "state": state,
            "retired": state == "completed",
            "time_created_ns": 1741082400 * 10**9 + number,
        }
        for number, (group, sequence, op, state) in enumerate(calls)
    ]
    config = {name: {"name": name, "desc": "undefined", "ranks": str(list(ranks))} for name, ranks in groups.items()}
    whole = {"version": "2.10", "pg_config": config, "entries": entries}
    return json.dumps(whole).encode() if as_json else pickle.dumps(whole, protocol=2)


def watchdog_timeout() -> str:
    log = "".join(labelled(rank // GPUS_PER_HOST, nccl_init(rank, 8)) for rank in range(8))
    log += labelled(0, "".join(f"{at(5 * step)} step {step} loss {7 / step:.3f}\n" for step in range(1, 5)))
    log += "".join(labelled(rank // GPUS_PER_HOST, timeout(rank)) for rank in range(8) if rank != 5)
    log += labelled(0, failure_table(dict.fromkeys(range(4), -6))) + labelled(
        1, failure_table({4: -6, 5: -15, 6: -6, 7: -6})
    )
    return log + "".join(f"srun: error: {host(4 * task)}: task {task}: Exited with exit code 1\n" for task in (0, 1))


if __name__ == "__main__":
    folder = Path(__file__).parents[1] / "watchdog-timeout"
    folder.mkdir(exist_ok=True)
    (folder / "slurm-4711.out").write_text(watchdog_timeout(), encoding="utf-8")
