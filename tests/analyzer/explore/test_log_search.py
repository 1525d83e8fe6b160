import pytest
import simulate

from stallscope.analyzer import InputError
from stallscope.analyzer.analysis import examine
from stallscope.analyzer.explore.log_search import LogFilter, Logs
from stallscope.analyzer.runs import store


@pytest.fixture
def logs(read, monkeypatch):
    monkeypatch.setattr(store, "_SPILL_BYTES", 0)
    monkeypatch.setattr("os.cpu_count", lambda: 2)

    def open_logs(files):
        run = read(files, keep_raw=True, piece_bytes=1000)
        examined = examine(run)
        return Logs(run, examined.diagnosis.topology.ranks, examined.details.log_index)

    return open_logs


def found(logs, **wanted):
    return [(logs.files[line.file], line.line) for line in logs.search(LogFilter(**wanted), None, count=99).lines]


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("seconds", [0, 999])
def test_paging_gives_each_match_once_even_when_it_pauses(logs, backwards, seconds):
    text = "".join(f"line {number} {'needle' if number % 37 == 0 else 'hay'}\n" for number in range(1, 400))
    opened, seen, start, pauses = logs({"a.log": text, "b.log": text}), [], None, 0
    while True:
        page = opened.search(LogFilter(text="NEEDLE"), start, count=7, backwards=backwards, seconds=seconds)
        seen += [(line.file, line.line) for line in page.lines]
        pauses += page.is_paused
        if not (start := page.resume):
            break
    assert sorted(seen) == [(file, line) for file in (0, 1) for line in range(37, 400, 37)]
    assert bool(pauses) == (seconds == 0)


def test_untagged_lines_belong_to_a_rank_by_host_and_pid(logs):
    opened = logs(simulate.two_host_oom())
    assert found(opened, rank=5) == [("nccl.log", line) for line in range(28, 33)]
    assert {line.rank for line in opened.search(LogFilter(rank=5), None, count=9).lines} == {5}


def test_a_host_has_its_ranks_lines_and_its_files(logs):
    opened = logs(simulate.lost_gpu())
    lines = opened.search(LogFilter(host="node02"), None, count=99).lines
    assert {line.rank for line in lines} == {None, 4, 5, 6, 7}
    assert found(opened, host="node02")[:2] == [("dmesg-node02.txt", 1), ("dmesg-node02.txt", 2)]
    assert found(opened, host="node0") == []


def test_severity_knows_the_catalogue_and_the_usual_words(logs):
    opened = logs(
        "mean squared error 0.3\nUserWarning: old\nGPU 0000:3b:00.0: GPU has fallen off the bus.\nERROR no data\n"
    )
    assert [[line for _, line in found(opened, severity=level)] for level in ("warning", "error")] == [
        [2, 3, 4],
        [3, 4],
    ]


def test_context_stays_in_its_file_and_long_lines_are_cut(logs):
    opened = logs({"a.log": "one\ntwo\n", "b.log": f"\x1b[31ma.c\x1b[0m\n{'x' * 2000}\nabc\nfar\n"})
    lines = opened.search(LogFilter(text="a.c"), None, count=9, context=1).lines
    assert [(line.text[:3], line.is_match, line.characters_cut) for line in lines] == [
        ("a.c", True, 0),
        ("xxx", False, 500),
    ]
    assert len(found(opened, text="a.c", is_regex=True)) == 2
    with pytest.raises(InputError, match="look-around"):
        found(opened, text="(?=a)", is_regex=True)
