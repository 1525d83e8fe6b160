"""What an agent can ask. Each method is one tool, and its docstring is what the agent reads about it."""

import re
from collections.abc import Iterable

from stallscope.analyzer import InputError
from stallscope.analyzer.catalogue.causes import all_causes
from stallscope.analyzer.catalogue.index import Index
from stallscope.analyzer.comparison.difference import compare
from stallscope.analyzer.digest import facts
from stallscope.analyzer.digest.lines import Lines
from stallscope.analyzer.digest.model import DEFAULT_CHARACTERS
from stallscope.analyzer.explore.log_search import LogFilter, LogLine, Logs
from stallscope.analyzer.wording import some_of
from stallscope.app import comparison_phrases, explanations, query_results, reports
from stallscope.app.agent.workspace import LONGEST_REPLY, Workspace
from stallscope.app.reports.contents import Contents, JobReport
from stallscope.parsers.masking import masked

_MOST_MATCHES, _MOST_LINES, _MOST_ROWS, _MOST_CONTEXT = 50, 240, 200, 10
_SECONDS_OF_A_SEARCH = 30
_TABLE_FUNCTION = re.compile(r"(?i)\bread_[a-z]")  # read_csv and its like take any path


class Tools:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def diagnose(self, path: str) -> str:
        """Name the cause of a failed, hung or slow training job, the rank at fault, the evidence and what to do.

        `path` is a log, a folder of one job's files, an archive or a stored run, of any size. Start here.
        """
        job = JobReport(path, self._workspace.open(path).diagnosis)
        return reports.render(Contents((job,), is_verbose=True), "text")

    def digest(self, path: str, max_chars: int = DEFAULT_CHARACTERS) -> str:
        """The most important lines of the input, with file:line. They are chosen independently of the verdict."""
        return self._workspace.open(path).digest.text(min(max(max_chars, 1500), LONGEST_REPLY))

    def search(
        self,
        path: str,
        text: str,
        regex: bool = False,
        rank: int | None = None,
        context: int = 0,
        file: str | None = None,
        from_line: int = 1,
    ) -> str:
        """Find up to 50 lines that contain `text`, ignoring case, or match it as a regex.

        `rank` keeps one rank's lines, and `context` adds lines around each. `file` and `from_line` say where to begin.
        """
        logs = self._workspace.open(path).logs
        page = logs.search(
            LogFilter(rank=rank, text=text, is_regex=regex),
            (_number_of(file, logs), _line(from_line)) if file else None,
            count=_MOST_MATCHES,
            context=min(max(context, 0), _MOST_CONTEXT),
            seconds=_SECONDS_OF_A_SEARCH,
        )
        found = _numbered(page.lines, logs) or "No line matches."
        if page.resume:
            return f"{found}\n[Cut. Continue with file={logs.files[page.resume[0]]!r}, from_line={page.resume[1]}.]"
        return found

    def read_lines(self, path: str, first: int, count: int = 60, file: str | None = None) -> str:
        """Read up to 240 lines from line `first` on. `file` is a file name from another tool's output."""
        logs = self._workspace.open(path).logs
        number = _number_of(file, logs)
        page = logs.search(LogFilter(file=number), (number, _line(first)), count=min(max(count, 1), _MOST_LINES))
        more = f"\n[The file continues at line {page.resume[1]}.]" if page.resume else "\n[End of the file.]"
        return (_numbered(page.lines, logs) + more).lstrip()

    def ranks(self, path: str) -> str:
        """The ranks grouped by state: their last step, exit and last line, what they wait in, and their stacks."""
        attempts = self._workspace.open(path).attempts
        job = attempts[-1]
        rows = [*facts.ranks(job, Lines([job.output])), *facts.waits(job), *facts.stacks(job)]
        return "\n".join(map(str, rows)) or "The input does not show which rank printed what."

    def compare(self, good: str, new: str) -> str:
        """Say how much slower the run at `new` is than the one at `good`, in which part, and what else changed."""
        found = compare(self._workspace.open(good).compared, self._workspace.open(new).compared, (good, new))
        lines = [found.summary, *(f"{name}: {value}" for name, value in comparison_phrases.facts(found))]
        return "\n".join([*lines, *(change.summary for change in found.changes), *found.next_steps])

    def query(self, path: str, sql: str = "") -> str:
        """Run SQL on the input's tables, such as lines, events, stacks, calls and metrics, for up to 200 rows of CSV.

        Without `sql`, the tables and their columns are listed.
        """
        tables = self._workspace.open(path).tables
        if _TABLE_FUNCTION.search(sql):
            raise InputError(
                "a query cannot contain a word that begins with read_, since such functions open other files"
            )
        rows = tables.sql(sql, _MOST_ROWS + 1) if sql.strip() else query_results.tables_of(tables)
        more = f"[Cut after {_MOST_ROWS} rows. Use LIMIT and OFFSET.]" if rows.height > _MOST_ROWS else ""
        return masked(query_results.LAYOUTS["csv"](rows.head(_MOST_ROWS))[: 2 * LONGEST_REPLY]) + more

    def explain(self, text: str) -> str:
        """Explain a cause's id, or list the known problems most similar to an error's text, with fixes and sources."""
        cause = all_causes().get(text)
        return explanations.describe(cause) if cause else explanations.problems(Index().nearest(text, 3))


def _line(number: int) -> int:
    return min(max(number, 1), 2**32 - 1)


def _number_of(name: str | None, logs: Logs) -> int:
    numbers = [number for number, own in logs.files.items() if name in (own, None)]
    if len(numbers) != 1:
        raise InputError(f"give `file` as one of: {some_of(logs.files.values(), 20)}")
    return numbers[0]


def _numbered(lines: Iterable[LogLine], logs: Logs) -> str:
    return "\n".join(
        f"{logs.files[each.file]}:{each.line}: {each.text}"
        + (f"… [{each.characters_cut:,} more characters]" if each.characters_cut else "")
        for each in lines
    )
