"""A long loop of nvidia-smi is thinned, and that must change no report."""

from datetime import datetime, timedelta

import pytest
from simulate import Gpu, gpus_of, smi_table, tagged

from stallscope.analyzer import diagnose, load
from stallscope.parsers.formats.smi.loops import LAST_SNAPSHOTS

HEADER = "timestamp, pci.bus_id, temperature.gpu, memory.used [MiB], clocks_event_reasons.active\n"
SLOWED = {700: "2B", 900: "3B", 1100: "4B"}  # each for one second


def rows(second):
    time = datetime(2026, 3, 4) + timedelta(seconds=second)
    return "".join(
        f"{time:%Y/%m/%d %H:%M:%S}.000, 00000000:{bus}:00.0, {40 + second % 50}, {1000 + second} MiB, "
        f"0x{0x48 * (SLOWED.get(second) == bus):016X}\n"
        for bus in ("1B", "2B", "3B", "4B")
    )


def table(second):
    text = smi_table(gpus_of(0, {1: Gpu({4001: 1000 + second})}), second)
    return text.replace("41C    P0", "ERR!  ERR!", 1) if second == 100 else text


LOOPS = {
    "csv": HEADER + "".join(map(rows, range(4000))),
    "csv with every header": "".join(HEADER + rows(second) for second in range(4000)),
    "tables": "".join(map(table, range(1000))),
    "tables of one rank": tagged(0, "".join(map(table, range(1000))), "stdout"),
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_gives_the_report_that_all_its_rows_give(write, name):
    folder = write({"nvidia-smi-node7.txt": LOOPS[name]})
    thinned = diagnose(folder)
    with load(folder) as run:
        assert run.polars("gpus").height == (16_000 if "csv" in name else 4000)
        assert thinned == run.diagnosis
    assert thinned.verdict.cause == "gpu-fault"
    assert not thinned.inputs[0].problems


@pytest.mark.parametrize("name", LOOPS)
@pytest.mark.parametrize("options", [{}, {"piece_bytes": 300_000, "window_bytes": 2000}], ids=["at once", "in pieces"])
def test_only_the_last_and_the_odd_readings_are_kept(read, name, options):
    run, whole = read(LOOPS[name], **options), read(LOOPS[name], keep_raw=True)
    kept, every = run.table("gpus"), whole.table("gpus")
    assert 4 * LAST_SNAPSHOTS <= kept.height < every.height / 3
    assert set(kept.rows()) <= set(every.rows())
    assert kept.tail(4 * LAST_SNAPSHOTS).equals(every.tail(4 * LAST_SNAPSHOTS))
    assert run.table("gpu_alerts").height == (len(SLOWED) if "csv" in name else 1)


@pytest.mark.parametrize(
    "of_host",
    [
        lambda host, text: f"==> {host} <==\n{text}",
        lambda host, text: "".join(f"{host}: {line}\n" for line in text.splitlines()),
    ],
    ids=["headings", "pdsh"],
)
def test_the_tables_of_many_hosts_are_no_loop(read, of_host):
    hosts = [f"node{number}" for number in range(100, 100 + 2 * LAST_SNAPSHOTS)]
    gpus = read("".join(of_host(host, table(0)) for host in hosts)).table("gpus")
    assert gpus["host"].to_list() == [host for host in hosts for _ in range(4)]


def test_tables_at_the_start_of_a_large_log_do_not_have_it_read_whole(read):
    rest = "sendbuff 0x1 recvbuff 0x1 count 8 datatype 7 op 0 root 0 comm 0x2 [nranks=4] stream 0x3"
    calls = "".join(f"n1:1:1 [0] NCCL INFO AllReduce: opCount {number:x} {rest}\n" for number in range(20_000))
    run = read(table(0) * 100 + calls, window_bytes=2000)
    assert run.table("gpus").height == 400
    assert run.table("collectives").height < 2000
