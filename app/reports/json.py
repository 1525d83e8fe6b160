"""The JSON report, which is the Diagnosis field for field."""

import re

import orjson

from stallscope.app.reports.contents import Contents


def render(contents: Contents) -> str:
    return of(contents.survey if contents.is_survey else contents.jobs[0].diagnosis)


def of(subject: object) -> str:
    report = orjson.dumps(subject, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE).decode()
    # The same strings, spelled so that neither a CI runner nor a terminal acts on them.
    return re.sub(r"#(?=#(?:vso)?\[)|[\x7f-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", report)
