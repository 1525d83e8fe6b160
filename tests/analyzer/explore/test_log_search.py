import pytest
import simulate
import simulate_torch
from command import SAMPLES

from stallscope.analyzer import InputError
from stallscope.analyzer.comparison.examination import examine
from stallscope.analyzer.explore.log_search import LogFilter, Logs, Tally
from stallscope.analyzer.runs import store


@pytest.fixture
def logs(read, monkeypatch):
    monkeypatch.setattr(store.writer, "_SPILL_BYTES", 0)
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


def test_untagged_lines_belong_to_a_rank_by_host_and_pid_or_by_the_verdict(logs):
    opened = logs(simulate.two_host_oom())
    assert found(opened, rank=5) == [("job.log", 5), *(("nccl.log", line) for line in range(28, 33))]
    assert {line.rank for line in opened.search(LogFilter(rank=5), None, count=9).lines} == {5}


def test_a_host_has_its_ranks_lines_and_its_files(logs):
    opened = logs(simulate.lost_gpu())
    lines = opened.search(LogFilter(host="node02"), None, count=99).lines
    assert {line.rank for line in lines} - {None} == {4, 5, 6, 7}
    assert found(opened, host="node02")[:2] == [("dmesg-node02.txt", 1), ("dmesg-node02.txt", 2)]
    assert found(opened, host="node0") == []


def test_sruns_label_is_a_host_and_no_rank_where_it_numbers_nodes(logs):
    lines = simulate_torch.watchdog_timeout().splitlines()
    opened = logs("\n".join(lines))

    def numbers(*signs):
        return [number for number, line in enumerate(lines, 1) if any(sign in line for sign in signs)]

    assert [line for _, line in found(opened, rank=5)] == numbers("node02:4012:", "(pid: 4012)")
    assert [line for _, line in found(opened, rank=1)] == numbers("node01:4008:", "[rank1]", "(pid: 4008)")
    of_node02 = [number for number, line in enumerate(lines, 1) if line.startswith(("1: ", "srun: error: node02"))]
    assert [line for _, line in found(opened, host="node02")] == of_node02


def test_a_rank_has_its_stack_files_and_a_file_that_is_named_after_it(logs):
    folder = SAMPLES / "torchrun-stuck"
    opened = logs({str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.*")})
    stacks = [(f"node01/stack-23173-{nth}.txt", line) for nth in (1, 2) for line in range(1, 8)]
    assert [at for at in found(opened, rank=2) if "stack-" in at[0]] == stacks
    opened = logs({f"rank{rank}.log": "hello\nstep 1 loss 2\nbye\n" for rank in range(2)})
    assert found(opened, rank=1) == [("rank1.log", line) for line in (1, 2, 3)]


def test_a_tally_gives_the_total_and_the_position_in_the_end(logs):
    text = "".join(f"line {number} {'needle' if number % 37 == 0 else 'hay'}\n" for number in range(1, 2000))
    opened, wanted = logs(text), LogFilter(text="needle")
    tallies = [opened.tally(wanted, (0, 37 * 50), seconds=0) for _ in range(20)]
    assert (tallies[0].is_whole, tallies[0].before) == (False, None)
    assert tallies[-1] == Tally(54, 49, is_whole=True)


def test_a_search_sees_the_text_as_it_is_shown(logs):
    opened = logs("\x1b[31mERROR\x1b[0m: disk quota\n")
    assert [len(found(opened, text=text)) for text in ("ERROR: disk", "31m")] == [1, 0]


def test_severity_knows_pytorchs_prefixes(logs):
    opened = logs("I0304 10:10:20.9 a\n[rank0]:[W1225 11:21:24.018 b.cpp:1] b\n1: E0304 10:10:20.963000 39 c\n")
    assert [line.severity for line in opened.around((0, 2), 1)] == ["info", "warning", "error"]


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
