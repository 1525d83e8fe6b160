"""What the other ranks and the launcher print once something has gone wrong."""

import signal
from collections import defaultdict
from collections.abc import Mapping, Sequence

from simulate import GRADIENTS, STALL_HEADER

from lab.simulated.job import Job

SHUT_DOWN = (
    "horovod.common.exceptions.HorovodInternalError: Horovod has been shut down. This was caused by an exception on "
    "one of the ranks or an attempt to allreduce, allgather or broadcast a tensor after one of the ranks finished."
)


def stall_warnings(job: Job, missing: Mapping[str, Sequence[int]], count: int) -> None:
    by_rank = defaultdict(list)
    for tensor, ranks in sorted(missing.items()):
        for rank in ranks:
            by_rank[rank].append(tensor)
    for _ in range(count):
        job.wait(60)
        if job.is_recent or job.size % 3:
            lines = [f"[{job.now:%Y-%m-%d %H:%M:%S}.104858: W horovod/common/stall_inspector.cc:107] {STALL_HEADER}"]
            lines += ["Missing ranks:" if job.is_recent else "Stalled ranks:"]
            lines += [f"{rank}: [{', '.join(names)}]" for rank, names in sorted(by_rank.items())]
        else:
            lines = [f"WARNING: {STALL_HEADER}", "Stalled ops:"]
            lines += [
                f"{name} [missing ranks: {', '.join(map(str, sorted(ranks)))}]" for name, ranks in missing.items()
            ]
        job.say(0, "\n".join(lines))


def watchdog(job: Job, rank: int, op: str = "ALLREDUCE", numel: int = 9801523) -> None:
    work = f"SeqNum=808, OpType={op}, " + f"NumelIn={numel}, NumelOut={numel}, " * job.is_recent + "Timeout(ms)=600000"
    start = f"[rank{rank}]:[E{job.now.month}{job.now:%d %H:%M:%S}.648060589" if job.is_recent else "[E"
    lines = [
        f"[Rank {rank}] Watchdog caught collective operation timeout: WorkNCCL({work}) ran for 600034 milliseconds "
        "before timing out.",
        f"[PG ID 0 PG GUID 0(default_pg) Rank {rank}] Exception (either an error or timeout) detected by watchdog at "
        "work: 808, last enqueued NCCL work: 808, last completed NCCL work: 807." * job.is_recent,
        "Some NCCL operations have failed or timed out. Due to the asynchronous nature of CUDA kernels, subsequent GPU "
        "operations might run on corrupted/incomplete data.",
    ]
    job.say(rank, "\n".join(f"{start} ProcessGroupNCCL.cpp:616] {line}" for line in lines if line))


def wait_for_the_culprit(job: Job) -> None:
    """It is alive, and never comes."""
    if job.is_horovod:
        stall_warnings(job, {name: [job.culprit] for name in GRADIENTS}, job.rng.randint(2, 5))
        if job.rng.random() < 0.4:
            cancelled(job, "DUE TO TIME LIMIT")
        return
    job.wait(600)
    for rank in job.shuffled(job.others):
        watchdog(job, rank)
    exits(job, dict.fromkeys(job.shuffled(job.others), -signal.SIGABRT))


def lose_the_culprit(job: Job, status: int) -> None:
    """It has ended, with a negative status for a signal. Some peers notice before the launcher stops them."""
    victims = job.shuffled(job.others)[: job.rng.choice([0, 1, 3, 8, job.size])]
    complain(job, victims)
    exits(job, {job.culprit: status, **dict.fromkeys(victims, 1)})


def complain(job: Job, victims: Sequence[int]) -> None:
    job.wait(1)
    peer, form = job.address(job.culprit), job.rng.randrange(3)
    for rank in victims:
        if form == 0 and job.has_nccl_info:
            job.warn(rank, f"socketProgress: Connection closed by remote peer {peer}<48211>")
        if job.is_horovod:
            job.raises(rank, SHUT_DOWN)
        elif form == 1:
            job.raises(rank, f"RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [{peer}]:31877")
        else:
            job.raises(
                rank,
                "RuntimeError: NCCL error: remote process exited or there was a network error, NCCL version 2.21.5\n"
                "ncclRemoteError: A call failed possibly due to a network error or a remote process exiting.",
            )


def cancelled(job: Job, why: str) -> None:
    when = f"{job.now:%Y-%m-%dT%H:%M:%S}"
    job.say(None, f"slurmstepd: error: *** JOB 48121 ON {job.host(0)} CANCELLED AT {when} {why} ***")


def exits(job: Job, statuses: Mapping[int, int], finished: int | None = None) -> None:
    """In the order of their exits."""
    rank, status = next(iter(statuses.items()))
    if job.launcher == "srun":
        for rank, status in statuses.items():
            how = signal.strsignal(-status) if status < 0 else f"Exited with exit code {status}"
            job.say(None, f"srun: error: {job.host(rank)}: task {rank}: {how}")
    elif not job.is_horovod:
        for host in dict.fromkeys(map(job.host, statuses)):
            _torchrun(job, {rank: status for rank, status in statuses.items() if job.host(rank) == host}, finished)
    elif job.launcher.endswith("gloo"):
        for rank, status in statuses.items():
            job.say(None, f"Process {rank} exit with status code {status if status > 0 else 128 - status}.")
    elif job.launcher == "mpich":
        banner = ["BAD TERMINATION OF ONE OF YOUR APPLICATION PROCESSES", f"EXIT CODE: {abs(status)}"]
        banner.insert(1, f"PID {job.pid(rank)} RUNNING AT {job.host(rank)}")
        job.say(None, "\n".join(f"=   {line}" for line in banner))
        if status < 0:
            ending = f"{signal.strsignal(-status)} (signal {-status})"
            job.say(None, f"YOUR APPLICATION TERMINATED WITH THE EXIT STRING: {ending}")
    elif status < 0:
        how = f"exited on signal {-status} ({signal.strsignal(-status)})"
        job.say(None, f"mpirun noticed that process rank {rank} with PID 0 on node {job.host(rank)} {how}.")
    else:
        job.say(None, "mpirun detected that one or more processes exited with non-zero status, thus causing")
        job.say(None, "the job to be terminated. The first process to do so was:\n")
        job.say(None, f"  Process name: [[14782,1],{rank}]\n  Exit code:    {status}")


def _torchrun(job: Job, statuses: Mapping[int, int], finished: int | None) -> None:
    first = next(iter(statuses))
    agent = f"{job.now:%m%d %H:%M:%S}.963000 {job.pid(job.beside(first)[0]) - 9} torch/distributed/elastic/api.py:897] "
    warning, error = (
        (f"W{agent}", f"E{agent}")
        if job.is_recent
        else (f"{level}:torch.distributed.elastic.multiprocessing.api:" for level in ("WARNING", "ERROR"))
    )
    lines = [
        f"{warning}Sending process {job.pid(r)} closing signal SIGTERM"
        for r in job.beside(first)
        if r not in {*statuses, finished}
    ]
    lines += [
        f"{error}failed (exitcode: {statuses[first]}) local_rank: {first % job.per_host} (pid: {job.pid(first)}) "
        "of binary: /usr/bin/python3",
        "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \ntrain.py FAILED\nFailures:",
    ]
    entries = [
        f"[{index}]:\n  time      : {job.now:%Y-%m-%d_%H:%M:%S}\n  host      : {job.host(rank)}\n"
        f"  rank      : {rank} (local_rank: {rank % job.per_host})\n  exitcode  : {status} (pid: {job.pid(rank)})\n"
        "  error_file: <N/A>"
        for index, (rank, status) in enumerate(statuses.items())
    ]
    lines += [*(entries[1:] or ["  <NO_OTHER_FAILURES>"]), "Root Cause (first observed failure):", entries[0]]
    job.say(None, "\n".join(lines))
