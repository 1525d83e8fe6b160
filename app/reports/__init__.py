"""Every format renders the same Contents."""

from stallscope.app.reports.contents import Contents


def render(contents: Contents, report_format: str, for_stdout: bool = False) -> str:
    from stallscope.app.reports import json, junit, markdown, text

    if report_format == "html":  # it loads plotly
        from stallscope.app.reports import html

        return html.render(contents)
    if report_format == "text":
        return text.render(contents, for_stdout)
    return {"json": json.render, "markdown": markdown.render, "junit": junit.render}[report_format](contents)
