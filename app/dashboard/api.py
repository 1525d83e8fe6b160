"""The routes by which the page's script changes things. They are no public interface."""

import re
from dataclasses import asdict, dataclass
from io import BytesIO
from typing import TypeVar

from flask import Blueprint, Response, request, send_file
from pydantic import NonNegativeInt, TypeAdapter, ValidationError

from stallscope.analyzer import InputError
from stallscope.analyzer.fleet.kept import SAMPLE, History
from stallscope.analyzer.runs.store import open_run
from stallscope.app import reports
from stallscope.app.dashboard import run_list
from stallscope.app.dashboard.address import Address
from stallscope.app.dashboard.library import NotFound, name_of, set_name
from stallscope.app.dashboard.samples import all_samples
from stallscope.app.dashboard.state import State
from stallscope.app.dashboard.uploads import CHUNK_BYTES
from stallscope.app.dashboard.worker import Order
from stallscope.app.reports.contents import Contents
from stallscope.app.reports.gathering_details import illustrated
from stallscope.app.reports.redaction import redacted
from stallscope.parsers.errors import describe_error

_T = TypeVar("_T")
_Reply = dict[str, str | int]
_LONGEST_STEM = 60


@dataclass(frozen=True)
class _Announcement:
    name: str
    files: list[tuple[str, NonNegativeInt]]
    run: str | None = None


def _body(shape: type[_T]) -> _T:
    try:
        return TypeAdapter(shape).validate_json(request.get_data())
    except ValidationError as error:
        raise InputError(f"the request is malformed: {error.errors()[0]['msg']}") from error


def routes(state: State) -> Blueprint:
    api = Blueprint("api", __name__, url_prefix="/_api")

    @api.errorhandler(InputError)
    def refuse(error: InputError) -> tuple[_Reply, int]:
        return {"error": str(error)}, 404 if isinstance(error, NotFound) else 400

    @api.errorhandler(OSError)
    def fail(error: OSError) -> tuple[_Reply, int]:
        return {"error": f"cannot write to the store: {describe_error(error)}"}, 500

    @api.post("/uploads")
    def begin_upload() -> _Reply:
        announced = _body(_Announcement)
        run = state.library.folder(announced.run) if announced.run else None
        return {"id": state.uploads.begin(announced.name, announced.files, run), "chunk": CHUNK_BYTES}

    @api.put("/uploads/<upload_id>/<int:offset>")
    def receive_chunk(upload_id: str, offset: int) -> _Reply:
        state.uploads.receive(upload_id, offset, request.stream)
        return {}

    @api.post("/uploads/<upload_id>")
    def finish_upload(upload_id: str) -> _Reply:
        return {"task": state.uploads.finish(upload_id).id}

    @api.delete("/uploads/<upload_id>")
    def abandon_upload(upload_id: str) -> _Reply:
        state.uploads.abandon(upload_id, "its page was closed" if "closed" in request.args else None)
        return {}

    @api.post("/samples/<name>")
    def open_sample(name: str) -> _Reply:
        if name not in all_samples():
            raise NotFound("there is no such sample")
        order = Order(SAMPLE + name, paths=(str(all_samples()[name].path),), each=False)
        for kept in state.library.entries():
            if kept.name == order.name and not kept.problem:
                return {"page": Address(subject=kept.id).to("verdict")}
        return {"page": f"tasks/{state.tasks.start_once(order).id}"}

    @api.get("/tasks/<task_id>")
    def follow_task(task_id: str) -> dict[str, object]:
        return asdict(state.tasks.get(task_id))

    @api.put("/tasks/<task_id>")
    def answer_question(task_id: str) -> _Reply:
        state.tasks.answer(task_id, each=_body(bool))
        return {}

    @api.delete("/tasks/<task_id>")
    def dismiss_task(task_id: str) -> _Reply:
        state.tasks.dismiss(task_id)
        return {}

    @api.get("/runs/<run_id>/report.html")
    def download_report(run_id: str) -> Response:
        if (run := state.library.open(run_id)) is None:
            raise NotFound("the run is still being analysed")
        name, is_redacted = name_of(state.library.folder(run_id)), "redact" in request.args
        contents = Contents((illustrated(name, run.tables, state.library.with_history(run_id, run.examination)),))
        report = reports.render(redacted(contents) if is_redacted else contents, "html")
        stem = re.sub(r"[^\w.-]+", "-", name).strip(".-")[:_LONGEST_STEM] or run_id
        download = "stallscope-report-redacted.html" if is_redacted else f"{stem}-report.html"
        return send_file(BytesIO(report.encode()), as_attachment=True, download_name=download)

    @api.get("/runs/<run_id>/files")
    def list_files(run_id: str) -> list[str]:
        return open_run(state.library.folder(run_id)).table("files")["name"].to_list()

    @api.put("/runs/<run_id>/name")
    def rename_run(run_id: str) -> _Reply:
        set_name(state.library.folder(run_id), _body(str))
        return {}

    @api.delete("/runs/<run_id>/files")
    def remove_file(run_id: str) -> _Reply:
        name = _body(str)
        return {"task": state.tasks.start(Order(name, state.library.folder(run_id), removes=name)).id}

    @api.get("/runs")
    def list_runs() -> dict[str, str]:
        """The names of the runs that the first page lists with these filters, by their ids."""
        runs = History(state.library.entries()).without_copies
        return {run.id: run.name for run in run_list.matching(runs, Address(parameters=request.args))}

    @api.delete("/runs")
    def delete_runs() -> _Reply:
        state.library.delete(_body(list[str]))
        return {}

    return api
