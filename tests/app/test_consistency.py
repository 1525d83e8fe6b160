"""On every case and sample, what the pages draw on agrees with the diagnosis, and with the files read plainly.

STALLSCOPE_CASES can name further folders, separated as in PATH. Each `input` folder in them is a case.
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import pytest
from command import ROOT

from stallscope.analyzer.comparison.examination import examine
from stallscope.analyzer.explore.log_search import LogFilter, Logs
from stallscope.analyzer.runs.one_job import loaded
from stallscope.app.dashboard.address import Address
from stallscope.app.dashboard.samples import all_samples
from stallscope.app.scene import Scene
from stallscope.app.views import flight_recorder, gpus, ranks, sources, steps, verdict
from stallscope.app.views.elements import flattened

INPUTS = {f"{path.parts[-3]}/{path.parts[-2]}": path for path in sorted(ROOT.glob("tests/cases/*/*/input"))}
INPUTS |= {name: sample.path for name, sample in all_samples().items()}
for folder in filter(None, os.environ.get("STALLSCOPE_CASES", "").split(os.pathsep)):
    found = sorted(path for depth in ("*", "*/*") for path in Path(folder).glob(f"{depth}/input"))
    assert found, f"{folder} has no case"
    INPUTS |= {str(path.parent): path for path in found}
# How the pages name each state of the verdict's chain.
STATES = {"absent": {"missing"}, "waited": {"waiting", "disconnected"}}
TAG = re.compile(rb"\[1,([0-9]+)\]<std(?:out|err)>:|\[([0-9]+)\]<std(?:out|err)>:|(?: *[0-9]+: )?\[rank([0-9]+)\]:")
MOST_RANKS = 6


@dataclass
class Opened:
    folder: Path
    scene: Scene
    logs: Logs


@pytest.fixture(scope="module", params=INPUTS)
def case(request):
    with loaded([INPUTS[request.param]], keep_raw=True) as run:
        found = examine(run)
        logs = Logs(run, found.diagnosis.topology.ranks, found.details.log_index)
        yield Opened(INPUTS[request.param], Scene(found.diagnosis, found.details, Address()), logs)


def ranks_in(ranges):
    pairs = re.findall(r"([0-9]+)(?:-([0-9]+))?", ranges.partition(" and ")[0])
    return {rank for first, last in pairs for rank in range(int(first), int(last or first) + 1)}


def states_of(scene):
    return {rank: each.state for each in scene.details.standings for rank in each.ranks}


def check_states(scene):
    states, verdict = states_of(scene), scene.diagnosis.verdict
    assert not states or states.keys() >= scene.culprits
    for link in verdict.chain:
        assert {states[rank] for rank in link.ranks} <= STATES.get(link.state, {link.state})
    if verdict.chain and verdict.chain[0].state == "absent":
        assert {rank for rank, state in states.items() if state == "missing"} == set(verdict.chain[0].ranks)
    for each in scene.details.standings:
        assert scene.culprits.isdisjoint(each.ranks) or scene.culprits.issuperset(each.ranks)
        if each.state == "killed" and each.ranks:
            assert any(ending.signal for ending in each.endings)


def check_waits(scene):
    chain, waiting, states = scene.diagnosis.verdict.chain, scene.details.waiting, states_of(scene)
    links = [link for link in chain if link.state in ("waited", "diverged") and link.call]
    if waiting is None:
        assert not [link for link in links if link.ranks or scene.culprits]
        return
    for group in waiting.groups:
        assert {states.get(rank) for rank in group.ranks} <= {group.state}
    if not waiting.ranks_left_out:
        in_a_call = {rank for group in waiting.groups if group.waits_in for rank in group.ranks}
        assert {rank for link in links for rank in link.ranks} <= in_a_call
    if chain and chain[0].state == "absent" and chain[0].ranks:
        assert set(chain[0].ranks) <= {rank for group in waiting.groups if not group.waits_in for rank in group.ranks}
        assert not any(edge.is_in_cycle for edge in waiting.edges)
    for tensor in waiting.tensors:
        assert not ranks_in(tensor.ready) & ranks_in(tensor.missing)
        if re.search(r"(?:^|:) *[0-9]+!?: \[", tensor.evidence.text):  # a row of a stall warning
            assert ranks_in(tensor.missing) <= set(scene.diagnosis.stalls.missing_ranks)


def check_bars(scene):
    chain, rows, states = scene.diagnosis.verdict.chain, scene.details.history.rows, states_of(scene)
    has_stalled = scene.details.waiting is not None and not scene.details.waiting.has_cleared
    for row in (row for row in rows if row.ranks):
        (state,) = {states.get(rank) for rank in row.ranks}
        bars = [period.state for period in row.periods if period.state not in ("running", "late")]
        if bars and has_stalled and state in ("waiting", "missing", "diverged", "skipped"):
            assert bars[-1] == state
        if "missing" in bars and state is None:
            assert set(row.ranks) <= {*scene.diagnosis.stalls.missing_ranks, *scene.culprits}
    missing = {rank for row in rows for period in row.periods if period.state == "missing" for rank in row.ranks}
    has_bars = any(period.state == "waiting" for row in rows for period in row.periods)
    if chain and chain[0].state == "absent" and has_bars:
        assert set(chain[0].ranks) <= missing
    ends = {rank: (e.signal, e.status) for each in scene.details.standings for e in each.endings for rank in e.ranks}
    assert all(len({ends.get(rank) for rank in row.ranks}) <= 1 for row in rows)


def check_steps_and_rings(scene):
    if times := scene.details.steps:
        drawn = times.drawn_with(None).ranks
        assert set(sorted(scene.culprits.intersection(times.ranks))[:MOST_RANKS]) <= set(drawn)
    for ring in scene.details.rings:
        assert len(ring.transports) == len(ring.ranks) - (not ring.is_whole)
        assert not (ring.is_whole and len(ring.ranks) == 20 < scene.details.rank_count)  # NCCL cuts its line there


def check_dumps(scene):
    """The call that the page opens at is the one that the verdict quotes."""
    if recorder := scene.details.recorder:
        quotes = {each.file: each.text for each in reversed(scene.diagnosis.verdict.evidence)}
        for part in (part for part in recorder.cited if part.file in quotes):
            call = dict(part.calls)[part.focus]
            assert f":{call.op} {call.sequence} in group {call.group}," in quotes[part.file]
        assert flight_recorder.last_calls(scene, recorder)


def check_hardware_and_sources(scene):
    diagnosis, machines = scene.diagnosis, scene.details.machines
    marked = [slot.gpu for machine in machines for slot in machine.slots if slot.is_culprit]
    assert len(marked) >= bool(diagnosis.verdict.culprit_gpus)
    assert {gpu.bus_id for gpu in diagnosis.verdict.culprit_gpus} - {None} <= {gpu.bus_id for gpu in marked}
    assert len([machine for machine in machines if machine.is_culprit]) >= len(diagnosis.verdict.culprit_hosts)
    if diagnosis.reached.last_progress:
        assert diagnosis.reached.last_progress.file in [i.file for i in sources.OUTPUT.among(sources.inputs_of(scene))]


def check_lines(case):
    """A line that begins with a rank's tag is that rank's, unless it reports another's exit."""
    tagged, details = {}, case.scene.details
    for file, name in case.logs.files.items():
        path = case.folder / name
        data = path.read_bytes() if path.is_file() else b"\0"
        if b"\0" in data:  # compressed, in an archive, or not in UTF-8
            return
        for number, line in enumerate(data.split(b"\n"), 1):
            if (tags := TAG.match(line)) and len(set(TAG.findall(line))) == 1:  # a torn line has several
                tagged[file, number] = int(tags[tags.lastindex])
        if name.endswith((".log", ".out")):
            assert case.logs.tally(LogFilter(file=file), None).total == len(data.removesuffix(b"\n").split(b"\n"))
    numbers = {name: file for file, name in case.logs.files.items()}
    ends = [(e.ranks[0], e.evidence) for each in details.standings for e in each.endings if e.ranks]
    ends = {rank: (numbers[evidence.file], evidence.line) for rank, evidence in ends}
    for rank in sorted({*range(details.rank_count)[:MOST_RANKS], *sorted(case.scene.culprits)[:MOST_RANKS]}):
        shown = {(line.file, line.line) for line in case.logs.search(LogFilter(rank), None, count=10**6).lines}
        assert {at for at, tag in tagged.items() if tag == rank} - set(ends.values()) <= shown
        assert {at for at in shown if tagged.get(at, rank) != rank} <= {ends.get(rank)}
        if rank in ends and ends[rank] not in shown:  # the launcher names no rank, and only the verdict does
            (line,) = (each for each in case.logs.around(ends[rank], 0, 100) if each.is_match)
            assert (line.rank, rank in case.scene.culprits) == (None, True)
        assert case.logs.tally(LogFilter(rank), None).total == len(shown)


def test_the_pages_agree_with_the_verdict_and_the_files(case):
    for check in (
        check_states,
        check_waits,
        check_bars,
        check_steps_and_rings,
        check_dumps,
        check_hardware_and_sources,
    ):
        check(case.scene)
    check_lines(case)
    assert all(list(flattened(view.page(case.scene))) for view in (verdict, ranks, steps, gpus))
