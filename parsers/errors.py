"""The errors that users can act on."""

import re

_NO_MEMORY = (
    r"(?i)MemoryError|(?:not|to) allocate|allocation (?:of|error|fail)|bad_alloc|(?:start|spawn|create).* thread|"
    r"ThreadPool|map segment|WouldBlock"
)


class InputError(Exception):
    """The input cannot be analysed. The message is one line that names the cause."""


def describe_error(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def is_for_lack_of_memory(error: BaseException) -> bool:
    """Whether an allocation failed, which libraries report in many ways, and often as a fault of their own."""
    return bool(re.search(_NO_MEMORY, repr(error))) or bool(error.__cause__ and is_for_lack_of_memory(error.__cause__))
