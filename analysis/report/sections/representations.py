"""CKA and decoding of the selected models, by depth."""

from analysis.evidence.models import ArmSummary
from analysis.report.charts import Chart, Dot, DotPlot, Look
from analysis.report.document import Block, Paragraph, Section, Span, Table, Text
from analysis.report.sections.context import Context, View, anchor
from analysis.report.wording import cell, confidence, shown

DEPTHS = {"first": Look("#de8f05", "s", True), "middle": Look("#029e73", "^"), "last": Look("#0b4f8a", "o")}
DRAWN_UP_TO = 2  # experiments, in the section itself
PANELS = {
    "cka/linear": ("CKA between environments", "Linear CKA (0 unlike, 1 alike)"),
    "cka_erm/linear": ("CKA with ERM", "Linear CKA (0 unlike, 1 alike)"),
    "decode/logistic/class": ("Decoding the class", "Logistic regression's accuracy"),
    "decode/logistic/domain_within_class": ("Decoding the environment", "Accuracy within each class"),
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


def probed_depths(arms: list[ArmSummary]) -> list[str]:
    measured = {name.rsplit("/", 1)[1] for arm in arms for name in arm.probes}
    return [depth for depth in DEPTHS if depth in measured]


def probe_form(key: str) -> str:
    return ".2f" if key.startswith("cka") else ".1f"


def probed(context: Context) -> list[View]:
    """The confirmatory first."""
    views = (view for view in context.views if probed_depths(view.arms))
    return sorted(views, key=lambda view: view.experiment.role != "confirmatory")


def representations(context: Context) -> list[Section]:
    if not (views := probed(context)):
        return []
    links = [
        part
        for view in views
        for part in (", ", Span(view.name, link=anchor("part", view.name, "Representations")))
    ]
    blocks: list[Block] = [
        Paragraph(
            "Features that ignore the environment should be alike in all of them (high CKA), and let a "
            "classifier find the class but not the environment. Everything here is exploratory."
        ),
        *(block for each in context.extensions for block in each.representations(context)),
        *(block for view in views[:DRAWN_UP_TO] for block in _figure(view)),
        Paragraph(["Every measure, with the other kernel and decoder: ", *links[1:], "."]),
    ]
    return [Section("What the models represent", "representations", blocks)]


def _figure(view: View) -> list[Block]:
    looks = {depth: DEPTHS[depth] for depth in probed_depths(view.arms)}

    def dot(arm: ArmSummary, key: str, look: Look) -> Dot:
        mean, margin = arm.probes[key], arm.probe_margins[key]
        return Dot(arm.name, mean, look, (mean - margin, mean + margin), hollow=look.hollow)

    panels: list[Chart] = []
    for key, (title, axis) in PANELS.items():
        own = ((arm, f"{key}/{depth}", look) for arm in view.arms for depth, look in looks.items())
        if dots := [dot(arm, name, look) for arm, name, look in own if name in arm.probes]:
            chance = 100 / len(view.environments) if "domain" in key else None
            panels.append(
                DotPlot(
                    f"{title}, {view.strategy}",
                    axis,
                    dots,
                    chance,
                    reference_name="chance" * bool(chance),
                    legend={f"{depth} hidden layer": look for depth, look in looks.items()},
                    x_range=(0, 1) if key.startswith("cka") else (),
                )
            )
    caption = (
        f"The models that {view.strategy} selects: means over replicates, with "
        f"{confidence(view.context.results.analysis.alpha)} intervals. ERM is that of the same trial."
    )
    return view.figure("representations", caption, panels)


def details(view: View) -> list[Block]:
    if not (depths := probed_depths(view.arms)):
        return []

    def entry(arm: ArmSummary, key: str) -> Span:
        mean, margin, form = arm.probes.get(key), arm.probe_margins.get(key), probe_form(key)
        return cell(
            shown(mean, form) + f" ± {shown(margin, form)}" * (mean is not None), mean=mean, margin=margin
        )

    rows: list[list[Text]] = [
        [arm.name, depth, *(entry(arm, f"{key}/{depth}") for key in COLUMNS)]
        for arm in view.arms
        for depth in depths
    ]
    caption = (
        f"Every probe of the models that {view.strategy} selects in {view.name}: means over replicates, with "
        f"{confidence(view.context.results.analysis.alpha)} intervals."
    )
    drawn = view.name in [one.name for one in probed(view.context)[:DRAWN_UP_TO]]
    table = Table(f"{view.name} probes", caption, ["Arm", "Layer", *COLUMNS.values()], rows)
    return [*([] if drawn else _figure(view)), table]
