"""The JSON report, which is the Diagnosis field for field."""

import orjson

from stallscope.analyzer import Diagnosis


def render(diagnosis: Diagnosis) -> str:
    return orjson.dumps(diagnosis, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE).decode()
