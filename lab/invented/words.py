"""One incident's vocabulary. Names are random syllables, and only the words between them are English."""

import random
from collections.abc import Sequence

_OPAQUE = (
    "{a} {b} is {n}, expected {m}",
    "bad {a} in {b} table (code {n})",
    "cannot {a} the {b}: state {n}",
    "{a}_{b} returned -{n}",
    "{a} {b} {c}",
    "E{m}: {a} rejected by {b}",
)
_TIMED_OUT = (
    "{a} timed out after {seconds} s",
    "gave up waiting for the other ranks in {a} after {seconds} seconds",
    "deadline of {seconds}s exceeded in {a} {b}",
    "no reply from the {a} group within {seconds}000 ms",
    "{a} {b} did not complete in time (timeout={seconds}s)",
)
_CUT_OFF = (
    "{a} connection closed by the remote side",
    "lost contact with a peer during {a}",
    "the other end of the {a} channel went away",
    "{a} aborted because another rank failed",
    "peer disconnected from {a} {b}",
)
_ABSENT = (
    "{peer} did not arrive at {a} within {seconds} s",
    "timed out waiting for {peer} in {a} {b}",
    "{a} incomplete after {seconds}s, missing: {peer}",
    "no response from {peer} to {a} {n}",
    "{peer} never joined the {a}",
    "{peer} is late for {a} by more than {seconds} seconds",
    "rank {own} gave up waiting for {peer} ({a} {n})",
)
_LOST = (
    "lost connection to {peer} during {a}",
    "{peer} is unreachable on the {a} {b}",
    "{a} link to {peer} was closed unexpectedly",
    "{peer} has disappeared from the {a}",
    "rank {own}: {peer} stopped responding to {a} heartbeats",
)


class Words:
    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self.library = self.noun()

    def noun(self) -> str:
        """With these consonants, it is unlikely to spell a word."""
        syllables = (self._rng.choice("bdgkvzjqx") + self._rng.choice("aeiou") for _ in range(self._rng.randint(2, 3)))
        return "".join(syllables) + self._rng.choice(["x", "k", "rp", "mb", "sk"])

    def phrase(self, forms: Sequence[str], **given: object) -> str:
        nouns = {name: self.noun() for name in "abc"}
        return self._rng.choice(forms).format(
            **nouns, n=self._rng.randint(2, 99), m=self._rng.randint(100, 9999), **given
        )

    def opaque_error(self) -> str:
        return self._error(_OPAQUE)

    def timeout_error(self, seconds: int) -> str:
        return self._error(_TIMED_OUT, seconds=seconds)

    def cut_off_error(self) -> str:
        return self._error(_CUT_OFF)

    def error_naming_a_peer(self, is_lost: bool, seconds: int) -> str:
        """`{own}` and `{peer}` are left for each rank to fill in."""
        peer = self._rng.choice(["rank", "rank", "peer", "worker", "peer rank"]) + " {peer}"
        return self._error(_LOST if is_lost else _ABSENT, seconds=seconds, peer=peer, own="{own}")

    def _error(self, forms: Sequence[str], **given: object) -> str:
        module = self._rng.choice(["", f"{self.library}.", f"{self.library}.errors."])
        suffix = self._rng.choice(["Error", "Error", "Error", "Exception", "Fault", ""])
        return f"{module}{self.noun().capitalize()}{suffix}: {self.phrase(forms, **given)}"
