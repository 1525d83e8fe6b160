import json
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from simulate_torch import dump

from stallscope.parsers.formats.pytorch import flight_recorder, plain_pickle

GROUPS = {"0": range(4), "1": [0, 1], "2": [2, 3], "3": [1, 2]}
DONE, OPEN = ("0", 8, "all_reduce", "completed"), ("0", 9, "all_reduce", "scheduled")


def dumps(*calls, name="trace_{}", as_json=False):
    return {name.format(rank): dump(own, GROUPS, as_json) for rank, own in enumerate(calls) if own is not None}


def pending(group, sequence=5, op="all_reduce"):
    return (group, sequence, op, "scheduled")


@pytest.mark.parametrize(
    ("name", "as_json"), [("nccl_trace_rank_{}", False), ("run7/fr2_{}.json", True), ("{}.pkl", False)]
)
def test_the_rank_that_never_issued_the_call(answer, name, as_json):
    assert answer(dumps([DONE, OPEN], [DONE], [DONE, OPEN], [DONE, OPEN], name=name, as_json=as_json)) == (
        "straggler",
        [1],
    )


CASES = {
    "a chain of groups": ([[pending("1")], [pending("3")], [pending("2")], []], "straggler", [3]),
    "a receive": ([[OPEN], [OPEN], [pending("2", op="recv 0<-1")], []], "straggler", [3]),
    "a dead rank leaves no dump": ([[OPEN], [OPEN], None, [OPEN]], "straggler", [2]),
    "a missing dump beside a rank that is behind": ([[OPEN], [DONE], None, [OPEN]], "straggler", [1]),
    "most dumps are missing": ([[OPEN], None, None, None], "inconclusive", []),
    "its peers finished what it has not": ([[DONE, OPEN]] * 3 + [[pending("0", 8), OPEN]], "straggler", [3]),
    "another operation": ([[OPEN]] * 3 + [[pending("0", 9, "broadcast")]], "collective-mismatch", [3]),
    "two groups in opposite order": ([[OPEN], [pending("3")], [OPEN], [OPEN]], "collective-mismatch", [1]),
    "a broadcast's root runs ahead": (
        [[("0", 9, "broadcast", "completed")]] + [[pending("0", 9, "broadcast")]] * 3,
        "inconclusive",
        [],
    ),
    "all are in one call": ([[DONE, OPEN]] * 4, "inconclusive", []),
    "nothing is pending": ([[DONE]] * 4, "inconclusive", []),
}


@pytest.mark.parametrize("case", CASES)
def test_who_is_blamed(answer, case):
    calls, *expected = CASES[case]
    assert list(answer(dumps(*calls))) == expected


def test_a_damaged_dump_is_no_sign_of_a_dead_rank(report):
    files = dumps(*[[OPEN]] * 4)
    diagnosis = report(files | {"trace_2": files["trace_2"][:-40]})
    assert diagnosis.verdict.culprit_ranks == ()
    assert "cut off or damaged" in diagnosis.inputs[2].problems[0].text


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_pickle_that_asks_for_a_global_is_refused(report, tmp_path, protocol):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    diagnosis = report(
        {"job.log": "text\n", "trace_0": pickle.dumps({"pg_config": {}, "entries": Payload()}, protocol)}
    )
    assert "refused: the pickle asks for a global" in diagnosis.inputs[1].problems[0].text
    assert not (tmp_path / "ran").exists()


def test_a_few_bytes_cannot_ask_for_a_huge_memo():
    with pytest.raises(ValueError, match="damaged"):
        plain_pickle.loads(b"\x80\x02]r\xff\xff\xff\x7f.")


@pytest.mark.parametrize("ranks", [list(range(5000)), str(list(range(5000)))], ids=["list", "text"])
def test_groups_can_share_their_ranks_but_not_without_end(ranks):
    def with_groups(count):
        return pickle.dumps({"pg_config": {str(group): {"ranks": ranks} for group in range(count)}})

    assert flight_recorder.parse(0, "trace_0", with_groups(50))["groups"]["ranks"].list.len().to_list() == [5000] * 50
    with pytest.raises(ValueError, match="too many ranks"):
        flight_recorder.parse(0, "trace_0", with_groups(5000))


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_plain_data_is_loaded_whole(protocol):
    data = {
        "a": [None, True, 1.5, -3, 300, 1 << 40, 1 << 400, "e" * 99, "é" * 400, (1,), (1, 2, 3, 4)],
        "b": [[str(n)] for n in range(600)],
    }
    assert plain_pickle.loads(pickle.dumps(data, protocol)) == json.loads(json.dumps(data))


@settings(max_examples=300, deadline=None)
@given(st.integers(2, 400), st.binary(min_size=1, max_size=4))
def test_any_damage_gives_rows_or_a_reason(at, junk):
    whole = dump([DONE, OPEN], GROUPS)
    try:
        outcome = flight_recorder.parse(0, "trace_0", whole[:at] + junk + whole[at + len(junk) :])["dumps"].height
    except ValueError as error:
        outcome = str(error)
    assert outcome


@pytest.mark.parametrize(
    "form", [b"$ cat trace\n%b", b"```\n%b\n```", b"Rank's dump:\r\n\r\n```json\r\n%b\r\n```\r\nAny idea?\r\n"]
)
def test_a_pasted_json_dump(answer, form):
    files = dumps([DONE, OPEN], [DONE], [DONE, OPEN], [DONE, OPEN], name="trace_{}.md", as_json=True)
    assert answer({name: form % data for name, data in files.items()}) == ("straggler", [1])


def test_a_log_after_a_fenced_dump_is_not_dropped_in_silence(report):
    pasted = b"```\n%b\n```\n" % dump([DONE], GROUPS, True) + b"step 1\n" * 100
    assert "two files" in report({"job.log": "text\n", "trace_0": pasted}).inputs[1].problems[0].text
