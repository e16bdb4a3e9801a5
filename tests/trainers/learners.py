"""A plugin, written as a user of DomainBed and of scikit-learn would write one."""

from types import SimpleNamespace

import numpy as np
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from torch import nn

from girm.extend import Method, domainbed, estimator, register


class Noisy(nn.Module):
    """It draws from NumPy, resizes a buffer and has a BatchNorm, as DomainBed's own algorithms do."""

    def __init__(self, input_shape, num_classes, num_domains, hparams):
        super().__init__()
        width = hparams["width"]
        self.hparams = hparams
        first = nn.Linear(input_shape[0], width)
        self.network = nn.Sequential(first, nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, num_classes))
        self.register_buffer("losses", torch.Tensor())
        self.optimizer = torch.optim.Adam(
            self.parameters(), hparams["lr"], weight_decay=hparams["weight_decay"]
        )

    def update(self, minibatches, unlabeled=None):
        losses = torch.stack([nn.functional.cross_entropy(self.predict(x), y) for x, y in minibatches])
        self.optimizer.zero_grad()
        (losses.mean() + self.hparams["my_weight"] * np.random.rand() * losses.var()).backward()
        self.optimizer.step()
        self.losses = losses.detach()

    def predict(self, x):
        return self.network(x)


class Flat(Noisy):
    def predict(self, x):
        return self.network(x)[:, 0]


class Forgetful(Noisy):
    steps = 0

    def predict(self, x):
        self.steps += self.training
        return self.network(x) * (1 + self.steps)


class Failing(Noisy):
    def update(self, minibatches, unlabeled=None):
        return 1 / 0  # in an algorithm


def late_factor(settings):
    return settings.get("factor")


class Late(Noisy):
    """It reads some names only after many steps, and one of those in a helper."""

    def __init__(self, input_shape, num_classes, num_domains, hparams):
        super().__init__(input_shape, num_classes, num_domains, hparams)
        self.settings = hparams
        self.steps = 0

    def update(self, minibatches, unlabeled=None):
        self.steps += 1
        if self.steps > 1000:
            self.optimizer.param_groups[0]["lr"] = self.settings["late_lr"] * late_factor(self.settings)
        return super().update(minibatches) or {"logged": 0}


class Computed(Noisy):
    def update(self, minibatches, unlabeled=None):
        return [self.hparams[f"weight_{i}"] for i in range(len(minibatches))]


class Copying(Noisy):
    def __init__(self, input_shape, num_classes, num_domains, hparams):
        super().__init__(input_shape, num_classes, num_domains, hparams)
        self.settings = SimpleNamespace(**hparams)


class OwnRate(nn.Module):
    """As DANN does, it reads neither `lr` nor `weight_decay`."""

    def __init__(self, input_shape, num_classes, num_domains, hparams):
        super().__init__()
        self.network = nn.Linear(input_shape[0], num_classes)
        self.optimizer = torch.optim.SGD(self.parameters(), lr=hparams["lr_g"])

    def update(self, minibatches, unlabeled=None):
        self.optimizer.zero_grad()
        sum(nn.functional.cross_entropy(self.predict(x), y) for x, y in minibatches).backward()
        self.optimizer.step()

    def predict(self, x):
        return self.network(x)


SEARCH = {"my_weight": {"log_uniform": [0.1, 10]}}
for algorithm in (Noisy, Flat, Forgetful, Failing):
    register(algorithm.__name__)(domainbed(algorithm, search=SEARCH, hparams={"width": np.int64(5), "lr": 9}))
register("no-width")(domainbed(Noisy, search=SEARCH))
FIXED = {"width": 5, "my_weight": 1, "spare": 0}
register("late")(domainbed(Late, search={"late_lr": 1, "factor": 1}, hparams=FIXED))
register("logged")(domainbed(Late, search={"logged": 1}, hparams=FIXED))
register("misspelt")(domainbed(Noisy, search={"my_wieght": 1}, hparams=FIXED))
register("computed")(domainbed(Computed, search={"weight_0": 1}, hparams=FIXED))
register("copying")(domainbed(Copying, search={"anything": 1}, hparams=FIXED))
register("own-rate")(domainbed(OwnRate, search={"lr_g": 0.1}))
register("without-lr")(domainbed(OwnRate, search={"lr_g": 0.1}, without=["lr"]))
register("without-both")(domainbed(OwnRate, search={"lr_g": 0.1}, without=["lr", "weight_decay"]))

FOREST = {"n_estimators": {"uniform": [2, 6]}, "criterion": {"choice": ["gini", "entropy"]}}
register("forest")(estimator(RandomForestClassifier, search=FOREST))
register("logit")(estimator(make_pipeline(StandardScaler(), LogisticRegression())))
register("svm")(estimator(LinearSVC(), search={"C": {"log_uniform": [0.1, 10]}}))
register("ridge")(estimator(Ridge()))
register("negative")(estimator(LogisticRegression(), search={"C": -1}))


@register("bad-risk")
class BadRisk(Method):
    def risk(self, step):
        return step.risks @ torch.ones(99)  # in a method
