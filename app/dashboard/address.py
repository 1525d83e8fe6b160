"""A page's URL, which holds all of its state. URLs are relative to the app's root, so any path prefix works."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, quote, unquote, urlencode

from stallscope.analyzer.result import Evidence
from stallscope.app import phrases

PAGES = {
    "verdict": "Verdict",
    "ranks": "Ranks",
    "flight-recorder": "Flight Recorder",
    "steps": "Steps",
    "negotiation": "Negotiation",
    "gpus": "GPUs",
    "logs": "Logs",
}
RUN_PAGE = rf"runs/(?P<run>[^/]+)/(?P<page>{'|'.join(PAGES)})"
TASK_PAGE = r"tasks/(?P<task>[0-9a-f]{16})"


@dataclass(frozen=True)
class Address:
    page: str = "home"
    subject: str = ""  # the id of a run or a task
    parameters: Mapping[str, str] = field(default_factory=dict)
    traces: frozenset[str] = frozenset()  # the files whose evidence is on the Steps page
    dumps: frozenset[str] = frozenset()  # and on the Flight Recorder page

    @classmethod
    def parse(cls, url: str) -> "Address":
        path, _, query = url.partition("?")
        if run := re.fullmatch(RUN_PAGE, path):
            return cls(run["page"], unquote(run["run"]), dict(parse_qsl(query)))
        task = re.fullmatch(TASK_PAGE, path)
        return cls("task", task["task"]) if task else cls(parameters=dict(parse_qsl(query)))

    def text(self, name: str) -> str:
        return self.parameters.get(name, "")

    def whole_number(self, name: str) -> int | None:
        return int(found[0]) if (found := re.fullmatch("[0-9]{1,9}", self.text(name).strip())) else None

    def seconds(self, name: str) -> float | None:
        try:
            value = float(self.text(name))
        except ValueError:
            return None
        return value if math.isfinite(value) and abs(value) < 1e12 else None

    @property
    def rank(self) -> int | None:
        return self.whole_number("rank")

    def to(self, page: str, /, **parameters: str | int | None) -> str:
        """Another page of this run. The chosen rank goes along."""
        given = {name: value for name, value in ({"rank": self.rank} | parameters).items() if value not in (None, "")}
        return ("./" if page == "home" else f"runs/{quote(self.subject, safe='')}/{page}") + (
            f"?{urlencode(given)}" if given else ""
        )

    def here(self, **changes: str | int | None) -> str:
        kept = {name: value for name, value in self.parameters.items() if name != "page"}
        return self.to(self.page, **(kept | changes))

    def to_evidence(self, evidence: Evidence) -> str:
        if evidence.line:
            return self.to("logs", source=evidence.file, line=evidence.line)
        if evidence.file not in self.dumps and phrases.is_in_a_dump(evidence):
            return self.to("steps" if evidence.file in self.traces else "ranks")
        page = "flight-recorder" if evidence.file in self.dumps else "negotiation"
        return self.to(page, file=evidence.file, at=f"{evidence.time:.6f}" if evidence.time else None)
