"""Lines are read as they were written: nothing is joined, split or labelled that was not."""

import json

import pytest

OOM = "[rank3]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
STAMP = "2026-03-04T05:11:00.123456789Z"
TABLES = {
    "right-aligned": [
        "Task            JobName  Partition    Account  AllocCPUS      State ExitCode ",
        "------------ ---------- ---------- ---------- ---------- ---------- -------- ",
        "88                  fit        big      vision        16    TIMEOUT     0:0 ",
        "88.batch          batch                vision         16  CANCELLED     0:15 ",
    ],
    "left-aligned": [
        "NAME                                          READY   STATUS      RESTARTS   AGE",
        *(f"a-job-with-a-rather-long-name-of-its-worker-{n}   1/1     Running     0          12m" for n in range(3)),
    ],
    "unknown": [
        "queue          owner          what it is waiting for           since",
        "alpha          someone        a node with more memory          today",
        "bravo          another        the end of the maintenance       night",
        "charlie        a third        its turn, like everybody         ever.",
    ],
}


def last_words(run):
    return run.table("activity").filter(mark="kind").select("line", "rank", "text").rows()


@pytest.mark.parametrize("rows", TABLES.values(), ids=list(TABLES))
def test_the_rows_of_a_table_stay_apart(read, rows):
    assert {text for _, _, text in last_words(read("\n".join(rows) + "\n"))} <= set(rows)


def test_a_table_stays_apart_inside_text_that_is_wrapped(read):
    rows = TABLES["unknown"]
    prose = "".join(f"Note {'abc'[n]} says that " + "nothing much has happened and " * 6 + "\n" for n in range(3))
    width = len(rows[0])
    wrapped = [line[at : at + width] for line in prose.splitlines() for at in range(0, len(line), width)]
    texts = [text for _, _, text in last_words(read("\n".join([*wrapped, *rows]) + "\n"))]
    assert texts == [*prose.splitlines(), *rows]


@pytest.mark.parametrize("second", ["worker: it is over", "it is over"])
def test_the_longest_line_of_a_short_paste_is_not_taken_for_a_wrapped_one(read, second):
    first = "The first of these two lines is a good deal longer than the second."
    assert [text for _, _, text in last_words(read(f"{first}\n{second}\n"))] == [first, second]


def cri(stream, text, is_last):
    return f"{STAMP} {stream} {'F' if is_last else 'P'} {text}\n"


def docker(stream, text, is_last):
    return json.dumps({"log": text + "\n" * is_last, "stream": stream, "time": STAMP}, separators=(",", ":")) + "\n"


@pytest.mark.parametrize("runtime", [cri, docker])
@pytest.mark.parametrize("cuts", [(4, 30), (23, 44), (45, 46)])
def test_the_parts_of_a_container_s_line_are_joined_within_their_stream(read, report, runtime, cuts):
    first, second, third = OOM[: cuts[0]], OOM[cuts[0] : cuts[1]], OOM[cuts[1] :]
    parts = [("stderr", first, False), ("stdout", "step 4", True), ("stderr", second, False), ("stderr", third, True)]
    log = "".join(runtime(*part) for part in [("stdout", "step 3", True), *parts, ("stderr", "bye", True)])
    run = read(log)
    assert run.table("events").select("rank", "text").rows() == [(3, OOM.removeprefix("[rank3]: "))]
    assert {"step 4", "bye"} <= {text for _, _, text in last_words(run)}
    assert report(log).verdict.cause == "gpu-oom"


def test_records_that_keep_no_newline_are_not_joined(read):
    log = "".join(docker("stdout", text, False) for text in ("one thing", "another thing"))
    assert [text for _, _, text in last_words(read(log))] == ["one thing", "another thing"]


@pytest.mark.parametrize(
    "text",
    [
        "1: lo    inet 127.0.0.1/8 scope host lo\n4: eth0    inet6 fd00::2/64 scope global\n",
        "1: lo: <LOOPBACK,UP> mtu 65536\n    link/loopback\n4: ib0: <BROADCAST,UP,LOWER_UP> mtu 2044\n",
        "".join(f"{step}: 0.5 avg loss, 3.1 seconds\n" for step in range(0, 900, 100)),
        "1: check the data\n2: start the job\n3: wait\n",
    ],
)
def test_numbers_that_are_no_labels_are_no_ranks(read, text):
    assert read(text).table("activity")["rank"].null_count() == read(text).table("activity").height > 0


@pytest.mark.parametrize("text", ["3: it broke\n", "0: up\n1: up\n2: up\n", "1: up\n2: up\n3: up\n1: down\n"])
def test_srun_s_labels_are_ranks(read, text):
    assert read(text).table("activity")["rank"].null_count() == 0


@pytest.mark.parametrize("label", ["", "node07: "])
@pytest.mark.parametrize(
    "message", ["sqlite3.OperationalError: database is locked", "python3: can't open file", "mlx5: node9: it broke"]
)
def test_a_program_s_name_is_no_host(read, label, message):
    assert [text for _, _, text in last_words(read(f"{label}{message}\n"))] == [message]


@pytest.mark.parametrize(
    "table",
    [
        "State|JobID\nTIMEOUT|88\nCANCELLED|88.batch\n",
        "JobID,JobName,State,ExitCode\r\n88,fit,TIMEOUT,0:0\r\n88.batch,batch,CANCELLED,0:15\r\n",
        '"ExitCode";"JobIDRaw";"State"\n"0:0";"88";"TIMEOUT"\n',
        "$ sacct -o state,jobid\n     State JobID        \n---------- ------------ \n   TIMEOUT 88           \n",
        "JobID JobName State ExitCode\n------------ ---------- ---------- --------\n88 fit TIMEOUT 0:0\n",
    ],
)
def test_sacct_s_columns_are_read_by_their_names(report, table):
    verdict = report({"sacct.txt": table}).verdict
    assert (verdict.cause, verdict.kind) == ("killed", "time-limit")


@pytest.mark.parametrize(
    "pasted",
    [
        lambda line: line.replace(" ", "\u00a0"),
        lambda line: f"\x1b[32m{line}\x1b[0m",
        lambda line: line.replace("Elapsed ", "Elapsed <- look, here"),
        lambda line: line.replace("JobID", "me@login1:~$ JobID"),
        lambda line: line.replace("TIMEOUT", "\x1b[01;31mTIMEOUT\x1b[m"),
        lambda line: line + "\0" * ("JobID" in line),
    ],
)
def test_sacct_s_table_is_read_through_what_a_paste_adds(report, pasted):
    table = [
        "JobID           JobName      State    Elapsed ",
        "------------ ---------- ---------- ---------- ",
        "88                  fit    TIMEOUT   01:00:00 ",
    ]
    found = report({"sacct.txt": "".join(f"{pasted(line)}\n" for line in table)})
    assert (found.verdict.kind, found.accounting.name, found.accounting.elapsed_seconds) == ("time-limit", "fit", 3600)


@pytest.mark.parametrize(
    "log",
    [
        "0000-12-25 07:33:31 {}",
        "0001-01-01T00:00:00+01:00 {}",
        "9999-12-31T23:59:59-08:00 {}",
        "Tue Mar  4 10:00:00 CET 0000\n{}Tue Mar  4 10:30:00 CET 2025\n",
    ],
)
def test_a_date_that_cannot_be_is_taken_for_none(report, log):
    found = report({"job.log": log.format("RuntimeError: CUDA out of memory. Tried to allocate 2 GiB\n")})
    assert found.verdict.cause == "gpu-oom"
    assert [moment.time for moment in found.story.moments] == [None]


def test_such_a_date_in_nvidia_smi_s_csv_is_none(read):
    csv = "timestamp, index, memory.used [MiB]\n0000/01/02 03:04:05.000, 0, 7 MiB\n"
    assert read(csv).table("gpus").select("time", "memory_used_mib").rows() == [(None, 7)]


def test_a_longest_message_that_every_rank_prints_is_no_wrap(read):
    warning = "Note: " + "the shelf is older than the flume and " * 3 + "may be slow"
    lines = [line for name in "abcd" for line in (warning, f"Rank {name} died", "Some other words")] * 2
    assert {text for _, _, text in last_words(read("\n".join(lines) + "\n"))} == set(lines)


def test_a_script_that_writes_in_lower_case_is_not_taken_for_reflowed_text(read):
    short = [f"{name * 9} is set" for name in "abcdefghijklmnopqrstuvwx"]
    lines = [*short, "flume holds " + "many words and " * 6 + "more", "parcels done"]
    lines[10:10] = ["crate holds " + "other words and " * 5 + "some more", "weighing_them now"]
    assert {text for _, _, text in last_words(read("\n".join(lines) + "\n"))} == set(lines)
