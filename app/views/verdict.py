"""The Verdict page: the report's blocks as elements, with the answer on the left and the details beside it."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from stallscope.analyzer.explore.model import Details
from stallscope.analyzer.result import Diagnosis, Evidence, SecondOpinion
from stallscope.app import phrases
from stallscope.app.reports import layout
from stallscope.app.reports.blocks import Block, Fact, Item, Listing, Note, Quote, Report, Section, Step
from stallscope.app.scene import Anchors, Scene
from stallscope.app.views import sources
from stallscope.app.views.elements import Content, Element, badge, card, el, link, with_commands

_LISTS: dict[type, str] = {Fact: "dl.figures", Item: "ul.findings", Step: "ol.steps", Quote: "ul.evidence"}


def page(scene: Scene, opinion: Content = None) -> Content:
    """`opinion` stands where a second opinion would, while it is awaited."""
    return _laid_out(scene, opinion, sources.inventory(sources.inputs_of(scene), scene.details.is_pytorch))


def answer(diagnosis: Diagnosis) -> Content:
    """No more than the Markdown report has, and no links."""
    return _laid_out(Scene(diagnosis, Details(), Anchors({})), None, None)


def second_opinion(scene: Scene, opinion: SecondOpinion) -> Element:
    return _section(scene, layout.second_opinion(opinion))


def _laid_out(scene: Scene, opinion: Content, inventory: Content) -> Content:
    report = layout.lay_out(scene.diagnosis)
    main = el(".stack", (_section(scene, each) for each in report.answer), opinion)
    side = el(".stack", (_section(scene, each) for each in report.details), inventory)
    return [_headline(scene, report), el(".columns", main, side) if main.children else side]


def _headline(scene: Scene, report: Report) -> Element:
    parts = report.summary.split("`") if report.has_code else [report.summary]
    return el(
        f"section.card.headline.{report.tone}",
        el(".title", el("h1", report.headline), badge(report.label)),
        el("p.summary", (el("code", part) if number % 2 else part for number, part in enumerate(parts))),
        el("dl.facts", (_block(scene, fact) for fact in report.facts)),
    )


def _section(scene: Scene, section: Section) -> Element:
    return card(section.title, _blocks(scene, section.blocks))


def _blocks(scene: Scene, blocks: Sequence[Block]) -> Iterator[Element]:
    for kind, own in groupby(blocks, type):
        yield el(_LISTS.get(kind, "div"), (_block(scene, block) for block in own))


def _block(scene: Scene, block: Block) -> Content:
    match block:
        case Fact():
            text = block.text if block.rank is None else link(scene.links.here(rank=block.rank), block.text)
            return el("div", el("dt", block.label), el("dd", text))
        case Item():
            label = el("span.label", block.label) if block.label else None
            return el("li", label, block.text, " ", (_cited(scene, each) for each in block.evidence))
        case Step():
            return el("li", with_commands(block.text) if block.is_trusted else block.text)
        case Note():
            return el("p.warn" if block.is_warning else "p", block.text)
        case Quote(evidence):
            return el(
                "li",
                el("div", _cited(scene, evidence), el("span.dim", evidence.note)),
                el("pre", evidence.text.strip()),
            )
        case Listing():
            return [el("p.where", block.file), el("pre.listing", (el("div", row) for row in block.rows))]


def _cited(scene: Scene, evidence: Evidence) -> Element:
    return link(scene.links.to_evidence(evidence), phrases.where(evidence), look=".where")
