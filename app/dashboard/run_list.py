"""The list of runs: its search, filters, order and pages, which are all in the URL."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from stallscope.analyzer.fleet.kept import Kept
from stallscope.analyzer.fleet.records import Record
from stallscope.app import run_search
from stallscope.app.dashboard.address import Address
from stallscope.app.dashboard.controls import button, form
from stallscope.app.views import overview
from stallscope.app.views.elements import Content, Element, badge, card, el, link, table
from stallscope.app.views.fields import choice, text_box

PAGE_SIZE = 25
_MOST_CHOICES = 300
_VALUES: dict[str, Callable[[Record], Iterable[str | None]]] = {
    "state": lambda record: [record.state],
    "cause": lambda record: [record.cause],
    "user": lambda record: [record.accounting.user],
    "host": lambda record: (*record.hosts, *record.culprit_hosts),
    "day": lambda record: [(record.accounting.ended or "")[:10]],
    "incident": lambda record: [record.incident],
    "counted": lambda record: ["yes"],
}


def to_filtered(address: Address, filters: Mapping[str, str]) -> str:
    """With these in place of the filters that it has."""
    cleared = dict.fromkeys(("q", *_VALUES), "") | {"runs": "" if filters else "all"}
    return address.here(**(cleared | dict(filters)))


def listing(runs: Sequence[Kept], address: Address) -> Element:
    found = _in_order(matching(runs, address), address.text("sort"))
    last = max(1, -(-len(found) // PAGE_SIZE))
    page = min(max(1, address.whole_number("page") or 1), last)
    shown = found[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]
    is_filtered = any(map(address.text, ("q", *_VALUES)))
    count = f"{(page - 1) * PAGE_SIZE + 1:,}-{(page - 1) * PAGE_SIZE + len(shown):,} of {len(found):,}"
    pager = el(
        ".pager",
        el("span.dim", count if found else "No run matches.", role="status"),
        button("Delete selected", "delete-selected", ".danger.if-selected") if found else None,
        button(f"Delete all {len(found):,}", "delete-all") if found[1:] else None,
        el("a.button", "Show all runs", href=to_filtered(address, {})) if is_filtered else None,
        (
            el("a.button", text, href=address.here(page=to), data_stop=text)
            if 1 <= to <= last
            else el("span.button", text)
            for text, to in (("Previous", page - 1), ("Next", page + 1))
            if last > 1
        ),
    )
    rows = table(["Name", *overview.JOB_HEADINGS, ""], map(_row, shown), ".runs") if shown else None
    is_asked = is_filtered or address.text("page") or address.text("sort") or address.text("runs")
    controls = el("div", _controls(runs, address), data_asked="runs" if is_asked else None)
    return el("div", card("Runs", controls, rows, pager), id="runs")


def _controls(runs: Sequence[Kept], address: Address) -> Element:
    records = [each.record for each in runs if each.record]

    def chooser(name: str, options: Mapping[str, str] | None = None) -> Element | None:
        chosen = address.text(name)
        if options is None:
            values = sorted(filter(None, {value for record in records for value in _VALUES[name](record)}))
            options = {value: value for value in values[:_MOST_CHOICES]}
        options = {"": "any", **options} | ({chosen: options.get(chosen, chosen)} if chosen else {})
        return choice(name.capitalize(), name, options, chosen) if len(options) > 1 else None

    asked = (
        next((r for r in records if r.fingerprint == address.text("incident")), None)
        if address.text("incident")
        else None
    )
    return form(
        text_box("Search", "q", address.text("q"), overview.WHAT_IS_SEARCHED, ".wide"),
        chooser("state", overview.STATES),
        *map(chooser, ("cause", "user", "host")),
        chooser("day", {}),
        chooser("incident", {asked.fingerprint: asked.signature[:60]} if asked else {}),
        choice("Sort by", "sort", {"": "newest added", **overview.ORDERS}, address.text("sort")),
        resets="page counted",
    )


def matching(runs: Iterable[Kept], address: Address) -> list[Kept]:
    """The runs that pass the search and the filters."""
    found = list(runs)
    for name, values in _VALUES.items():
        if wanted := address.text(name):
            found = [
                each
                for each in found
                if each.record and not each.is_sample and not set(wanted.split(",")).isdisjoint(values(each.record))
            ]
    return run_search.matching(found, address.text("q"))


def _in_order(runs: list[Kept], order: str) -> list[Kept]:
    """They come with the newest first. What is not known goes last."""
    match order:
        case "name":
            return sorted(runs, key=lambda each: each.name.casefold())
        case "cause":
            return sorted(runs, key=lambda each: (not each.record, each.record.cause if each.record else ""))
        case "ended":
            return sorted(runs, key=lambda each: (each.record and each.record.accounting.ended) or "", reverse=True)
        case "cost":
            return sorted(runs, key=lambda each: -((each.record and each.record.accounting.gpu_hours) or 0))
    return runs


def _row(run: Kept) -> list[Content]:
    cells: list[Content] = [el("span.dim", "being analysed…"), None, None, None, None]
    if run.record:
        cells = overview.job_cells(run.record)
    elif run.problem:
        cells[:2] = [badge("cannot be opened", ".warn"), run.problem]
    added = f"added {run.created.astimezone():%Y-%m-%d %H:%M %Z}" if run.created else ""
    notes = [added, "not counted in the totals" if run.is_sample else ""]
    checkbox = el(
        "button.checkbox",
        type="button",
        role="checkbox",
        aria_checked="false",
        aria_label=f"Select {run.name}",
        data_action="select",
        data_run=run.id,
        data_name=run.name,
    )
    return [
        [
            checkbox,
            link(Address("verdict", run.id).to("verdict"), el("b", run.name)),
            (el("div.note.nowrap", note) for note in notes if note),
        ],
        *cells,
        el(
            ".actions",
            button("Rename", "rename", ".quiet", run=run.id, name=run.name),
            button("Delete", "delete", ".quiet", run=run.id, name=run.name),
        ),
    ]
