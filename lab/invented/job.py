"""A job's shape, clocks and habits of logging, what it has printed, and what a reader can tell from that."""

import random
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple, TypeVar

from lab.invented.words import Words
from lab.numbering import numbers
from lab.simulated.job import HOST_NAMES

BEYOND_ANY_SKEW_SECONDS = 150
_Value = TypeVar("_Value")


class Shape(NamedTuple):
    hosts: int
    per_host: int


class _Line(NamedTuple):
    seconds: float
    file: str
    text: str


class Job:
    def __init__(self, rng: random.Random, shape: Shape, is_renumbered: bool = False) -> None:
        self.rng, self.words = rng, Words(rng)
        self.per_host, self.size = shape.per_host, shape.hosts * shape.per_host
        self.ranks = numbers(self.size, self.per_host, is_renumbered)
        self.launcher = rng.choice(["mpirun", "srun", "torchrun"])
        self.has_report = rng.random() < 0.7  # the launcher's, of how the ranks ended
        self.is_pytorch = self.launcher == "torchrun" or rng.random() < 0.3
        self.layout = rng.choice(["merged", "merged", "by rank", *["by host"] * (self.launcher != "mpirun")])
        self.stamps = rng.choice([None, None, "logger", "logger", "every line"])
        self.all_print, self.all_greet, self.states_size = (rng.random() < share for share in (0.45, 0.3, 0.5))
        self.timeout = rng.choice([300, 600, 1800])
        self.step, self.step_seconds = rng.randrange(1, 3000), rng.choice([0.3, 2, 9, 25])
        self.last_step = self.step + rng.randrange(500, 9000)
        self.style = rng.randrange(60)  # picks among the wordings that a job keeps to
        self.seconds = 0.0  # by a true clock
        self.files: dict[str, str | bytes] = {}
        self.seen: set[int] = set()  # ranks whose numbers are in the output
        self._start = datetime(2025, rng.randint(1, 11), rng.randint(1, 28), rng.randrange(24), rng.randrange(60))
        skew, name = rng.choice([0, 0, 2, 20, 70]), rng.choice(HOST_NAMES)
        self._offsets = self._by_host([rng.uniform(0, skew) for _ in range(shape.hosts)])
        self._hosts = self._by_host([name.format(number) for number in rng.sample(range(1, 200), shape.hosts)])
        self._logs_rank = rng.random() < 0.7
        self._lines: list[_Line] = []
        self.launch()

    def launch(self) -> None:
        """Each run has its own processes, and its own culprit."""
        self._pids = self._by_host([self.rng.randrange(2000, 900_000) for _ in range(self.size // self.per_host)])
        self.culprit = self.rng.choice(self.ranks)
        self.ended: set[int] = set()

    def _by_host(self, values: list[_Value]) -> dict[int, _Value]:
        return {rank: values[index // self.per_host] for index, rank in enumerate(self.ranks)}

    def host(self, rank: int) -> str:
        return self._hosts[rank]

    def agent_pid(self, rank: int) -> int:
        return self._pids[rank]

    def pid(self, rank: int) -> int:
        return self._pids[rank] + 9 + rank % self.per_host

    def clock(self, rank: int) -> datetime:
        return self._start + timedelta(seconds=self.seconds + self._offsets[rank])

    def beside(self, rank: int) -> list[int]:
        return [other for other in self.ranks if self.host(other) == self.host(rank)]

    def without(self, ranks: Iterable[int]) -> list[int]:
        left_out = set(ranks)
        return [rank for rank in self.ranks if rank not in left_out]

    def shuffled(self, ranks: list[int]) -> list[int]:
        return self.rng.sample(ranks, len(ranks))

    def wait(self, seconds: float) -> None:
        self.seconds += seconds

    @property
    def labels_every_line(self) -> bool:
        return self.launcher != "torchrun" or self.layout == "by rank"

    @property
    def labels_logged_lines(self) -> bool:
        return self.labels_every_line or self._logs_rank

    def shows_that_it_has(self, rank: int) -> bool:
        return self.states_size or rank <= max(self.seen, default=0)

    def shows_order(self, first: int, second: int, gap_seconds: float) -> bool:
        """Of two ranks' lines. Where every rank stamps every step, the steps show how the clocks differ."""
        shares_host = self.host(first) == self.host(second)
        if self._file(first) == self._file(second):
            return True
        shows_skew = self.all_print and self.labels_logged_lines
        return bool(self.stamps) and (shares_host or shows_skew or gap_seconds > BEYOND_ANY_SKEW_SECONDS)

    def say(self, rank: int, text: str, stream: str = "stderr") -> None:
        label = {"mpirun": f"[1,{rank}]<{stream}>:", "srun": f"{rank:{len(str(self.size - 1))}}: "}.get(
            self.launcher, ""
        )
        if self.labels_every_line:
            self.seen.add(rank)
        self._write(self._file(rank), rank, text, "" if (self.launcher, self.layout) == ("srun", "by rank") else label)

    def log(self, rank: int, text: str, level: str = "INFO") -> None:
        """Through the job's own logger."""
        forms = ("%Y-%m-%d %H:%M:%S,{:03} ", "[%Y-%m-%d %H:%M:%S] ", "%m/%d/%Y %H:%M:%S - ")
        now, who = self.clock(rank), ""
        stamp = now.strftime(forms[self.style % 3]).format(now.microsecond // 1000) if self.stamps == "logger" else ""
        if self.labels_logged_lines and not self.labels_every_line:
            who = ("[rank{}] ", "[Rank {}] ")[self.style % 2].format(rank)
            self.seen.add(rank)
        self.say(rank, f"{stamp}{level} {who}{text}", "stdout" if level == "INFO" else "stderr")

    def announce(self, text: str, beside: int = 0) -> None:
        """As the launcher, or as its agent on that rank's host."""
        if self.layout == "merged" or (self.layout == "by host" and self.launcher == "torchrun"):
            file = self._file(beside)
        else:
            file = f"agent-{self.host(beside)}.log" if self.launcher == "torchrun" else "launcher.log"
        self._write(file, beside, text)

    def _file(self, rank: int) -> str:
        own = f"logs/1/rank.{rank}/stderr" if self.launcher == "mpirun" else f"rank{rank}.log"
        return {"merged": "job.log", "by host": f"{self.host(rank)}.log", "by rank": own}[self.layout]

    def _write(self, file: str, rank: int, text: str, label: str = "") -> None:
        """Each line takes a moment, so the lines of ranks that speak at once are interleaved."""
        stamp = f"{self.clock(rank):%Y-%m-%dT%H:%M:%S.%f}Z " if self.stamps == "every line" else ""
        for number, line in enumerate(text.split("\n")):
            self._lines.append(_Line(self.seconds + number * 1e-5, file, f"{stamp}{label}{line}\n"))
        self.wait(3e-5)

    def output(self) -> dict[str, str | bytes]:
        logs: dict[str, str] = defaultdict(str)
        for line in sorted(self._lines, key=lambda line: line.seconds):
            logs[line.file] += line.text
        return {**logs, **self.files}
