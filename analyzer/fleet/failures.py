"""What goes wrong with one job is a result, and stops no other."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from stallscope.parsers.errors import InputError, describe_error, is_for_lack_of_memory
from stallscope.parsers.intake.locations import printable

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Failure:
    error: str
    details: str | None = None  # of a fault of stallscope's own


def attempt(work: Callable[[_Item], _Result], item: _Item) -> _Result | Failure:
    try:
        return work(item)
    except (InputError, OSError) as error:
        return Failure(printable(describe_error(error)))
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in polars is not an Exception
        if is_for_lack_of_memory(error):
            return Failure("there is not enough memory to analyse it")
        return Failure(f"a fault in stallscope, not in your input ({type(error).__name__})", traceback.format_exc())
