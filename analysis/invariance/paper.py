"""Whether a study is the G-IRM paper's. A hypothesis's name alone does not make it so."""

from analysis.evidence.plain import Json

TITLE = "Generalized Invariant Risk Minimization"
HYPOTHESES = {"H1": ("paired", "A1"), "H1p": ("paired", "erm"), "H1pp": ("concordance", None)}


def is_papers(results: Json) -> bool:
    return results["title"] == TITLE


def asks_as_the_paper(entry: Json, results: Json) -> bool:
    """The paper's test against the paper's baseline, of G-IRM arms alone."""
    experiment = next(one for one in results["experiments"] if one["name"] == entry["experiment"])
    return (
        is_papers(results)
        and HYPOTHESES.get(entry["hypothesis"]) == (entry["test"], entry["baseline"])
        and "outcome" not in entry
        and all(arm["method"] == "girm" for arm in experiment["arms"] if arm["name"] in entry["arms"])
    )
