"""Where a kind of test, or a paper's own analyses, enter the evidence, the report and the audit.

Built-in ones are named by strings and imported when asked for, so nothing general depends on them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from study.registry import Registry

if TYPE_CHECKING:
    from analysis.evidence.models import (
        ArmSummary,
        Entry,
        Model,
        Question,
        Result,
        Results,
    )
    from analysis.report.charts import Chart
    from analysis.report.document import Block, Section, Span, Table, Text
    from analysis.report.sections.context import Context, View
    from analysis.tidy import TableMaker
    from study.protocol.schema import Arm

E = TypeVar("E", bound="Entry")
StoredRecord = dict[Any, Any]  # a row of `Contents.frame`
Subject = tuple[str, str, str]  # a stage's record: its kind, its mechanism, and the run that it is about


class Test(Generic[E]):
    """A kind of hypothesis, from its records to its words."""

    entry: type[E]
    form: ClassVar[str]  # the format of its estimate
    quantity: ClassVar[str]  # the estimate's name on an axis
    caption: ClassVar[str]  # of `chart`
    analyses: ClassVar[Mapping[str, str]] = {}  # the names of its sensitivity analyses
    bundled: ClassVar[tuple[str, ...]] = ()  # the tables that a bundle needs besides `runs`

    def scope(self, entry: E) -> str:
        """What a verdict holds for, in words that follow it."""
        raise NotImplementedError

    def question(self, question: Question) -> str:
        """Where the protocol words none."""
        raise NotImplementedError

    def claims(self, question: Question, results: Results) -> tuple[str, str, str]:
        """For the opening sentence: that it holds, that its opposite does, and that neither is shown."""
        name = question.name
        return f"{name} held", f"the opposite of {name} held", f"{name} was not shown to hold"

    def compared(self, entries: list[E], results: Results) -> str:
        """For the opening figure, in a few words."""
        return ""

    def axis(self, entry: E) -> str:
        """In the opening figure. Effects with the same words share a scale."""
        return self.quantity

    def method(self, question: Question) -> str:
        raise NotImplementedError

    def effect(self, entry: E, estimate: str, bounds: str) -> str:
        """A sentence around the worded estimate and interval."""
        raise NotImplementedError

    def levels(self, entry: E, level: Callable[[float, str], str]) -> str:
        """The outcomes behind the effect. `level` words an arm's mean."""
        raise NotImplementedError

    def remarks(self, entry: E) -> list[str | Span]:
        """Further results, which stand wherever the verdict does."""
        return []

    def findings(self, context: Context, entry: E) -> Text:
        raise NotImplementedError

    def chart(self, context: Context, entry: E, selection: str) -> Chart:
        raise NotImplementedError

    def by_arm(self, context: Context, entry: E, name: str, caption: str) -> Table:
        raise NotImplementedError

    def replicates(self, context: Context, entry: E, name: str, caption: str) -> list[Block]:
        raise NotImplementedError

    def shards(self, entry: E) -> Iterable[str]:
        """Those that it cites besides the selected runs'."""
        return ()


class Extension:
    """One paper's own analyses. Its evidence is always gathered, and shown where it `concerns` the study."""

    parts: ClassVar[Mapping[type[Model], type[Model]]] = {}  # the fields that it adds to each model
    strategies: ClassVar[tuple[str, ...]] = ()  # its own; every test is repeated under them
    labels: ClassVar[tuple[str, ...]] = ()  # those that `control` may give
    names: ClassVar[Mapping[str, str]] = {}  # how its hypotheses, strategies and labels are shown
    analyses: ClassVar[Mapping[str, str]] = {}  # the names of its `comparisons`
    tables: ClassVar[Mapping[str, TableMaker]] = {}  # for `girm export`

    def concerns(self, results: Results) -> bool:
        return True

    def beside(self, entry: Entry) -> dict[str, Result]:
        """By their opening words, the analyses without which a verdict could mislead."""
        return {}

    def introduction(self, results: Results) -> list[str | Span]:
        """For the first screen: whose study this is, and what it compares."""
        return []

    def spoken(self, entry: Entry, arms: list[str], results: Results) -> str:
        """What the first screen calls these arms together, if it has a name for them."""
        return ""

    def meaning(self, arm: Arm) -> str:
        """What one of its own arms is."""
        return ""

    def terms(self, results: Results) -> dict[str, dict[str, str]]:
        """For the glossary: the anchor of one of its parts -> term -> meaning."""
        return {}

    def representations(self, context: Context) -> list[Block]:
        """What it concludes from the probes."""
        return []

    def panels(self, arms: list[ArmSummary]) -> dict[str, tuple[str, list[ArmSummary]]]:
        """role -> the title and the arms of its panel of means."""
        return {}

    def control_columns(self, entry: Entry) -> tuple[str, dict[str, list[Text]]]:
        """A sentence for the caption, and columns with a cell for each of `entry.controls`."""
        return "", {}

    def experiment(self, view: View, kept: Any) -> list[Block]:
        """`kept` is what `describe` returned."""
        return []

    def sections(self, context: Context) -> list[Section]:
        return []


TESTS: Registry[Test[Any]] = Registry("test")
TESTS.build_in(
    "analysis",
    {
        "paired": "report.sections.gain:Paired",
        "concordance": "invariance.sections.concordance:Concordance",
        "correlation": "invariance.sections.correlation:Correlation",
    },
)
EXTENSIONS: Registry[Extension] = Registry("analysis")
EXTENSIONS.build_in("analysis", {"invariance": "invariance.extension:Invariance"})


def kind_of(asked: Entry | Question) -> Test[Any]:
    return TESTS[asked.test]()


def extensions() -> list[Extension]:
    return [EXTENSIONS[name]() for name in EXTENSIONS.names()]
