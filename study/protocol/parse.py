"""From a YAML file to nodes, within limits that no hostile file gets past."""

import re
import unicodedata
import warnings
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from study.errors import InputError
from study.protocol.source import Node, Place

MAX_BYTES = 128_000
"""Bytes of a protocol."""
MAX_VALUES = 100_000
"""Values in a protocol, with every alias and merge key expanded."""
MAX_CHARACTERS = 5_000_000
"""Characters in a protocol, with every alias and merge key expanded."""
MAX_DEPTH = 32
"""Levels of nesting in a protocol."""
MAX_DIGITS = 40

TAG = "tag:yaml.org,2002:"
TEXT = ("str", "timestamp", "value")  # no field takes a date, so one is the text that was typed
# What is most often behind each of the parser's complaints.
HINTS = {
    "'`'": "Remove the code fence.",
    "'\\t'": "Indent with spaces, not tabs.",
    "mapping values are not allowed": "Check the indentation, and put text that holds ': ' in quotes.",
    "expected <block end>": "Check the indentation.",
    "could not find expected ':'": "Write `field: value`, with a plain space after the colon.",
}


def parse(path: Path) -> Node:
    start = Place(str(path), 1)
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read the protocol: {error.strerror}") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: a protocol may have at most {MAX_BYTES:,} bytes")
    # Only composed, because the library's own expansion of merge keys takes exponential time.
    yaml = YAML(typ="safe", pure=True)
    try:
        with warnings.catch_warnings(action="ignore"):
            documents = list(islice((each for each in yaml.compose_all(content) if each.value), 2))
    except ReaderError as error:
        line = content[: error.position].count(b"\n") + 1
        raise Place(start.file, line).error(f"{error.reason}. Save the file as plain UTF-8 text.") from error
    except MarkedYAMLError as error:
        raise _not_yaml(start.file, content, error) from error
    except (YAMLError, ValueError, AssertionError) as error:  # it asserts the version of a %YAML line
        raise start.error(f"not valid YAML: {error}") from error
    except RecursionError as error:
        raise start.error(f"a protocol may nest at most {MAX_DEPTH} levels deep") from error
    if not documents:
        raise start.error("the protocol is empty. `girm init` writes one to start from.")
    if len(documents) > 1:
        raise _at(documents[1], start).error("expected one YAML document, and a second starts here")
    return _Converter(yaml).convert(documents[0], start, 0)


def _not_yaml(file: str, content: bytes, error: MarkedYAMLError) -> InputError:
    marks = [mark.line + 1 for mark in (error.problem_mark, error.context_mark) if mark] or [1]
    for number, line in list(enumerate(content.splitlines(), 1))[max(0, min(marks) - 2) : max(marks)]:
        if re.search(rb"(^\s*-?|:)\xc2\xa0", line):
            return Place(file, number).error(
                "not valid YAML: the line has a no-break space; type a plain one"
            )
    problem = str(error.problem or error.context)
    context = f" ({error.context} from line {marks[-1]})" if marks[-1] != marks[0] else ""
    hint = "".join(f" {hint}" for symptom, hint in HINTS.items() if symptom in problem)
    return Place(file, marks[0]).error(f"not valid YAML: {problem}{context}.{hint}")


def _at(written: Any, place: Place) -> Place:
    return Place(place.file, written.start_mark.line + 1, place.field)


class _Converter:
    def __init__(self, yaml: YAML) -> None:
        self.constructor = yaml.constructor
        self.values = 0
        self.characters = 0

    def convert(self, written: Any, place: Place, depth: int) -> Node:
        self._count(place, depth, len(written.value) if isinstance(written, ScalarNode) else 0)
        kind = str(written.tag).removeprefix(TAG)
        if isinstance(written, MappingNode) and kind == "map":
            return Node(self._mapping(written, place, depth), place)
        if isinstance(written, SequenceNode) and kind == "seq":
            _refuse_decimal_commas(written, place)
            items = enumerate(written.value)
            return Node([self.convert(item, _at(item, place.of(i)), depth + 1) for i, item in items], place)
        if not isinstance(written, ScalarNode) or kind not in (*TEXT, "null", "bool", "int", "float"):
            raise place.error(f"expected a number, text, true or false, not the YAML tag {kind}")
        if kind in TEXT:
            return Node(_text(written, place), place)
        if len(written.value) > MAX_DIGITS:
            raise place.error(f"expected a number of at most {MAX_DIGITS} digits")
        try:
            with warnings.catch_warnings(action="ignore"):
                return Node(self.constructor.construct_object(written), place)
        except (ValueError, LookupError) as error:
            raise place.error(f"expected a value of type {kind}, not {written.value!r}") from error

    def _count(self, place: Place, depth: int, characters: int) -> None:
        self.values += 1
        self.characters += characters
        if depth > MAX_DEPTH:
            raise Place(place.file, place.line).error(f"a protocol may nest at most {MAX_DEPTH} levels deep")
        if self.values > MAX_VALUES or self.characters > MAX_CHARACTERS:
            limits = f"{MAX_VALUES:,} values and {MAX_CHARACTERS:,} characters"
            raise Place(place.file, place.line).error(
                f"with its aliases expanded, a protocol may have {limits}"
            )

    def _mapping(self, written: MappingNode, place: Place, depth: int) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for key, value in written.value:
            if not isinstance(key, ScalarNode):
                raise _at(key, place).error("expected a field's name before the colon")
            self._count(place, depth, len(key.value))
            if str(key.tag) == f"{TAG}merge":
                for source in value.value if isinstance(value, SequenceNode) else [value]:
                    if not isinstance(source, MappingNode):
                        raise _at(key, place).error("expected the alias of a mapping after <<")
                    merged = self.convert(source, place, depth + 1).value | merged
                continue
            name = _text(key, _at(key, place))
            at = _at(key, place.of(name))
            if name in own:
                raise at.error(f"written twice; the first is on line {own[name].place.line}")
            own[name] = self.convert(value, at, depth + 1)
        return merged | own


def _text(written: ScalarNode, place: Place) -> str:
    """Text that looks the same is the same: names key the random streams. Double quotes keep it exact."""
    if re.search("[\0\ud800-\udfff]", written.value):
        raise place.error("expected text, and an escape in it is no character")
    if written.style == '"':
        return written.value
    # A no-break space at the start or after a colon was meant as YAML's own, and stays for an error to name.
    return re.sub(r"(?<=[^:\s])\xa0", " ", unicodedata.normalize("NFC", written.value))


def _refuse_decimal_commas(written: SequenceNode, place: Place) -> None:
    """YAML reads [2, 0,75] as three numbers and [1,000] as two."""
    pairs = list(pairwise(written.value)) if written.flow_style else []
    tight = [(a, b) for a, b in pairs if b.start_mark.index == a.end_mark.index + 1]
    for first, second in tight:
        text = f"{first.value},{second.value}"
        if re.fullmatch(r"[-+]?\d+,\d+", text) and (len(tight) < len(pairs) or re.search(r",0\d", text)):
            raise _at(first, place).error(
                f"is {text} one number or two? Write decimals with a point and thousands with no comma, "
                "and put a space between two numbers"
            )
