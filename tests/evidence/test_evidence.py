"""The evidence against plain loops over the stored records, SciPy, and planted effects."""

import hashlib
import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from analysis.evidence import gather
from analysis.evidence.comparison import BASELINE_DIVERGED, BELOW_CONSTANT
from analysis.inference.paired import COLLAPSE
from analysis.invariance.concordance import NEEDS_COLLAPSE
from study.errors import InputError
from study.protocol.schema import Analysis, Hypothesis
from study.store.contents import Contents
from study.store.shards import read_records
from tests import synthetic_store as synthetic
from tests.synthetic_store import MECHANISMS, arm, diverged, experiment, failed, protocol, write_store

ENVIRONMENTS = ("e1", "e2", "reversed")


def results_of(folder, *experiments, hypotheses=synthetic.HYPOTHESES, **effects):
    return gather(Contents(write_store(folder, protocol(*experiments, hypotheses=hypotheses), **effects)))


def entry(results, hypothesis, name="planted"):
    return next(e for e in results["hypotheses"] if (e["hypothesis"], e["experiment"]) == (hypothesis, name))


def small(replicates=12, trials=1, name="planted", **fields):
    """ERM, an oracle and two mechanisms."""
    arms = [arm("erm", "erm", "baseline"), arm("oracle", "oracle", "oracle"), arm("A1"), arm("A2")]
    return experiment(name, replicates, trials, **{"arms": arms} | fields)


def when(change, **fields):
    """An edit of the records whose fields have these values; a set allows several."""

    def matches(record):
        allowed = {k: v if isinstance(v, set) else {v} for k, v in ({"kind": "run"} | fields).items()}
        return all(getattr(record, key) in values for key, values in allowed.items())

    return lambda record: change(record) if matches(record) else record


def setting(prefix, value):
    return lambda record: replace(
        record, metrics={k: value if k.startswith(prefix) else v for k, v in record.metrics.items()}
    )


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    store = write_store(tmp_path_factory.mktemp("study"), protocol(experiment(trials=8)), noise=2.0)
    records = [record for path in store.shard_paths() for record in read_records(path)]
    return store, records, gather(Contents(store))


def trials_of(records, name, replicate):
    runs = [r for r in records if (r.kind, r.arm, r.replicate) == ("run", name, replicate)]
    return sorted(runs, key=lambda run: run.trial)


def by_s1(runs, environments=ENVIRONMENTS):
    return max(runs, key=lambda run: min(run.metrics[f"accuracy/validation/{e}"] for e in environments))


def by_s3a(runs, mechanism):
    """Every synthetic trial passes the guard, and a quarter of eight is two."""

    def total(run, prefix):
        return round(run.metrics[f"{prefix}/e1"] + run.metrics[f"{prefix}/e2"], 10)

    lowest = sorted(runs, key=lambda run: total(run, f"penalty/validation/{mechanism}"))[:2]
    return max(lowest, key=lambda run: total(run, "accuracy/validation"))


def outcome(run):
    return 100 - run.metrics["worst_case_error"]


def outcomes(records, names, pick):
    return np.array([[outcome(pick(trials_of(records, n, r), n)) for n in names] for r in range(12)])


def test_the_tested_differences_equal_a_plain_loop(study):
    _, records, results = study
    oracle = outcomes(records, MECHANISMS, lambda runs, _: by_s1(runs))
    practical = outcomes(records, ["erm", *MECHANISMS], lambda runs, n: by_s3a(runs, n.replace("erm", "A1")))
    for name, table in (("H1", oracle), ("H1p", practical)):
        expected = table[:, 1:] - table[:, :1]
        np.testing.assert_allclose(entry(results, name)["matrices"]["differences"], expected, atol=1e-9)
    np.testing.assert_allclose(entry(results, "H1pp")["matrices"]["girm"], oracle)


def test_p_values_equal_scipys_and_holm_statsmodels(study):
    results = study[2]
    differences = np.array(entry(results, "H1")["matrices"]["differences"])
    one_sided = stats.permutation_test(
        (differences,), np.sum, permutation_type="samples", n_resamples=np.inf, alternative="greater"
    ).pvalue
    assert entry(results, "H1")["p_two_sided"] == pytest.approx(2 * 5 * one_sided.min())
    adjusted = multipletests([e["p_two_sided"] for e in results["hypotheses"][:2]], method="holm")[1]
    assert [e["p_holm"] for e in results["hypotheses"][:2]] == pytest.approx(adjusted)


def test_planted_effects_are_found(study):
    results = study[2]
    assert [(e["verdict"], e["confirmed"]) for e in results["hypotheses"]] == [
        ("supported", True),
        ("supported", True),
        ("supported", False),
    ]
    assert [e["alpha"] for e in results["hypotheses"]] == [0.025, 0.025, 0.05]
    first = entry(results, "H1")
    assert first["best_arm"] == "A2" and first["interval"][0] < 9 < first["interval"][1]
    assert first["labels"] == ["oracle selection"] and entry(results, "H1p")["labels"] == []


def test_sda_gain_is_the_mean_over_environments(study):
    _, records, results = study
    gains = {
        (r.replicate, r.mechanism): np.mean(
            [r.metrics[f"accuracy/after/{e}"] - r.metrics[f"accuracy/before/{e}"] for e in ENVIRONMENTS]
        )
        for r in records
        if r.kind == "sda"
    }
    expected = [[gains[r, m] for m in MECHANISMS] for r in range(12)]
    np.testing.assert_allclose(entry(results, "H1pp")["matrices"]["sda"], expected, atol=1e-9)


def test_sensitivity_analyses_equal_a_plain_loop(study):
    _, records, results = study
    practical = outcomes(records, MECHANISMS, by_s3a).mean(axis=0)
    erm, tuned = outcomes(records, ["erm", "erm-tuned"], lambda runs, _: by_s3a(runs, "A1")).mean(axis=0)
    erm_by_s2 = outcomes(records, ["erm"], lambda runs, _: by_s1(runs, ENVIRONMENTS[:2])).mean()
    shared = [[trials_of(records, MECHANISMS[(r + t) % 6], r)[t] for t in range(8)] for r in range(12)]
    expected = {
        "equal_budget": np.mean([outcome(by_s3a(runs, "A1")) for runs in shared]) - erm,
        "against_erm_by_S2": practical.max() - erm_by_s2,
        "against_tuned_erm": practical.max() - tuned,
        "without_A1": practical[1:].max() - erm,
    }
    found = {name: result["estimate"] for name, result in entry(results, "H1p")["sensitivity"].items()}
    assert found == pytest.approx(expected)
    scalar, *others = outcomes(records, ["irmv1", *MECHANISMS[1:]], lambda runs, _: by_s1(runs)).mean(axis=0)
    against = entry(results, "H1")["sensitivity"]["against_irmv1"]
    assert against["estimate"] == pytest.approx(max(others) - scalar)


def test_descriptives_equal_a_plain_loop(study):
    _, records, results = study
    described = next(a for a in results["experiments"][0]["arms"] if a["name"] == "A2")
    curve = [outcomes(records, ["A2"], lambda runs, _, n=n: by_s1(runs[:n])).mean() for n in (1, 2, 4, 8)]
    assert described["budget"] == {"trials": [1, 2, 4, 8], "outcome": pytest.approx(curve)}
    chosen = {by_s1(trials_of(records, "A2", r)).id for r in range(12)}
    after = [r.metrics["risk/after/e2"] for r in records if r.kind == "readaptation" and r.subject in chosen]
    assert described["readapted"]["risk_after"][1] == pytest.approx(np.mean(after))
    cka = [r.metrics["cka/rbf/first"] for r in records if r.kind == "probe" and r.subject in chosen]
    assert described["probes"]["cka/rbf/first"] == pytest.approx(np.mean(cka))
    runs = [r for r in records if (r.kind, r.arm) == ("run", "A2")]
    slowest = [outcome(r) for r in runs if r.hyperparameters["lr"] <= 10**-3.6]
    effects = results["experiments"][0]["hyperparameters"]
    assert effects["lr"]["arms"]["A2"]["outcome"][0] == pytest.approx(np.mean(slowest))
    penalties = [r.metrics["penalty/validation/A2/e1"] + r.metrics["penalty/validation/A2/e2"] for r in runs]
    rho = stats.spearmanr(penalties, np.round([outcome(r) for r in runs], 6)).statistic
    assert described["penalty_accuracy_spearman"] == pytest.approx(rho)


def test_each_selected_run_is_in_its_shard_and_every_file_is_hashed(study):
    store, records, results = study
    for choice in results["experiments"][0]["selections"]["S3a"]["A2"]:
        assert choice["run_id"] == by_s3a(trials_of(records, "A2", choice["replicate"]), "A2").id
        assert choice["run_id"] in [r.id for r in read_records(store.root / "shards" / choice["shard"])]
        assert len(choice["shortlist"]["trials"]) == 2 and choice["trial"] in choice["shortlist"]["trials"]
    hashes = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in store.root.rglob("*.*")}
    assert results["provenance"]["shards"] | results["provenance"]["locks"] == hashes
    assert str(store.root) not in json.dumps(results, allow_nan=False)


def test_test_parts_change_no_selection(tmp_path):
    def selected(folder, **effects):
        selections = results_of(folder, small(3, 4), **effects)["experiments"][0]["selections"]
        return [c["run_id"] for arms in selections.values() for choices in arms.values() for c in choices]

    spoil = when(setting("accuracy/test/", 0.0), trial={0, 2})
    assert selected(tmp_path / "a") == selected(tmp_path / "b", edit=spoil)


def test_diverging_in_every_trial_is_never_a_win(tmp_path):
    lose = when(diverged, arm="A2", replicate=0)
    results = results_of(tmp_path, small(), gains={"erm": -40, "A1": 10, "A2": 20}, edit=lose)
    assert entry(results, "H1")["matrices"]["outcomes"][0] == [50.0]  # the constant predictor, below A1
    practical = entry(results, "H1p")
    assert practical["matrices"]["differences"][0][1] == 0.0  # no higher than ERM
    lost = practical["matrices"]["baseline"][0] / 12
    assert practical["sensitivity"]["diverged_as_zero"]["estimate"] == pytest.approx(
        practical["estimate"] - lost
    )
    described = results["experiments"][0]["arms"][3]
    assert (described["all_diverged"], described["runs"]["diverged"]) == ([0], 1)


def test_a_replicate_without_a_finite_erm_run_leaves_only_the_concordance(tmp_path):
    results = results_of(
        tmp_path, experiment(replicates=11, trials=1), edit=when(diverged, arm="erm", replicate=4)
    )
    assert entry(results, "H1p")["matrices"]["baseline"][4] == 50.0
    assert [e["replicates"] for e in results["hypotheses"]] == [11, 11, 10]
    assert entry(results, "H1pp")["replicates_without_sda"] == [4]


@pytest.mark.parametrize("where", [{"arm": "oracle"}, {"kind": "followup"}, {"kind": "sda"}])
def test_a_failure_drops_its_replicate_from_every_arm(tmp_path, where):
    results = results_of(tmp_path, small(11), edit=when(failed, replicate=3, **where))
    assert not results["provisional"] and entry(results, "H1")["verdict"] == "supported"
    assert entry(results, "H1")["matrices"]["replicates"] == [0, 1, 2, 4, 5, 6, 7, 8, 9, 10]
    (dropped,) = results["experiments"][0]["dropped_replicates"]
    assert (dropped["replicate"], dropped["message"]) == (3, "out of memory")


def inferences(value):
    """Every p-value and verdict anywhere in the results."""
    if isinstance(value, dict):
        own = [v for k, v in value.items() if k.startswith(("p_", "spearman_p")) or k == "verdict"]
        return own + inferences(list(value.values()))
    return [found for item in value for found in inferences(item)] if isinstance(value, list) else []


@pytest.mark.parametrize("missing", [{"arm": "A2"}, {"kind": "followup"}])
def test_one_missing_record_withholds_every_verdict(tmp_path, missing):
    edit = when(lambda _: None, experiment="late", replicate=1, **missing)
    results = results_of(tmp_path, small(), small(2, name="late"), edit=edit)
    assert results["provisional"] and set(inferences(results)) == {None}
    assert entry(results, "H1")["estimate"] > 5 and entry(results, "H1")["interval"] is None


def test_too_few_replicates_or_mechanisms_are_descriptive_and_count_in_the_family(tmp_path):
    results = results_of(tmp_path, small(), small(9, name="short"), small(name="aside", role="secondary"))
    described = [entry(results, "H1", "short"), entry(results, "H1pp")]
    assert set(inferences(described)) == {"descriptive", None}
    assert results["family_size"] == 4
    assert entry(results, "H1")["p_holm"] == pytest.approx(4 * 2 / 2**12)
    aside = entry(results, "H1", "aside")
    assert (aside["verdict"], aside["confirmed"], aside["p_holm"]) == ("supported", False, None)
    question = results["questions"][0]
    assert question["answer"] == "in part"
    assert question["verdicts"] == {"supported": ["planted"], "descriptive": ["short"]}


@pytest.mark.parametrize(
    ("effects", "label", "arms"),
    [
        ({"edit": when(setting("penalty/", 1.0), arm="A2")}, "penalty not reduced", ["A2"]),
        (
            {"edit": when(setting("penalty/validation/A2", 1.0), arm="oracle")},
            "prefers the spurious solution",
            ["A2"],
        ),
    ],
)
def test_controls_label_a_verdict_everywhere_and_do_not_change_it(tmp_path, effects, label, arms):
    results = results_of(tmp_path, small(13), hypotheses=synthetic.HYPOTHESES[1:2], **effects)
    (found,) = results["hypotheses"]
    assert (found["verdict"], found["labels"], found["labelled_arms"].get(label)) == (
        "supported",
        [label],
        arms,
    )
    assert (results["questions"][0]["answer"], results["questions"][0]["qualified"]) == ("yes", True)


BELOW = {"gains": {"erm": -40, "A1": -30, "A2": -5}}
COLLAPSING = {
    "edit": when(setting("accuracy/test/reversed", 36.0), arm="A1", replicate=0),
    "gains": {"A2": 4},
}


@pytest.mark.parametrize(("effects", "reason"), [(BELOW, BELOW_CONSTANT), (COLLAPSING, COLLAPSE)])
def test_a_win_below_the_constant_or_beside_a_collapse_is_inconclusive(tmp_path, effects, reason):
    results = results_of(tmp_path, small(13), hypotheses=synthetic.HYPOTHESES[1:2], **effects)
    (found,) = results["hypotheses"]
    assert found["interval"][0] > 0
    assert (found["verdict"], found["inconclusive_because"], found["confirmed"]) == (
        "inconclusive",
        reason,
        False,
    )
    assert results["questions"][0]["answer"] == "not shown"


def test_a_hypothesis_may_do_without_beating_the_constant(tmp_path):
    asked = synthetic.HYPOTHESES[1].model_copy(update={"beat_constant": False})
    (found,) = results_of(tmp_path, small(13), hypotheses=[asked], **BELOW)["hypotheses"]
    assert (found["verdict"], found["confirmed"], found["labels"]) == (
        "supported",
        True,
        ["no better than constant"],
    )


def test_the_constant_is_no_baseline_for_equivalence(tmp_path):
    gains = dict.fromkeys(("erm", "A1", "A2"), -30)
    (found,) = results_of(tmp_path, small(), hypotheses=synthetic.HYPOTHESES[:1], gains=gains, noise=0.3)[
        "hypotheses"
    ]
    assert (found["verdict"], found["confirmed"]) == ("equivalent", True)


def test_each_confirmatory_interval_has_its_share_of_alpha(tmp_path):
    results = results_of(tmp_path, small(), small(name="second"), small(name="aside", role="secondary"))
    for name, alpha in (("second", 0.05 / 4), ("aside", 0.05)):
        found = entry(results, "H1", name)
        gains = np.ravel(found["matrices"]["differences"])
        for shift, rejected in ((found["interval"][0] - 1e-6, True), (found["interval"][0] + 1e-6, False)):
            test = stats.permutation_test(
                (gains - shift,), np.sum, permutation_type="samples", alternative="greater"
            )
            assert (test.pvalue <= alpha / 2) == rejected


@pytest.mark.parametrize(("lost", "confirmed"), [(range(14), False), (range(9), False), (range(1), True)])
def test_nothing_is_supported_by_replicates_in_which_the_baseline_never_trained(tmp_path, lost, confirmed):
    edit = when(diverged, arm="A1", replicate=set(lost))
    results = results_of(tmp_path, small(14), hypotheses=synthetic.HYPOTHESES[:1], edit=edit)
    (found,) = results["hypotheses"]
    assert (found["verdict"] == "supported", found["confirmed"], found["stand_in"]) == (
        confirmed,
        confirmed,
        True,
    )
    assert found["baseline_diverged"] == (not confirmed)
    assert found["inconclusive_because"] == (None if confirmed else BASELINE_DIVERGED)
    assert sum(one["runs"]["diverged"] for one in results["experiments"][0]["arms"]) == len(lost)


def test_a_chance_agreement_of_fixed_rankings_is_no_yes(tmp_path):
    sda = dict(zip(sorted(MECHANISMS, key=synthetic.GAINS.get), (10, 0, 20, 5, 15, 25), strict=True))
    results = results_of(tmp_path, experiment(trials=1), hypotheses=synthetic.HYPOTHESES[2:], sda_gains=sda)
    (found,) = results["hypotheses"]
    expected = stats.kendalltau(*(np.mean(found["matrices"][side], axis=0) for side in ("sda", "girm")))
    across = found["across_mechanisms"]
    assert (found["verdict"], found["confirmed"], across["verdict"]) == ("supported", False, "inconclusive")
    assert (across["tau"], across["p_two_sided"]) == pytest.approx(tuple(expected))
    assert results["questions"][0]["answer"] == "exploratory"


def test_the_tied_oracle_is_the_control_where_there_is_one(tmp_path):
    arms = [*small().arms, arm("blind", "tied-oracle", "oracle")]
    edit = when(setting("penalty/validation/A2", 1.0), arm="oracle")
    control = entry(results_of(tmp_path, small(3, arms=arms), edit=edit), "H1")["controls"]["A2"]
    assert (control["oracle"], control["labels"]) == ("blind", [])


def test_notes_stand_beside_their_verdict_and_change_no_hash(tmp_path):
    store = write_store(tmp_path, protocol(small(2), small(2, name="other")))
    before = gather(Contents(store))
    (tmp_path / "notes.yaml").write_text("- {hypothesis: H1, experiment: other, text: Confounded.}")
    after = gather(Contents(store))
    noted = after["hypotheses"][1]
    assert (noted["hypothesis"], noted["experiment"], noted["qualified"]) == ("H1", "other", True)
    assert after["notes"][0]["text"] == "Confounded."
    noted["qualified"] = False
    assert after | {"notes": []} == before
    for bad, cause in (
        ("- {experiment: othr, text: x}", "did you mean 'other'"),
        ("[", "list"),
        ("a", "list"),
    ):
        (tmp_path / "notes.yaml").write_text(bad)
        with pytest.raises(InputError, match=cause):
            gather(Contents(store))


def test_a_penalty_ratio_needs_a_denominator_above_zero(tmp_path):
    def noise(record):
        return setting("penalty/", 1e-9 if record.replicate % 2 else -1e-9)(record)

    found = entry(results_of(tmp_path, small(), edit=when(noise, arm="erm")), "H1p")
    ratio = found["controls"]["A2"]["penalty_over_erm"]
    assert (ratio["median"], ratio["erm_penalty_above_zero"], found["labels"]) == (None, False, [])


def test_collapse_cannot_rank_mechanisms_unnoticed(tmp_path):
    below = {name: -10 - 6 * place for place, name in enumerate(MECHANISMS)}
    found = entry(results_of(tmp_path, experiment(trials=1), gains=below), "H1pp")
    assert found["verdict"] == "supported"
    assert found["sensitivity"]["floor_at_constant"]["verdict"] == "not testable"
    exploratory = [result for result in found["strategies"].values() if result["verdict"] == "supported"]
    assert len(exploratory) == 8 and all(NEEDS_COLLAPSE in result["labels"] for result in exploratory)
    assert {"no better than constant", "depends on models below the constant predictor"} <= set(
        found["labels"]
    )


def test_an_untestable_member_is_never_confirmed(tmp_path):
    found = entry(results_of(tmp_path, experiment(trials=1), sda_gains={}), "H1pp")
    assert (found["verdict"], found["p_holm"], found["confirmed"]) == ("not testable", None, False)


def test_a_users_hypothesis_compares_arm_with_arm(tmp_path):
    own = Hypothesis(name="mine", test="paired", strategy="S2", baseline="A2", arms=["extra"])
    arms = [*small().arms, arm("extra", role="secondary", mechanism="A3-in")]
    results = results_of(tmp_path, small(arms=arms), hypotheses=[own, synthetic.HYPOTHESES[1]])
    assert (entry(results, "mine")["verdict"], entry(results, "mine")["confirmed"]) == ("contradicted", True)
    assert entry(results, "H1p")["arms"] == ["A1", "A2"]
    assert list(entry(results, "H1p")["secondary_arms"]) == ["extra"]
    assert results["questions"][0]["answer"] == "no"


def test_an_arm_that_always_beats_the_constant_is_not_labelled_where_holm_cannot_reject(tmp_path):
    # Seven arms and eight replicates give no corrected p below 7 / 2⁸, and the level is 0.025.
    arms = [arm("erm", "erm", "baseline"), *(arm(f"arm {n}", "vrex") for n in range(7))]
    asked = Hypothesis(name="Mine", test="paired", strategy="S2", baseline="erm")
    frozen = protocol(
        experiment("many", 8, 1, arms=arms), hypotheses=[asked], analysis=Analysis(min_replicates=8)
    )
    gains = {one.name: 5 for one in arms} | {"arm 0": -10}
    (found,) = gather(Contents(write_store(tmp_path, frozen, gains=gains)))["hypotheses"]
    assert all(own["over_constant"]["p_greater_holm"] > 0.025 for own in found["controls"].values())
    assert [name for name, own in found["controls"].items() if own["labels"]] == ["arm 0"]
