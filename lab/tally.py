"""The lab's results, as a table by cause."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lab.truth import Grade, Truth


@dataclass(frozen=True)
class Result:
    truth: Truth
    grade: Grade
    is_high: bool

    @property
    def expected(self) -> str:
        return self.truth.cause if self.truth.shows_cause else self.truth.otherwise


def table(results: Sequence[Result]) -> Iterator[str]:
    yield "| Right answer | Incidents | Right | Abstained | Wrong | High confidence | Of those right |"
    yield "|---|---|---|---|---|---|---|"
    for cause in sorted({result.expected for result in results}):
        yield _row(f"`{cause}`", [result for result in results if result.expected == cause])
    yield _row("All", results)


def _row(name: str, results: Sequence[Result]) -> str:
    grades, high = Counter(result.grade for result in results), [result for result in results if result.is_high]
    counts = [len(results), grades["right"], grades["abstained"], grades["wrong"], len(high)]
    return f"| {name} | {' | '.join(map(str, counts))} | {sum(result.grade == 'right' for result in high)} |"
