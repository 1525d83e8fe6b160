"""What plain English says about a line that no catalogue knows. It is general on purpose."""

import re

from stallscope.parsers.lines import patterns
from stallscope.parsers.schema import MOST_RANKS

_NUMBERED = re.compile(rf"{patterns.CTIME}|[\w.:/-]*[0-9][\w.:/-]*")
_PEER = r"(?:rank|peer|worker|task|process|member|replica|participant)"
_NAMED_PEERS = re.compile(
    rf"(?i)(?<![\[\w])(?:global[ _])?{_PEER}(?:e?s|\(s\))?[ :=#]*[\[({{]?"
    rf"([0-9]{{1,7}}(?:(?:, ?|,? and |-)[0-9]{{1,7}})*)(?![0-9]*[.:/]?[0-9])"
)
_LATE = re.compile(
    r"(?i)timed?[ -]?out|deadline|\bwait(?:ed|ing)\b|\blate\b|overdue|\babsent\b|\bmissing\b|\bstall|unresponsive|"
    r"\bsilent\b|\blagg|\bbehind\b|heartbeat|"
    r"(?:\bnot|n't|\bnever|failed to|stopped) (?:yet |been )?(?:arriv|respon[ds]|answer|join|reach|report|repl[iy]|"
    r"show|check|came|come|enter|heard|ack)|in time\b|\bno (?:response|reply|answer|word|sign|ack)"
)
_DURATION = re.compile(r"(?i)(?<![\w.])([0-9]{1,9}(?:\.[0-9]+)?) ?(ms|milliseconds|s|secs?|seconds|min|minutes)\b")
_SECONDS = {"ms": 0.001, "mil": 0.001, "s": 1, "sec": 1, "min": 60}
_LOST = re.compile(
    r"(?i)\blost\b|unreachable|disconnect|\bdead\b|\bdied\b|\bgone\b|vanish|disappear|went away|dropped|"
    r"hung up|(?:was|were|been) closed|(?:another|other|remote) \w+ (?:has )?(?:failed|exited|crashed)|"
    r"connection\b.{0,30}\b(?:closed|reset|broken|abort|refused)|closed (?:the |its )?connection|broken ?pipe|has left"
)
_OF_PEERS = re.compile(
    r"(?i)\bpeers?\b|\b(?:other|another|remote|all|some) (?:rank|worker|process|task|node|host)|collective|barrier|"
    r"rendezvous|quorum|all[_ -]?(?:reduce|gather)|communicator|process group|coordinat"
)
_TROUBLE = re.compile(
    r"(?i:(?<![\w-])(?:error|fatal|panic|critical|abort(?:ed|ing)|fail(?:ed|ure)|cannot|can't|could not|couldn't|"
    r"unable to|denied|refused|revoked|corrupt(?:ed)?|invalid|giving up|gave up|timed out|out of|not found|died|killed)"
    r"(?![\w=-]|['\"]?: ?[0-9.]+\W*$))"
)
_ERROR_LEVEL = re.compile(r"^.{0,60}?(?:\b(?:ERROR|FATAL|CRITICAL|PANIC)\b|(?:^|\[)[EF][0-9]{3,4} |(?:^\[|: )[EF] )")
# These programs print their errors at the level of a warning, or in a form that no logger has.
_OWN_ERROR_FORM = re.compile(r"NCCL WARN |^libfabric:\S+<warn> |^[\w.-]+: (?:error|fatal): ")
_FATAL_LEVEL = re.compile(r"^.{0,60}?(?:\b(?:FATAL|CRITICAL|PANIC)\b|(?:^|\[)F[0-9]{3,4} |(?:^\[|: )F )")
_WARNING = re.compile(r"WARN|Warning|(?:^|\[)W[0-9]{3,4} |: W ")
_LOWER_LEVEL = re.compile(r"^.{0,60}?(?:\b(?:INFO|DEBUG|WARN(?:ING)?)\b|(?:^|\[)[IW][0-9]{3,4} |: [IW] )|Warning: ")
# Python's own, which say that the code or its input is wrong. No library raises one because a peer is missing.
_PLAIN_BUG = re.compile(
    r" ?(?:[\w.]+\.)?(?:(?:Assertion|Attribute|File(?:NotFound|Exists)|Import|Indentation|Index|IsADirectory|"
    r"JSONDecode|Key|Lookup|IO|OS|ModuleNotFound|Name|NotADirectory|NotImplemented|Overflow|Permission|Recursion|"
    r"Syntax|Type|UnboundLocal|Unicode\w*|Value|ZeroDivision|FloatingPoint)Error|StopIteration)"
)
_WRAPPERS = (
    "Graph execution error",
    "root error(s) found",
    "Traceback (most recent call last)",
    " Caught ",
    "TorchScript interpreter",
    "' raised:",
    "CheckpointException ranks",
    " validation error",
)
_RESULT = re.compile(
    r"(?i)(?<![a-z])(?:loss|acc(?:uracy)?|top[ _-]?[15]|ppl|perplexity|bp[bc]|m?AP|m?IoU|AUC|F1|BLEU|ROUGE\w*|[WC]ER|"
    r"[RP]?MSE|MAE|PSNR|FID|score|reward|precision|recall)(?:@?[0-9]{1,2})?['\"]?[ :=]+-?[0-9]+\.[0-9]"
)
_BAD_ARGUMENT = re.compile(r"(?i)\bmust\b|\bexpected\b|invalid|(?:not |un)supported|does ?n.t support|mismatch")
_NO_STATEMENT = re.compile(
    rf"^\s\s|^ ?{patterns.TRACEBACK}|^[^A-Za-z]*$|^Exception raised from|^During han|"
    r"^ ?(?:frame #|\[frame [0-9]|\[bt\] |#[0-9]+ +0x|Stack ?trace\b)"
)
_ADDRESS = re.compile(r"\[0x[0-9a-f]+\]$|\+0x[0-9a-f]+\)$")
# A launcher speaks after the end, of other processes.
_OF_A_LAUNCHER = re.compile(
    r"torch[./]distributed[./](?:elastic|run|launch)|^(?:srun|slurmstepd|mpirun|mpiexec|ORTE|Primary job)|launch\.py:|"
    r"^=   |^(?:Failures|Root Cause|YOUR APPLICATION|This typically refers|Please see the FAQ)|^\S+ FAILED$|"
    r"non-zero exit code|the job to be terminated|^\[[0-9]+\]:$|resource_tracker"
)


def template(text: str) -> str:
    """Lines of one kind differ only in the words that have a digit."""
    return " ".join(_NUMBERED.sub("", text[:200]).split())


def says_late(text: str) -> bool:
    return bool(_LATE.search(text))


def says_lost(text: str) -> bool:
    return bool(_LOST.search(text))


def speaks_of_peers(text: str) -> bool:
    return bool(_OF_PEERS.search(text))


def peers_named(text: str) -> frozenset[int]:
    """The numbers in `ranks 3, 5-7` or `peer 4`."""
    pairs = (pair for listed in _NAMED_PEERS.findall(text) for pair in re.findall("([0-9]+)(?:-([0-9]+))?", listed))
    ranges = [range(int(first), int(last or first) + 1) for first, last in pairs]
    return frozenset().union(*(each for each in ranges if each.stop <= MOST_RANKS))


def seconds_in(text: str) -> float | None:
    """How long a timeout says that it waited."""
    found = _DURATION.search(text)
    return float(found[1]) * _SECONDS[found[2][:3].lower()] if found else None


def is_plain_bug(text: str) -> bool:
    return bool(_PLAIN_BUG.match(text))


def refuses_an_argument(text: str) -> bool:
    return bool(_BAD_ARGUMENT.search(text))


def gives_a_result(text: str) -> bool:
    """One of the usual measures of a model, with its value."""
    return bool(_RESULT.search(text[:200]))


def is_statement(text: str) -> bool:
    """Not a part of a traceback or a native stack, or a rule of dashes."""
    return not (_NO_STATEMENT.match(text) or (text.endswith(("]", ")")) and _ADDRESS.search(text[-24:])))


def is_a_launchers(text: str) -> bool:
    return bool(_OF_A_LAUNCHER.search(text))


def has_error_level(text: str) -> bool:
    return bool(_ERROR_LEVEL.search(text))


def reports_an_error(text: str) -> bool:
    return has_error_level(text) or bool(_OWN_ERROR_FORM.search(text))


def has_fatal_level(text: str) -> bool:
    return bool(_FATAL_LEVEL.search(text))


def is_routine(text: str) -> bool:
    """Its logger gave it a level below that of an error."""
    return bool(_LOWER_LEVEL.search(text)) and not has_error_level(text)


def sounds_like_trouble(text: str) -> bool:
    return has_error_level(text) or (not is_routine(text) and bool(_TROUBLE.search(text)))


def is_alarming(text: str) -> bool:
    return sounds_like_trouble(text) or bool(_WARNING.search(text)) or says_late(text)


def only_wraps(text: str) -> bool:
    """The exception that matters follows this one."""
    return any(words in text for words in _WRAPPERS)
