"""An allocation failed without ending the process, and the job stalled or died before that rank trained again."""

from collections.abc import Iterator

from stallscope.analyzer import wording
from stallscope.analyzer.blame import attribution
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.rules.claims import Claim, cite, hosts_of


def find(job: Job) -> Iterator[Claim]:
    failures = job.in_role("survivable")
    if not failures:
        return
    standoff = job.hang.standoff if job.hang else None
    is_followed = (job.hang is not None and not (standoff and standoff.sides)) or (job.has_failed and not job.stop)
    is_followed = is_followed or (job.hang is None and bool(job.on("usually-fatal")))
    telling = [
        event
        for event in failures
        if not job.outlived(event) and (event.rank is None or not job.suspects or event.rank in job.suspects)
    ]
    if not is_followed or not telling:
        summary = f"{failures[0].message.meaning} The job went on, or stalled for another reason."
        yield Claim(
            None, "allocation-retried", summary, cite(failures), role="contributing" if job.hang else "harmless"
        )
        return
    ranks = attribution.ranks_behind(job, telling)
    gap = telling[-1].place.seconds_until(job.hang.start) if job.hang else None
    when = f" {wording.duration(gap)} before the first stall warning" if gap and gap > 0 else ""
    memory = "GPU" if telling[0].message.cause == "gpu-oom" else "host"
    # TensorFlow fills every GPU that it uses, so a full one tells only if it differs from the others.
    full = [gpu for rank in ranks if (gpu := job.gpus.of_rank(rank)) and gpu.is_full]
    stands_out = any(len(gpu.processes) > 1 for gpu in full) or (
        full and any(g.ranks and not g.is_full for g in job.gpus.all)
    )
    yield Claim(
        cause=telling[0].message.cause,
        kind="allocation-failed",
        summary=f"{wording.capitalized(job.describe(ranks))} failed to allocate {memory} memory{when}.",
        evidence=cite(telling[::-1]),
        confidence="high" if stands_out and ranks == job.suspects else "medium" if job.hang else "low",
        ranks=ranks,
        hosts=hosts_of(telling),
        otherwise="contributing",
    )
