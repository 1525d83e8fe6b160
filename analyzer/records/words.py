"""What a line says, whether or not a catalogue entry knows it: its signs, its template, and the figures in it."""

import re
from functools import lru_cache

import polars as pl
from msgspec import Struct

from stallscope.parsers.lines import patterns
from stallscope.parsers.lines.repeats import TO_TEMPLATE, once_each, templates
from stallscope.parsers.schema import MOST_RANKS
from stallscope.parsers.vocabulary import mask

NUMBERED = rf"{patterns.CTIME}|[\w.:/-]*[0-9][\w.:/-]*"
_PEER = r"(?:rank|peer|worker|task|process|member|replica|participant)"
_NAMED_PEERS = (
    rf"(?i)(?<![\[\w])(?:global[ _])?{_PEER}(?:e?s|\(s\))?[ :=#]*[\[({{]?"
    rf"([0-9]{{1,7}}(?:(?:, ?|,? and |-)[0-9]{{1,7}})*)(?![0-9]*[.:/]?[0-9])"
)
_DURATION = r"(?i)(?<![\w.])([0-9]{1,9}(?:\.[0-9]+)?) ?(ms|milliseconds|s|secs?|seconds|min|minutes)\b"
_SECONDS = {"ms": 0.001, "mil": 0.001, "s": 1, "sec": 1, "min": 60}
_SHORTEST_LITERAL, _LONGEST_LITERAL = 12, 60


class Worded(Struct, frozen=True, gc=False, kw_only=True):
    """A line as the vocabulary has classified it."""

    text: str
    signs: int = 0

    def says(self, *names: str) -> bool:
        """Whether it has any of these signs."""
        return bool(self.signs & mask(*names))

    @property
    def is_routine(self) -> bool:
        """Its logger gave it a level below that of an error."""
        return self.says("below-error") and not self.says("error")

    @property
    def sounds_like_trouble(self) -> bool:
        return self.says("error") or (self.says("trouble") and not self.says("below-error"))

    @property
    def is_alarming(self) -> bool:
        return self.sounds_like_trouble or self.says("warning", "late")

    @property
    def template(self) -> str:
        """Its words that have no digit. Lines of one kind share them."""
        return _template_of(self.text[:200].encode().translate(TO_TEMPLATE))

    @property
    def literal(self) -> str | None:
        """Its longest stretch with no number, path or quote, which another run would print too."""
        longest = max(map(str.strip, re.split(r"""\S*[0-9/'"`\\…]\S*""", self.text)), key=len)
        return longest[:_LONGEST_LITERAL] if len(longest) >= _SHORTEST_LITERAL else None

    @property
    def peers_named(self) -> frozenset[int]:
        """The numbers in `ranks 3, 5-7` or `peer 4`."""
        return frozenset().union(
            *(r for listed in re.findall(_NAMED_PEERS, self.text[:400]) for r in ranges_in(listed))
        )

    @property
    def seconds_waited(self) -> float | None:
        found = re.search(_DURATION, self.text)
        return float(found[1]) * _SECONDS[found[2][:3].lower()] if found else None


@lru_cache(maxsize=1024)  # thousands of ranks print the same words
def _template_of(text: bytes) -> str:
    return " ".join(re.sub(NUMBERED, "", text.decode()).split())


def templates_of(texts: pl.Series) -> pl.Series:
    """`Worded.template` of each."""
    words = pl.col("text").str.replace_all(NUMBERED, "").str.replace_all(r"\s+", " ").str.strip_chars()
    return once_each(templates(texts.str.head(200)), lambda distinct: distinct.select(template=words)).to_series()


def ranges_in(text: str) -> list[range]:
    """Of `0-3,5`. One too large to be a job is damage, and is left out."""
    pairs = re.findall(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", text)
    return [own for first, last in pairs if (own := range(int(first), int(last or first) + 1)).stop <= MOST_RANKS]
