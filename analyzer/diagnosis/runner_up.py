"""The other cause that fits a verdict which is not sure."""

import tomllib
from functools import cache
from importlib.resources import files

from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.result import RunnerUp
from stallscope.analyzer.rules.claims import Claim


@cache
def usual_ones() -> dict[str, RunnerUp]:
    entries = tomllib.loads((files("stallscope.analyzer.diagnosis") / "runners_up.toml").read_text(encoding="utf-8"))
    return {name: RunnerUp(**fields) for name, fields in entries.items()}


def find(job: Job, root: Claim, others: list[Claim]) -> RunnerUp | None:
    if root.confidence == "high" or root.cause in ("healthy", "inconclusive"):
        return None
    faults = {event.place for event in job.in_role("fault", "host")}
    for other in others:
        place = next((cited.place for cited in other.evidence if cited.place in faults), None)
        if place and other.cause and other.cause != root.cause and other.role != "harmless":
            file, line = job.locate(place.file, place.line)
            return RunnerUp(other.cause, f"Whether the job was still training just before the error at {file}:{line}.")
    return usual_ones().get(f"{root.cause}/{root.kind}") or usual_ones().get(root.cause or "")
