"""CKA and decoding of the selected models, by depth."""

from analysis.report.charts import Chart, LinePlot
from analysis.report.document import Block, Table, Text
from analysis.report.sections.context import View
from analysis.report.wording import number

DEPTHS = ("first", "middle", "last")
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


def probed_depths(view: View) -> list[str]:
    measured = {name.rsplit("/", 1)[1] for arm in view.arms for name in arm.probes}
    return [depth for depth in DEPTHS if depth in measured]


def probe_form(key: str) -> str:
    return ".2f" if key.startswith("cka") else ".1f"


def representations(view: View) -> list[Block]:
    if not (depths := probed_depths(view)):
        return []

    def plot(key: str, title: str, label: str) -> LinePlot:
        series = view.series(lambda a: (range(len(depths)), [a.probes.get(f"{key}/{d}") for d in depths]))
        chance = 100 / len(view.environments) if "domain" in key else None
        return LinePlot(
            f"{title}, {view.strategy}", "Hidden layer", label, series, x_names=depths, reference=chance
        )

    panels: list[Chart] = [plot(key, *labels) for key, labels in PANELS.items()]
    rows: list[list[Text]] = [
        [arm.name, depth, *(number(arm.probes.get(f"{key}/{depth}"), probe_form(key)) for key in COLUMNS)]
        for arm in view.arms
        for depth in depths
    ]
    caption = (
        "Representations of the selected models by depth: similarity (CKA) between environments and with "
        "any ERM run of the same trial, and cross-validated decoding. The dashed line is chance."
    )
    every = f"Every probe of the models that {view.strategy} selects in {view.name}: means over replicates."
    table = Table(f"{view.name} probes", every, ["Arm", "Layer", *COLUMNS.values()], rows)
    return [*view.figure("representations", caption, panels), table]
