"""A site's own messages and noise, from the TOML file of `--rules`. docs/rules.md has its form."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import orjson
from msgspec import Struct

from stallscope.analyzer import catalogue
from stallscope.analyzer.catalogue import Message, causes
from stallscope.analyzer.catalogue.regexes import why_invalid
from stallscope.parsers.errors import InputError, describe_error

IGNORED = "ignored"
_LARGEST_BYTES = 1 << 20
_SHORTEST_LITERAL = 4
_LONGEST_QUOTE = 80
_FIELDS: dict[str, dict[str, type]] = {
    "ignore": {"contains": list, "pattern": str},
    "message": {
        "contains": list,
        "pattern": str,
        "cause": str,
        "meaning": str,
        "advice": str,
        "blames": str,
        "action": str,
    },
}
_ACTIONS = ("drain", "retry", "fix-job", "fix-setup", "collect")
_REQUIRED = ("contains", "cause", "meaning")
_ROLES: dict[str, catalogue.Role] = {"healthy": "context", "killed": "stop"}
# Web pages and chats put these into what is copied from them.
_ODD_SPACE = re.compile(r"[^\S\x00-\x7f]")
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u202a-\u202e\u2060\ufeff]")


class SiteRules(Struct, frozen=True, dict=True):
    text: str = ""  # which a stored run holds too

    @classmethod
    def read(cls, path: Path) -> "SiteRules":
        try:
            with path.open("rb") as stream:
                if len(content := stream.read(_LARGEST_BYTES + 1)) > _LARGEST_BYTES:
                    raise ValueError("it is larger than 1 MiB")
            rules = cls(content.decode("utf-8-sig"))
            for message in rules.own:
                if any("\n" in literal for literal in message.literals):
                    raise ValueError(f"[{message.id.removeprefix('site.')}]: `contains` cannot hold a line break")
        except (OSError, ValueError, RecursionError) as error:
            raise InputError(f"{path}: {describe_error(error)}") from error
        return rules

    @cached_property
    def own(self) -> list[Message]:
        return _parse(self.text)

    @cached_property
    def messages(self) -> dict[str, Message]:
        """The site's, and then the built-in ones."""
        return {message.id: message for message in self.own} | catalogue.messages()


def template(literal: str | None) -> str | None:
    """A rule for lines with that text, for the user to fill in."""
    if not literal:
        return None
    fields = f'contains = {orjson.dumps(literal).decode()}, cause = "rank-crash", meaning = "WHAT IT MEANS"'
    return f"message.my-error = {{ {fields} }}"


def known_causes(rules: Path | None) -> dict[str, causes.Cause]:
    """The built-in ones, and then those that only this file names."""
    built_in, own = causes.all_causes(), defaultdict(list)
    for message in SiteRules.read(rules).own if rules else ():
        if message.cause and message.cause not in built_in:
            own[message.cause].append(message)
    return built_in | {name: _cause(name, messages) for name, messages in own.items()}


def _cause(name: str, messages: list[Message]) -> causes.Cause:
    def joined(texts: Iterable[str | None], by: str) -> str:
        return by.join(dict.fromkeys(filter(None, texts)))

    quoted = joined((f"`{message.literals[0]}`" for message in messages), " or ")
    return causes.Cause(
        id=name,
        action=joined((message.action for message in messages), " or "),
        meaning=joined((message.meaning for message in messages), " "),
        recognised=f"By this site's rules, in a line such as one with {quoted}.",
        fix=tuple(dict.fromkeys(step for message in messages for step in message.advice)),
    )


def _tables(text: str) -> dict[str, Any]:
    """The line is shown escaped, since a curly quote or a no-break space looks like the right character."""
    import tomllib  # slow to import, and its errors name the line

    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        at = re.search(r"at line ([0-9]+)", str(error))
        line = f": {text.split(chr(10))[int(at[1]) - 1][:_LONGEST_QUOTE]!a}" if at else ""
        raise ValueError(f"it is not valid TOML. {error}{line}") from error


def _parse(text: str) -> list[Message]:
    sections = _tables(text) if text else {}
    for section, entries in sections.items():
        if section not in _FIELDS or not isinstance(entries, dict):
            raise ValueError(f"`{section}` is not known; each entry is [message.NAME] or [ignore.NAME]")
    found = []
    for section in _FIELDS:
        for name, fields in sections.get(section, {}).items():
            try:
                found.append(_message(section, name, _checked(section, fields)))
            except ValueError as error:
                raise ValueError(f"[{section}.{name}]: {error}") from error
    return found


def _checked(section: str, fields: object) -> dict[str, Any]:
    known = _FIELDS[section]
    if not isinstance(fields, dict):
        raise ValueError(f"it must be a table of its own, such as [{section}.my-name]")
    if isinstance(fields.get("contains"), str):
        fields["contains"] = [fields["contains"]]
    for key, value in fields.items():
        if key not in known:
            raise ValueError(f"`{key}` is not known; there are {', '.join(known)}")
        if not isinstance(value, known[key]):
            raise ValueError(f"`{key}` must be text in quotes")
    if lacking := [key for key in _REQUIRED if key in known and not fields.get(key)]:
        raise ValueError(f"it needs `{lacking[0]}`")
    if not all(isinstance(each, str) and len(_plain(each).strip()) >= _SHORTEST_LITERAL for each in fields["contains"]):
        raise ValueError(f"each text in `contains` needs {_SHORTEST_LITERAL} characters or more")
    if fields.get("blames", "rank") not in ("rank", "host", "nobody"):
        raise ValueError("`blames` must be rank, host or nobody")
    if "cause" in fields:
        _check_cause(fields["cause"], fields.get("action"))
    if "pattern" in fields:
        fields["pattern"] = _in_any_spelling(fields["pattern"])
        _check_pattern(fields["pattern"])
    return fields


def _plain(text: str, space: str = " ") -> str:
    return unicodedata.normalize("NFC", _ODD_SPACE.sub(lambda _: space, _INVISIBLE.sub("", text)))


def _spellings(text: str) -> list[str]:
    """As it reads, and as it was typed. A log can have an accent as one character or two."""
    return list(dict.fromkeys([_plain(text), text, unicodedata.normalize("NFD", _plain(text))]))


def _in_any_spelling(pattern: str) -> str:
    def either(found: re.Match[str]) -> str:
        return f"(?:{'|'.join(_spellings(found[1]))})" if found[1] else found[0]

    # Escapes and classes are stepped over.
    return re.sub(r"\\.|\[(?:\\.|[^]])*]|([^\x00-\x7f])", either, _plain(pattern, space=r"\s"))


def _check_cause(cause: str, action: str | None) -> None:
    """A cause of the site's own needs an action, which also tells it from a misspelt one."""
    valid = [known for known in causes.all_causes() if known != "inconclusive"]
    if action is not None and action not in _ACTIONS:
        raise ValueError(f"`action` must be one of {', '.join(_ACTIONS)}")
    is_own = action and cause != "inconclusive" and re.fullmatch(r"[a-z][a-z0-9-]{0,39}", cause)
    if cause not in valid and not is_own:
        raise ValueError(f"{causes.unknown(cause, valid)} (your own needs a name like these, and an `action`)")


def _check_pattern(pattern: str) -> None:
    if reason := why_invalid(pattern, otherwise="too large"):
        raise ValueError(f"`pattern` is no regular expression ({reason})")
    if set(re.findall(r"\(\?P?<(\w+)>", pattern)) - {"host", "ranks", "code", "detail"}:
        raise ValueError("`pattern` can name only the groups `host`, `ranks`, `code` and `detail`")


def _message(section: str, name: str, fields: dict[str, Any]) -> Message:
    cause = fields.get("cause")
    return Message(
        id=f"site.{section}.{name}",
        role=_ROLES.get(cause, "fault") if cause else "context",
        meaning=fields.get("meaning", ""),
        printed_by="this site",
        examples=(),
        literals=tuple(form for text in fields["contains"] for form in _spellings(text)),
        pattern=fields.get("pattern", "").replace("(?<", "(?P<") or None,
        cause=cause,
        kind=name,
        topic=IGNORED if cause is None else "finished" if cause == "healthy" else None,
        advice=(fields["advice"],) if fields.get("advice") else (),
        action=fields.get("action"),
        blames=fields.get("blames", "rank"),
    )
