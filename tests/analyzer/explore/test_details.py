"""The figures behind the charts."""

import pickle

import pytest
import simulate
import simulate_torch
from command import ROOT, SAMPLES
from simulate import GRADIENTS, Timeline, stall, steps, tagged

from stallscope.analyzer.comparison.examination import examine
from stallscope.analyzer.explore.span_window import span_window
from stallscope.analyzer.runs.one_job import loaded


@pytest.fixture
def details(read):
    return lambda files: examine(read(files)).details


def of_case(name):
    with loaded([ROOT / "tests/cases" / name / "input" if "/" in name else SAMPLES / name]) as run:
        return examine(run).details


def test_a_process_sets_tensor_misses_only_the_rank_that_its_warning_lists():
    found = of_case("recorded/hvd-process-set-stuck-rank")
    assert [each.missing for each in found.waiting.tensors if each.name == "allreduce.group1.loss"] == ["3"]
    assert (found.waiting.list_is_cut, any(edge.is_in_cycle for edge in found.waiting.edges)) == (True, False)
    states = {row.ranks: [period.state for period in row.periods[1:]] for row in found.history.rows}
    assert states == {(3,): ["missing"], (1,): ["waiting"], (0, 2): ["waiting"]}


def test_a_bar_begins_where_the_timelines_wait_does():
    running, missing = of_case("recorded/hvd-two-stuck-ranks-of-six").history.rows[0].periods
    assert missing.begin == pytest.approx(running.end, abs=0.1)
    assert missing.end - missing.begin == pytest.approx(25.3, abs=0.1)


def test_pytorch_ranks_are_grouped_by_stack_with_the_odd_one_first():
    def standings(name):
        return [(s.ranks, s.state, s.waits_in, s.where, len(s.endings)) for s in of_case(name).standings]

    assert standings("torchrun-stuck") == [
        ((2,), "missing", (), "load_batch (train_ddp.py:25)", 1),
        ((0, 1, 3), "waiting", ("backward",), "<module> (train_ddp.py:34)", 2),
    ]
    assert standings("torchrun-mismatch") == [
        ((2,), "diverged", ("collective #17 (broadcast)",), "<module> (train_ddp.py:36)", 1),
        ((0, 1, 3), "waiting", ("collective #17 (all_reduce)",), "<module> (train_ddp.py:37)", 1),
    ]
    assert [(each.ranks, each.signal) for each in of_case("watchdog-timeout").standings[0].endings] == [((5,), 15)]


def test_dumps_alone_show_the_line_of_each_ranks_call(details):
    def dump(rank):
        calls = [("0", 1, "all_reduce", "completed"), ("0", 2, "all_reduce", "scheduled")][: 1 if rank == 2 else 2]
        whole = pickle.loads(simulate_torch.dump(calls, {"0": range(4)}))
        for line, entry in enumerate(whole["entries"], 36):
            entry["frames"] = [{"name": "step", "filename": "/srv/train.py", "line": line}]
        return pickle.dumps(whole)

    found = details({f"trace_rank_{rank}": dump(rank) for rank in range(4)}).standings
    assert [(each.ranks, each.where, each.activity) for each in found] == [
        ((2,), "train.py:36", "its last collective"),
        ((0, 1, 3), "train.py:37", None),
    ]


def test_a_bar_begins_when_the_story_says_that_ranks_begin_to_wait():
    running, waiting = of_case("two-host-oom").history.rows[1].periods
    assert waiting.begin == running.end


def test_ranks_with_other_exits_do_not_share_a_row():
    rows = of_case("torchrun-stuck").history.rows
    shown = {row.ranks: [period.state for period in row.periods] for row in rows if row.ranks}
    assert shown == {(2,): ["missing"], (0, 1): ["waiting"], (3,): ["waiting"]}


def test_the_chain_is_drawn_across_process_groups():
    waiting = of_case("written/three-d-parallel-log").waiting
    kinds = [[name.partition("_")[0] for name in group.process_groups] for group in waiting.groups]
    assert (waiting.groups[0].ranks, kinds) == ((77,), [[], ["TENSOR"], ["PIPELINE"], ["DATA"]])
    assert [(edge.waiter, edge.awaited) for edge in waiting.edges] == [(1, 0), (2, 1), (3, 2)]


def test_ranks_with_one_history_share_a_row(details):
    history = details(simulate.large_job(64, 37)).history
    culprit, others, untagged = history.rows
    assert (history.axis, culprit.ranks, len(others.ranks), untagged.ranks) == ("clock", (37,), 63, ())
    assert [round(period.end - period.begin) for period in culprit.periods if period.state == "missing"] == [182]
    assert {period.state for period in others.periods} == {"running", "waiting"}
    assert [mark.kind for row in history.rows for mark in row.marks] == ["oom", "stop"]


def test_a_stall_that_cleared_leaves_a_gap(details):
    log = stall({1: GRADIENTS}, 100) + steps(range(2), seconds=110) + stall({1: GRADIENTS}, 900)
    row = next(row for row in details(log).history.rows if row.ranks == (1,))
    assert [period.end - period.begin for period in row.periods if period.state == "missing"] == [60, 60]


def test_a_line_with_no_time_is_an_estimate_or_has_no_place(details):
    error = tagged(1, "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB")
    timed = steps(range(2)) + error + stall({1: GRADIENTS})
    row = details(timed).history.rows[0]
    assert (row.marks[0].at, row.marks[0].is_estimate) == (row.periods[0].end, True)
    assert (
        details({"a.log": error, "b.log": stall({1: GRADIENTS}) + stall({1: GRADIENTS}, 160)})
        .history.rows[0]
        .marks[0]
        .at
        is None
    )


def test_without_any_time_the_axis_is_the_line_number(details):
    history = details("text\n" + tagged(1, "RuntimeError: CUDA out of memory.")).history
    assert (history.axis, history.file, history.rows[0].marks[0].at) == ("lines", "job.log", 2)


def test_waiting_for_an_absent_rank_is_no_cycle_and_a_mismatch_is_one(details):
    absent = details(steps(range(3)) + stall({2: ["a"]})).waiting
    assert [group.ranks for group in absent.groups] == [(2,), (0, 1)]
    assert [(edge.waiter, edge.awaited, edge.is_in_cycle) for edge in absent.edges] == [(1, 0, False)]
    crossed = details(steps(range(3)) + stall({0: ["b"], 1: ["b"], 2: ["a"]})).waiting
    assert [edge.is_in_cycle for edge in crossed.edges] == [True, True]
    assert [(tensor.name, tensor.missing) for tensor in crossed.tensors] == [("b", "0-1"), ("a", "2")]


@pytest.mark.parametrize("has_ring_line", [True, False])
def test_each_hop_of_a_ring_has_its_transport(details, has_ring_line):
    lines = "".join(simulate.nccl_init(rank, 8) for rank in range(8)).splitlines(keepends=True)
    (ring,) = details("".join(line for line in lines if has_ring_line or "Channel 00/01" not in line)).rings
    assert (ring.ranks, ring.transports) == (tuple(range(8)), ("P2P", "P2P", "P2P", "NET/IB") * 2)


def test_only_the_culprits_gpu_is_marked(details):
    slots = [(machine.label, slot) for machine in details(simulate.two_host_oom()).machines for slot in machine.slots]
    ((host, slot),) = [each for each in slots if each[1].is_culprit]
    assert (host, slot.gpu.index, [(user.pid, user.rank) for user in slot.users]) == (
        "node02",
        1,
        [(4012, 5), (2291, None)],
    )


def test_a_wide_window_is_shares_and_a_narrow_one_is_spans(read):
    timeline = Timeline().train(4, 400, late=lambda step, rank: 100 * (rank == 2))
    run = read({"timeline.json": timeline.text()})
    wide, narrow = span_window(run, 0, 0, timeline.now / 1e6), span_window(run, 0, 0, 0.25, "FC.BIAS", rank=2)
    assert (wide.spans, wide.span_count) == ((), 400 * 4 * 5)
    assert sum(wide.shares[0]) / len(wide.shares[0]) == pytest.approx(0.5, abs=0.02)
    assert narrow.tensors == ("allreduce.fc.bias",)
    assert sorted(span.phase for span in narrow.spans) == ["copying", "other", "queueing", "transfer", "waiting"]
    assert narrow.ticks == ((0, pytest.approx(0.192, abs=0.002)),)
