"""What one attempt of the job left behind."""

from collections.abc import Mapping
from datetime import UTC
from typing import Literal

import polars as pl
from msgspec import Struct

from stallscope.analyzer.records.events import Events
from stallscope.analyzer.records.locations import Location
from stallscope.analyzer.records.progress import Progress
from stallscope.analyzer.records.rotation import Rotation
from stallscope.analyzer.records.timeline_end import TimelineEnd
from stallscope.analyzer.result import Evidence
from stallscope.analyzer.runs.store import Run
from stallscope.parsers.lines.shortening import shortened_quote

_LONGEST_QUOTE = 400


class Start(Struct, frozen=True):
    """A `new-run` was launched by itself; the others belong to the launch before them."""

    reason: Literal["start", "restart", "new-run", "elastic-reset", "re-init"]
    line: int
    cited: Location | None = None


class Output(Struct, frozen=True):
    run: Run
    files: Rotation
    start: Start
    is_last: bool  # snapshots, dumps and the timeline belong to the last attempt
    tables: Mapping[str, pl.DataFrame]  # its own rows of the small ones
    events: Events
    progress: Progress
    timeline: TimelineEnd | None
    previous: "Output | None"

    @property
    def exit_code(self) -> int | None:
        return self.run.exit_code if self.is_last else None

    @property
    def has_dumps(self) -> bool:
        return self.is_last and self.run.has("dumps")

    @property
    def has_profiles(self) -> bool:
        return self.is_last and self.run.has("profiles")

    def evidence(self, location: Location, note: str = "") -> Evidence:
        quote = shortened_quote(location.quote, _LONGEST_QUOTE)
        in_a_dump = location.time.replace(tzinfo=UTC).timestamp() if location.time and location.line is None else None
        return Evidence(*self.files.locate(location.file, location.line), quote, note, in_a_dump or location.seconds)
