"""The work on one piece. It may run on another host, so it takes and gives only what can be pickled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stallscope.parsers import schema
from stallscope.parsers.errors import InputError, describe_error
from stallscope.parsers.formats import retelling
from stallscope.parsers.formats.timeline import PairedPiece
from stallscope.parsers.intake import pieces
from stallscope.parsers.intake.pieces import Piece
from stallscope.parsers.lines import batches, damage
from stallscope.parsers.lines.batches import SmallLog
from stallscope.parsers.lines.style import Style
from stallscope.parsers.reading import log, parts, rank_limit
from stallscope.parsers.reading.log import SievedPiece
from stallscope.parsers.reading.parts import Part
from stallscope.parsers.schema import Tables


@dataclass
class Parsed:
    tables: Tables = field(default_factory=dict)
    parts: Sequence[Part] = ()
    sieved: SievedPiece | None = None
    paired: PairedPiece | None = None


@dataclass(frozen=True)
class Parser:
    sieve: log.Sieve
    keep_raw: bool
    shared_folder: Path | None

    def piece(self, piece: Piece | Callable[[], Piece], style: Style | None) -> Parsed:
        """Of a log, or with no style of a timeline."""
        try:
            piece = piece() if callable(piece) else piece
        except OSError as error:
            raise InputError(f"{error.filename}: {describe_error(error)}, in the middle of reading it") from error
        return self._handed_over(self._log(piece, style) if style else self._timeline(piece))

    def task(self, parse: Callable[[], Tables]) -> Parsed:
        return self._handed_over(Parsed(parse()))

    def small_logs(self, logs: Sequence[SmallLog]) -> Parsed:
        sieved = [log.sieve_piece(piece, style, self.sieve, self.keep_raw) for piece, style in batches.pieces(logs)]
        tables, together = log.in_file_order(sieved)
        if self.keep_raw:
            tables["lines"] = retelling.with_original_lines(tables["lines"], logs)
        cut = [row for each in logs for row in damage.unfinished(each.file, 1, each.data)]
        schema.add(tables, {"problems": schema.from_rows("problems", cut)})
        return self._handed_over(Parsed(tables, sieved=together))

    def _log(self, piece: Piece, style: Style) -> Parsed:
        tables, sieved = log.sieve_piece(piece, style, self.sieve, self.keep_raw)
        if piece.ends_in_mid_line:
            problem = f"a line of more than {pieces.LONGEST_LINE_BYTES >> 20} MiB was read in parts"
            schema.add(tables, {"problems": schema.problem(piece.file, problem, _last_line(piece))})
        elif piece.is_last:
            cut = damage.unfinished(piece.file, piece.first_line, piece.data)
            schema.add(tables, {"problems": schema.from_rows("problems", cut)})
        return Parsed(tables, sieved=sieved)

    def _timeline(self, piece: Piece) -> Parsed:
        from stallscope.parsers.formats.timeline import events, spans  # they load numpy

        parsed = events.parse_events(piece.data)
        tables, paired = spans.pair_piece(piece.file, parsed, self.keep_raw)
        if not parsed.has_stray_text:
            return Parsed(tables, paired=paired)
        of_text, sieved = log.sieve_piece(piece, Style(), self.sieve, self.keep_raw)
        return Parsed(schema.add(tables, of_text), sieved=sieved, paired=paired)

    def _handed_over(self, parsed: Parsed) -> Parsed:
        rank_limit.applied(parsed.tables)
        if self.shared_folder:
            try:
                parsed.parts = parts.set_aside(parsed.tables, self.shared_folder)
            except OSError as error:
                raise InputError(f"{self.shared_folder}: cannot write there: {describe_error(error)}") from error
        return parsed


def _last_line(piece: Piece) -> int:
    return piece.first_line + piece.data.count(b"\n")
