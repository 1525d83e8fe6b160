"""Each fault writes the rest of a job's output, and says what that output can show."""

import random
import signal
from collections.abc import Callable
from dataclasses import replace

import simulate
import simulate_torch
from simulate import GRADIENTS

from lab.simulated import cascades, errors, noise
from lab.simulated.job import Job
from lab.truth import Truth


def incident(seed: int, is_renumbered: bool = False) -> tuple[dict[str, str | bytes], Truth]:
    job = Job(random.Random(seed), is_renumbered)
    fault = job.rng.choice(_FAULTS)
    job.start_nccl(completes=fault is not _set_up)
    if fault is not _set_up:
        noise.start_slowly(job)
        job.train(2)
        noise.add(job)
        job.train(job.rng.randint(4, 9))
    truth = fault(job)
    return job.output(), replace(truth, waiting=[rank for rank in job.ranks if rank not in truth.ranks])


def _healthy(job: Job) -> Truth:
    job.say(0, job.rng.choice(["Training finished", "Total training time: 0:41:07", "Training complete."]), "stdout")
    return Truth("none", "healthy")


def _just_stops(job: Job) -> Truth:
    return Truth("log cut short", "straggler", [job.culprit], shows_cause=False, shows_ranks=False)


def _only_victims(job: Job) -> Truth:
    job.forget_output()
    cascades.complain(job, job.shuffled(job.others)[:2])
    return Truth("excerpt of victims", "rank-crash", [job.culprit], shows_cause=False, shows_ranks=False)


def _stuck(job: Job) -> Truth:
    cascades.wait_for_the_culprit(job)
    has_dumps = not job.is_horovod and job.size <= 64 and job.rng.random() < 0.5
    for rank in job.ranks if has_dumps else ():
        calls = [("0", 807, "all_reduce", "completed"), ("0", 808, "all_reduce", "scheduled")]
        job.files[f"nccl_trace_rank_{rank}"] = simulate_torch.dump(
            calls[: 1 + (rank != job.culprit)], {"0": range(job.size)}
        )
    # Unless something gives the size, nothing shows that a last rank exists.
    is_known = job.is_horovod or has_dumps or job.has_nccl_info or job.culprit < job.size - 1
    return Truth("stuck", "straggler", [job.culprit], shows_cause=is_known, shows_ranks=is_known)


def _other_call(job: Job) -> Truth:
    if job.is_horovod:
        missing = {"broadcast.best_score": job.others, **{name: [job.culprit] for name in GRADIENTS}}
        cascades.stall_warnings(job, missing, 3)
    else:
        _all_time_out(job, "BROADCAST", 9801523)
    return Truth("other call", "collective-mismatch", [job.culprit])


def _other_name_or_size(job: Job) -> Truth:
    if job.is_horovod:
        ours, theirs = job.rng.choice([("noname.412", "noname.413"), ("val_loss", "val_loss_1"), ("a.w", "module.a.w")])
        cascades.stall_warnings(job, {f"allreduce.{ours}": [job.culprit], f"allreduce.{theirs}": job.others}, 3)
        return Truth("other name", "name-mismatch", [job.culprit])
    _all_time_out(job, "ALLREDUCE", 4096)
    return Truth("other size", "shape-mismatch", [job.culprit], shows_cause=job.is_recent, shows_ranks=job.is_recent)


def _all_time_out(job: Job, op: str, numel: int) -> None:
    job.wait(600)
    for rank in job.shuffled(job.ranks):
        cascades.watchdog(job, rank, *((op, numel) if rank == job.culprit else ()))
    cascades.exits(job, dict.fromkeys(job.shuffled(job.ranks), -signal.SIGABRT))


def _error(job: Job) -> Truth:
    cause = job.rng.choice(list(errors.IN_MID_RUN))
    job.raises(job.culprit, job.rng.choice(errors.IN_MID_RUN[cause]))
    if job.is_horovod and job.rng.random() < 0.4:  # its background thread keeps it alive
        cascades.wait_for_the_culprit(job)
    else:
        cascades.lose_the_culprit(job, 1)
    is_the_hosts = cause in ("shared-memory", "gpu-fault")  # any of its ranks may be the one to notice
    return Truth(f"{cause} error", cause, [job.culprit], shows_ranks=job.names_who_raised and not is_the_hosts)


def _segfault(job: Job) -> Truth:
    cascades.lose_the_culprit(job, -signal.SIGSEGV)
    return Truth("segfault", "rank-crash", [job.culprit], shows_ranks=job.launcher != "mpich" or job.has_nccl_info)


def _oom_killer(job: Job) -> Truth:
    if has_kernel_log := job.rng.random() < 0.7:
        victim = f"Killed process {job.pid(job.culprit)} (python) total-vm:91263112kB, anon-rss:61200412kB"
        job.kernel_log(job.culprit, f"python invoked oom-killer: order=0\nMemory cgroup out of memory: {victim}")
    cascades.lose_the_culprit(job, -signal.SIGKILL)
    is_named = job.launcher != "mpich" or job.has_nccl_info
    return Truth(
        "OOM killer", "host-oom", [job.culprit], shows_ranks=is_named, weaker=[] if has_kernel_log else ["killed"]
    )


def _xid(job: Job) -> Truth:
    xid = job.rng.choice(errors.XIDS).format(pid=job.pid(job.culprit))
    job.kernel_log(job.culprit, f"NVRM: Xid (PCI:0000:{job.bus(job.culprit)}:00): {xid}")
    if job.rng.random() < 0.5:
        cascades.wait_for_the_culprit(job)
    else:
        job.raises(job.culprit, "RuntimeError: CUDA error: unspecified launch failure")
        cascades.lose_the_culprit(job, 1)
    return Truth("Xid", "gpu-fault", [job.culprit], shows_ranks=job.has_nccl_info)


def _link_down(job: Job) -> Truth:
    own = job.beside(job.culprit)
    job.warn(job.culprit, "NET/IB : mlx5_0:1 Got async event : port error")
    far = [rank for rank in job.shuffled(job.ranks) if rank not in own][:6]
    for rank, peer in [*((rank, job.culprit) for rank in far), *((job.culprit, rank) for rank in far[:2])]:
        status = "status=12 opcode=0 len=0" if job.is_recent else "error 12, opcode 0, len 0,"
        job.warn(rank, f"NET/IB : Got completion from peer {job.address(peer)}<4411> with {status} vendor err 129")
    cascades.complain(job, failed := job.shuffled([job.culprit, *far]))
    cascades.exits(job, dict.fromkeys(failed, 1))
    return Truth("link down", "network-fault", [job.culprit], shows_ranks=False)


def _set_up(job: Job) -> Truth:
    cause = job.rng.choice(list(errors.AT_START))
    warning, result = job.rng.choice(errors.AT_START[cause])
    for rank in job.shuffled(job.ranks):
        job.warn(rank, warning.format(rank=rank or 1))
        call = "ncclCommInitRank failed:" if job.is_horovod else "NCCL error in: ProcessGroupNCCL.cpp:1269,"
        job.raises(rank, f"RuntimeError: {call} {result}")
    cascades.exits(job, dict.fromkeys(job.shuffled(job.ranks), 1))
    return Truth(f"{cause} at start", cause, job.ranks, shows_ranks=False)


def _ended_from_outside(job: Job) -> Truth:
    cascades.cancelled(job, job.rng.choice(["DUE TO TIME LIMIT", "DUE TO PREEMPTION", "DUE to SIGNAL Terminated"]))
    if job.rng.random() < 0.5:
        cascades.complain(job, job.shuffled(job.ranks)[:3])
    return Truth("cancelled", "killed")


def _left_early(job: Job) -> Truth:
    job.say(job.culprit, job.rng.choice(["Training finished", "Early stopping: no gain in 5 epochs"]), "stdout")
    cascades.complain(job, job.others)
    cascades.exits(job, dict.fromkeys(job.shuffled(job.others), 1), finished=job.culprit)
    return Truth("left early", "early-exit", [job.culprit], shows_ranks=job.tags_ranks)


def _slow_gpu(job: Job) -> Truth:
    """With the samples' host of four GPUs."""
    job.forget_output()
    culprit, is_far = job.culprit % 4, job.rng.random() < 0.5
    delay = job.rng.randrange(25, 200)
    job.say(
        None, "".join(simulate.tagged(rank, simulate.nccl_init(rank, 4)) for rank in range(4)) + "Training finished"
    )
    job.files = {
        "timeline.json": simulate.Timeline().train(4, 30, late=lambda _, rank: delay * (rank == culprit)).text(),
        "smi.txt": simulate.smi_table(simulate.gpus_of(0), seconds=2)
        + simulate.smi_topo([int(is_far and gpu == culprit) for gpu in range(4)]),
    }
    return Truth("slow GPU", "topology" if is_far else "straggler", [culprit])


_FAULTS: tuple[Callable[[Job], Truth], ...] = (
    *[_healthy, _stuck, _set_up, _xid] * 2,
    *[_error] * 5,
    *[_just_stops, _only_victims, _other_call, _other_name_or_size, _segfault, _oom_killer, _link_down],
    *[_ended_from_outside, _left_early, _slow_gpu],
)
