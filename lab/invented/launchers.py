"""The launchers' own lines, which are real."""

import signal
from collections.abc import Mapping

from lab.invented.job import Job

_RULE = "-" * 60


def banner(job: Job) -> None:
    for rank in job.ranks[:: job.per_host] if job.launcher == "torchrun" and job.has_report else ():
        text = "Setting OMP_NUM_THREADS environment variable for each process to be 1 in default, to avoid your system"
        job.announce(_agent(job, rank, "W", "run.py:793") + f"{text} being overloaded", rank)


def exits(job: Job, statuses: Mapping[int, int], stops_the_rest: bool = True) -> None:
    """In the order of their exits, with a negative status for a signal. Only srun can let the rest run on."""
    job.wait(0.4)
    if not job.has_report:
        return
    if job.launcher == "mpirun":
        _mpirun(job, *next(iter(statuses.items())))
    elif job.launcher == "srun":
        _srun(job, statuses)
        if stops_the_rest and (rest := job.without([*statuses, *job.ended])):
            job.announce("srun: Terminating StepId=48121.0")
            _srun(job, dict.fromkeys(rest, -signal.SIGTERM))
    else:
        for host in dict.fromkeys(map(job.host, statuses)):
            _torchrun(job, {rank: status for rank, status in statuses.items() if job.host(rank) == host})
    job.ended.update(statuses)


def signal_from_outside(job: Job) -> None:
    if job.launcher == "torchrun" and job.rng.random() < 0.6:
        sent = job.rng.choice([signal.SIGHUP, signal.SIGINT, signal.SIGTERM])
        for rank in job.ranks[:: job.per_host]:
            lines = [
                _agent(job, rank, "W", "elastic/agent/server/api.py:704")
                + f"Received {sent:d} death signal, shutting down workers"
            ]
            lines += [_closing(job, worker, sent) for worker in sorted(job.beside(rank))]
            error = "torch.distributed.elastic.multiprocessing.api.SignalException"
            job.announce("\n".join([*lines, f"{error}: Process {job.agent_pid(rank)} got signal: {sent:d}"]), rank)
            job.wait(0.01)
        return
    why = job.rng.choice([" DUE TO TIME LIMIT", " DUE TO PREEMPTION", ""])
    job.announce(
        f"slurmstepd: error: *** JOB 48121 ON {job.host(0)} CANCELLED AT {job.clock(0):%Y-%m-%dT%H:%M:%S}{why} ***"
    )


def _mpirun(job: Job, rank: int, status: int) -> None:
    if status < 0:
        how = f"exited on signal {-status} ({signal.strsignal(-status)})"
        text = f"mpirun noticed that process rank {rank} with PID {job.pid(rank)} on node {job.host(rank)} {how}."
    else:
        text = (
            "mpirun detected that one or more processes exited with non-zero status, thus causing\n"
            "the job to be terminated. The first process to do so was:\n\n"
            f"  Process name: [[{job.agent_pid(0) % 65536},1],{rank}]\n  Exit code:    {status}"
        )
    job.announce(f"{_RULE}\n{text}\n{_RULE}")
    job.seen.add(rank)


def _srun(job: Job, statuses: Mapping[int, int]) -> None:
    alike: dict[tuple[str, int], list[int]] = {}
    for rank, status in statuses.items():
        alike.setdefault((job.host(rank), status), []).append(rank)
    for (host, status), ranks in alike.items():
        how = signal.strsignal(-status) if status < 0 else f"Exited with exit code {status}"
        job.announce(f"srun: error: {host}: task{'s' * (len(ranks) > 1)} {','.join(map(str, sorted(ranks)))}: {how}")
    job.seen.update(statuses)


def _agent(job: Job, rank: int, level: str, source: str = "elastic/multiprocessing/api.py:897") -> str:
    return f"{level}{job.clock(rank):%m%d %H:%M:%S.%f} {job.agent_pid(rank)} torch/distributed/{source}] "


def _closing(job: Job, rank: int, sent: signal.Signals) -> str:
    return _agent(job, rank, "W") + f"Sending process {job.pid(rank)} closing signal {sent.name}"


def _torchrun(job: Job, statuses: Mapping[int, int]) -> None:
    """One host's agent. Recent releases also list the workers that it stopped itself."""
    first = next(iter(statuses))
    stopped = sorted(rank for rank in job.beside(first) if rank not in statuses and rank not in job.ended)
    listed = {**statuses, **dict.fromkeys(stopped if job.style < 30 else [], -signal.SIGTERM)}
    entries = [_entry(job, index, rank, status) for index, (rank, status) in enumerate(listed.items())]
    failed = f"failed (exitcode: {statuses[first]:d}) local_rank: {first % job.per_host} (pid: {job.pid(first)})"
    lines = [_closing(job, rank, signal.SIGTERM) for rank in stopped]
    lines += [_agent(job, first, "E") + f"{failed} of binary: /opt/venv/bin/python"]
    lines += ["Traceback (most recent call last):", '  File "/opt/venv/bin/torchrun", line 8, in <module>']
    lines += ["    sys.exit(main())", "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: "]
    lines += ["=" * 60, "train.py FAILED", _RULE, "Failures:", *(entries[1:] or ["  <NO_OTHER_FAILURES>"]), _RULE]
    job.announce("\n".join([*lines, "Root Cause (first observed failure):", entries[0], "=" * 60]), first)
    job.wait(0.01)
    job.seen.update(listed)


def _entry(job: Job, index: int, rank: int, status: int) -> str:
    how = "To enable traceback see: https://pytorch.org/docs/stable/elastic/errors.html"
    if status < 0:
        how = f"Signal {-status} ({signal.Signals(-status).name}) received by PID {job.pid(rank)}"
    return (
        f"[{index}]:\n  time      : {job.clock(rank):%Y-%m-%d_%H:%M:%S}\n  host      : {job.host(rank)}\n"
        f"  rank      : {rank} (local_rank: {rank % job.per_host})\n  exitcode  : {status:d} (pid: {job.pid(rank)})\n"
        f"  error_file: <N/A>\n  traceback : {how}"
    )
