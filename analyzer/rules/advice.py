"""Next steps that several rules give. Advice is no surer than its source, and says so where it was only suggested."""

from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.wording import name_ranks

NCCL_DEBUG = "Rerun with NCCL_DEBUG=INFO: its WARN lines name transport errors, and it maps ranks to hosts and GPUs."
COLLECT = (
    "Run `stallscope collect` on each host, if possible while the job hangs, and add its folder to the input. It saves "
    "nvidia-smi, the kernel's GPU and OOM lines, and each rank's state and stack."
)
NAME_INTERFACES = (
    "Name the interface for both NCCL and MPI, leaving out docker0 and lo: "
    "`-x NCCL_SOCKET_IFNAME=^docker0,lo -mca btl_tcp_if_exclude docker0,lo`."
)
NAME_TORCH_INTERFACES = "Name the interface that connects the hosts, in NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME."
FLIGHT_RECORDER = (
    "Rerun with `TORCH_NCCL_TRACE_BUFFER_SIZE=2000 TORCH_NCCL_DUMP_ON_TIMEOUT=1`, and add every rank's Flight "
    "Recorder dump to the input."
)


def even_out_batches(job: Job) -> str:
    join = "use DDP's join() context" if job.is_pytorch else "call hvd.join()"
    return f"If ranks have different numbers of batches, give them the same, or {join}."


def dump_stacks(job: Job, ranks: frozenset[int]) -> str:
    if not ranks:
        return (
            "While it hangs, run `py-spy dump --native --pid PID` on every rank, and look for the stack that differs."
        )
    process = job.processes.by_rank.get(min(ranks))
    where = f" on {process.host}" if process and process.host else ""
    pid = process.pid if process and process.pid else "PID"
    return f"While it hangs, see where {name_ranks([min(ranks)])} is: `py-spy dump --native --pid {pid}`{where}."


def end_hangs_sooner(job: Job) -> tuple[str, ...]:
    if not job.warnings.all or any(warning.is_shutdown for warning in job.warnings.all):
        return ()
    if job.warnings.is_before_0_16_2:
        return ("This Horovod is older than 0.16.2 and cannot end a stalled job by itself; later releases can.",)
    return ("Set HOROVOD_STALL_SHUTDOWN_TIME_SECONDS=600, so that a stalled job ends and frees its GPUs.",)


def drain(host: str) -> str:
    return (
        f"Take {host} out of service: `scontrol update NodeName={host} State=DRAIN Reason=stallscope` or `kubectl "
        f"cordon {host}`."
    )
