"""Python files that come after their job's run was stored. They are used as those of `--source` are."""

from collections.abc import Iterable
from pathlib import Path

from stallscope.analyzer.runs.store import RunWriter
from stallscope.parsers.formats import python_source
from stallscope.parsers.intake.decoding import HEAD_BYTES
from stallscope.parsers.intake.locations import Location


def usable(files: Iterable[Location]) -> list[Location]:
    """The user's own Python files among these, the nearest to the top first, up to the limits of `--source`."""
    found, room = [], python_source.MOST_BYTES
    for file in sorted(files, key=lambda each: each.name.count("/")):
        if python_source.is_source(file.name) and not file.error and file.size < min(HEAD_BYTES, room):
            found.append(file)
            room -= file.size
    return found


def add_to(run: Path, files: Iterable[Location]) -> list[str]:
    """Store them with the run, and return the names of those that are new or changed. A name's last text counts."""
    added = []
    with RunWriter(run.parent, extending=run) as writer:
        known = dict(writer.run.table("sources").select("name", "text").iter_rows())
        for file in files:
            rows = python_source.parse(None, file.name, file.path.read_bytes() if file.path else b"")
            if any(known.get(file.name) != text for text in rows["sources"]["text"]):
                writer.add(rows)
                writer.sources.append(file.source)
                added.append(file.name)
        if added:
            writer.keep()
    return added
