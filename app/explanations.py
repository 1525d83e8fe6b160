"""The causes, for `stallscope explain` and for docs/causes.md."""

from collections.abc import Iterable
from difflib import get_close_matches

from rich.console import RenderableType

from stallscope.analyzer.causes import Cause
from stallscope.app.terminal import hanging, plain, to_string


def overview(causes: Iterable[Cause]) -> str:
    return to_string([hanging((plain(cause.id, "bold"), plain(cause.meaning)) for cause in causes)])


def describe(cause: Cause) -> str:
    parts: list[RenderableType] = [plain(cause.id, "bold"), plain(cause.meaning)]
    parts += ["", plain("How it is recognised", "cyan"), hanging([(plain(" "), plain(cause.recognised))])]
    if cause.fix:
        parts += ["", plain(f"How to fix it ({cause.action})", "cyan")]
        parts.append(hanging((plain("  -"), plain(step)) for step in cause.fix))
    return to_string(parts)


def unknown(name: str, known: list[str]) -> str:
    guess = "".join(f"did you mean {match}? " for match in get_close_matches(name, known, n=1))
    return f"no cause is called {name}; {guess}`stallscope explain` lists them"


def as_markdown(causes: Iterable[Cause]) -> str:
    page = [
        "# Causes",
        "Generated from `analyzer/causes.toml` by `make docs`. `stallscope explain CAUSE` prints the same.",
    ]
    for cause in causes:
        page += [
            f"## {cause.id}",
            f"{cause.meaning} Usual action: `{cause.action}`.",
            f"**Recognised:** {cause.recognised}",
        ]
        page += ["\n".join(f"- {step}" for step in cause.fix)] * bool(cause.fix)
    return "\n\n".join(page) + "\n"
