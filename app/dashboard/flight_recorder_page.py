"""The Flight Recorder page, which reads from the store the dump that the address or the chosen rank names."""

from stallscope.analyzer.explore.dumps import part_of
from stallscope.app.dashboard.address import Address
from stallscope.app.dashboard.library import OpenRun
from stallscope.app.scene import Scene
from stallscope.app.views import flight_recorder
from stallscope.app.views.elements import Content, el


def page(run: OpenRun, scene: Scene, address: Address) -> Content:
    if (recorder := scene.details.recorder) is None:
        return flight_recorder.without_dumps()
    asked = address.text("file") if address.text("file") in recorder.files else None
    parts = recorder.cited
    if name := asked or (None if scene.rank is None else recorder.by_rank.get(scene.rank)):
        parts = (part_of(run.tables, recorder.files[name], name, address.seconds("at"), address.whole_number("call")),)
    dumps = el(
        ".stack", (flight_recorder.dump(scene, recorder, part) for part in parts), data_asked="1" if asked else None
    )
    return [flight_recorder.last_calls(scene, recorder), dumps]
