"""The other cause that fits a verdict which is not sure."""

from functools import cache
from importlib.resources import files

import rtoml

from stallscope.analyzer.blame.nodes import Absence, Error, HostFault
from stallscope.analyzer.diagnosis.judgement import NO_FAULT, Judged
from stallscope.analyzer.result import RunnerUp


@cache
def usual_ones() -> dict[str, RunnerUp]:
    entries = rtoml.loads((files("stallscope.analyzer.diagnosis") / "runners_up.toml").read_text(encoding="utf-8"))
    return {name: RunnerUp(**fields) for name, fields in entries.items()}


def find(job: Judged) -> RunnerUp | None:
    claim, blame = job.claim, job.case.blame
    if claim.cause in NO_FAULT:
        return None
    for node in (*blame.rivals, *blame.consequences):
        cause = node.first.event.message.cause if isinstance(node, Error) and node.nature == "own" else None
        cause = node.events[0].cause if isinstance(node, HostFault) else cause
        if cause and cause != claim.cause and node.location:
            file, line = job.output.files.locate(node.location.file, node.location.line)
            return RunnerUp(cause, f"Check whether the job was still training just before the error at {file}:{line}.")
    if claim.kind == "stuck" and isinstance(blame.root, Absence) and blame.root.stacks:
        return None  # the stack that would decide is in the input
    return usual_ones().get(f"{claim.cause}/{claim.kind}") or usual_ones().get(claim.cause or "")
