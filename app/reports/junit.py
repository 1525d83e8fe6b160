"""Findings as test results: a suite for each job, whose first case is the verdict."""

import re
from collections import Counter
from collections.abc import Iterable
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from stallscope.analyzer.result import REGRESSION, Evidence, Finding
from stallscope.analyzer.wording import some_of
from stallscope.app import phrases
from stallscope.app.inert import INVISIBLE, inert
from stallscope.app.reports.contents import Contents, JobReport
from stallscope.parsers.own_reports import MARKER

_TOTALS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def render(contents: Contents) -> str:
    root = Element("testsuites", name="stallscope")
    for job in contents.jobs:
        _add_job(root, job)
    for each in contents.unreadable:
        _add_case(SubElement(root, "testsuite", name=inert(each.path)), "verdict", "error", each.error, [each.error])
    if contents.is_survey and contents.overview.drain:
        suite = SubElement(root, "testsuite", name="Hosts to drain")
        for host in contents.overview.drain:
            _add_case(suite, host.host, "failure", some_of(host.faults), [some_of(host.paths), host.command])
    return _written(root)


def of_cases(name: str, cases: Iterable[tuple[str, str | None, str, list[str]]]) -> str:
    """One suite. A case has its name, result, message and lines."""
    root = Element("testsuites", name="stallscope")
    suite = SubElement(root, "testsuite", name=inert(name), time="0")
    for case in cases:
        _add_case(suite, *case)
    return _written(root)


def _written(root: Element) -> str:
    for counted in (root, *root):
        counted.attrib |= {name: str(len(list(counted.iter(tag)))) for name, tag in _TOTALS.items()}
    indent(root)
    # The same text, spelled so that a CI runner does not act on it.
    body = re.sub(r"#(?=#(?:vso)?\[)|:(?=:)", lambda found: f"&#{ord(found[0])};", tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{MARKER}\n{body}\n'


def _add_job(root: Element, job: JobReport) -> None:
    suite, verdict = SubElement(root, "testsuite", name=inert(job.name), time="0"), job.diagnosis.verdict
    cannot_tell = verdict.cause == "inconclusive" and job.diagnosis.job.outcome == "unknown"
    facts = {"Confidence": verdict.confidence, "Culprit": phrases.culprit(verdict), "Job": phrases.job(job.diagnosis)}
    lines = [
        verdict.summary,
        *(f"{name}: {value}" for name, value in facts.items() if value),
        *_quoted(verdict.evidence),
        *(f"Next: {step}" for step in verdict.next_steps),
    ]
    result = None if verdict.cause == "healthy" else "skipped" if cannot_tell else "failure"
    _add_case(suite, "verdict", result, f"{verdict.cause}: {verdict.summary}", lines, verdict.cause)
    seen: Counter[str] = Counter()
    for finding in (finding for finding in job.diagnosis.findings if finding.role != "root-cause"):
        name = f"{finding.role}: {finding.kind}"
        seen[name] += 1  # GitLab drops a case whose name repeats
        name += f" ({seen[name]})" * (seen[name] > 1)
        _add_case(
            suite, name, _result(finding), finding.summary, [finding.summary, *_quoted(finding.evidence)], finding.kind
        )


def _result(finding: Finding) -> str | None:
    return "failure" if finding.kind.startswith(REGRESSION) else None if finding.role == "harmless" else "skipped"


def _quoted(evidence: Iterable[Evidence]) -> list[str]:
    return [f"{phrases.where(each)}: {each.text}" for each in evidence]


def _add_case(suite: Element, name: str, result: str | None, message: str, lines: list[str], kind: str = "") -> None:
    case = SubElement(suite, "testcase", name=inert(name), classname=f"stallscope.{suite.get('name')}", time="0")
    # GitLab and Jenkins attach any file that is named in [[ATTACHMENT|path]].
    text = "\n".join(map(inert, lines)).replace("[[ATTACHMENT", f"[{INVISIBLE}[ATTACHMENT")
    if result:
        SubElement(case, result, message=inert(message)).text = text
    if result in ("failure", "error"):
        case[0].set("type", kind or result)
    else:
        SubElement(case, "system-out").text = text
