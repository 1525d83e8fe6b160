"""Form controls. The page's script turns a form into the page's URL parameters."""

from stallscope.app.views.elements import Content, Element, el


def form(*content: Content, resets: str = "") -> Element:
    """`resets` names the parameters that no longer hold once the form is used."""
    return el("form.controls", *content, el("button", type="submit", hidden=True), data_resets=resets)


def button(text: str, action: str, look: str = "", **data: str) -> Element:
    attributes = {f"data_{name}": value for name, value in data.items()}
    return el(f"button{look}", text, type="button", data_action=action, **attributes)


def region(content: Content) -> Element:
    """The one part of a page that is drawn again by itself."""
    return el(".stack", content, id="region")


def ask_again(query: str = "again=1") -> Element:
    """While this is on the page, its region is drawn again and again, with `query` added to the URL."""
    return el("span", data_poll=query, hidden=True)
