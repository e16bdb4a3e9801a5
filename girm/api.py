"""The Python API: a study's records as DataFrames. See docs/python.md."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from analysis.evidence.registration import as_stopped
from analysis.tables import tidy
from girm import folders
from study.errors import InputError, expected_one_of
from study.execution.share import EVERYTHING, Share
from study.plugins import load as load_plugins
from study.protocol.plan import replicates, within
from study.store.contents import Contents
from study.store.folder import Store

if TYPE_CHECKING:
    from study.replay.model import Model

# Only a stage fills these tables, so a study with no stage does not offer them.
STAGE_TABLES = ("adaptations", "probes")


class Study:
    """A study's stored runs, as they were when it was opened.

    Each table is a DataFrame, of one experiment if you name it and otherwise of all. Runs that are pending,
    or that an amendment has replaced, are left out. Those that diverged or failed are there, with their
    `status`. Every table but `verdicts` begins with `run_id`, `experiment`, `replicate`, `trial` and `arm`.
    """

    def __init__(
        self, runs: str | Path, plugins: Iterable[str | Path] = (), data: str | Path | None = None
    ) -> None:
        """Open the store in the folder `runs`.

        Models and predictions need the study's `plugins` and `data`. The tables need a plugin only if it
        defines a selection strategy.
        """
        self.data = folders.data_folder(None if data is None else Path(data))
        files = [Path(file) for file in plugins]
        if files:
            load_plugins(files)
        self.contents = as_stopped(Contents(Store(Path(runs).expanduser())))
        self.folder = self.contents.store.root
        self.results: dict[str, Any] | None = None  # of the report that was last written

    def __repr__(self) -> str:
        return f"Study({str(self.contents.store.root)!r})"

    @property
    def experiments(self) -> list[str]:
        """The names of the study's experiments."""
        return [experiment.name for experiment in self.contents.protocol.experiments]

    @property
    def finished(self) -> bool:
        """Whether all of the study's work is done, with nothing pending."""
        return self.contents.finished

    def status(self, shard: str | None = None) -> dict[str, Any]:
        """The counts of done, diverged, failed and pending runs, as in `girm run --json`."""
        share = EVERYTHING if shard is None else Share.parse(shard)
        planned = share.of(replicates(self.contents.protocol))
        return self.contents.tally(within(planned, self.contents.stops))

    def summary(self) -> str:
        """The verdicts, as `girm run` prints them."""
        from analysis.evidence import gather
        from analysis.report import summary

        return "\n".join(summary(self.results or gather(self.contents)))

    def runs(self, experiment: str | None = None) -> pd.DataFrame:
        """A row for each run, sorted by experiment, replicate, trial and arm.

        It has `status`, `worst_case_error`, each hyperparameter, each metric, `seconds`, `shard` and
        `message`, and `mechanism` if the study has one. A hyperparameter that has another column's name is
        called `hyperparameter/NAME`, and one that mixes numbers and words is text.
        """
        return self.table("runs", experiment)

    def metrics(self, experiment: str | None = None) -> pd.DataFrame:
        """The runs' metrics in long form, with a row for each value.

        Columns: `metric`, `part`, `environment`, `penalty_of`, `value`.

        `penalty_of` is there only if the study has a mechanism. A metric that belongs to no split keeps its
        whole name, such as `cka/linear/last`.
        """
        return self.table("metrics", experiment)

    def selections(self, experiment: str | None = None) -> pd.DataFrame:
        """The run that each strategy selects for each arm and complete replicate, with its outcome.

        Columns: `strategy`, `oracle`, `outcome`, `worst_case_accuracy`, `stand_in`, `checkpoint`, `step`.

        `outcome/NAME` is the outcome of the hypothesis NAME, in points. `outcome` is that of the first
        hypothesis that selects in this way, or else of the experiment's first.
        A strategy that reads another metric than accuracy is named as in `training-domain by auroc`. An
        arm whose trials all diverged has no `run_id`, and the constant predictor's scores.
        """
        return self.table("selections", experiment)

    def adaptations(self, experiment: str | None = None) -> pd.DataFrame:
        """Accuracy and risk before and after adapting: a row for each record and environment.

        Columns: `kind`, `mechanism`, `status`, `environment`, `unseen`, `accuracy_before`,
        `accuracy_after`, `risk_before`, `risk_after`, `lr`, `parameters`.

        `run_id` is the run that was adapted, and `kind` is `sda`, `joint` or `readaptation`.
        With `patience`, `step` and `converged` follow.
        """
        return self.table("adaptations", experiment)

    def probes(self, experiment: str | None = None) -> pd.DataFrame:
        """What the probes and your own stages measured on the selected runs, with a row for each value.

        Columns: `strategies`, `measure`, `method`, `target`, `depth`, `value`.
        """
        return self.table("probes", experiment)

    def curves(self, experiment: str | None = None) -> pd.DataFrame:
        """A row for each logged step of each run.

        Columns: `step`, `risk`, `accuracy`, `unseen_accuracy`, `penalty`.
        """
        return self.table("curves", experiment)

    def verdicts(self, experiment: str | None = None) -> pd.DataFrame:
        """A row for each hypothesis and experiment. An unfinished study has no verdicts or p-values.

        Columns: `hypothesis`, `experiment`, `verdict`, `labels`, `estimate`, `lower`, `upper`,
        `p_two_sided`, `p_holm`, `alpha`, `confirmatory`, `confirmed`, `standing`, `test`, `strategy`,
        `baseline`, `best_arm`, `replicates`, `outcome`, `over`, `aggregate`, `stand_in`, `baseline_diverged`,
        `scope`, `inconclusive_because`, `after_amendment`.

        `alpha` is the interval's two-sided level, and `labels` holds the controls that belong with the
        verdict wherever it is quoted. A test that was amended has a second row, after its registered one.
        """
        return self.table("verdicts", experiment)

    def model(
        self, run_id: str, checkpoint: int | str | None = "selected", *, device: str = "cpu"
    ) -> "Model":
        """A run as a `Model`, which is an `nn.Module` that takes raw data.

        The checkpoint is the one that the hypotheses selected, else one that any strategy did, else the
        last. Where that leaves several, name one: a number from 1, or None for the last.

        The data must have the lock's checksums. Weights that the store lacks are retrained, and kept if
        they give the record exactly. A model whose test risk is more than 2% from its record's is refused.
        """
        from study.devices import find_device
        from study.replay.predictions import Loader, model

        return model(Loader(self.contents, self.data, find_device(device)), run_id, checkpoint)

    def predictions(
        self,
        experiment: str | None = None,
        *,
        strategy: str | None = None,
        arm: str | None = None,
        replicate: int | None = None,
        device: str = "cpu",
    ) -> pd.DataFrame:
        """What the selected models predict: a row for each of them and each row of a test split.

        The strategy defaults to the first hypothesis's, or else to `training-domain`. Besides `strategy`,
        `checkpoint`, `environment` and `unseen`, the table has `row`: the row's number in your table or
        array, its image file, or the number of its source. Classification adds `label`, `prediction` and
        `probability/CLASS`, and regression adds `target` and `estimate`.
        """
        from study.devices import find_device
        from study.replay.predictions import Loader, predictions

        experiments = tidy.named_experiments(self.contents.protocol, experiment)
        loader = Loader(self.contents, self.data, find_device(device))
        return predictions(loader, experiments, strategy=strategy, arm=arm, replicate=replicate)

    def write_report(self, reports: str | Path, formats: str | Iterable[str] = "html") -> dict[str, Any]:
        """Write what `girm report` does, from the store as it is now. Returns the content of results.json.

        The formats that the folder already has are written again too.
        """
        from analysis.report import write_report

        wanted = [formats] if isinstance(formats, str) else formats
        self.results = write_report(self.contents.store, Path(reports).expanduser(), wanted)
        return self.results

    @property
    def table_names(self) -> list[str]:
        """The names of the tables that this study fills."""
        if any(experiment.stage_names for experiment in self.contents.protocol.experiments):
            return list(tidy.tables())
        return [name for name in tidy.tables() if name not in STAGE_TABLES]

    def table(self, name: str, experiment: str | None = None) -> pd.DataFrame:
        """Return a table by its name: `study.table("runs")` is `study.runs()`."""
        if name not in tidy.tables():
            raise InputError(f"there is no table '{name}': {expected_one_of(name, self.table_names)}")
        experiments = tidy.named_experiments(self.contents.protocol, experiment)
        return tidy.tables()[name](self.contents, experiments)
