"""What is printed without end takes few rows, and gives the report that all its rows give."""

import pytest
from simulate import GRADIENTS, nccl, nccl_init, stall, tagged

from stallscope.analyzer import diagnose, load
from tests.parsers.test_nvidia_smi import QUERY, XML

START = "".join(nccl_init(rank, 4) for rank in range(4))
FAILED = "NCCL WARN NET/IB : Got completion from peer 10.0.0.2<{}> with error 12, opcode 0, len {}, vendor err 129"
RETRY = """Traceback (most recent call last):
  File "/w/data.py", line 88, in fetch
    return open(key)
FileNotFoundError: [Errno 2] No such file or directory: '/data/{:x}.jpg'
"""


def warning(number):
    return nccl(number % 4, "transport/net_ib.cc:1295 " + FAILED.format(30_000 + number % 4, 7 * number))


def connections(number):
    lines = (
        nccl(rank, f"NCCL INFO Channel {channel:02}/0 : {rank}[{rank}] -> {(rank + 1) % 4}[1] via {transport}")
        for rank in range(4)
        for channel in range(8)
        for transport in ["SHM/direct/direct" if (number, rank) == (100, 2) else "P2P/CUMEM"]
    )
    return "".join(line.replace(" [", f"{number} [", 1) for line in lines)  # each communicator has a new thread


def stalled(minute):
    ranks = [*range(8, 28), *[5] * (minute == 200)]
    return tagged(0, stall(dict.fromkeys(ranks, GRADIENTS[:2]), 100 + 60 * minute))


FLOODS = {
    "warnings": ("events", START + "".join(map(warning, range(9000)))),
    "exceptions": ("events", "".join(RETRY.format(number * 7919) for number in range(9000))),
    "connections": ("links", START + "".join(map(connections, range(300)))),
    "stall warnings": ("waits", "".join(map(stalled, range(400)))),
    "-q": ("gpus", "".join(QUERY.format(thermal="Not Active", ecc=2 * (at == 300)) for at in range(1000))),
    "-q -x": ("gpus", XML * 1000),
}


@pytest.mark.parametrize("name", FLOODS)
def test_a_flood_takes_few_rows_and_gives_the_same_report(write, read, name):
    table, text = FLOODS[name]
    folder = write(text)
    with load(folder) as run:
        assert 0 < read(folder).table(table).height < run.polars(table).height / 3
        assert diagnose(folder) == run.diagnosis


def test_what_is_left_out_is_counted(read):
    events = read(FLOODS["warnings"][1]).table("events").filter(message="nccl.ib-completion")
    assert events.height + events["repeats"].sum() == 9000


def test_a_rank_that_was_missing_only_once_is_still_listed(report):
    stalls = report(FLOODS["stall warnings"][1]).stalls
    assert (stalls.missing_ranks, stalls.warnings) == ((5, *range(8, 28)), 400)


def test_a_message_that_is_glued_onto_a_flood_stays(read):
    lines = list(map(warning, range(9000)))
    lines[5000] = lines[5000].rstrip("\n") + "srun: error: node02: task 3: Killed\n"
    assert read("".join(lines)).table("events").filter(message="launchers.srun-exit")["line"].to_list() == [5001]


def test_the_ranks_that_an_untagged_crowd_names_all_stay(read):
    text = "".join(f"srun: error: node{rank // 8}: task {rank}: Killed\n" for rank in range(9000))
    assert read(text).table("events")["ranks"].n_unique() == 9000
