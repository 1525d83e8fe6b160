"""What a rule says, once the root is chosen. One claim becomes the verdict and the others become findings."""

from msgspec import Struct

from stallscope.analyzer import commands, wording
from stallscope.analyzer.blame.confidence import Support
from stallscope.analyzer.blame.graph import Blame
from stallscope.analyzer.catalogue.steps import Advice
from stallscope.analyzer.evidence.common import Facts
from stallscope.analyzer.evidence.model import Anomaly, Call, Reported
from stallscope.analyzer.records.locations import Cited, Location
from stallscope.analyzer.records.resemblance import Match
from stallscope.analyzer.records.words import Worded
from stallscope.analyzer.result import GpuId, Role
from stallscope.parsers.lines.shortening import shortened_quote, without_last_fragment, without_prefixes

_LONGEST_QUOTE = 140
MISMATCHES = ("collective-mismatch", "shape-mismatch")
OF_A_CUT_OFF = ("open-span", "dumps-agree")  # anomalies that mean nothing in a job that completed


class Case(Struct, frozen=True):
    """One attempt, as the rules see it. They do not see its lines."""

    facts: Facts
    reported: Reported
    blame: Blame

    @property
    def finish(self) -> Location | None:
        """Where the job is seen to complete, unless other evidence outweighs that."""
        return self.blame.completion.location if self.blame.completion else None

    def everyone(self, printers: frozenset[int]) -> str:
        """Those that printed an error of the whole job."""
        roster = self.facts.roster
        if printers == roster.ranks and roster.world_size:
            return "Every rank"
        return wording.capitalized(wording.name_ranks(printers))

    def who(self, ranks: frozenset[int]) -> str:
        return wording.capitalized(self.facts.roster.describe(ranks))


class Claim(Struct, frozen=True):
    cause: str | None
    kind: str
    summary: str
    evidence: tuple[Cited, ...] = ()
    ranks: frozenset[int] = frozenset()
    hosts: tuple[str, ...] = ()
    gpus: tuple[GpuId, ...] = ()
    calls: tuple[Call, ...] = ()
    advice: Advice = ()  # before the stacks' own
    general_advice: Advice | None = None  # after it; None for the cause's
    action: str | None = None  # where it is not the cause's usual one
    support: Support | None = None  # where it is not that of a node
    role: Role = "root-cause"
    anomaly: Anomaly | None = None  # that it rests on
    first_step: str = ""  # before all other advice
    mechanism: str = ""  # what tells it from other faults of its kind, in the signature
    resembles: Match | None = None
    unknown_line: Worded | None = None  # that decided, and that a site could write a rule for
    looks_alarming: bool = False
    guess: str = ""  # the part of the summary that a known problem replaces
    meaning: str = ""  # of a known message, within the summary

    @classmethod
    def of(cls, anomaly: Anomaly) -> "Claim":
        what = (anomaly.cause, anomaly.kind, anomaly.description, anomaly.evidence)
        return cls(*what, anomaly.ranks, anomaly.hosts, anomaly.gpus, advice=anomaly.advice, anomaly=anomaly)


def last_progress(facts: Facts, ranks: frozenset[int]) -> tuple[Cited, ...]:
    own = [mark for mark in facts.progress.recent if mark.rank in ranks]
    return tuple(Cited(mark.location, f"the last step of rank {mark.rank}") for mark in own[-1:])


def dump_stacks(facts: Facts, ranks: frozenset[int], when: str = "While it hangs") -> str:
    when = "If it hangs again" if facts.is_over else when
    if not ranks:
        return f"{when}, run `py-spy dump --native --pid PID` on every rank, and look for the rank whose stack differs."
    process = None if facts.is_over else facts.roster.processes.by_rank.get(min(ranks))
    host, pid = (process.host, process.pid or None) if process else (None, None)
    step = "{when}, see where rank {rank} is: `py-spy dump --native --pid {pid}`" + (" on {host}." if host else ".")
    return commands.advice(step, when=when, rank=min(ranks), pid=pid, host=host)


def quoted(line: str) -> str:
    """A log line as part of a sentence: short, and with no full stop."""
    short = shortened_quote(line if len(line) <= _LONGEST_QUOTE else without_prefixes(line), _LONGEST_QUOTE)
    return without_last_fragment(short).rstrip(".: ")


def name_calls(calls: tuple[Call, ...]) -> str:
    """The first, with its group."""
    named = [call for call in calls if call.name]
    if not named:
        return "a collective"
    if named[0].position or named[0].group or ", called from" in named[0].name:
        return named[0].name + (f" in {named[0].group}" if named[0].group else "")
    return wording.name_tensors([call.name for call in named])
