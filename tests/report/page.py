"""A report's pages and tables, parsed."""

import csv
import json
from html.parser import HTMLParser

import pandas as pd


class Page(HTMLParser):
    """Its tags, ids, links and pictures, and its words with single spaces between them."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.ids, self.links, self.images, self._text = [], [], [], [], []
        self.feed(source)
        self.words = " ".join("".join(self._text).split())

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        self.tags.append(tag)
        if tag in ("td", "th", "p", "li"):
            self._text.append(" ")
        if "id" in attributes:
            self.ids.append(attributes["id"])
        if tag == "img":
            self.images.append(attributes["src"])
        elif "href" in attributes or "src" in attributes:
            self.links.append(attributes.get("href") or attributes["src"])

    def handle_data(self, data):
        self._text.append(data)


def page_of(reports, pattern="index.html"):
    (path,) = reports.glob(pattern)
    return Page(path.read_text(encoding="utf-8"))


def all_words(reports):
    return " ".join(page_of(reports, path.name).words for path in sorted(reports.glob("*.html")))


def sheet(reports, name):
    """The rows of the first CSV file of a table or a figure whose name ends like this."""
    path = min(reports.glob(f"*/*-[0-9][0-9][0-9]-{name}.csv"))
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


def runs_of(reports):
    """What the table of runs holds."""
    script = (reports / "assets/runs.js").read_text("utf-8")
    columns = json.loads(script.removeprefix("const RUNS = ").rstrip(";\n"))["columns"]
    for column in columns:
        if "places" in column:
            column["values"] = [column["values"][ord(letter) - ord("0")] for letter in column["places"]]
    return pd.DataFrame({column["name"]: column["values"] for column in columns})
