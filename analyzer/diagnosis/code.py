"""The lines of the user's code that a report shows."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from stallscope.analyzer import wording
from stallscope.analyzer.result import LONGEST_CODE_LINE, Code, CodeLine
from stallscope.analyzer.source.program import Module
from stallscope.analyzer.source.reading import Reading
from stallscope.analyzer.source.reasons import Node, Reason

_MOST_POSITIONS = 4
_HEADS = {
    "rank-condition": "depends on the rank",
    "skipped-collective": "can differ between the ranks",
    "lock": "one rank at a time",
    "uneven-loop": "can run more often on some ranks",
}


def shown(found: Reading) -> Code | None:
    program, lines = found.program, dict[tuple[str, int], CodeLine]()

    def line(module: Module, number: int) -> CodeLine:
        text = module.line(number)
        text = text if len(text) <= LONGEST_CODE_LINE else text[: LONGEST_CODE_LINE - 1] + "…"
        return lines.setdefault((module.name, number), CodeLine(module.name, number, text, "", (), False))

    for node, note in _causes(found.reason) if found.reason else ():
        own = line(program.module_of(node), node.lineno)
        lines[own.file, own.line] = replace(own, note=own.note or note, is_cause=True)
    for position in found.positions[: _MOST_POSITIONS - 1] + found.positions[_MOST_POSITIONS - 1 :][-1:]:
        frame = next(frame for frame in position.stack.own_frames if program.locate(frame))
        module = program.module_of(position.statements[0])
        for number in (frame.line - 1, frame.line + 1):
            if module.line(number):
                line(module, number)
        own = line(module, frame.line)
        ranks = tuple(sorted({*own.ranks, *position.ranks}))
        who, call = wording.name_ranks(position.ranks) if position.ranks else "a process", position.stack.call
        note = (
            f"{who} waited here" + (f", in {call}" if call else "")
            if position.waits
            else f"{who} {'were' if len(position.ranks) > 1 else 'was'} here"
        )
        note = f"{own.note}; {note}" if own.ranks else note
        lines[own.file, own.line] = replace(own, note=note, ranks=ranks)
    if not (lines or program.stale):
        return None
    reason, files = found.reason.kind if found.reason else None, tuple(module.name for module in program.modules)
    return Code(reason, tuple(lines[at] for at in sorted(lines)), files, tuple(program.stale))


def _causes(reason: Reason) -> Iterator[tuple[Node, str]]:
    yield reason.head, _HEADS[reason.kind]
    if reason.detail:
        yield reason.detail, "depends on the rank" if reason.kind == "uneven-loop" else "skips a collective"
    if reason.collective and not isinstance(reason.collective.call, ast.Name):
        yield from ((call, "needs all ranks") for call in (reason.collective.call, reason.collective.inner))
