"""Every format renders the same Contents."""

from importlib import import_module

from stallscope.app.reports.contents import Contents


def render(contents: Contents, report_format: str, for_stdout: bool = False) -> str:
    """Only that format's module is loaded: plotly and rich are slow to import."""
    module = import_module(f"{__name__}.{report_format}")
    report: str = module.render(contents, for_stdout) if report_format == "text" else module.render(contents)
    return report
