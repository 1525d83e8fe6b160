"""Ranks were reported missing, and the job went on. At start-up that is harmless; later it is a straggler."""

from collections.abc import Iterator

from stallscope.analyzer import wording
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.rules.absent_rank import RANK_0_WORK
from stallscope.analyzer.rules.claims import Cited, Claim
from stallscope.analyzer.stacks.horovod.stall_warnings import StallWarning


def find(job: Job) -> Iterator[Claim]:
    cleared = job.warnings.all
    if job.hang:
        cleared = [warning for warning in cleared if warning.place.is_before(job.hang.start)]
    if not cleared:
        return
    in_training = [warning for warning in cleared if not _is_at_start_up(job, warning)]
    warnings = in_training or cleared
    ranks = frozenset().union(*(warning.missing for warning in warnings))
    if ranks == job.ranks and len(ranks) > 1:
        ranks = frozenset()
    who = wording.capitalized(job.describe(ranks)) if ranks else "Some ranks"
    evidence = tuple(Cited(warning.place) for warning in warnings[:1] + warnings[1:][-1:])
    if not in_training:
        summary = f"{who} started late. The stall cleared, and training went on."
        yield Claim("straggler", "slow-start", summary, evidence, ranks=ranks, role="harmless")
        return
    after = (
        job.finish.place if job.finish else job.progress.latest.place if job.progress.latest and not job.hang else None
    )
    is_between_steps = any(mark.place.is_before(warnings[0].place) for mark in job.progress.first) and bool(ranks)
    steps = [
        (
            "The stall cleared, so it cost only time. Look at what that rank does alone at those points, such as "
            "loading data."
        )
    ]
    yield Claim(
        cause="straggler",
        kind="recovered",
        summary=(
            f"{who} kept the others waiting ({wording.counted(len(warnings), 'stall warning')}). The stall cleared, "
            f"and the job {'finished' if job.finish else 'went on'}."
        ),
        evidence=evidence + ((Cited(after, "after the last warning"),) if after else ()),
        confidence="high" if job.finish and is_between_steps and 2 * len(ranks) < len(job.ranks) else "medium",
        ranks=ranks,
        advice=(RANK_0_WORK,) if ranks == {0} else tuple(steps),
        role="contributing" if job.has_failed or job.victims else "root-cause",
        otherwise="contributing",
        usual_advice=False,
    )


def _is_at_start_up(job: Job, warning: StallWarning) -> bool:
    if any(mark.place.file == warning.place.file for mark in job.progress.first):
        return not job.progress.began_before(warning.place)
    return warning.only_broadcasts or not (job.progress.began_before(warning.place) or len(job.warnings.all) > 1)
