"""The opening, the best arms, the names and the representations, read from the document."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from analysis.evidence.results import analyse
from analysis.invariance.sections import design
from analysis.report.charts import Dot, DotPlot
from analysis.report.compose import compose
from analysis.report.document import Bullets, Figure, Paragraph, Section, Table, words
from analysis.report.drawing import canvas
from analysis.report.figures.canvas import Label, Lines, Markers
from analysis.report.sections import glossary
from study.invariance.mechanisms import MECHANISMS
from study.methods import METHODS
from study.protocol.schema import Hypothesis, Training
from study.protocol.settings import Range
from study.store.contents import Contents
from tests.synthetic_store import arm, experiment, protocol, write_store

ARMS = [arm("erm", "erm", "baseline"), arm("mine", "vrex", "baseline"), arm("theirs", "coral")]


def asked(name, contender="mine", **fields):
    return Hypothesis(name=name, test="paired", strategy="S2", baseline="erm", arms=[contender], **fields)


def own_study(folder, hypotheses, gains):
    """`gains` is by experiment and arm, in points over ERM."""

    def edit(record):
        if record.kind != "run":
            return record
        level = 60 + gains[record.experiment].get(record.arm, 0) + 0.01 * record.replicate * len(record.arm)
        return replace(record, metrics=record.metrics | {"accuracy/test/reversed": level})

    frozen = protocol(
        *(experiment(name, 10, 1, arms=ARMS) for name in gains), title="Own", hypotheses=hypotheses
    )
    return write_store(folder, frozen, edit=edit)


def document_of(store):
    return compose(analyse(Contents(store)))


def table(document, name):
    return next(one for one in document.find(Table) if one.name == name)


def unfolded(blocks):
    for block in blocks:
        if not isinstance(block, Section):
            yield block
        elif not block.folded:
            yield from unfolded(block.blocks)


@pytest.mark.parametrize(
    ("first", "second", "answer", "sides"),
    [
        (5, 5, "Yes", [1, 1]),
        (5, -5, "Mixed", [1, -1]),
        (-5, -5, "No", [-1, -1]),
    ],
)
def test_a_users_own_question_is_answered_in_its_own_words(tmp_path, first, second, answer, sides):
    document = document_of(own_study(tmp_path, [asked("Q")], {"a": {"mine": first}, "b": {"mine": second}}))
    gist, clause = words(document.opening[0].text).split(". ")
    assert gist == answer and clause.startswith(
        "mine beat ERM on a" if first > 0 else "mine lost to ERM on a"
    )
    (group,) = next(document.find(Figure)).panels[0].groups
    assert [row.side for row in group.rows] == sides
    assert [row.value for row in group.rows] == pytest.approx([first, second], abs=0.1)
    ranked = [(words(row[0]), row[1], words(row[2])) for row in table(document, "best arms").rows]
    best = ["mine" if gain > 0 else "theirs" for gain in (first, second)]
    assert ranked == [("a", "S2", best[0]), ("b", "S2", best[1])]
    roles = {row[0]: row[1] for row in table(document, "a arms").rows}
    assert (roles["mine"], roles["erm"]) == ("contender", "baseline")
    assert not re.search("G-IRM|Schneider|S3", repr(document))


def test_a_pooled_study_leads_with_its_held_out_table_and_its_own_standard_error(tmp_path):
    def held_out(site):
        return experiment(f"sites-{site}", 3, 1, arms=ARMS, pool="sites", **sides(site))

    def sides(site):
        return {"training_environments": [s for s in "xyz" if s != site], "unseen_environments": [site]}

    frozen = protocol(*map(held_out, "xyz"), title="Own", hypotheses=[asked("Q", pool="splits")])
    store = write_store(tmp_path, frozen, gains={"mine": 9})
    document, frames = document_of(store), [Contents(store).frame("run", f"sites-{site}") for site in "xyz"]
    worst = np.mean([f[f["arm"] == "mine"].filter(regex="^accuracy/test/").min(axis=1) for f in frames], 0)
    _, first, ranked, *_ = document.find(Table)
    assert first.header == ["Method", "x", "y", "z", "Average"]
    assert ranked.rows[0][3].numbers == pytest.approx({"mean": worst.mean(), "se": stats.sem(worst)})


def test_many_questions_are_tallied_and_the_authors_summary_is_marked_as_such(tmp_path):
    hypotheses = [asked("P"), asked("Q", "theirs"), asked("R"), asked("S"), asked("T", confirmatory=False)]
    store = own_study(tmp_path, hypotheses, {"a": {"mine": 5, "theirs": -5}})
    (tmp_path / "notes.yaml").write_text("- {headline: true, text: It works.}")
    document = document_of(store)
    answer, summary = (words(block.text) for block in document.opening[:2])
    assert "3 of the 4" in answer and "yes to P, R and S; no to Q" in answer
    assert "after the results: It works." in summary
    assert [group.label for group in next(document.find(Figure)).panels[0].groups] == [*"PQRS"]


def test_a_tally_keeps_a_loss_on_one_data_set_apart_from_no_finding(tmp_path):
    hypotheses = [asked("P"), asked("Q", "theirs"), asked("R"), asked("S")]
    store = own_study(tmp_path, hypotheses, {"a": {"theirs": -5}, "b": {"theirs": -0.135}})
    assert re.search("no in part to Q[;.]", words(document_of(store).opening[0].text))


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    names = ("A1", "A2@last", "A1+A2")
    arms = [arm("erm", "erm", "baseline"), arm("oracle", "oracle", "oracle"), *map(arm, names)]
    arms.append(arm("A1 from tied", role="oracle", mechanism="A1"))
    frozen = protocol(*(experiment(name, 4, 1, arms=arms) for name in "ab"))
    contents = Contents(write_store(tmp_path_factory.mktemp("paper"), frozen, gains={"A2@last": 40}, noise=3))
    evidence = analyse(contents)
    return contents, evidence.results, compose(evidence)


def test_the_numbers_in_view_have_no_gaps(paper):
    document = paper[2]
    for kind in (Figure, Table):
        seen = [b.number for b in unfolded([*document.opening, *document.sections]) if isinstance(b, kind)]
        printed = [block.number for block in document.find(kind, trail=False)]
        assert len(seen) > 3 and printed == list(range(1, len(printed) + 1)) and seen == printed[: len(seen)]


@pytest.mark.parametrize("name", ["A2@last", "A1+A2", "S3a", "S1", "CKA", "replicate"])
def test_a_name_is_explained_at_the_first_figure_or_table_with_it_and_in_the_glossary(paper, name):
    blocks = list(unfolded([*paper[2].opening, *paper[2].sections]))
    first = next(n for n, block in enumerate(blocks) if name in re.sub(r"link='.*?'", "", repr(block)))
    defined = [
        n
        for n, block in enumerate(blocks)
        if isinstance(block, Bullets) and any(words(item).startswith(f"{name}: ") for item in block.items)
    ]
    assert len(defined) == 2 and blocks[defined[1]].anchors
    assert all(isinstance(block, Paragraph | Bullets) for block in blocks[first : defined[0] - 1])


def test_the_glossary_knows_every_built_in_method_and_mechanism_and_defines_only_those_in_use(paper):
    methods, mechanisms = ({n for n in each.names() if each.is_built_in(n)} for each in (METHODS, MECHANISMS))
    assert {*glossary.METHODS, *design.METHODS} == methods and {*design.MECHANISMS} == mechanisms
    (listing,) = next(one for one in paper[2].find(Section) if one.anchor == "arms").blocks
    assert [item[0].text for item in listing.items] == [one.name for one in paper[1].experiments[0].arms]
    assert all(part in design.meaning(arm("lora(4)@last+A2(0.25)")) for part in ("rank 4", "last", "0.25"))


def test_an_arms_definition_has_only_the_settings_that_set_it_apart(tmp_path):
    def trained(name, **training):
        return arm(name).model_copy(update={"training": Training(estimator="halves", **training)})

    arms = [arm("erm", "erm", "baseline"), trained("A1"), trained("A2"), trained("A3-in", clip_norm=2)]
    store = write_store(tmp_path, protocol(experiment("a", 2, 1, arms=arms)))
    (listing,) = next(s for s in compose(analyse(Contents(store))).find(Section) if s.anchor == "arms").blocks
    settings = [re.findall(r"estimator|clip_norm", words(item)) for item in listing.items]
    assert settings == [[], [], [], ["clip_norm"]]


def test_probes_and_expectations_have_scipys_intervals(paper):
    contents, results, document = paper
    probes, summary = contents.frame("probe", "a").sort_values("replicate"), results.experiments[0]

    def sample(names, key):
        return np.mean([probes.loc[probes["arm"] == name, key] for name in names], axis=0)

    def bounds(values):
        return pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()))

    own, key = summary.arm("A2@last"), "cka/linear/last"
    drawn = next(f for f in document.find(Figure) if f.name == "a representations").panels[0]
    assert [dot.interval for dot in drawn.dots if dot.label == own.name][-1] == bounds(
        sample([own.name], key)
    )
    found, domain = summary.expectations, "decode/logistic/domain_within_class/last"
    gaps = sample(["A1", "A2@last", "A1+A2"], domain) - sample(["erm"], domain)
    assert tuple(found["domain_against_erm"]["interval"]) == bounds(gaps)
    assert tuple(found["oracle_between"]["interval"]) == bounds(sample(["oracle"], key))
    # Planted: G-IRM's CKA with ERM is about 0.32, ERM's own 0.55, and A2@last hides the domain.
    findings = {row[0]: words(row[2]).partition(" ")[0] for row in table(document, "main expectations").rows}
    assert findings["G-IRM: CKA with ERM"] == findings["Decoding the environment: G-IRM − ERM"] == "met"
    assert findings["ERM: CKA between environments"] in ("not", "unclear")


def test_a_grid_and_an_interval_of_one_hyperparameter_get_a_panel_each(tmp_path):
    grid = {"penalty_weight": Range.of({"choice": [0.0, 1e3, 1e9]})}
    arms = [arm("erm", "erm", "baseline"), arm("A1"), arm("A2")]
    arms[1] = arms[1].model_copy(update={"search": arms[1].search | grid})
    document = document_of(write_store(tmp_path, protocol(experiment("a", 4, 6, arms=arms))))
    search = next(figure for figure in document.find(Figure) if figure.name == "a search")
    first, second = (panel for panel in search.panels if "penalty_weight" in panel.title)
    assert [[line.label for line in panel.series] for panel in (first, second)] == [["A1"], ["A2"]]
    assert [*map(float, first.x_names)] == [0, 1e3, 1e9]


def test_a_mark_and_its_interval_stand_where_the_axis_says():
    marks = canvas(DotPlot("t", "x", [Dot("a", 20.0, interval=(10.0, 40.0))])).marks
    ticks = {mark.text: mark.x for mark in marks if isinstance(mark, Label)}
    ((point,),) = (mark.points for mark in marks if isinstance(mark, Markers) and mark.points)
    (bar,) = [mark.lines for mark in marks if isinstance(mark, Lines)][-1]
    assert [x for x, _ in (point, *bar)] == pytest.approx([ticks[label] for label in ("20", "10", "40")])
