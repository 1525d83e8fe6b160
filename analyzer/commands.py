"""Advice with a log's values in it. What stands between backticks is copied into a shell, so it is built here."""

import re
import shlex

_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]*"
_HOST = re.compile(rf"{_NAME}|[0-9A-Fa-f:]*:[0-9A-Fa-f:]*:[0-9A-Fa-f.]+")


def is_host(name: str) -> bool:
    """A name or an address."""
    return bool(_HOST.fullmatch(name))


def advice(template: str, **values: object) -> str:
    """`{pid}` becomes its value, or `PID` if there is none that is safe there. Other braces stay."""

    def filled(found: re.Match[str]) -> str:
        if found[1] not in values:
            return found[0]
        value, before = values[found[1]], template[: found.start()]
        if value is None or (found[1] == "host" and not is_host(str(value))):
            return found[1].upper()
        if before.count("`") % 2 == 0:
            return str(value).replace("`", "'")
        return _one_word(str(value), before.rpartition("`")[2]) or found[1].upper()

    return re.sub(r"\{(\w+)\}", filled, template)


def _one_word(value: str, before: str) -> str | None:
    """None for what would pass for an option, was cut, or cannot be quoted at this place in the command."""
    if not value.isprintable() or re.search("^-|[`…]", value):
        return None
    quoted = shlex.quote(value)
    is_in_quotes = before.count("'") % 2 or before.count('"') % 2
    return None if is_in_quotes and quoted != value else quoted


def drain(host: str) -> str:
    which = "Find the host (the logs do not name it) and take it" if host == "HOST" else "Take {host}"
    slurm = which + " out of service: `scontrol update NodeName={host} State=DRAIN Reason=stallscope`"
    return advice(slurm + " or `kubectl cordon {host}`.", host=host)


def slurm_drain(host: str, reason: str) -> str:
    return f"scontrol update NodeName={_node(host)} State=DRAIN Reason={shlex.quote(reason)}"


def cordon(host: str) -> str:
    return f"kubectl cordon {_node(host)}"


def _node(host: str) -> str:
    """To Slurm, ALL means every node."""
    return host if is_host(host) and host.upper() != "ALL" else "HOST"
