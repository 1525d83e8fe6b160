"""Other Python processes, for work that holds the interpreter's lock and so gains nothing from threads.

`multiprocessing` would fork, which polars forbids, or else run the caller's script again.
"""

import gc
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Self, TypeVar

_Argument = TypeVar("_Argument")
_Result = TypeVar("_Result")
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class Processes:
    """As many are started as there are threads that call at once."""

    def __init__(self) -> None:
        self._all: list[subprocess.Popen[bytes]] = []
        self._idle: list[subprocess.Popen[bytes]] = []
        self._are_usable = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._are_usable = False
        for process in self._all:
            with suppress(OSError), process:
                process.kill()

    def call(self, function: Callable[[_Argument], _Result], argument: _Argument) -> _Result:
        """The function's result. If a process cannot be started or fails, this thread does the work."""
        if self._are_usable:
            try:
                return self._in_a_process(function, argument)
            except (OSError, EOFError, ValueError, pickle.UnpicklingError):
                self._are_usable = False
        return function(argument)

    def _in_a_process(self, function: Callable[[_Argument], _Result], argument: _Argument) -> _Result:
        try:
            process = self._idle.pop()
        except IndexError:
            command, pipe = [sys.executable, "-P", "-c", _PROGRAM, *sys.path], subprocess.PIPE
            self._all.append(process := subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL))
        assert process.stdin is not None
        assert process.stdout is not None
        pickle.dump((function, argument), process.stdin)
        process.stdin.flush()
        result: _Result = pickle.load(process.stdout)
        self._idle.append(process)
        return result


def serve() -> None:
    """Answer calls until the caller closes the pipe or dies."""
    gc.set_threshold(500_000)  # plain data has many objects, and few cycles
    while True:
        function, argument = pickle.load(sys.stdin.buffer)
        sys.stdout.buffer.write(pickle.dumps(function(argument)))
        sys.stdout.buffer.flush()
