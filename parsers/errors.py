"""The error that users can act on."""


class InputError(Exception):
    """The input cannot be analysed. The message is one line that names the cause."""


def describe_error(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
