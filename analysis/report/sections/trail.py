"""The end of the chain from a verdict: each selected run, why it won, and the shard that holds it."""

from analysis.evidence.hypotheses import selection_key
from analysis.evidence.plain import Json
from analysis.report.document import Block, Paragraph, Section, Span, Table, Text
from analysis.report.sections.context import Context, anchor
from analysis.report.wording import NONE, listed, marked, number, shown, strategy_name


def selected_anchor(entry: Json, arm: str, replicate: int) -> str:
    return anchor("run", entry["experiment"], selection_key(entry), arm, replicate)


def selected_cell(context: Context, entry: Json, arm: str, replicate: int, value: float, form: str) -> Span:
    """A number that leads to the selected run."""
    cell = number(value, form, selected_anchor(entry, arm, replicate))
    return marked(cell, replicate in context.arm(entry, arm)["all_diverged"])


def shard_anchor(name: str) -> str:
    return anchor("shard", name)


def why(choice: Json, strategy: str) -> str:
    """Why a run won, from one entry of an experiment's `selections` under that key."""
    if strategy.endswith(" by risk"):
        return why(choice, strategy.removesuffix(" by risk")).replace("accuracy", "−100 × risk")
    if choice["trial"] is None:
        return "Every trial diverged: scored as the constant predictor, and no higher than a baseline."
    pool = choice["shortlist"]
    place = pool["trials"].index(choice["trial"])
    criterion, pick, word, form = (
        ("penalty", min, "Lowest", ".3g") if strategy == "S3b" else ("accuracy", max, "Highest", ".2f")
    )
    rivals = [value for other, value in enumerate(pool[criterion]) if other != place]
    won = shown(pool[criterion][place], form) + (f", next {shown(pick(rivals), form)}" if rivals else "")
    if pool["penalty"] is None:
        return f"Highest worst-case validation accuracy of {choice['finite_trials']} ({won})"
    first = "accuracy" if strategy == "S3b" else "penalty"
    own = shown(pool[first][place], ".2f" if strategy == "S3b" else ".3g")
    trials = f"{'trials' if rivals else 'trial'} {listed(pool['trials'], 9)}"
    return (
        f"{word} {criterion} ({won}) of {trials}, shortlisted of {choice['finite_trials']} by {first} ({own})"
    )


def trail(context: Context) -> Section:
    blocks: list[Block] = [
        Paragraph(
            [
                "Each verdict leads to its test, the test to each replicate's difference, that to the "
                "selected run, and the run to its shard. ",
                Span("results.json", "code"),
                " has the same chain with every shortlist and the hash of every shard, and ",
                Span("girm audit", "code"),
                " checks it against the store. Hashes show that files are unchanged since this report. "
                "They cannot show that the runs were trained as recorded, or that no other study was run "
                "and discarded.",
            ]
        )
    ]
    blocks += [_experiment(context, one) for one in context.results["experiments"] if one["replicates"]]
    return Section("Audit trail", "trail", blocks)


def _experiment(context: Context, experiment: Json) -> Section:
    name, blocks = experiment["name"], list[Block]()
    cited = {
        shard
        for entry in context.results["hypotheses"]
        if entry["experiment"] == name and "sda_records" in entry
        for row in entry["sda_records"]["shard"]
        for shard in row
    }
    for strategy, arms in experiment["selections"].items():
        rows, anchors = list[list[Text]](), []
        for arm, choices in arms.items():
            for choice in choices:
                shard = choice["shard"]
                cited.add(shard)
                anchors.append(
                    selected_anchor({"experiment": name, "strategy": strategy}, arm, choice["replicate"])
                )
                rows.append(
                    [
                        arm,
                        number(choice["replicate"], "d"),
                        number(choice["trial"], "d"),
                        Span(choice["run_id"], "code", shard_anchor(shard)) if shard else NONE,
                        marked(number(choice["outcome"], ".2f"), choice["trial"] is None),
                        why(choice, strategy),
                    ]
                )
        caption = (
            f"Runs that {strategy_name(strategy)} selected in {name}. Remaining ties go to the lowest "
            "trial. A run's id leads to its shard."
        )
        header = ["Arm", "Replicate", "Trial", "Run", "Outcome", "Why it won"]
        blocks.append(Table(f"{name} selected by {strategy}", caption, header, rows, anchors))
    shards, hashes = sorted(filter(None, cited)), context.results["provenance"]["shards"]
    files = [[Span(shard, "code"), Span(hashes[shard], "code")] for shard in shards]
    caption = f"The shards that hold the tested records of {name}."
    blocks.append(Table(f"{name} shards", caption, ["Shard", "SHA-256"], files, [*map(shard_anchor, shards)]))
    return Section(
        f"Selected runs and shards of {name}", anchor("trail", name), blocks, folded=True, trail=True
    )
