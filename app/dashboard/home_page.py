"""The first page: a place to drop logs, the samples, and the runs."""

from stallscope.app.dashboard.address import Address
from stallscope.app.dashboard.controls import ask_again, button, region
from stallscope.app.dashboard.library import Entry
from stallscope.app.dashboard.samples import all_samples
from stallscope.app.dashboard.state import State
from stallscope.app.dashboard.tasks import Task
from stallscope.app.views.elements import Content, Element, badge, card, el, link, table
from stallscope.app.views.verdict import tone


def page(state: State) -> Content:
    drop = el(
        "section.card.drop",
        el("h1", "Drop a job's logs here"),
        el("p.dim", "Its output, timeline, NCCL logs, nvidia-smi and dmesg: as files, a folder or an archive."),
        el(
            ".actions",
            button("Choose files", "choose-files", ".primary"),
            button("Choose a folder", "choose-folder"),
            button("Paste text", "paste"),
        ),
    )
    samples = (
        el(
            "button.sample",
            el("b", sample.name),
            el("span.dim", f" {sample.origin}"),
            el("div", sample.story.replace("`", "")),
            type="button",
            data_action="sample",
            data_name=sample.name,
        )
        for sample in all_samples().values()
    )
    return [drop, region(runs(state)), card("Samples", el(".samples", samples))]


def runs(state: State) -> Content:
    tasks, entries = state.tasks.listed(), state.library.entries()
    pending = {
        entry.id: state.tasks.analyse(state.library.store / entry.id, is_awaited=False)
        for entry in entries
        if not entry.summary and not entry.problem
    }
    is_busy = any(not task.error for task in (*tasks, *pending.values()))
    rows = [_row(entry, pending.get(entry.id)) for entry in entries]
    return [
        map(progress, tasks),
        card("Runs", table(["Name", "Verdict", "Culprit", "Job", "Added", ""], rows, ".runs")) if rows else None,
        ask_again() if is_busy else None,
    ]


def _row(entry: Entry, task: Task | None) -> list[Content]:
    if summary := entry.summary:
        verdict: list[Content] = [
            el("span.nowrap", badge(summary.cause, tone(summary.cause)), el("span.dim", f" {summary.confidence}")),
            summary.culprit,
            el("span.dim", summary.job),
        ]
    elif problem := entry.problem or (task and task.error):
        verdict = [badge("cannot be opened", ".warn"), problem, None]
    else:
        verdict = [el("span.dim", "being analysed…"), None, None]
    return [
        link(Address(subject=entry.id).to("verdict"), el("b", entry.name)),
        *verdict,
        el("span.nowrap.dim", f"{entry.created.astimezone():%Y-%m-%d %H:%M %Z}") if entry.created else None,
        el(
            ".actions",
            button("Rename", "rename", ".quiet", run=entry.id, name=entry.name),
            button("Delete", "delete", ".quiet", run=entry.id, name=entry.name),
        ),
    ]


def progress(task: Task) -> Element:
    if task.error:
        dismiss = button("Dismiss", "dismiss", ".quiet", task=task.id) if task.is_listed else None
        return el(
            "section.card.task.bad", el("b", task.name), el("span", f"Failed: {task.error}"), dismiss, role="alert"
        )
    is_reading = task.percent is not None and task.percent < 100
    doing = (
        "Waiting for its turn" if task.percent is None else f"Reading, {task.percent}%" if is_reading else "Analysing"
    )
    bar = el("progress", max="100", value=str(task.percent) if is_reading else None)
    return el("section.card.task", el("b", task.name), bar, el("span.dim", doing), role="status")
