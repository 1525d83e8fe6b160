"""Every generation of the warning, and who is waited for."""

import pytest
from simulate import GRADIENTS, STALL_HEADER, nccl_init, stall, steps, tagged

OLD = f"WARNING: {STALL_HEADER}"
PREFIX = "[2019-04-13 13:53:31.  4711: W horovod/common/operations.cc:588] "
GENERATIONS = {
    "ready": f"{OLD}Stalled ops: allreduce.a.bias [ready ranks: 3, 0, 1], allreduce.b.bias [ready ranks: 0, 1, 3]\n",
    "missing": f"{OLD}\nStalled ops:\nallreduce.a.bias [missing ranks: 2]\nallreduce.b.bias [missing ranks: 2]\n",
    "records": f"{PREFIX}{STALL_HEADER}\nStalled ops:a [missing ranks: 2]\n{PREFIX}b [missing ranks: 2]\n",
    "stalled-ranks": f"{PREFIX}{STALL_HEADER}\nStalled ranks:\n2: [a, b]\n",
    "missing-ranks": stall({2: GRADIENTS}),
    "shutdown": stall({2: GRADIENTS}, shutdown=True),
    "no-time": f"[W horovod/common/stall_inspector.cc:107] {STALL_HEADER}\nMissing ranks:\n2: [a]\n",
    "no-header": "2: [allreduce.a.bias, allreduce.b.bias]\n",
    "cut-list": f"{OLD}\nMissing ranks:\n2: [allreduce.a.bias, allredu",
    "under-srun": "".join(f" 0: {line}\n" for line in stall({2: GRADIENTS}).splitlines()),
}


@pytest.mark.parametrize("generation", GENERATIONS)
def test_each_generation_names_the_missing_rank(report, generation):
    diagnosis = report(GENERATIONS[generation])
    assert (diagnosis.verdict.cause, diagnosis.verdict.culprit_ranks) == ("straggler", (2,))
    assert diagnosis.stalls.missing_ranks == (2,)
    assert (diagnosis.job.outcome, diagnosis.job.world_size) == ("hung", None)


def test_microseconds_are_padded_with_spaces(read):
    assert read(GENERATIONS["records"]).table("waits")["time"][0].microsecond == 4711


def test_a_users_numbered_list_is_no_warning(report):
    assert report("0: [cat, dog]\n1: [bird]\n").stalls.warnings == 0


@pytest.mark.parametrize("ending", ["a [missing ranks: 1", "a [missing ranks:[1,0]", "a [ready ranks: 3, 1"])
def test_no_rank_is_read_from_a_cut_number(report, ending):
    diagnosis = report(f"{OLD}\n{ending}")
    assert (diagnosis.verdict.cause, diagnosis.job.outcome, diagnosis.stalls.missing_ranks) == (
        "inconclusive",
        "hung",
        (),
    )


def test_ranks_above_the_ready_ones_are_named_only_if_the_size_is_known(answer):
    log = f"{OLD}Stalled ops: allreduce.a.bias [ready ranks: 2, 0, 1]\n"
    assert answer(log) == ("straggler", [])
    assert answer(nccl_init(0, 4) + log) == ("straggler", [3])


def test_the_lone_caller_is_named_and_not_the_crowd(answer):
    assert answer(stall({rank: ["allreduce.val_loss"] for rank in range(1, 8)})) == ("collective-mismatch", [0])
    assert answer(stall(dict.fromkeys(range(4, 8), GRADIENTS))) == ("straggler", [4, 5, 6, 7])


def test_an_even_split_names_nobody(answer):
    assert answer(stall({0: ["allreduce.loss"], 1: ["allreduce.accuracy"]})) == ("collective-mismatch", [])


def test_a_name_missing_from_a_full_list_proves_nothing(answer):
    names = [f"allreduce.{letter}.bias" for letter in "abcdefgh"]
    assert answer(steps(range(4)) + stall({1: names, 2: names[2:]})) == ("straggler", [1])


def test_the_last_complete_warning_wins(answer):
    one_side = stall({1: ["broadcast.w"]})
    both = stall({0: GRADIENTS, 1: ["broadcast.w"], 2: GRADIENTS}, 160)
    assert answer(one_side + both) == ("collective-mismatch", [1])
    assert answer(both + stall({0: GRADIENTS}, 220)) == ("collective-mismatch", [1])


def test_a_rank_that_waits_in_a_process_set_is_no_culprit(answer):
    log = tagged(0, stall({1: GRADIENTS, 3: GRADIENTS})) + tagged(1, stall({3: ["allreduce.group.loss"]}))
    assert answer(log) == ("straggler", [3])


def test_without_tags_warnings_of_one_check_are_read_together(answer):
    six = [*GRADIENTS, "allreduce.a.bias", "allreduce.b.bias"]
    own_set = stall({3: ["allreduce.group.loss"]}).replace(".104858", ".105000")
    assert answer(stall({1: six, 3: six}) + own_set) == ("straggler", [3])


@pytest.mark.parametrize(
    ("ours", "theirs", "cause"),
    [
        ("broadcast.dict.sz_1", "broadcast.dict.sz", "name-mismatch"),
        ("broadcast.dict.sz", "broadcast.NoneType.sz", "name-mismatch"),
        ("HorovodBroadcast_model_1_model_0", "HorovodBroadcast_model_model_0", "name-mismatch"),
        ("allreduce.noname.413", "allreduce.noname.412", "name-mismatch"),
        ("broadcast.module.fc.bias", "broadcast.fc.bias", "name-mismatch"),
        ("HorovodAllreduce_gradients_AddN_1_0", "HorovodAllreduce_gradients_AddN_2_0", "collective-mismatch"),
        ("allgather.noname.5", "allreduce.noname.5", "collective-mismatch"),
    ],
)
def test_renamed_tensors_are_told_from_different_ones(answer, ours, theirs, cause):
    assert answer(stall({0: [ours], 1: [ours], 2: [theirs]})) == (cause, [2])


def test_a_stall_that_cleared_is_told_from_one_that_did_not(report):
    stalled = steps(range(4)) + tagged(0, stall({3: GRADIENTS}))
    assert report(stalled).job.outcome == "hung"
    cleared = report(stalled + steps(range(4), 4, 6, 100) + tagged(0, "Training finished"))
    assert (cleared.verdict.kind, cleared.verdict.culprit_ranks, cleared.job.outcome) == (
        "recovered",
        (3,),
        "completed",
    )


def test_a_missing_ranks_own_counters_do_not_clear_the_stall(report):
    assert report(steps(range(4)) + tagged(0, stall({3: GRADIENTS})) + steps([3], 4, 9)).job.outcome == "hung"


def test_a_start_up_stall_that_cleared_is_only_a_finding(report):
    diagnosis = report(stall({3: ["broadcast.w"]}) + steps([0]) + "Training finished\n")
    assert diagnosis.verdict.cause == "healthy"
    assert [(finding.role, finding.ranks) for finding in diagnosis.findings] == [("harmless", (3,))]


def test_only_the_last_stall_gives_the_culprit(report):
    log = (
        steps(range(4))
        + tagged(0, stall({1: GRADIENTS}))
        + steps(range(4), 4, 6)
        + tagged(0, stall({3: GRADIENTS}, 900))
    )
    diagnosis = report(log)
    assert (diagnosis.verdict.culprit_ranks, diagnosis.stalls.missing_ranks) == ((3,), (1, 3))


def test_per_rank_folders_do_not_count_twice(report):
    warnings = tagged(0, stall({1: GRADIENTS}) + stall({1: GRADIENTS}, 160))
    assert report({"job.log": steps([0, 1]) + warnings, "out/1/rank.0/stderr": warnings}).stalls.warnings == 2


def test_a_per_rank_folder_gives_untagged_lines_their_rank(answer):
    assert answer({"out/rank.07/stderr": "RuntimeError: CUDA out of memory.\n"}) == ("gpu-oom", [7])


def test_a_thousand_ranks_are_written_as_ranges(report):
    summary = report(nccl_init(0, 1024) + stall({864: GRADIENTS})).verdict.summary
    assert "ranks 0-863, 865-1023 waited" in summary


def test_ranks_that_never_make_a_call_are_not_said_to_wait_in_it(report):
    verdict = report(stall({rank: ["allreduce.accuracy"] for rank in range(1, 8)})).verdict
    assert verdict.kind == "lone-call"
    assert [(link.ranks[0], link.state) for link in verdict.chain] == [(0, "diverged"), (1, "skipped")]
