"""Many jobs in the terminal: the answer, a line for each incident, the hosts, and then the details."""

from collections.abc import Iterator, Mapping

from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from stallscope.analyzer.fleet.overview import Overview
from stallscope.analyzer.wording import counted, shortened, some_of
from stallscope.app import fleet_phrases, phrases
from stallscope.app.reports.contents import Contents
from stallscope.app.terminal import hanging, plain

_MOST_LINES = 40
_MOST_TOLD = 12


def parts(contents: Contents, width: int) -> Iterator[RenderableType]:
    overview, names = contents.overview, {job.path: job.name for job in contents.listed}
    yield plain(overview.summary, "bold red" if overview.totals.failed else "bold green")
    if rest := fleet_phrases.the_rest(overview.totals, len(contents.unreadable)):
        yield plain(rest)
    yield from _incidents(overview, names, width)
    yield from _hosts(overview, names, width)
    yield from _details(overview, names)
    for state, title in (("unknown", "Outcome unknown"), ("finished", "Finished")):
        if own := [job.name for job in contents.listed if job.record.state == state]:
            yield from (*_heading(title), hanging([(plain(" "), plain(some_of(own, _MOST_TOLD)))]))
    if contents.unreadable:
        yield from _heading("Not read")
        yield from (plain(f"  {each.path}: {each.error}", "yellow") for each in contents.unreadable[:_MOST_LINES])
        yield from _more(len(contents.unreadable))
    yield Text()
    yield plain("`stallscope diagnose JOB` gives one job's whole report, and --format json every job's.", "dim")
    if how := fleet_phrases.how_to_get_costs(overview.totals):
        yield from (plain(line, "dim") for line in how.replace(" `", "\n  `").splitlines())


def _incidents(overview: Overview, names: Mapping[str, str], width: int) -> Iterator[RenderableType]:
    if not (shown := overview.incidents[:_MOST_LINES]):
        return
    costs = [fleet_phrases.costs(each) for each in shown]
    known = [n for n in range(3) if width >= 110 or not n if any(cost[n] not in ("?", "0") for cost in costs)]
    numbers = ["#", "Jobs", *(("GPU-h", "Hung", "Unsaved")[n] for n in known)]
    table = Table(
        *(Column(name, justify="right", no_wrap=True) for name in numbers),
        Column("Action", no_wrap=True),
        Column("Incident", no_wrap=True, ratio=1),
        Column("Example", no_wrap=True),
        box=None,
        header_style="cyan",
        expand=True,
        collapse_padding=True,
        pad_edge=False,
    )
    for number, (each, cost) in enumerate(zip(shown, costs, strict=True), 1):
        example = names[each.example]
        example = example if len(example) <= width // 4 else f"…{example[1 - width // 4 :]}"
        cells = (str(number), f"{each.count:,}", *(cost[n] for n in known), each.action, fleet_phrases.fault(each))
        table.add_row(*map(plain, cells), plain(example, "blue"))
    yield Text()
    yield table
    yield from _more(len(overview.incidents))


def _hosts(overview: Overview, names: Mapping[str, str], width: int) -> Iterator[RenderableType]:
    yield from _heading("Drain") if overview.drain else ()
    for each in overview.drain[:_MOST_LINES]:
        yield hanging([(plain(f"  {each.host}", "bold"), plain(fleet_phrases.drained(each, names)))])
        for line in each.evidence[:1]:
            yield plain(f"    {shortened(f'{phrases.where(line)}: {line.text.strip()}', width - 4)}", "dim")
        yield plain(f"    {each.command}")
    yield from _more(len(overview.drain))
    if overview.watch:
        yield from _heading("Hosts to watch (not enough evidence to drain them)")
        yield hanging((plain(" "), plain(each.summary)) for each in overview.watch[:_MOST_LINES])


def _details(overview: Overview, names: Mapping[str, str]) -> Iterator[RenderableType]:
    for number, each in enumerate(overview.incidents[:_MOST_TOLD], 1):
        about = ", ".join(filter(None, [counted(each.count, "job"), fleet_phrases.seen(each), each.fingerprint]))
        yield from _heading(f"{number}. {each.cause} ({about})")
        jobs = some_of([names[path] for path in (each.example, *each.paths)], 4)
        rows = {"Jobs": jobs, "Why": each.summary, "Next": each.first_step}
        yield hanging((plain(f"  {label:5}", "dim"), plain(text)) for label, text in rows.items() if text)


def _more(count: int) -> Iterator[Text]:
    if count > _MOST_LINES:
        yield plain(f"  and {count - _MOST_LINES:,} more, listed in the JSON report", "dim")


def _heading(text: str) -> Iterator[RenderableType]:
    yield Text()
    yield plain(text, "cyan")
