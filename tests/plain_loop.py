"""The study as the paper writes it, in float64: torch's own layers, explicit adapter layers beside them,
one environment at a time, and torch.optim. It shares no maths with the trainer."""

import re

import torch
from torch import nn
from torch.nn import functional as F

from study.invariance.mechanisms.lora import Lora
from study.trainers import batches


class PlainNet(nn.Module):
    def __init__(self, network, weights, mechanism=None):
        super().__init__()
        self.names = [layer.name for layer in network.layers]
        self.norms = {layer.name: layer.norm for layer in network.layers}
        self.activation = {"relu": F.relu, "elu": F.elu}[network.activation]
        for layer in network.layers:
            out, fan_in, *kernel = layer.shape
            conv = kernel and nn.Conv2d(fan_in, out, kernel, layer.stride, kernel[0] // 2)
            self.add_module(layer.name, conv or nn.Linear(fan_in, out))
            if layer.norm:
                self.add_module(
                    layer.norm, nn.BatchNorm2d(out) if network.norm == "batch" else nn.GroupNorm(8, out)
                )
        self.double().load_state_dict({k: v.double().cpu() for k, v in weights.items()}, strict=False)
        self.alpha = {}
        for term in mechanism.split("+") if mechanism else []:
            kind, _, where = term.partition("@")
            kind, _, number = kind.rstrip(")").partition("(")
            hidden = [name for name in self.names[:-1] if kind != "norm" or self.norms[name]]
            subset = {"": hidden, "last": hidden[-1:], "first": hidden[:1]}.get(where)
            subset = subset or [hidden[int(i) - 1] for i in re.findall(r"\d", where)]
            for name in self.names[-1:] if kind in ("irmv1", "A1") else subset:
                out, fan_in, *kernel = getattr(self, name).weight.shape
                ones = [1] * len(kernel)
                some = max(1, int(float(number or 1) * out + 0.5))
                rank = int(float(number or 4))
                shapes = {
                    "irmv1": [(1,)],
                    "A1": [(out, fan_in), (out,)],
                    "A2": [(out, *ones), (out, *ones)],
                    "A2-scale": [(some, *ones)],
                    "A2-shift": [(some, *ones)],
                    "norm": [(out,), (out,)],
                    "lora": [(rank, fan_in, *kernel), (out, rank, *ones)],
                    "A3-in": [(1, fan_in, *ones)],
                    "A3-out": [(out, 1, *ones)],
                    "A3-kernel": [(1, 1, *kernel)],
                    "A3-all": [(out, fan_in, *kernel)],
                    "A3-1x1": [(out, fan_in, *ones)],
                }[kind]
                self.alpha[name, kind] = [
                    torch.zeros(s, dtype=torch.float64, requires_grad=True) for s in shapes
                ]
                if kind == "lora":
                    down = self.alpha[name, kind][0]
                    layer = network.layers[self.names.index(name)]
                    down.data = Lora(rank).initial(layer, down)["down"]

    def alphas(self):
        return [tensor for tensors in self.alpha.values() for tensor in tensors]

    def forward(self, x):
        x = x.double().cpu()
        for name in self.names:
            layer = getattr(self, name)
            conv = isinstance(layer, nn.Conv2d)
            x = x if conv else x.flatten(1)
            z = layer(x)
            here = {kind: alpha for (at, kind), alpha in self.alpha.items() if at == name}
            for kind, alpha in here.items():  # parallel branches
                if kind == "A1":
                    z = z + F.linear(x, *alpha)
                elif kind == "lora" and conv:
                    z = z + F.conv2d(F.conv2d(x, alpha[0], None, layer.stride, layer.padding), alpha[1])
                elif kind == "lora":
                    z = z + F.linear(F.linear(x, alpha[0]), alpha[1])
                elif kind == "A3-1x1" and conv:
                    z = z + F.conv2d(x, alpha[0], stride=layer.stride)
                elif kind.startswith("A3"):
                    branch = alpha[0].expand_as(layer.weight)
                    z = z + (
                        F.conv2d(x, branch, None, layer.stride, layer.padding)
                        if conv
                        else F.linear(x, branch)
                    )
            if self.norms[name]:
                norm = getattr(self, self.norms[name])
                scale, shift = here.get("norm", (0, 0))
                z = torch.func.functional_call(
                    norm, {"weight": norm.weight + scale, "bias": norm.bias + shift}, z
                )
            for kind, (alpha, *_) in here.items():
                if kind in ("A2-scale", "A2-shift"):
                    some = z[:, : len(alpha)]
                    rest = z[:, len(alpha) :]
                    z = torch.cat([some * (1 + alpha) if kind == "A2-scale" else some + alpha, rest], 1)
            z = z * (1 + here["A2"][0]) + here["A2"][1] if "A2" in here else z
            z = z * (1 + here["irmv1"][0]) if "irmv1" in here else z
            x = z if name == self.names[-1] else self.activation(z)
        return x

    def risk(self, x, y):
        logits = self(x)
        y = y.cpu()
        if logits.shape[1] == 1:
            return F.binary_cross_entropy_with_logits(logits[:, 0], y.double())
        return F.cross_entropy(logits, y)

    def accuracy(self, x, y):
        logits = self(x)
        predicted = (logits[:, 0] > 0).long() if logits.shape[1] == 1 else logits.argmax(1)
        return 100 * (predicted == y.cpu()).double().mean().item()

    def gradient(self, risk):
        return torch.cat([g.flatten() for g in torch.autograd.grad(risk, self.alphas(), create_graph=True)])

    def terms(self, x, y, halves):
        """One environment's risk and penalty."""
        pieces = (
            [self.risk(*rows) for rows in zip(x.chunk(2), y.chunk(2), strict=True)]
            if halves
            else [self.risk(x, y)]
        )
        gradients = [self.gradient(risk) for risk in pieces] if self.alpha else [torch.zeros(1)]
        return sum(pieces) / len(pieces), gradients[0] @ gradients[-1]


def batch(run, draw, step, oracle=False):
    """The rows that a run sees at a step, in whole-number arithmetic."""
    parts = [e.oracle_fit if oracle else e.fit for e in draw.training]
    size = run.hyperparameters["batch_size"]
    if size == "full":
        return [(draw.inputs(part, torch.arange(len(part))), part.y) for part in parts]
    slots = batches.slots(run.key, [e.name for e in draw.training], size).tolist()
    multiplier = int(batches.multipliers(run.key, run.steps)[step])
    rows = [
        torch.tensor([a * multiplier % (2**31 - 1) % len(p) for a in s])
        for s, p in zip(slots, parts, strict=True)
    ]
    return [(draw.inputs(part, index), part.y[index]) for part, index in zip(parts, rows, strict=True)]


def learning_rates(run):
    """Each step's, from torch's own schedulers."""
    training = run.arm.training
    schedulers = torch.optim.lr_scheduler
    optimizer = torch.optim.SGD([torch.zeros(1)], run.hyperparameters["lr"])
    rise = round(training.lr_warmup * run.steps)
    scheduler = {
        "constant": lambda steps: schedulers.ConstantLR(optimizer, 1),
        "linear": lambda steps: schedulers.LinearLR(optimizer, 1, 0, steps),
        "cosine": lambda steps: schedulers.CosineAnnealingLR(optimizer, steps),
    }[training.lr_schedule](run.steps - rise)
    if rise:
        rising = schedulers.LinearLR(optimizer, 1 / rise, 1, rise - 1)
        scheduler = schedulers.SequentialLR(optimizer, [rising, scheduler], [rise])
    for _ in range(run.steps):
        yield optimizer.param_groups[0]["lr"]
        optimizer.step()
        scheduler.step()


def train(run, network, draw, until=None):
    drawn = run.hyperparameters
    training = run.arm.training
    net = PlainNet(network, network.initialise(run.key), run.arm.mechanism)

    def fresh():
        if training.optimizer == "adam":
            return torch.optim.Adam(net.parameters(), drawn["lr"], tuple(training.betas))
        if training.optimizer == "adamw":
            return torch.optim.AdamW(net.parameters(), drawn["lr"], tuple(training.betas))
        return torch.optim.SGD(net.parameters(), drawn["lr"], training.momentum)

    optimizer = fresh()
    final = drawn.get("penalty_weight", 0)
    switch = min(round(drawn.get("warmup_fraction", 0) * run.steps), run.steps - 1)
    shares = torch.tensor(
        [drawn.get(f"environment_weight/{e.name}", 1) for e in draw.training], dtype=torch.float64
    )
    for step, lr in enumerate(list(learning_rates(run))[:until]):
        if training.warmup == "linear":
            weight = final * min(1, step / switch) if switch else final
        else:
            weight = final if step >= switch else training.initial_penalty_weight
            optimizer = fresh() if step == switch and training.reset_optimizer else optimizer
        scale = max(1, weight)
        decay = drawn["weight_decay"] / (1 if training.optimizer == "adamw" else scale)
        optimizer.param_groups[0].update(lr=lr, weight_decay=decay, eps=1e-8 / scale)
        rows = batch(run, draw, step, run.arm.method == "oracle")
        halves = training.estimator == "halves" and weight > 0
        risks, penalties = map(torch.stack, zip(*(net.terms(x, y, halves) for x, y in rows), strict=True))
        optimizer.zero_grad()
        (((risks * shares).sum() / shares.sum() + weight * penalties.mean()) / scale).backward()
        if training.clip_norm:
            nn.utils.clip_grad_norm_(net.parameters(), training.clip_norm)
        optimizer.step()
    return net
