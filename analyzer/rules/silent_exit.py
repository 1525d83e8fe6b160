"""One rank exited with a failure status and no message, and it was not a victim."""

from collections.abc import Iterator

from stallscope.analyzer import wording
from stallscope.analyzer.facts.exits import ranks_of
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.printed.events import printers
from stallscope.analyzer.rules.claims import Cited, Claim, cite, hosts_of

_FIND_ITS_OUTPUT = (
    "Find that rank's own output (`horovodrun --output-filename DIR`, `torchrun --log-dir DIR -r 3`); the "
    "console may have lost it."
)


def find(job: Job) -> Iterator[Claim]:
    complaining = job.victims + job.in_role("suspect")
    complainers = printers(complaining)
    untagged = sum(event.count for event in complaining if event.rank is None)
    if untagged > len(complainers):
        return  # any rank could be one that complained
    if job.is_pytorch and (not job.victims or job.hang):
        return  # torchrun's "Root Cause" is only the first exit on one node
    quiet = [e for e in job.exits if e.signal is None and e.status != 0 and e.ranks and not e.ranks & complainers]
    ranks = ranks_of(ended for ended in quiet if not job.is_cleaned_up(ended))
    everyone = ranks_of(quiet) == job.ranks and len(job.ranks) > 1
    if ranks and not everyone and not job.stop:
        status = f"status {quiet[0].status}" if quiet[0].status else "a failure"
        yield Claim(
            cause="rank-crash",
            kind="exit-status",
            summary=(
                f"{wording.capitalized(job.describe(ranks))} exited with {status}, and the input holds no error from "
                "it."
            ),
            evidence=(Cited(quiet[0].event.place), *cite(job.victims[:1], "a rank that was left behind")),
            confidence="medium" if job.victims else "low",
            ranks=ranks,
            advice=(_FIND_ITS_OUTPUT,),
            action="collect",
            usual_advice=False,
        )
    elif (failed := job.on("worker-failed")) and not job.finish and not job.exits:
        yield Claim(
            cause="rank-crash",
            kind="elastic-worker",
            summary=(
                f"An elastic worker on {wording.some_of(hosts_of(failed))} failed, and the input holds no error from "
                "it."
            ),
            evidence=cite(failed),
            confidence="low",
            hosts=hosts_of(failed),
            advice=(_FIND_ITS_OUTPUT,),
            action="collect",
            usual_advice=False,
        )
