"""Renders the templates. They give well-formed XHTML, whose tree every format is made from."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any
from xml.etree.ElementTree import Element, SubElement, fromstring, tostring

import numpy as np
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined, pass_environment
from markupsafe import Markup

from analysis import wording
from analysis.evidence.descriptives import spread
from analysis.evidence.models import Entry, ExperimentSummary, Json, Results, total, with_amended
from analysis.evidence.results import Evidence
from analysis.report import numbers
from analysis.report.charts import NAMED_LINES, Chart, Figure
from analysis.report.formats.elements import cells_of, numeric_columns, text_of
from analysis.report.links import Links, slug
from study.protocol.schema import ERM
from study.selection import rules
from study.selection.base import Strategy

PIXELS_AN_INCH = 112
PROVISIONAL = "Provisional. "  # begins every caption, because a table or a figure may be copied out alone
INDENTS = {"p": "", "dt": "  ", "dd": "    ", "li": "    - "}  # of the lines of summary.html.jinja
INDENTATION = re.compile(r" *\n[ \n]*")
LONG_CELL = 24  # letters, beyond which a cell's text may take several lines
NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Table:
    stem: str  # of its files
    element: Element
    caption: str


class Figures:
    """The figures that the templates ask for. One that stands on two pages keeps its number and its files."""

    def __init__(self, results: Results) -> None:
        self.provisional = results.provisional
        self.by_name: dict[str, Figure] = {}

    @pass_environment
    def place(self, environment: Environment, chart: Chart, caller: Callable[[], str]) -> Markup:
        """For `{% call figure(chart) %}caption{% endcall %}`. A chart with no mark gives no figure."""
        if not chart.panels:
            return Markup()
        if chart.name not in self.by_name:
            number = len(self.by_name) + 1
            caption = text_of(parse(f"<p>{caller()}</p>"))
            if self.provisional:
                caption = PROVISIONAL + caption
            stem = f"figures/figure-{number:03}-{slug(chart.name)}"
            self.by_name[chart.name] = Figure(stem, chart, f"Figure {number}. {caption}")
        width, height = (round(PIXELS_AN_INCH * inches) for inches in chart.size())
        template = environment.get_template("figure.html.jinja")
        return Markup(template.render(shown=self.by_name[chart.name], width=width, height=height))


class Site:
    """The pages of a report, with the figures and tables that they hold, numbered in the order of reading."""

    def __init__(self, evidence: Evidence) -> None:
        self.results = evidence.results
        self.links = Links(self.results)
        self.pages: dict[str, Element] = {}
        self.tables: list[Table] = []
        figures = Figures(self.results)
        self._templates = templates(self.results, evidence=evidence, figure=figures.place)
        self._add("index.html", "index")
        for question in self.results.questions:
            self._add(self.links.hypotheses[question.name], "hypothesis", question=question)
        for experiment in self.results.experiments:
            self._add(self.links.experiments[experiment.name], "experiment", experiment=experiment)
        for name in ("record", "glossary", "runs"):
            self._add(f"{name}.html", name)
        self.figures = list(figures.by_name.values())

    @cached_property
    def printed(self) -> list[Element]:
        """The pages that make sense on paper, which the table of runs does not."""
        return [page for name, page in self.pages.items() if name != "runs.html"]

    def html(self, name: str) -> bytes:
        page = self.pages[name]
        # A browser needs neither the unrounded numbers nor the tags that end cells.
        body = re.sub(r"</?data\b[^>]*>|</t[dh]>", "", tostring(page, encoding="unicode", method="html"))
        layout = self._templates.get_template("layout.html.jinja")
        return layout.render(name=name, heading=text_of(next(page.iter("h1"))), body=Markup(body)).encode()

    def _add(self, name: str, template: str, **subject: object) -> None:
        page = parse(self._templates.get_template(f"{template}.html.jinja").render(subject))
        for table in list(page.iter("table")):
            self._frame(table)
        self.pages[name] = page

    def _frame(self, element: Element) -> None:
        """Turns a template's bare table into a numbered one with its caption, which scrolls by itself."""
        number = len(self.tables) + 1
        stem = f"tables/table-{number:03}-{slug(element.attrib.pop('title'))}"
        caption, *rows = element
        caption.tag = "p"
        caption.set("class", "caption")
        if self.results.provisional:
            caption.text = PROVISIONAL + (caption.text or "")
        table = Element("table", element.attrib)
        SubElement(table, "thead").append(rows[0])
        SubElement(table, "tbody").extend(rows[1:])
        self.tables.append(Table(stem, table, text_of(caption)))
        caption.text = f"Table {number}. {(caption.text or '').lstrip()}"
        for cell, numeric in zip(rows[0], numeric_columns(table), strict=True):
            if numeric:
                cell.set("class", "n")
        for row in cells_of(table)[1:]:
            for cell, head in zip(row, rows[0], strict=True):
                if cell.tag == "td" and head.get("class") != "n":
                    cell.set("class", "t long" if len(text_of(cell)) > LONG_CELL else "t")
        element.clear()
        element.tag = "div"
        element.append(caption)
        region = {"class": "scroll", "tabindex": "0", "role": "group", "aria-label": f"Table {number}"}
        SubElement(element, "div", region).append(table)
        download = SubElement(element, "nav", {"class": "files", "aria-label": f"Files of table {number}"})
        SubElement(download, "a", href=f"{stem}.csv", download="").text = "CSV"


def summary(content: Results | Json) -> list[str]:
    """Plain lines for a terminal: each question's answer, then each verdict with its limits."""
    template = templates(Results.model_validate(content)).get_template("summary.html.jinja")
    return [INDENTS[line.tag] + text_of(line) for line in parse(template.render())]


def parse(text: str) -> Element:
    """The tree of a rendered template, without the template's indentation."""
    root = fromstring(NOT_IN_XML.sub("\ufffd", text))
    for element in root.iter():
        if element.text and element.tag != "pre":
            element.text = INDENTATION.sub("\n", element.text)
        if element.tail:
            element.tail = INDENTATION.sub("\n", element.tail)
    return root


def templates(results: Results, **further: object) -> Environment:
    """The templates of the report and of the paper, with everything that they may call."""
    own, papers = PackageLoader("analysis.report"), PackageLoader("analysis", "invariance/templates")
    environment = Environment(
        loader=ChoiceLoader([own, papers]),
        autoescape=True,
        undefined=StrictUndefined,
        extensions=["jinja2.ext.do"],
    )

    def module(name: str) -> Any:
        return environment.get_template(f"{name}.html.jinja").module

    def rule(strategy: str) -> Strategy:
        return rules.strategy(strategy, results.analysis)

    environment.filters |= {
        "rule": rule,
        "in_unit": lambda points, unit: unit.value(points),
        "number": numbers.number,
        "interval": numbers.interval,
        "p_value": numbers.p_value,
        "confidence": numbers.confidence,
        "counted": wording.counted,
        "listed": wording.listed,
        "symbol": wording.symbol,
        "mean": fmean,
        "column_spreads": lambda matrix: [spread(column) for column in np.transpose(matrix)],
        "significant": lambda value: float(f"{value:.4g}"),
        "quoted": shlex.quote,
    }
    environment.tests["known"] = numbers.is_known
    environment.globals |= further | {
        "results": results,
        "links": Links(results),
        "test_of": lambda asked: module(f"tests/{asked.test}"),
        "paper": lambda: module("paper") if any(arm.mechanism for arm in results.arms) else None,
        "rule": rule,
        "entries_on": lambda experiment: _entries_on(experiment, results),
        "named_arms": lambda experiment: _named_arms(experiment, results),
        "with_amended": with_amended,
        "with_error": numbers.with_error,
        "total": total,
        "zip": zip,
        "Chart": Chart,
        "Unit": numbers.Unit,
        "NAMED_LINES": NAMED_LINES,
    }
    return environment


def _entries_on(experiment: ExperimentSummary, results: Results) -> list[Entry]:
    return [entry for entry in results.every_entry if experiment.name in entry.experiments]


def _named_arms(experiment: ExperimentSummary, results: Results) -> list[str]:
    """The few arms that a figure of lines has room for: first those on which a verdict rests."""
    entries = _entries_on(experiment, results)
    wanted: list[str | None] = [ERM]
    for entry in entries:
        if entry.confirmatory:
            wanted += [*entry.baselines, entry.best_arm]
    wanted += [arm.name for arm in experiment.arms if arm.role == "oracle"][:1]
    for entry in entries:
        wanted += entry.arms
    present = [arm.name for arm in experiment.arms]
    return [name for name in dict.fromkeys([*wanted, *present]) if name in present][:NAMED_LINES]
