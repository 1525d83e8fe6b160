"""When to look at a quiet job, and when what was seen is a hang."""

from stallscope.app.live.look import Look
from stallscope.app.live.rhythm import Rhythm

UNCLEAR_SECONDS = 300
_ONE_SIDED_SECONDS = 1800  # the longest of the usual timeouts
_FIRST_GAP_SECONDS, _LONGEST_GAP_SECONDS = 5, 120


class Suspicion:
    """Of one silence."""

    def __init__(self, rhythm: Rhythm) -> None:
        self._rhythm, self.steps = rhythm, rhythm.steps
        self._last: Look | None = None
        self.looked = self._worked = self._nobody_waited = rhythm.last_progress
        self._moves = self._most_ranks = 0

    @property
    def has_resumed(self) -> bool:
        """Stacks also change when a job dies of its hang, but then not again and again, and ranks are lost."""
        return self._moves >= 2 and self._last is not None and self._last.ranks >= self._most_ranks

    @property
    def is_time_to_look(self) -> bool:
        rhythm = self._rhythm
        if self._last is None:
            return rhythm.is_warned or rhythm.silence >= rhythm.threshold
        gap = min(max(_FIRST_GAP_SECONDS, (rhythm.silence - rhythm.threshold) / 5), _LONGEST_GAP_SECONDS)
        return rhythm.now - self.looked >= min(gap, rhythm.threshold)

    def is_a_hang(self, look: Look) -> bool:
        """Never at the first look."""
        rhythm, last = self._rhythm, self._last
        self._last, self.looked, self._most_ranks = look, rhythm.now, max(self._most_ranks, look.ranks)
        has_moved = look.works or (last is not None and last.stacks != look.stacks)
        # A rank of a job that trains is often in a collective, but then the others are not all there every time.
        if not (look.waiting and last and look.waiting == last.waiting and 2 * look.waiting >= look.ranks):
            self._nobody_waited = rhythm.now
        is_one_sided = rhythm.now - self._nobody_waited >= max(_ONE_SIDED_SECONDS, rhythm.threshold)
        self._moves = self._moves + 1 if has_moved and not is_one_sided else 0
        if has_moved:
            self._worked = rhythm.now
            return is_one_sided
        if last is None:
            return False
        waits_for_the_unseen = look.waiting == look.ranks < look.world_size
        if rhythm.given is None and (look.is_unclear or last.is_unclear or waits_for_the_unseen):
            return rhythm.now - self._worked >= max(UNCLEAR_SECONDS, rhythm.threshold)
        return rhythm.now - self._worked >= rhythm.threshold or (rhythm.is_warned and not last.works)
