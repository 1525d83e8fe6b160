"""The error that users can act on."""


class InputError(Exception):
    """The input cannot be analysed. The message is one line that names the cause."""
