import shutil

import pytest

from analysis.report import write_report
from study.protocol.schema import Analysis
from tests import synthetic_store as synthetic
from tests.audit.forge import Case

HOSTILE = ("<script>", "=1+1", "a_b%#", "../..")


def small(name, replicates=7, trials=2):
    arms = [synthetic.arm("erm", "erm", "baseline"), *map(synthetic.arm, ("A1", "A2", "A3-in"))]
    return synthetic.experiment(name, replicates, trials, arms=arms)


def lenient(*experiments, hypotheses=(0, 2)):
    """A protocol that gives verdicts on small experiments, so that an audit of it is quick."""
    return synthetic.protocol(
        *experiments,
        analysis=Analysis(alpha=0.1, min_replicates=3, min_mechanisms=3),
        hypotheses=[synthetic.HYPOTHESES[place] for place in hypotheses],
    )


@pytest.fixture(scope="session")
def honest(tmp_path_factory):
    """Read-only. H1 and H1″ in one experiment, with the page."""
    case = Case(tmp_path_factory.mktemp("honest"))
    synthetic.write_store(case.store.root, lenient(small("planted")))
    write_report(case.store, case.reports)
    return case


@pytest.fixture
def paged(honest, tmp_path):
    return Case(shutil.copytree(honest.root, tmp_path / "paged"))


@pytest.fixture(scope="session")
def least(tmp_path_factory):
    """Read-only. The least that can be tampered with: H1 in two replicates, without the page."""
    case = Case(tmp_path_factory.mktemp("least"))
    synthetic.write_store(case.store.root, lenient(small("planted", replicates=2), hypotheses=[0]))
    return case.report_again()


@pytest.fixture
def case(least, tmp_path):
    return Case(shutil.copytree(least.root, tmp_path / "case"))


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    """Read-only. H1″ in an experiment for each name that some other program would take for an instruction."""
    case = Case(tmp_path_factory.mktemp("hostile"))
    experiments = [small(name, replicates=3, trials=1) for name in HOSTILE]
    synthetic.write_store(case.store.root, lenient(*experiments, hypotheses=[2]))
    return case.report_again()
