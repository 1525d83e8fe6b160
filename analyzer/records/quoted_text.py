"""A phrase counts only from the program that prints it: not in a comment, a line of code, or a model's text."""

import re
from functools import lru_cache

from stallscope.analyzer.catalogue import Message
from stallscope.parsers.lines.repeats import TO_TEMPLATE

# Programs that mark their own lines. The names are those of the catalogue's `printed_by`.
_SPEAKERS = {
    "libfabric": re.compile(r"libfabric:[0-9]+:"),
    "UCX": re.compile(r".{0,120}\bUCX +(?:TRACE|DEBUG|DIAG|INFO) "),
    "NCCL": re.compile(r".{0,120}\] NCCL INFO "),
    "wandb": re.compile(r"wandb: "),
}
_QUOTES_IT = re.compile(
    r"^\s*(?:#+(?:SBATCH| )|// )|\S {2,}# |^\++ |"  # a comment, or the shell's trace of a command
    r"^\s+(?:raise \w|except\b|print\(|(?:el)?if .*[\"']$)|"
    r"(?i:(?:^|[\s\"'{\[])(?:prompt|question|answer|response|completion|generat(?:ed|ion)(?: text)?|prediction|sample))"
    r"(?: ?#?[0-9]+)?[\"'\]]?: "
)


def is_quoted(message: Message, text: str) -> bool:
    if message.role in ("harmless", "context") or message.id.startswith("site."):
        return False
    lead = text[: min([at for at in map(text.find, message.literals) if at >= 0] or [0])]
    return _is_anothers(lead.encode().translate(TO_TEMPLATE), message.printed_by)


@lru_cache(maxsize=1024)  # thousands of ranks print the same words
def _is_anothers(template: bytes, printed_by: str) -> bool:
    lead = template.decode()
    speaker = next((name for name, sign in _SPEAKERS.items() if sign.match(lead)), None)
    return bool(_QUOTES_IT.search(lead) or (speaker and speaker not in printed_by))
