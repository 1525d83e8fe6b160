"""A rule for `--rules`, offered where a line that no entry knows decided the verdict."""

import json
import re

_SHORTEST, _LONGEST = 12, 60


def offer(text: str) -> tuple[str, ...]:
    """Its longest stretch with no number, path or quote is what another run would print too."""
    stretches = re.split(r"""\S*[0-9/'"`\\…]\S*""", text)
    literal = max((stretch.strip() for stretch in stretches), key=len)[:_LONGEST]
    if len(literal) < _SHORTEST:
        return ()
    fields = f'contains = {json.dumps(literal, ensure_ascii=False)}, cause = "rank-crash", meaning = "WHAT IT MEANS"'
    return (f"Once you know what that line means, add this to a `--rules` file: `message.my-error = {{ {fields} }}`",)
