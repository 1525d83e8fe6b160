"""The Ranks and Flight Recorder pages in a browser: the table, the chart and the graph agree with the verdict."""

import pickle
import re

import pytest
import simulate_torch
from playwright.sync_api import expect
from simulate import GRADIENTS, stall, steps

from tests.analyzer.source.scripts import LIBRARY, LOST, job
from tests.app.dashboard.test_what_pages_say import plotted

BARS = "plot._fullData.filter((t) => t.type == 'bar').flatMap((t) => [...t.y].map((y) => [y, t.name]))"
JAX_BARRIER = """jaxlib.xla_extension.XlaRuntimeError: DEADLINE_EXCEEDED: Barrier timed out. Barrier_id: start. \
Timed out task names:
/job:jax_worker/replica:0/task:5
/job:jax_worker/replica:0/task:2
"""


def traceback(error, tag="", line=21, in_a_collective=False):
    lines = ["Traceback (most recent call last):", f'  File "/srv/fit.py", line {line}, in fit', "    advance()"]
    lines += [f'  File "{LIBRARY}", line 9, in all_reduce', "    work.wait()"] if in_a_collective else []
    return "".join(f"{tag}{text}\n" for text in (*lines, error))


def table(page):
    return [row.locator("td").all_text_contents() for row in page.locator(".standings tbody tr").all()]


def states(page):
    """By the table, by each row's last bar, and by the graph."""
    labels = plotted(page, "absences", "plot.layout.yaxis.ticktext")
    bars = {labels[row]: name for row, name in plotted(page, "absences", BARS) if name != "training"}
    nodes = (re.fullmatch("<b>(.*)</b><br>(.*)", text) for text in plotted(page, "waits-on", "plot._fullData[0].text"))
    return {row[0]: row[1] for row in table(page)}, bars, dict(node.groups() for node in nodes)


def test_the_others_wait_for_rank_0_although_their_numbers_are_unknown(page, show, write):
    show(write(stall({0: GRADIENTS})), "ranks")
    listed, bars, graph = states(page)
    assert listed == bars == {"⚠ rank 0": "missing", "rank not known": "waiting"}
    assert (graph["⚠ rank 0"], GRADIENTS[0] in graph["rank not known"]) == ("missing", True)
    expect(page.locator(".tensors tbody tr")).to_have_text([f"{name}not knownrank 0" for name in GRADIENTS])


def test_ranks_that_only_an_error_names_are_missing_everywhere(page, show, write):
    show(write(JAX_BARRIER), "ranks")
    assert [each["⚠ ranks 2, 5"] for each in states(page)] == ["missing"] * 3


def test_ranks_that_never_make_the_culprits_call_neither_wait_nor_are_missing(page, show, write):
    show(write(steps(range(8)) + stall({rank: ["allreduce.accuracy"] for rank in range(1, 8)})), "ranks")
    listed, bars, graph = states(page)
    assert listed == bars == {"⚠ rank 0": "in a different collective", "ranks 1-7": "never called it"}
    assert graph == {"⚠ rank 0": "in allreduce.accuracy", "ranks 1-7": "never called it"}


def test_a_rank_whose_line_was_cut_off_is_not_called_missing(page, show, write):
    log = "".join(simulate_torch.timeout(rank) for rank in range(8) if rank not in (2, 6))
    show(write(log + simulate_torch.dump_signal(2, 46, 46)), "ranks")
    listed, bars, _ = states(page)
    assert (listed["⚠ rank 2"], listed["rank 6"], "rank 6" in bars) == ("missing", "not known", False)


@pytest.mark.parametrize(
    ("log", "row"),
    [
        (
            "Initializing distributed: GLOBAL_RANK: 0, MEMBER: 1/2\n"
            + traceback(LOST, "[rank0]: ", in_a_collective=True)
            + "Child process with PID 88 terminated with code -9. Forcefully terminating all other processes\n",
            ["⚠ rank 1", "killed", "signal 9 (SIGKILL)"],
        ),
        (
            "".join(traceback(LOST, f"[rank{rank}]: ", in_a_collective=True) for rank in (0, 1))
            + "Initializing distributed: GLOBAL_RANK: 2, MEMBER: 3/3\n",
            ["rank 2", "suspect"],
        ),
        (
            "ray.train.WorkerGroupError: Training failed due to worker errors:\n[Rank 1 Error Snippet]:\n"
            + traceback("KeyError: 'label'"),
            ["⚠ rank 1", "failed", "fit (fit.py:21)", "KeyError: 'label'", "failed"],
        ),
        (
            "torch.multiprocessing.spawn.ProcessRaisedException: \n\n"
            "-- Process 1 terminated with the following error:\n" + traceback("KeyError: 'label'"),
            ["⚠ rank 1", "failed", "fit (fit.py:21)", "KeyError: 'label'", "exit code 1"],
        ),
        (
            "[INFO] [launch.py:163:main] dist_world_size=2\n"
            + traceback(LOST, "[rank0]: ", in_a_collective=True)
            + "[ERROR] [launch.py:324:sigkill_handler] ['python', 'fit.py'] exits with return code = -9\n",
            ["⚠ rank 1", "killed", "signal 9 (SIGKILL)"],
        ),
    ],
    ids=["lightning", "lightning-with-no-exit", "ray", "spawn", "deepspeed"],
)
def test_the_odd_rank_comes_first_with_its_stack_and_exit(page, show, write, log, row):
    show(write(log), "ranks")
    first, *others = table(page)
    assert [cell.partition(": printed")[0] for cell in first if cell] == row
    assert not [cells for cells in others if cells[0] == "rank not known"]


@pytest.mark.parametrize(
    ("frame", "advice"),
    [("jax/_src/api.py", set()), ("torch/nn/module.py", {"Flight Recorder"}), ("horovod/keras.py", {"Horovod"})],
)
def test_a_job_is_told_to_collect_only_what_its_framework_writes(page, show, write, frame, advice):
    log = traceback("KeyError: 'label'").replace("/srv/fit.py", f"/venv/site-packages/{frame}")
    show(write(log), "verdict")
    said = page.locator(".sources").text_content()
    assert {name for name in ("Horovod", "Flight Recorder") if name in said} == advice
    expect(page.get_by_role("link", name="Negotiation")).to_have_count(int("Horovod" in advice))


def test_the_users_code_shows_where_each_rank_stopped(page, show, write):
    script = """
        for batch in loader:
            if dist.get_rank() == 0:
                dist.all_reduce(score)  # at 0
            loss.backward()  # at 1,2
        """
    show(write(job(script, ranks=3)), "ranks?rank=2")
    expect(page.locator(".code .cause").first).to_contain_text("if dist.get_rank() == 0:")
    expect(page.locator(".code .culprit")).to_have_text(re.compile(r"^3 +dist.all_reduce\(score\).*rank 0"))
    expect(page.locator(".code .chosen")).to_have_text(re.compile(r"^4loss.backward\(\).*ranks 1-2"))


def dump(rank):
    """Rank 2 broadcasts where the others reduce, and every rank has queued more calls behind that one."""
    ops = {number: "broadcast" if (rank, number) == (2, 30) else "all_reduce" for number in range(1, 45)}
    calls = [("0", number, op, "completed" if number < 30 else "scheduled") for number, op in ops.items()]
    whole = pickle.loads(simulate_torch.dump(calls, {"0": range(4)}))
    for number, entry in enumerate(whole["entries"]):
        entry["time_created_ns"] += number * 1_234_000
        entry["frames"] = [{"name": "fit", "filename": "/srv/<b>fit.py", "line": 50 + (rank == 2)}]
    return pickle.dumps(whole)


def test_evidence_in_a_dump_links_to_its_call(page, show, write):
    show(write({f"trace_rank_{rank}": dump(rank) for rank in range(4)}), "verdict")
    page.get_by_role("link", name="trace_rank_2").first.click()
    expect(page.locator("[aria-current]")).to_have_text("Flight Recorder")
    expect(page.locator(".calls").first.locator("tbody tr")).to_have_text(
        [re.compile("^⚠ rank 2default groupbroadcast #30.*not finished"), re.compile("^ranks 0-1, 3.*all_reduce #30")]
    )
    expect(page.locator(".focus")).to_have_text(re.compile("broadcast #30.*<b>fit.py:51"))
    expect(page.locator(".focus")).to_be_in_viewport()
    page.get_by_text("Earlier").click()
    expect(page.locator(".pager")).to_contain_text("Calls 14 to 29 of 44")
    page.get_by_label("Rank").fill("3")
    page.get_by_label("Rank").press("Enter")
    expect(page.get_by_role("heading", name="Calls of rank 3")).to_be_visible()
    expect(page.locator(".focus")).to_contain_text("all_reduce #30")
