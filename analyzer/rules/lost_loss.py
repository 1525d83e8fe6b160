"""The last loss that the job printed is not a number. Few scripts stop for that."""

import re
from collections.abc import Iterator

import polars as pl

from stallscope.analyzer.blame.confidence import Support
from stallscope.analyzer.facts.model import Basis
from stallscope.analyzer.printed.places import Cited
from stallscope.analyzer.rules.claims import Case, Claim

# Not a validation loss or the best so far, which are NaN or infinite until they are first measured.
_LOSS = re.compile(
    r"(?i)(?<!val.)(?<!valid.)(?<!best.)(?<!min.)(?<!test.)(?<!ation.)"
    r"loss['\"]?[ :=\[]{1,4}(-?(?:nan|inf)\b|-?[0-9])"
)
_LOST = re.compile(r"(?i)nan|inf\b")


def find(case: Case) -> Iterator[Claim]:
    progress = case.facts.progress
    if not progress.ranks_that_said(_LOST.search):
        return
    marks = progress.kinds_where(pl.col("text").str.contains("(?i)loss"))
    losses = [(mark, found[1]) for mark in marks if (found := _LOSS.search(mark.text[:400]))]
    last = {(mark.place.file, mark.rank): (mark, value) for mark, value in losses}.values()
    if not last or any(value[-1].isdigit() for _, value in last):
        return
    mark, is_finished = next(iter(last))[0], case.facts.ending.finish is not None
    # Mixed precision overflows in single steps, and recovers.
    if is_finished or mark.since != mark.place.line:
        yield Claim(
            "numerical",
            "nan",
            f"The job {'ran to its end' if is_finished else 'went on'}, but its last loss is NaN or infinite.",
            (Cited(mark.place, "the last loss"),),
            support=Support(Basis.INFERRED),
        )
