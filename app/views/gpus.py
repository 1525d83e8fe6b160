"""Hosts and their GPUs, the links between them, and NCCL's rings."""

from collections import Counter
from collections.abc import Sequence

from stallscope.analyzer.explore.model import GpuUser, Machine, Slot
from stallscope.analyzer.result import GpuLink
from stallscope.analyzer.wording import counted, name_ranks, shortened, some_of
from stallscope.app.charts import hardware as charts
from stallscope.app.scene import Scene
from stallscope.app.views import sources
from stallscope.app.views.elements import Chart, Content, Element, badge, card, el, link, table, wide

_MOST_HOSTS = 3
_MOST_GPUS = 32
_MOST_PROCESSES = 4
_MOST_MATRICES = 3
_PATHS = {
    "NV": "NVLink",
    "PIX": "one PCIe switch",
    "PXB": "several PCIe switches",
    "PHB": "a host bridge",
    "NODE": "between host bridges",
    "SYS": "between CPU sockets",
    "SOC": "between CPU sockets",
}


def page(scene: Scene, host: str | None = None, first: int = 0, count: int = _MOST_HOSTS) -> Content:
    """`host` is one to show first, and `count` hosts are listed from `first` on."""
    machines = scene.details.machines
    if not machines:
        return sources.nothing_to_show("GPUs", "The input names no host and no GPU.", sources.GPUS, sources.NCCL)
    ordered = sorted(machines, key=lambda m: (m.label != host, scene.rank not in m.host.ranks, not m.is_culprit))
    first = min(first, len(ordered) - 1)
    why = "The input has no nvidia-smi output, so memory, utilisation and other processes are unknown."
    return [
        _fleet(scene) if len(machines) > _MOST_HOSTS and any(machine.slots for machine in machines) else None,
        (_machine(scene, machine, host) for machine in ordered[first : first + count]),
        _pager(scene, first, count, len(ordered)),
        _rings(scene),
        _matrices(ordered),
        None if scene.diagnosis.gpus else sources.nothing_to_show("GPU memory and load", why, sources.GPUS),
    ]


def _fleet(scene: Scene) -> Element:
    machines = scene.details.machines
    note = f"{sum(len(m.slots) for m in machines):,} GPUs on {counted(len(machines), 'host')}. Each column is one host."
    return card("All GPUs", wide(Chart("fleet", charts.fleet(scene, machines)), 1100), note=note)


def _pager(scene: Scene, first: int, count: int, total: int) -> Element | None:
    if total <= count:
        return None
    before = scene.links.here(first=max(0, first - count)) if first else None
    after = scene.links.here(first=first + count) if first + count < total else None
    return el(
        ".pager",
        el("span.dim", f"Hosts {first + 1} to {min(total, first + count)} of {total:,}"),
        (link(href, text, look=".button") for href, text in ((before, "Previous"), (after, "Next")) if href),
    )


def _machine(scene: Scene, machine: Machine, asked: str | None) -> Element:
    host = machine.host
    versions = (("driver", host.driver), ("CUDA", host.cuda), ("NCCL", host.nccl))
    facts = [
        name_ranks(host.ranks) if host.ranks else "",
        *(f"{name} {value}" for name, value in versions if value),
        *(some_of(names, 4) for names in (host.transports, host.adapters, host.interfaces)),
    ]
    headings = ["GPU", "Model", "Bus ID", "Ranks", "Memory", "Utilisation", "Processes"]
    slots = sorted(machine.slots, key=lambda slot: bool(machine.slots[_MOST_GPUS:]) and not slot.is_culprit)
    has_readings = any(slot.gpu.name or slot.gpu.memory_total_mib for slot in slots)
    rows = [_slot(scene, slot) for slot in slots[:_MOST_GPUS]]
    return el(
        "section.card" + ".culprit" * machine.is_culprit,
        el(
            "header",
            el("h2", machine.label),
            badge("⚠ culprit", ".bad") if machine.is_culprit else None,
            el("p.note", " · ".join(filter(None, facts))),
        ),
        table(headings, rows, ".gpus" + ".bare" * (not has_readings)) if rows else None,
        el("p.note", f"and {len(slots) - _MOST_GPUS:,} more") if slots[_MOST_GPUS:] else None,
        data_chosen="1" if machine.label == asked or scene.rank in host.ranks else None,
    )


def _slot(scene: Scene, slot: Slot) -> Element:
    gpu = slot.gpu
    name = "⚠ " * slot.is_culprit + (
        "GPU" if gpu.index is None and gpu.bus_id else "GPU not known" if gpu.index is None else f"GPU {gpu.index}"
    )
    memory = None
    if gpu.memory_total_mib and gpu.memory_used_mib is not None:
        in_use = f"{gpu.memory_used_mib:,.0f} / {gpu.memory_total_mib:,.0f} MiB"
        memory = _meter(gpu.memory_used_mib / gpu.memory_total_mib, in_use, warns=True)
    cells: list[Content] = [
        link(scene.links.to_evidence(slot.evidence) if slot.evidence else None, name, look=".nowrap"),
        shortened(gpu.name or "", 40),
        el("span.mono", gpu.bus_id),
        [
            link(
                scene.links.here(rank=rank, host=None, first=None), "▶ " * (rank == scene.rank), str(rank), look=".rank"
            )
            for rank in gpu.ranks[:8]
        ],
        memory,
        None if gpu.utilization is None else _meter(gpu.utilization / 100, f"{gpu.utilization:.0f}%", warns=False),
        [
            map(_user, slot.users[:_MOST_PROCESSES]),
            el(".dim", f"and {len(slot.users) - _MOST_PROCESSES} more") if slot.users[_MOST_PROCESSES:] else None,
        ],
    ]
    return el("tr" + ".culprit" * slot.is_culprit + ".chosen" * (scene.rank in gpu.ranks), (el("td", c) for c in cells))


def _meter(share: float, text: str, warns: bool) -> Element:
    bar = el("progress" + ".full" * (warns and share >= 0.95), value=f"{min(share, 1):.3f}", max="1")
    return el("span.meter", bar, text)


def _user(user: GpuUser) -> Element:
    name = shortened((user.name or "").rpartition("/")[2], 24)
    return el(
        "div",
        el("span.mono", f"{user.pid} {name}"),
        el("span.dim", f" {user.memory_mib:,.0f} MiB ") if user.memory_mib else None,
        badge("not a known rank", ".warn") if user.is_foreign else None,
    )


def _rings(scene: Scene) -> Element:
    rings = scene.details.rings
    if not rings:
        ways = [] if sources.NCCL.among(scene.diagnosis.inputs) else [sources.NCCL]
        return sources.nothing_to_show("NCCL rings", "The input does not show an NCCL ring.", *ways)
    first, left_out = rings[0], scene.details.rings_left_out
    hops = Counter(transport or "not logged" for transport in first.transports)
    kinds = ", ".join(f"{count:,} {name}" for name, count in hops.most_common())
    notes = [f"Each rank sends to the next. Channel {first.channel} has {counted(hops.total(), 'link')}: {kinds}."]
    if cut := next((ring for ring in rings if not ring.is_whole), None):
        notes.append(f"NCCL printed only the first {len(cut.ranks)} ranks of channel {cut.channel}.")
    if len(first.ranks) > charts.MOST_HOPS:
        notes.append(f"Only {charts.MOST_HOPS} links are drawn, around the chosen rank, the culprit or rank 0.")
    if left_out:
        notes.append(f"Not drawn: {counted(left_out, 'more ring')}.")
    chart = wide(Chart("rings", charts.rings(scene)), 1100 if len(first.ranks) > 12 else 640)
    return card("NCCL rings", chart, note=" ".join(notes))


def _matrices(machines: Sequence[Machine]) -> Element | None:
    """Hosts that are wired alike share one."""
    alike: dict[tuple[GpuLink, ...], list[Machine]] = {}
    for machine in machines:
        if machine.host.links:
            alike.setdefault(machine.host.links, []).append(machine)
    if not alike:
        why = "The input has no output of nvidia-smi topo -m."
        return (
            sources.nothing_to_show("Links between GPUs", why, sources.GPUS)
            if any(m.host.driver for m in machines)
            else None
        )
    used = {_kind(link.path) for links in alike for link in links}
    key = "; ".join(f"{path}: {meaning}" for path, meaning in _PATHS.items() if path in used)
    matrices = [_matrix(links, group) for links, group in list(alike.items())[:_MOST_MATRICES]]
    more = el("p.note", f"and {len(alike) - _MOST_MATRICES} more layouts") if len(alike) > _MOST_MATRICES else None
    return card("Links between GPUs", el(".wrap", matrices), more, note=key)


def _kind(path: str) -> str:
    return "NV" if path.startswith("NV") else path if path in _PATHS else "other"


def _matrix(links: tuple[GpuLink, ...], machines: list[Machine]) -> Element:
    paths = {ends: link.path for link in links for ends in ((link.source, link.target), (link.target, link.source))}
    names = sorted({source for source, _ in paths}, key=lambda name: (not name.startswith("GPU"), len(name), name))
    culprits = {f"GPU{slot.gpu.index}" for slot in machines[0].slots if slot.is_culprit}
    rows = (
        el(
            "tr",
            el("th", "⚠ " * (name in culprits) + name),
            (el(f"td.{_kind(path)}", path) for other in names for path in [paths.get((name, other), "")]),
        )
        for name in names
        if name.startswith("GPU")
    )
    return el("div", el("h3", some_of(m.label for m in machines)), table(["", *names], rows, ".matrix"))
