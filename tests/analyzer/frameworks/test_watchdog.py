"""PyTorch's watchdog and its other reports of who waited."""

import json
import re

import pytest
import simulate_torch
from simulate import nccl_init
from simulate_torch import dump_signal, failure_table, labelled, timeout

SIZE_4 = "world_size=4\n"
TIME_LIMIT = "slurmstepd: error: *** JOB 7 ON node01 CANCELLED AT 2025-03-04T11:00:00 DUE TO TIME LIMIT ***\n"


def timeouts(ranks, **options):
    return "".join(timeout(rank, **options) for rank in ranks)


def as_in_1_13(log):
    lines = (line for line in log.splitlines(keepends=True) if "Watchdog" in line)
    return re.sub(
        r"\[rank[0-9]+\]:\[E\S+ \S+ |NumelIn=\w+, NumelOut=\w+, ",
        lambda m: "[E " * m[0].startswith("["),
        "".join(lines),
    )


CASES = {
    "the silent rank": (SIZE_4 + timeouts([0, 1, 3]), "straggler", [2]),
    "the silent rank, in an old release": (as_in_1_13(timeouts([0, 1, 3])), "straggler", [2]),
    "a time limit only ends the hang": (SIZE_4 + timeouts([0, 1, 3]) + TIME_LIMIT, "straggler", [2]),
    "nor is it the cause when all wait": (SIZE_4 + timeouts(range(4)) + TIME_LIMIT, "inconclusive", []),
    "two reports on one line": (
        SIZE_4 + timeouts([0, 1]) + timeout(2).splitlines()[0] + timeout(3),
        "inconclusive",
        [],
    ),
    "a report that lost its rank": (
        SIZE_4 + timeouts([0, 1, 3]) + as_in_1_13(timeout(2)).replace("[Rank 2]", ""),
        "inconclusive",
        [],
    ),
    "an excerpt of two reports": (timeouts([0, 2]), "inconclusive", []),
    "dump signals alone": ("".join(dump_signal(r, 47 - (r == 1), 46) for r in range(4)), "straggler", [1]),
    "one report proves nothing": (SIZE_4 + timeout(3), "inconclusive", []),
    "one node's log": ("world_size=8\n" + timeouts(range(4, 8)), "inconclusive", []),
    "the highest rank may be missing": (timeouts(range(3)), "inconclusive", []),
    "Ray merged the lines": (
        SIZE_4 + timeouts([0, 1]) + timeout(3).replace("out.", "out. [repeated 2x across cluster]"),
        "inconclusive",
        [],
    ),
    "a rank that aborted waited too": (
        SIZE_4 + timeouts([0, 1, 3]) + failure_table(dict.fromkeys(range(4), -6)),
        "inconclusive",
        [],
    ),
    "a rank's own file is silent": (
        {f"{r}.log": timeout(r) for r in (0, 1, 3)} | {"2.log": "[rank2]: hello\n"},
        "straggler",
        [2],
    ),
    "a dump signal shows who is behind": (
        timeouts([0, 1]) + dump_signal(2, 47, 46) + dump_signal(3, 46, 46),
        "straggler",
        [3],
    ),
    "a rank that was told to dump may be waiting": (
        SIZE_4 + timeouts([0, 1, 3]) + dump_signal(2, 47, 46),
        "inconclusive",
        [],
    ),
    "one rank alone made a call": (
        timeout(0) + "".join(dump_signal(r, 46, 46) for r in (1, 2, 3)),
        "collective-mismatch",
        [0],
    ),
    "another operation": (timeouts([0, 1, 3]) + timeout(2, op="BROADCAST"), "collective-mismatch", [2]),
    "another size": (timeouts([0, 1, 3]) + timeout(2, numel=7), "shape-mismatch", [2]),
    "all-to-all sizes may differ": (
        timeouts([0, 1], op="ALLTOALL_BASE") + timeout(2, op="ALLTOALL_BASE", numel=7),
        "inconclusive",
        [],
    ),
    "broadcasts run ahead": (timeouts([0, 1], op="BROADCAST") + timeout(2, 50, "BROADCAST"), "inconclusive", []),
    "groups are not compared": (timeouts([0, 1]) + timeout(2, op="BROADCAST", group="5", within=0), "inconclusive", []),
    "a wait is followed into another group": (
        SIZE_4 + timeouts([0, 1]) + timeout(2, 9, group="5", within=0),
        "straggler",
        [3],
    ),
    "unnamed subgroups": (
        as_in_1_13(timeout(0) + timeout(2, op="BROADCAST", within=0) + timeout(3, within=2)),
        "inconclusive",
        [],
    ),
    "the very first collective": (SIZE_4 + timeouts(range(4), sequence=1), "network-config", []),
    "the silent rank's own error": ("[rank2]: KeyError: 'label'\n" + SIZE_4 + timeouts([0, 1, 3]), "rank-crash", [2]),
    "the desync report": (
        timeout(0) + "  - [2] finished collective #46, but didn't join collective #47 (count from 1)\n",
        "straggler",
        [2],
    ),
    "a monitored barrier": (
        SIZE_4 + "[Rank 0]: Ranks 1, 3 failed to pass monitoredBarrier in 5000 ms\n",
        "straggler",
        [1, 3],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_who_is_blamed(answer, case):
    log, *expected = CASES[case]
    assert list(answer(log)) == expected


def test_a_rank_whose_own_file_is_missing_is_only_a_lead(report):
    verdict = report({f"{r}.log": SIZE_4 + timeout(r) for r in (0, 1, 3)}).verdict
    assert (verdict.culprit_ranks, verdict.confidence) == ((2,), "low")
    assert "a log file may be missing" in verdict.summary


def as_docker_json(log):
    lines = (
        json.dumps({"log": line, "stream": "stderr", "time": "2025-03-04T10:10:20.1Z"}) for line in log.splitlines(True)
    )
    return "\n".join(lines).replace("<", "\\u003c") + "\n"


@pytest.mark.parametrize(
    "wrap",
    [
        str,
        as_docker_json,
        lambda log: re.sub("(?m)^(?=.)", "2025-03-04T10:10:20.123456789Z stderr F ", log),
        lambda log: re.sub("(?m)^(?=.)", "\x1b[36m(RayTrainWorker pid=326, ip=10.0.0.7)\x1b[0m ", log),
        lambda log: re.sub("(?m)^(?=.)", "[pod/train-0/main] 2025-03-04T10:10:20.1Z ", log),
        lambda log: re.sub("(?m)^(?=.)", "[1,0]<stderr>:", log),
        lambda log: labelled(0, log),
    ],
)
def test_wrappers_and_node_tags_do_not_change_the_rank(report, wrap):
    verdict = report(wrap(SIZE_4 + timeouts([0, 1, 3]) + failure_table({1: -6, 0: -6, 2: -15, 3: -6}))).verdict
    assert (verdict.cause, verdict.culprit_ranks, verdict.confidence) == ("straggler", (2,), "high")


def test_the_story_is_dated_by_the_failure_tables_year(report):
    diagnosis = report(simulate_torch.watchdog_timeout())
    assert ("2025-03-04T10:10:20", "First timeout in a collective") in [
        (m.time, m.text) for m in diagnosis.story.moments
    ]
    assert (diagnosis.job.outcome, diagnosis.verdict.culprit_hosts) == ("hung", ("node02",))
    assert not any("hvd" in step for step in diagnosis.verdict.next_steps)


def test_the_odd_rank_accuses_a_healthy_one_and_is_outvoted(answer):
    def fingerprint(rank):
        return (
            f"Rank {rank} is running collective: CollectiveFingerPrint(OpType=ALLREDUCE, "
            f"TensorShape=[{3 + (rank == 2)}])"
        )

    pairs = [(0, 2), (1, 2), (2, 0)]
    log = "".join(
        f"RuntimeError: Detected mismatch between collectives on ranks. {fingerprint(a)}, but {fingerprint(b)}.\n"
        for a, b in pairs
    )
    assert answer(log) == ("shape-mismatch", [2])


def test_rank_0_is_the_odd_one_if_all_others_differ_from_it(answer):
    line = (
        "RuntimeError: [{}]: params[0] in this process with sizes [3] appears not to match sizes of the same "
        "param in process 0.\n"
    )
    assert answer(SIZE_4 + "".join(map(line.format, (1, 2, 3)))) == ("shape-mismatch", [0])


@pytest.mark.parametrize(
    ("network", "setting"),
    [("IB", "NCCL_IB_DISABLE=1"), ("Socket", "NCCL_SOCKET_IFNAME"), ("AWS Libfabric", "NCCL_NET=Socket")],
)
def test_the_way_round_a_first_collective_fits_the_network_in_use(report, network, setting):
    log = "".join(nccl_init(rank, 8, network=network) for rank in range(8)) + timeouts(range(8), sequence=1)
    assert re.findall(r"NCCL_\w+(?:=\w+)?", report(log).verdict.next_steps[0]) == ["NCCL_P2P_DISABLE=1", setting]
