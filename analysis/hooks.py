"""Where a kind of test, or a paper's own analyses, enter the evidence, the report and the audit.

Built-in ones are named by strings and imported when asked for, so nothing general depends on them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from study.registry import Registry

if TYPE_CHECKING:
    from analysis.evidence.choices import Choices
    from analysis.evidence.gains import Comparison
    from analysis.evidence.grid import Rows
    from analysis.evidence.models import (
        ArmSummary,
        Control,
        Entry,
        ExperimentSummary,
        Model,
        Question,
        Result,
        Results,
    )
    from analysis.evidence.pool import Pool
    from analysis.inference.results import Array
    from analysis.report.charts import Chart
    from analysis.report.document import Block, Section, Span, Table, Text
    from analysis.report.sections.context import Context, View
    from analysis.report.sections.trail import Row, Step
    from analysis.tidy import TableMaker
    from study.protocol.schema import Analysis, Arm, Experiment, Hypothesis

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

    def margin(self, analysis: Analysis) -> float:
        raise NotImplementedError

    def sample(self, pool: Pool, arms: list[str]) -> tuple[int, str | None]:
        """How many replicates it can use, and what else it lacks for a verdict."""
        return len(pool.replicates), None

    def verdict(self, pool: Pool, hypothesis: Hypothesis, arms: list[str], alpha: float) -> str | None:
        """For a look: the verdict that `examine` would give. A test that has none runs to its last look."""
        return None

    def scope(self, entry: E) -> str:
        """What a verdict holds for, in words that follow it."""
        raise NotImplementedError

    def examine(self, pool: Pool, entry: E) -> None:
        """Fills in an entry that has at least one replicate."""
        raise NotImplementedError

    def measures(self, pool: Pool, arms: list[str], strategy: str) -> list[Array]:
        """For a power analysis: the two [R, M] tables that it correlates across arms, if it does."""
        return []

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

    def chain(self, entry: E, step: Callable[[str, int, float], Step]) -> Iterable[Row]:
        """For the audit. `step` gives an arm's selected run in a replicate, with this outcome."""
        raise NotImplementedError

    def derivation(self, entry: E) -> tuple[list[str], str, list[list[str]]]:
        """For the audit: lines on the test, what a cell adds to the outcome, and closing rows."""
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

    def describe(self, choices: Choices, summary: ExperimentSummary) -> Any:
        """Adds its parts. Returns what its figures need that is too long for results.json."""

    def control(self, choices: Choices, arm: str, rows: Rows, control: Control) -> None:
        """Adds its part and its labels."""

    def comparisons(self, general: Comparison) -> Iterable[tuple[str, Comparison]]:
        """Sensitivity analyses of a paired test."""
        return ()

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

    def expected(
        self, experiment: Experiment, chosen: dict[str, list[str]], finite: dict[str, StoredRecord]
    ) -> Iterable[Subject]:
        """For the audit: the records of its stages, given run id -> the strategies that choose it."""
        return ()

    def faults(self, experiment: Experiment, record: StoredRecord, run: StoredRecord) -> Iterable[str]:
        """For the audit: where a stage's record contradicts the run that it is about."""
        return ()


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
