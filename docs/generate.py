"""Writes the pages that come from the code: the causes, the samples and the JSON Schema. Run by `make docs`."""

import json
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter

from stallscope.analyzer import Diagnosis
from stallscope.analyzer.catalogue.causes import all_causes
from stallscope.analyzer.comparison.difference import Comparison
from stallscope.analyzer.fleet.survey import Survey
from stallscope.app.dashboard.samples import all_samples


def causes_page() -> str:
    page = [
        "# Causes",
        "Generated from `analyzer/catalogue/causes.toml`, which `stallscope explain CAUSE` prints too.",
    ]
    for cause in all_causes().values():
        page += [f"## {cause.id}", f"{cause.meaning} Usual action: `{cause.action}`."]
        page.append(f"**Recognised:** {cause.recognised}")
        if cause.fix:
            page.append("\n".join(f"- {step}" for step in cause.fix))
    return "\n\n".join(page) + "\n"


def json_schema(report: type) -> str:
    schema = TypeAdapter(report).json_schema(mode="serialization")
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}, indent=2) + "\n"


def samples_page() -> str:
    rows = "".join(f"| `{sample.name}` | {sample.origin} | {sample.story} |\n" for sample in all_samples().values())
    return f"""# Sample incidents

Try one with `stallscope diagnose sample_logs/NAME`, or with a click in the dashboard. This page is generated from
`samples.toml`.

| Name | Origin | What happened |
|---|---|---|
{rows}
Recorded samples are real output, on CPUs, of Horovod 0.28.1 with MPICH (`tools/record.sh`) and PyTorch 2.13 with Gloo
(`tools/record_torchrun.sh`). Install paths are shortened and the host is renamed. Simulated samples come from
`tools/simulate.py` and `tools/simulate_torch.py`, not from a GPU.
"""


PAGES = {
    "../sample_logs/README.md": samples_page,
    "causes.md": causes_page,
    "report.schema.json": partial(json_schema, Diagnosis),
    "compare.schema.json": partial(json_schema, Comparison),
    "each.schema.json": partial(json_schema, Survey),
}

if __name__ == "__main__":
    for name, make in PAGES.items():
        (Path(__file__).parent / name).write_text(make(), encoding="utf-8")
