"""The first page: a place to drop logs, what the runs show together, their list, and the samples."""

from stallscope.analyzer.fleet.kept import History, Kept
from stallscope.analyzer.fleet.overview import overview
from stallscope.analyzer.wording import counted
from stallscope.app.dashboard import run_list
from stallscope.app.dashboard.address import Address
from stallscope.app.dashboard.controls import ask_again, button, region
from stallscope.app.dashboard.samples import all_samples
from stallscope.app.dashboard.state import State
from stallscope.app.dashboard.tasks import Task
from stallscope.app.views.elements import Content, Element, card, el, link
from stallscope.app.views.overview import Links
from stallscope.app.views.overview import page as overview_page

_INCIDENTS_AT_FIRST, _MOST_INCIDENTS = 8, 300


def page(state: State, address: Address) -> Content:
    busy, history = state.tasks.ended_so_far, History(every_run := state.library.entries())
    runs = history.without_copies
    drop = el(
        f"section.card.drop{'.slim' * bool(runs)}",
        el("h2" if len(history.current) > 1 else "h1", "Drop a job's logs here"),
        el(
            "p.dim",
            "Files, a folder or an archive, from one job or many. Add the job's .py files to see the code at fault.",
        ),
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
    if lacking := [run.folder for run in every_run if not run.record and not run.problem]:
        state.tasks.catch_up(lacking)
    return [
        button("Skip to the list of runs", "skip", ".skip") if runs else None,
        drop,
        region(_work(state, busy)),
        _overview(history.current, address) if len(history.current) > 1 else None,
        run_list.listing(runs, address) if runs else None,
        card("Samples", el(".samples", samples), note="Click one to see its diagnosis"),
    ]


def work(state: State, address: Address) -> Content:
    """Until a task ends only this part is drawn again, so that typing in the list is not disturbed."""
    seen = address.whole_number("seen") or 0
    if seen != state.tasks.ended_so_far:
        return el("span", data_go=address.here(seen=None, page=address.text("page")))
    return _work(state, seen)


def _work(state: State, seen: int) -> Content:
    tasks = state.tasks.listed()
    is_busy = any(not (task.has_ended or task.jobs) for task in tasks) or seen != state.tasks.ended_so_far
    return [map(progress, tasks), ask_again(f"seen={seen}") if is_busy else None]


def _overview(runs: list[Kept], address: Address) -> Content:
    jobs = [run.listed for run in runs if run.listed]
    links = Links(
        lambda run: Address(subject=run).to("verdict"),
        lambda filters: run_list.to_filtered(address, filters or {"counted": "yes"}),
        run_list.to_filtered(address, {"incidents": "all"}),
    )
    most = _MOST_INCIDENTS if address.text("incidents") else _INCIDENTS_AT_FIRST
    waiting = sum(not run.record and not run.problem for run in runs)
    partly = el(
        "p.notice",
        f"These totals leave out {counted(waiting, 'run')} still being analysed.",
        link(address.here(), "Refresh"),
    )
    shown = overview_page(overview(jobs), jobs, links, sum(bool(run.problem) for run in runs), most) if jobs else None
    return [partly if waiting and jobs else None, shown]


def progress(task: Task) -> Element:
    dismiss = button("Dismiss", "dismiss", ".quiet", task=task.id) if task.is_listed else None
    if task.error:
        look, state = (".warn", "Interrupted") if task.is_interrupted else (".bad", "Failed")
        said = el("span", f"{state}: {task.error}")
        return el(f"section.card.task{look}", el("b", task.name), said, dismiss, role="alert")
    if task.jobs:
        ask = button("Choose", "ask", ".primary", task=task.id, jobs=str(task.jobs), some=task.some)
        return el("section.card.task", el("b", task.name), el("span", f"Are these {task.jobs:,} jobs?"), ask)
    if task.run:
        look, said = ".warn" if task.warning else ".good", el("span", f"{task.notice} {task.warning}")
        return el(f"section.card.task{look}", el("b", task.name), said, dismiss, role="status")
    is_reading = task.percent is not None and task.percent < 100
    doing = "Queued" if task.percent is None else f"{task.doing}, {task.percent}%" if is_reading else "Analysing"
    bar = el("progress", max="100", value=str(task.percent) if is_reading else None)
    return el("section.card.task", el("b", task.name), bar, el("span.dim", doing), role="status")
