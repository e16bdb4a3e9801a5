"""CKA and decoding by depth, set against what the paper expects in its sections 2.2 and 3."""

from statistics import fmean

from analysis.evidence.plain import Json
from analysis.invariance.paper import is_papers
from analysis.report.charts import Chart, LinePlot
from analysis.report.document import Block, Table, Text
from analysis.report.sections.experiments import View
from analysis.report.wording import NONE, number, shown
from study.protocol.schema import ERM, IRM

DEPTHS = ("first", "middle", "last")
HIGH_CKA = 0.5  # the paper says only "low" and "high"
PANELS = {
    "cka/linear": ("Between environments", "Linear CKA"),
    "cka_erm/linear": ("Against ERM", "Linear CKA"),
    "decode/logistic/class": ("Decoding the class", "Logistic accuracy"),
    "decode/logistic/domain_within_class": ("Decoding the domain within classes", "Logistic accuracy"),
}
COLUMNS = {
    "cka/linear": "CKA linear",
    "cka/rbf": "CKA RBF",
    "cka_erm/linear": "With ERM, linear",
    "cka_erm/rbf": "With ERM, RBF",
    "decode/logistic/class": "Class, logistic",
    "decode/svc/class": "Class, SVC",
    "decode/logistic/domain": "Domain, logistic",
    "decode/svc/domain": "Domain, SVC",
    "decode/logistic/domain_within_class": "Domain in class, logistic",
    "decode/svc/domain_within_class": "Domain in class, SVC",
}


def representations(view: View) -> list[Block]:
    measured = {name.rsplit("/", 1)[1] for arm in view.arms for name in arm["probes"]}
    depths = [depth for depth in DEPTHS if depth in measured]
    if not depths:
        return []

    def plot(key: str, title: str, label: str) -> LinePlot:
        series = view.series(lambda a: (range(len(depths)), [a["probes"].get(f"{key}/{d}") for d in depths]))
        chance = 100 / len(view.environments) if "domain" in key else None
        return LinePlot(
            f"{title}, {view.strategy}", "Hidden layer", label, series, x_names=depths, reference=chance
        )

    panels: list[Chart] = [plot(key, *labels) for key, labels in PANELS.items()]
    rows = [
        [arm["name"], depth, *(number(arm["probes"].get(f"{key}/{depth}"), _form(key)) for key in COLUMNS)]
        for arm in view.arms
        for depth in depths
    ]
    caption = (
        "Representations of the selected models by depth: similarity (CKA) between environments and with "
        "ERM of the same trial, and cross-validated decoding. The dashed line is chance."
    )
    every = f"Every probe of the models that {view.strategy} selects in {view.name}: means over replicates."
    blocks = [
        *([_expectations(view, depths)] if is_papers(view.context.results) else []),
        *view.figure("representations", caption, panels),
        Table(f"{view.name} probes", every, ["Arm", "Layer", *COLUMNS.values()], rows),
    ]
    return view.part("Representations", blocks)


def _form(key: str) -> str:
    return ".2f" if key.startswith("cka") else ".1f"


def _expectations(view: View, depths: list[str]) -> Table:
    erm = [arm for arm in view.arms if arm["name"] == ERM]
    girm = [arm for arm in view.arms if arm["role"] == "mechanism" and arm["mechanism"]]
    oracle = [arm for arm in view.arms if arm["role"] == "oracle"]
    irm = [arm for arm in girm if arm["mechanism"] == IRM]
    distributed = [arm for arm in girm if "A2" in arm["mechanism"] or "A3" in arm["mechanism"]]
    inner, last = depths[max(0, len(depths) - 2)], depths[-1]

    def sample(arms: list[Json], key: str) -> list[float]:
        return [arm["probes"][key] for arm in arms if key in arm["probes"]]

    def observed(values: list[float], key: str) -> str:
        return " to ".join(dict.fromkeys(shown(value, _form(key)) for value in (min(values), max(values))))

    def agreement(holds: list[bool]) -> str:
        return f"{sum(holds)} of {len(holds)} arms" if len(holds) > 1 else "yes" if holds[0] else "no"

    rows: list[list[Text]] = []
    for expectation, arms, key, high in (
        ("ERM: low CKA between environments", erm, f"cka/linear/{last}", False),
        ("For scale, the oracle: CKA between environments", oracle, f"cka/linear/{last}", None),
        ("G-IRM: low or high CKA between environments", girm, f"cka/linear/{last}", None),
        ("G-IRM against ERM: low CKA", girm, f"cka_erm/linear/{last}", False),
        ("If H1″ holds, A2 and A3: high CKA within the network", distributed, f"cka/linear/{inner}", True),
        ("If H1″ holds, A2 and A3: high CKA at its end", distributed, f"cka/linear/{last}", True),
    ):
        if values := sample(arms, key):
            met = NONE if high is None else agreement([(value >= HIGH_CKA) == high for value in values])
            rows.append([expectation, key.rsplit("/", 1)[1], observed(values, key), met])
    key = f"decode/logistic/domain_within_class/{inner}"
    if (values := sample(distributed, key)) and (reference := sample(irm, key)):
        text = f"{observed(values, key)}; IRM {observed(reference, key)}"
        met = agreement([value < fmean(reference) for value in values])
        rows.append(["A2 and A3 may hide the domain better than IRM", inner, text, met])
    caption = (
        f"The paper's expectations against the means in {view.name}, under {view.strategy}. The paper gives "
        f"no threshold; here a linear CKA from {HIGH_CKA} counts as high. No test is made. Where "
        "environments share no source images, rows are paired by label alone, and CKA between them can be "
        "low even for an invariant model."
    )
    return Table(f"{view.name} expectations", caption, ["Expectation", "Layer", "Observed", "Met"], rows)
