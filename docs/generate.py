"""Writes the pages that come from the code: the causes, and the report's JSON Schema. Run by `make docs`."""

import json
from pathlib import Path

from pydantic import TypeAdapter

from stallscope.analyzer import Diagnosis
from stallscope.analyzer.causes import all_causes


def causes_page() -> str:
    page = ["# Causes", "Generated from `analyzer/causes.toml`. `stallscope explain CAUSE` prints the same text."]
    for cause in all_causes().values():
        page += [f"## {cause.id}", f"{cause.meaning} Usual action: `{cause.action}`."]
        page.append(f"**Recognised:** {cause.recognised}")
        if cause.fix:
            page.append("\n".join(f"- {step}" for step in cause.fix))
    return "\n\n".join(page) + "\n"


def report_schema() -> str:
    schema = TypeAdapter(Diagnosis).json_schema(mode="serialization")
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}, indent=2) + "\n"


PAGES = {"causes.md": causes_page, "report.schema.json": report_schema}

if __name__ == "__main__":
    for name, make in PAGES.items():
        (Path(__file__).parent / name).write_text(make(), encoding="utf-8")
