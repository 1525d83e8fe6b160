"""A process ended by a signal or with a status, and no error that is known says why."""

from stallscope.analyzer.blame.confidence import Support
from stallscope.analyzer.blame.nodes import Death
from stallscope.analyzer.evidence.exits import CRASH_SIGNALS, SIGKILL, signal_name
from stallscope.analyzer.evidence.model import Strength
from stallscope.analyzer.records.locations import Cited
from stallscope.analyzer.records.sampled_lines import SampledLine
from stallscope.analyzer.rules.claims import Case, Claim, last_progress, quoted

_LAST_LINES = 8
_LOAD_WITH_LESS_MEMORY = (
    "Ask for more RAM, start fewer ranks per host, or load in half precision and directly onto the GPU. Each rank "
    "loads its own copy into host memory."
)
_OOM_OR_NOT = (
    "Run `dmesg -T | grep -i 'killed process'` on that host. It shows whether Linux killed the process because RAM "
    "ran out (the OOM killer)."
)
_BY_SIGNAL = {
    7: "Check `df -h /dev/shm` on that host, and that no mapped file, such as a data set, was replaced meanwhile.",
    4: "Rebuild your native libraries on that host, or without `-march=native`. One of them needs a newer CPU.",
    8: "Native code divided by zero. Look for an empty tensor, and upgrade cuBLAS and cuDNN if the GPU is newer.",
}


def find(death: Death, case: Case) -> Claim:
    who, number, words = case.who(death.ranks), death.number or 0, last_words(death.ranks, case)
    evidence = tuple(
        Cited(ended.location) for ended in (*death.exits[:1], *[e for e in death.exits[1:] if e.ranks][-1:])
    )
    said = tuple(
        Cited(mark.location, "its last line" if mark.rank is not None else "a line near the end") for mark in words
    )
    lead = "Its last line was" if words and words[-1].rank is not None else "A line just before that says"
    last = f" {lead}: {quoted(words[-1].text)}." if words else ""
    if not death.exits and death.how == "status":
        summary = f"{who} stopped printing, and every other rank lost a connection.{last}"
        step = "Add the launcher's output to the input. It shows that rank's exit code or signal."
        return Claim("rank-crash", "unreported", summary, said, death.ranks, general_advice=(step,), action="collect")
    if number == SIGKILL and death.how == "kill" and (loading := _loading(case)):
        summary = (
            f"{who} was killed by SIGKILL while loading, before any step. Linux usually does that when RAM runs out."
        )
        evidence += (Cited(loading.location, "what it was doing"),)
        steps, lead_only = (_LOAD_WITH_LESS_MEMORY, _OOM_OR_NOT), Support(Strength.SUGGESTED)
        return Claim("host-oom", "while-loading", summary, evidence, death.ranks, advice=steps, support=lead_only)
    if death.how == "kill":
        summary = f"{who} was killed by {signal_name(number)}. The logs show no error of its own."
        advice, action = ((_OOM_OR_NOT,), "collect") if number == SIGKILL else ((), None)
        evidence += last_progress(case.facts, death.ranks)
        return Claim(
            "killed", signal_name(number).lower(), summary, evidence, death.ranks, advice=advice, action=action
        )
    if death.how == "crash":
        summary = f"{who} crashed with {CRASH_SIGNALS[number]} (signal {number})."
        if not death.exits:
            summary = f"Exit code {case.facts.exit_code} means that a process crashed with {CRASH_SIGNALS[number]}."
            evidence = tuple(
                Cited(mark.location, "the last progress line") for mark in [case.facts.progress.latest] if mark
            )
        said = tuple(each for each, mark in zip(said, words, strict=True) if mark.sounds_like_trouble)
        step = "Rerun with `PYTHONFAULTHANDLER=1` to see the Python line. Set `ulimit -c unlimited` to get a core file."
        usual = tuple(filter(None, [_BY_SIGNAL.get(number), step]))
        return Claim("rank-crash", "signal", summary, evidence + said, death.ranks, general_advice=usual)
    exited = f"{who} exited with {f'code {number}' if number else 'a failure'}"
    if words:
        step = (
            "Search your code and its libraries for that line's text, and read why it is printed. It is the only clue."
        )
        return Claim(
            "rank-crash",
            "exit-status",
            f"{exited}.{last}",
            said + evidence,
            death.ranks,
            general_advice=(step,),
            unknown_line=words[-1],
        )
    guess = f" The logs show no error of {'their' if len(death.ranks) > 1 else 'its'} own."
    summary = f"{exited}.{guess}"
    return Claim(
        "rank-crash", "exit-status", summary, evidence, death.ranks, action="collect", general_advice=(), guess=guess
    )


def _loading(case: Case) -> SampledLine | None:
    """Every rank of a host loads its own copy of the weights at once, which is when host memory peaks."""
    progress = case.facts.progress
    marks = [mark for mark in progress.kinds if not mark.says("launcher")][-_LAST_LINES:]
    return None if progress.recent else next((mark for mark in reversed(marks) if mark.says("loads-a-model")), None)


def last_words(ranks: frozenset[int], case: Case) -> list[SampledLine]:
    """Those that sound like trouble, or else the very last. Without tags, what came after the last step."""
    facts = case.facts
    words = facts.last_words.of(min(ranks)) if ranks else []
    if not words:
        signs = [each.location for each in facts.failures[:1]] + [ended.location for ended in facts.exits[:1]]
        words = [mark for mark in facts.last_words.of(None) if not any(sign.is_before(mark.location) for sign in signs)]
    alarming = [mark for mark in words if mark.sounds_like_trouble]
    is_after_training = bool(words) and facts.progress.began_before(words[-1].location)
    return alarming[-2:] or [mark for mark in words[-1:] if is_after_training and not mark.is_routine]
