"""From an address to its page, and the frame around a run's pages."""

from dataclasses import replace
from urllib.parse import quote

from stallscope.analyzer import InputError
from stallscope.analyzer.result import SecondOpinion
from stallscope.app.dashboard import flight_recorder_page, home_page, logs_page, negotiation_page, steps_page
from stallscope.app.dashboard.address import PAGES, Address
from stallscope.app.dashboard.controls import ask_again, button, form, region
from stallscope.app.dashboard.library import OpenRun, name_of
from stallscope.app.dashboard.state import State
from stallscope.app.dashboard.tasks import Task
from stallscope.app.dashboard.worker import MANY
from stallscope.app.inert import inert_lines
from stallscope.app.scene import Scene
from stallscope.app.views import gpus, ranks, sources, verdict
from stallscope.app.views.elements import Content, Element, card, el, link
from stallscope.app.views.fields import text_box


def whole_page(state: State, address: Address) -> Content:
    try:
        if address.page == "home":
            return _framed("Runs", home_page.page(state, address))
        if address.page == "task":
            return _framed("Analysing", region(_awaiting(state.tasks.get(address.subject), address)))
        name, run = name_of(state.library.folder(address.subject)), state.library.open(address.subject)
        if run is None:
            return _framed(name, region(page_region(state, address)))
        recorder, traces = run.examination.details.recorder, run.examination.diagnosis.profiles
        dumps = frozenset(recorder.files if recorder else ())
        address = replace(address, traces=frozenset(each.file for each in traces), dumps=dumps)
        shown = (
            state.library.with_history(address.subject, run.examination)
            if address.page == "verdict"
            else run.examination
        )
        scene = Scene(shown.diagnosis, shown.details, address, address.rank)
        title, below = f"{PAGES[address.page]} · {name}", [_tabs(scene, address), _chosen_rank(scene, address)]
        return _framed(title, _content(state, run, scene, address), _run_bar(name, address, shown.digest.text()), below)
    except InputError as error:
        return _framed("Cannot be shown", _refusal(error))


def page_region(state: State, address: Address) -> Content:
    try:
        if address.page == "home":
            return home_page.work(state, address)
        if address.page == "task":
            return _awaiting(state.tasks.get(address.subject), address)
        if (run := state.library.open(address.subject)) is None:
            return _awaiting(state.tasks.analyse(state.library.folder(address.subject)), address)
        if address.text("awaited") and not state.library.open(other := address.text("baseline")):
            task = state.tasks.analyse(state.library.folder(other))
            return [home_page.progress(task), None if task.error else ask_again("awaited=1")]
        if address.text("zooming") and run.examination.details.timelines:
            return negotiation_page.span_view(run, Address.parse(address.here(zooming=None)))
        if address.text("opinion"):
            return _opinion(state, run, Address.parse(address.here(opinion=None)))
        if address.text("shown"):
            return logs_page.status(run, address)
        return el("span", data_go=address.here(again=None, awaited=None))
    except InputError as error:
        return _refusal(error)


def _content(state: State, run: OpenRun, scene: Scene, address: Address) -> Content:
    match address.page:
        case "ranks":
            return ranks.page(scene)
        case "flight-recorder":
            return flight_recorder_page.page(run, scene, address)
        case "steps":
            return steps_page.page(state, run, scene, address)
        case "negotiation":
            return negotiation_page.page(run, scene, address)
        case "gpus":
            return gpus.page(scene, address.text("host"), address.whole_number("first") or 0)
        case "logs":
            return logs_page.page(run, address)
    return verdict.page(scene, region(_opinion(state, run, address)) if state.opinions else None)


def _opinion(state: State, run: OpenRun, address: Address) -> Content:
    found = state.opinions.on(run.examination.digest) if state.opinions else None
    if isinstance(found, SecondOpinion):
        return verdict.second_opinion(Scene(run.examination.diagnosis, run.examination.details, address), found)
    return card(
        "Second opinion", el("p.dim", found or "The model is being asked."), None if found else ask_again("opinion=1")
    )


def _awaiting(task: Task, address: Address) -> Content:
    if task.run == MANY:
        return el("span", data_go="./")
    if task.run:
        return el(
            "span",
            data_go=Address(subject=task.run).to("verdict") if address.page == "task" else address.here(again=None),
        )
    return [
        home_page.progress(task),
        verdict.answer(task.preview) if task.preview else None,
        el("p", link("./", "Back to the runs")) if task.error or task.jobs else ask_again(),
    ]


def _refusal(error: InputError) -> Element:
    return el("section.card", el("p", str(error), role="alert"), link("./", "Back to the runs"))


def _framed(title: str, content: Content, bar: Content = None, below: Content = None) -> Content:
    top = el(
        ".bar", link("./", "stallscope", look=".brand"), bar or el("span.grow"), button("Theme", "theme", ".quiet")
    )
    return [el("header.top", top, below), el("main.stack", content, data_title=f"{title} · stallscope")]


def _run_bar(name: str, address: Address, digest: str) -> Content:
    run, report = address.subject, f"_api/runs/{quote(address.subject, safe='')}/report.html"
    return [
        el("span.run-name.grow", name, data_run=run, data_name=name),
        button("Add files", "choose-files", ".quiet"),
        button("Add source", "choose-source", ".quiet"),
        button("Paste text", "paste", ".quiet"),
        button("Remove a file", "remove", ".quiet", run=run),
        el("a.button.quiet", "Report", href=report, download="report.html"),  # the server's name for it counts
        el("a.button.quiet", "Redacted report", href=f"{report}?redact", download="report-redacted.html"),
        el("button.quiet", "Copy digest", type="button", data_copy=inert_lines(digest), title="To paste into a chat"),
        button("Rename", "rename", ".quiet", run=run, name=name),
        button("Delete", "delete", ".quiet", run=run, name=name),
    ]


def _tabs(scene: Scene, address: Address) -> Element:
    """A page that is for one framework's files has a tab only where it can apply."""
    applies = {"flight-recorder": bool(address.dumps), "negotiation": sources.is_horovod(sources.inputs_of(scene))}
    tabs = (
        el("a", title, href=address.to(page), aria_current="page" if page == address.page else None)
        for page, title in PAGES.items()
        if page == address.page or applies.get(page, True)
    )
    count = scene.details.rank_count
    chooser = text_box("Rank", "rank", address.text("rank"), f"0-{count - 1}" if count > 1 else "all", ".inline")
    of_a_dump = " file at call" if address.page == "flight-recorder" else ""
    return el(".bar", el("nav.grow", tabs), form(chooser, resets=f"line source after before first{of_a_dump}"))


def _chosen_rank(scene: Scene, address: Address) -> Element | None:
    if (rank := address.rank) is None:
        typed = address.text("rank")
        return el("p.notice.bad", f"“{typed}” is not a rank number.", role="alert") if typed else None
    facts = []
    if place := next((place for place in scene.diagnosis.topology.ranks if place.rank == rank), None):
        gpu = None if place.gpu_index is None else f"GPU {place.gpu_index}"
        facts += [place.host, place.pid and f"pid {place.pid}", gpu, place.bus_id]
    facts += ["the culprit"] * (rank in scene.culprits)
    facts += ["listed as missing in a stall warning"] * (rank in scene.diagnosis.stalls.missing_ranks)
    facts += ["not seen in the input"] * (rank >= scene.details.rank_count)
    return el(
        "p.notice.chosen-rank",
        el("b", f"▶ Rank {rank}"),
        el("span.grow", " · ".join(map(str, filter(None, facts)))),
        link(address.to("logs"), "Its lines"),
        link(address.here(rank=None), "All ranks"),
    )
