"""All GPUs at a glance, and NCCL's rings."""

from collections.abc import Sequence

import plotly.graph_objects as go

from stallscope.analyzer.explore.model import Machine, RingPath, Slot
from stallscope.analyzer.wording import name_ranks
from stallscope.app.charts import style
from stallscope.app.charts.style import literal
from stallscope.app.scene import Scene

_HOSTS_PER_BAND = 128
MOST_HOPS = 24
_TRANSPORTS = {
    "P2P": (style.GREEN, "solid"),
    "SHM": (style.PURPLE, "dashdot"),
    "NET/IB": (style.BLUE, "4px,3px"),
    "NET/Socket": (style.ORANGE, "1px,3px"),
    "not logged": (style.GREY, "1px,6px"),
}


def fleet(scene: Scene, machines: Sequence[Machine]) -> go.Figure:
    """A column for each host and a square for each GPU, in bands."""
    depth = max(len(machine.slots) for machine in machines) + 1
    cells = [
        (number % _HOSTS_PER_BAND, number // _HOSTS_PER_BAND * depth + place, machine, slot)
        for number, machine in enumerate(machines)
        for place, slot in enumerate(machine.slots)
    ]
    columns, height = min(len(machines), _HOSTS_PER_BAND), max(y for _, y, *_ in cells) + 1
    size = 7 if columns > 64 else 12
    figure = style.new_figure(
        56 + height * (size + 2),
        showlegend=True,
        xaxis=style.HIDDEN_AXIS | {"range": [-1, 128 if columns > 64 else 72]},
        yaxis=style.HIDDEN_AXIS | {"range": [height, -1]},
    )
    looks = {
        "no nvidia-smi data": ("square", style.tinted(style.GREY, 0.45), size),
        "busy": ("square", style.BLUE, size),
        "idle": ("circle-open", style.AMBER, size),
        "chosen": ("triangle-right", style.PURPLE, size + 6),
        "culprit": ("x", style.RED, size + 6),
    }
    for look, (symbol, colour, across) in looks.items():
        if own := [cell for cell in cells if _look(scene, cell[3]) == look]:
            figure.add_scatter(
                name=look,
                mode="markers",
                x=[x for x, *_ in own],
                y=[y for _, y, *_ in own],
                marker={"symbol": symbol, "color": colour, "size": across},
                hovertext=[_named(machine, slot) for *_, machine, slot in own],
                hoverinfo="text",
                customdata=[scene.links.here(host=machine.label, first=None) for *_, machine, _ in own],
            )
    return figure


def _look(scene: Scene, slot: Slot) -> str:
    if slot.is_culprit or scene.rank in slot.gpu.ranks:
        return "culprit" if slot.is_culprit else "chosen"
    return "no nvidia-smi data" if slot.gpu.utilization is None else "busy" if slot.gpu.utilization else "idle"


def _named(machine: Machine, slot: Slot) -> str:
    gpu = slot.gpu
    parts = [
        literal(machine.label, 60),
        gpu.index is not None and f"GPU {gpu.index}",
        gpu.ranks and name_ranks(gpu.ranks),
    ]
    return ", ".join(part for part in parts if isinstance(part, str))


def rings(scene: Scene) -> go.Figure:
    """Each ring unrolled. Of a long one, the stretch around the chosen rank or the culprit."""
    paths = scene.details.rings
    figure = style.new_figure(
        50 + 64 * len(paths),
        showlegend=True,
        xaxis=style.HIDDEN_AXIS,
        yaxis=style.rows([f"channel {path.channel}" for path in paths]),
    )
    hops: dict[str, list[tuple[int | None, int | None]]] = {}
    nodes: list[tuple[int, int, int]] = []
    for row, path in enumerate(paths):
        places = _stretch(scene, path)
        nodes += [(x, row, path.ranks[place]) for x, place in enumerate(places)]
        for x, place in enumerate(places[:-1]):
            hops.setdefault(path.transports[place] or "not logged", []).extend([(x, row), (x + 1, row), (None, None)])
    for transport, points in hops.items():
        colour, dash = _TRANSPORTS.get(transport, (style.AMBER, "8px,3px"))
        figure.add_scatter(
            name=literal(transport),
            mode="lines",
            x=[x for x, _ in points],
            y=[y for _, y in points],
            line={"color": colour, "dash": dash, "width": 4},
            hoverinfo="skip",
        )
    hosts = {place.rank: place.host for place in scene.diagnosis.topology.ranks if place.host}
    return figure.add_scatter(
        mode="markers+text",
        showlegend=False,
        x=[x for x, *_ in nodes],
        y=[y for _, y, _ in nodes],
        text=[f"{scene.flags((rank,))}{rank}" for *_, rank in nodes],
        textposition="bottom center",
        marker={
            "size": [16 if rank in scene.culprits else 10 for *_, rank in nodes],
            "symbol": ["x" if rank in scene.culprits else "circle" for *_, rank in nodes],
            "color": [style.RED if rank in scene.culprits else style.GREY for *_, rank in nodes],
            "opacity": 1,
        },
        hovertext=[f"rank {rank}" + (f" on {literal(hosts[rank])}" if rank in hosts else "") for *_, rank in nodes],
        hoverinfo="text",
        customdata=[scene.links.here(rank=rank, host=None, first=None) for *_, rank in nodes],
    )


def _stretch(scene: Scene, path: RingPath) -> list[int]:
    size = len(path.ranks)
    if size <= MOST_HOPS:
        return [*range(size), 0] if path.is_whole else list(range(size))
    focus = next((rank for rank in (scene.rank, *sorted(scene.culprits)) if rank in path.ranks), None)
    first = 0 if focus is None else path.ranks.index(focus) - MOST_HOPS // 2
    first = first if path.is_whole else max(0, min(first, size - 1 - MOST_HOPS))
    return [(first + step) % size for step in range(MOST_HOPS + 1)]
