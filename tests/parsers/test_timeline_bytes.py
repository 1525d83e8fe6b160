"""The reader of Horovod's own layout must give what the reader of any layout gives."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stallscope.parsers.formats.timeline import cutting, events

NUMBERS = st.integers(0, 15).flatmap(lambda digits: st.integers(0, 10**digits))
EVENTS = st.tuples(st.sampled_from("BEXi"), st.text("ts0_ ", min_size=1, max_size=150), NUMBERS, st.integers(0, 99999))


def written(phase, name, ts, pid):
    return {
        "B": {"ph": "B", "name": name, "ts": ts, "pid": pid},
        "E": {"ph": "E", "ts": ts, "pid": pid, "args": {"dtype": "float32", "shape": f"[{len(name)}]"}},
        "X": {"ph": "X", "name": name, "ts": ts, "pid": pid, "dur": 0},
        "i": {"ph": "i", "name": "CYCLE_START", "ts": ts, "s": "g"},
    }[phase]


@settings(max_examples=60, deadline=None)
@given(st.lists(EVENTS, max_size=30), st.sampled_from([",", ",\n", ",\r\n"]))
def test_both_readers_agree(some, separator):
    named = {"name": "process_name", "ph": "M", "pid": 3, "args": {"name": "loss"}}
    objects = [written("B", "first", 0, 1), named, *(written(*each) for each in some)]
    data = ("[\n" + separator.join(map(json.dumps, objects))).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cutting, "_BLOCK_BYTES", 300)
        own, own_names = events._as_horovod_wrote_it(data, len(data))
    general, names = events._in_any_layout(data)
    assert own.rows(slice(None)).rows() == general.rows(slice(None)).rows()
    assert own_names.rows() == names.rows() == [(3, "loss", 1)]
