"""A report's page, parsed."""

from html.parser import HTMLParser
from urllib.parse import unquote


class Page(HTMLParser):
    """Tags, ids, links, images and downloads; and the text under each id, up to the next one."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.ids, self.images, self.text, self.links = set(), [""], [], {"": ""}, {"": []}
        self.downloads = {}
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        self.tags.add(tag)
        if "id" in attributes:
            self.ids.append(attributes["id"])
            self.text[self.ids[-1]], self.links[self.ids[-1]] = "", []
        if "download" in attributes:
            self.downloads[attributes["download"]] = unquote(attributes["href"].partition(",")[2])
        elif tag == "a" and "href" in attributes:
            self.links[self.ids[-1]].append(attributes["href"])
        if tag == "img":
            self.images.append(attributes["src"])

    def handle_data(self, data):
        self.text[self.ids[-1]] += data

    @property
    def words(self):
        return "".join(self.text.values())


def page_of(reports):
    return Page((reports / "index.html").read_text(encoding="utf-8"))
