"""`py-spy dump --json`: a list of threads, each with its innermost frame first."""

from collections.abc import Iterator

from stallscope.parsers.formats.retelling import RetoldLine
from stallscope.parsers.formats.structured.documents import Node


def retell(objects: list[Node]) -> Iterator[RetoldLine]:
    pid = None
    for thread in (each for each in objects if "owns_gil" in each.fields):
        if thread.number("pid") != pid:
            pid = thread.number("pid")
            yield thread.told("pid", f"Process {pid}: python")
        state = "active" if thread.is_set("active") else "idle"
        yield thread.told("thread_id", f"Thread {thread.number('thread_id')} ({state})")
        for frame in thread.children("frames"):
            source = frame.text("short_filename") or frame.text("filename")
            yield frame.told("name", f"    {frame.text('name')} ({source}:{frame.number('line')})")
