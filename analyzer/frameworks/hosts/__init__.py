"""What the hosts say: the kernel's log, the GPU tools, and the collector."""

from collections.abc import Iterator

from stallscope.analyzer.evidence.common import Facts
from stallscope.analyzer.evidence.model import Reported, Subject
from stallscope.analyzer.frameworks.hosts import blockers, collector, faults, gpu_activity, gpu_placement
from stallscope.analyzer.records.output import Output

IS_LIBRARY = True


def read(output: Output, facts: Facts, reported: Reported) -> None:
    reported.anomalies += gpu_placement.anomalies(facts.roster, facts.slow_ranks)
    reported.host_events += faults.host_events(output, facts.roster) if output.is_last else ()
    collector.read(output, facts, reported)
    blockers.read(output, facts, reported)
    gpu_activity.read(facts.roster, reported)


def advise(subject: Subject, output: Output) -> Iterator[str]:
    if subject.action == "collect" and not output.events.about("collected"):
        when = "If it hangs again, run" if subject.is_over else "While it hangs, run"
        if subject.kind in ("just-stops", "nothing-found", "unknown-error"):
            when = "If it is running and its log has stopped growing, run"
        elif subject.kind in ("sigkill", "no-message", "exit-status"):
            when = "Run"
        yield (
            f"{when} `stallscope collect` on each host. It saves the state of the host, its GPUs and the job in a "
            "folder. Then run `stallscope diagnose` on that folder and the logs."
        )
