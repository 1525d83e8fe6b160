"""What makes large inputs quick must not change what is read from them."""

import polars as pl
import pytest
from command import SAMPLES
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from simulate import GRADIENTS, Timeline, nccl, nccl_init, steps, tagged

from stallscope.analyzer import catalogue
from stallscope.parsers.lines import floods
from stallscope.parsers.lines.repeats import TO_TEMPLATE
from stallscope.parsers.reading import log
from stallscope.parsers.schema import SCHEMAS

CALL = (
    "NCCL INFO AllReduce: opCount {:x} sendbuff 0x1 recvbuff 0x1 count 8 datatype 7 op 0 root 0 comm 0x2 [nranks=4] "
    "stream 0x3"
)
WARNING = "misc/ibvwrap.cc:11 NCCL WARN Failed to open libibverbs.so[.1]"
OOM = tagged(2, "RuntimeError: CUDA out of memory. Tried to allocate 2 GiB\n")
TRAINING = "".join(
    tagged(rank, nccl(rank, CALL.format(step)) + nccl(rank, WARNING) + f"step {step} loss 0.{step}\n")
    for step in range(400)
    for rank in range(4)
)
LARGE = {
    "job.log": nccl_init(0, 4) + TRAINING + OOM,
    "timeline.json": Timeline().train(60, 4).wait(GRADIENTS, [0, 1]).text(),
}


def assert_same_tables(one, other):
    for name, columns in SCHEMAS.items():
        assert_frame_equal(*(run.table(name).sort(columns.names()) for run in (one, other)))


@pytest.fixture(scope="module")
def whole(read):
    return read(LARGE, keep_raw=True)


@settings(max_examples=6, deadline=None, database=None, derandomize=True)
@given(piece_bytes=st.integers(20_000, 300_000), in_bulk=st.booleans())
def test_tables_depend_neither_on_the_cuts_nor_on_the_path_taken(read, whole, piece_bytes, in_bulk):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(log, "SMALLEST_BULK_BYTES", 0 if in_bulk else 1 << 40)
        assert_same_tables(whole, read(LARGE, keep_raw=True, piece_bytes=piece_bytes))


@pytest.mark.parametrize("sample", sorted(path.name for path in SAMPLES.iterdir() if (path / "job.log").exists()))
def test_a_sample_is_read_alike_in_bulk(read, monkeypatch, sample):
    text = (SAMPLES / sample / "job.log").read_bytes() + steps(range(2)).encode()
    by_records = read(text, keep_raw=True)
    monkeypatch.setattr(log, "SMALLEST_BULK_BYTES", 0)
    assert_same_tables(by_records, read(text, keep_raw=True))


def test_a_flood_is_counted_and_not_kept(whole):
    of_rank = whole.table("events").filter(pl.col("text").str.contains("libibverbs"), rank=1)
    assert of_rank.height == 2 * floods.KEPT_AT_EACH_END
    assert of_rank.height + of_rank["repeats"].sum() == 400


def test_every_catalogued_message_passes_the_sieve_as_a_template():
    sieve = log.Sieve.of(catalogue.patterns(catalogue.messages())).of_templates
    literals = [literal for pattern in catalogue.patterns(catalogue.messages()) for literal in pattern.literals]
    assert [literal for literal in literals if literal.translate(TO_TEMPLATE) not in sieve] == []
