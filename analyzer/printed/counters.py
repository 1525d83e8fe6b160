"""What a line counts: `step 12`, `Epoch: [3][10/20]`, `55/1374`."""

import re
from typing import NamedTuple

_NAME = r"steps?|epoch|iter(?:ation)?|batch|train(?=: +[0-9]+ \[)"  # timm calls its epoch `Train`
_TOTAL = r"(?: ?/ *| of )([0-9]{1,12})(?![0-9./:]*[0-9])"
_COUNTER = re.compile(
    rf"(?i)({_NAME})(?:_num|_idx|\(train\))?[\s:=#\[('\"]{{0,16}}([0-9]{{1,12}}+)(\.[0-9]+)?+(?!%)(?:{_TOTAL})?|"
    rf"(?<![0-9./-])(?<![0-9]:)([0-9]{{1,12}}){_TOTAL}"  # not a date
)


class Counter(NamedTuple):
    name: str  # as it was printed; a bar's has none
    done: float
    total: int | None

    @property
    def is_of_epochs(self) -> bool:
        return self.name.lower() in ("epoch", "train")

    @property
    def is_of_steps(self) -> bool:
        return self.name.lower().startswith(("step", "iter"))

    def __str__(self) -> str:
        return f"{self.name} {self.done}".strip() + (f"/{self.total}" if self.total else "")


def counters_in(text: str) -> list[Counter]:
    """The first of each name, since `Epoch 9 time/epoch: 17` counts once."""
    found: dict[str | int, Counter] = {}
    for nth, (name, whole, fraction, total, done, out_of) in enumerate(_COUNTER.findall(text)):
        if done:
            found[nth] = Counter("", int(done), int(out_of))
        elif not fraction or name.lower() == "epoch":  # `loss_per_step: 9.8` is a figure
            count = float(whole + fraction) if fraction else int(whole)
            found.setdefault(name.lower(), Counter(name, count, int(total) if total else None))
    return list(dict.fromkeys(found.values()))
